//! A virtual world with the short forms that tests want.

use std::ops::{Deref, DerefMut};

use sublet_ledger::{
    Command, HookOutcome, HookRun, Ledger, LentLease, Micros, Node, Target, micros,
};
use sublet_scenario::{Loader, Scenario};

pub struct World(sublet_virtual::World);

impl Deref for World {
    type Target = sublet_virtual::World;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

fn parse(text: &str) -> Scenario {
    Loader::new().for_daemon().parse(text, "test.toml").unwrap()
}

pub fn done() -> (Micros, HookOutcome) {
    (1, HookOutcome::Done(String::new()))
}

pub fn failed() -> (Micros, HookOutcome) {
    (1, HookOutcome::Failed("exited with 1".into()))
}

pub fn nodes(names: &[&str]) -> Target {
    Target::Nodes(names.iter().map(ToString::to_string).collect())
}

impl World {
    pub fn stopped(text: &str) -> Self {
        Self(sublet_virtual::World::new(&parse(text), 1))
    }

    /// Every site is running and knows every other, with no delays or faults.
    pub fn new(text: &str) -> Self {
        let mut world = Self::stopped(text);
        world.start_all();
        world
    }

    #[track_caller]
    pub fn run(&mut self, seconds: f64) {
        self.0.advance(self.0.now + micros(seconds));
        assert_eq!(self.inspector.fault, None);
    }

    pub fn script(&mut self, script: impl FnMut(&HookRun) -> (Micros, HookOutcome) + 'static) {
        self.hook_script = Some(Box::new(script));
    }

    pub fn reload(&mut self, site: &str, text: &str) {
        self.0.reload(site, &parse(text));
    }

    /// Takes `site/workload`.
    pub fn report(&mut self, workload: &str, nodes: u32, busy: &[&str]) {
        let (site, workload) = workload.split_once('/').unwrap();
        let busy = busy.iter().map(|node| node.to_string()).collect();
        self.command(site, Command::SetDemand { workload: workload.into(), nodes, busy });
    }

    /// Reports each demand, and lets what follows at that instant happen.
    pub fn demand(&mut self, demands: &[(&str, u32)]) {
        for (workload, nodes) in demands {
            self.report(workload, *nodes, &[]);
            self.run(0.0);
        }
    }

    pub fn ledger(&self, site: &str) -> &Ledger {
        self.0.ledger(site).unwrap()
    }

    pub fn node(&self, site: &str, node: &str) -> &Node {
        self.ledger(site).node(node).unwrap()
    }

    pub fn states(&self, site: &str) -> Vec<&'static str> {
        self.ledger(site).nodes().map(Node::state).collect()
    }

    pub fn lent(&self, site: &str) -> Vec<LentLease> {
        self.ledger(site).lent().cloned().collect()
    }

    /// Its home nodes and its borrowed ones.
    pub fn holding(&self, workload: &str) -> (u32, u32) {
        let (site, workload) = workload.split_once('/').unwrap();
        let workload = self.ledger(site).workload(workload).unwrap();
        (workload.local, workload.borrowed)
    }

    /// The home nodes that it can use now.
    pub fn usable_at_home(&self, workload: &str) -> Vec<&str> {
        let (site, workload) = workload.split_once('/').unwrap();
        let is_its = |node: &&Node| {
            node.home_workload(&site.into()).is_some_and(|holder| **holder == *workload)
        };
        self.ledger(site)
            .nodes()
            .filter(is_its)
            .filter(|node| node.is_usable())
            .map(|node| &*node.name)
            .collect()
    }

    /// As `site: rule`.
    pub fn why(&self, workload: &str) -> Vec<String> {
        let ledger = self.ledger(workload.split_once('/').unwrap().0);
        let why = ledger.why(ledger.workload(workload).unwrap());
        why.iter().map(|(site, refusal)| format!("{site}: {}", refusal.rule())).collect()
    }

    /// Each run of a hook but the checks, as `hook node site`.
    pub fn runs(&self) -> Vec<String> {
        let runs =
            self.hook_runs.iter().map(|(_, run)| run).filter(|run| run.hook.name() != "check");
        let site = |run: &HookRun| run.user.as_ref().map_or("-".into(), |user| user.site.clone());
        runs.map(|run| format!("{} {} {}", run.hook.name(), run.node, site(run))).collect()
    }
}
