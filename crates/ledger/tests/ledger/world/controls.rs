//! What a test does to the world, and reads from it.

use std::collections::BTreeMap;

use sublet_ledger::{Command, Event, Key, Ledger, Micros, Node, Record, micros, prepare_restored};

use super::{Origin, World, config};

impl World {
    /// Every site is running and knows every other, with no delays or faults.
    pub fn new(text: &str) -> Self {
        let mut world = Self::stopped(text, 1);
        world.start_all();
        world
    }

    pub fn start_all(&mut self) {
        let names: Vec<_> = self.sites.iter().map(|site| site.name.clone()).collect();
        names.iter().for_each(|name| self.start(name));
        names.iter().for_each(|name| self.introduce(name));
        self.advance(self.now);
    }

    pub fn index(&self, site: &str) -> usize {
        self.sites.iter().position(|known| *known.name == *site).unwrap()
    }

    pub fn start(&mut self, site: &str) {
        if self.sites[self.index(site)].ledger.is_none() {
            self.open(self.index(site));
        }
    }

    /// The registry tells a site of all the others.
    pub fn introduce(&mut self, site: &str) {
        let others = self.sites.iter().map(|other| other.name.clone()).filter(|n| **n != *site);
        for peer in others.collect::<Vec<_>>() {
            let event = Event::Introduced { address: peer.clone(), peer };
            self.step(self.index(site), event, Origin::Nobody);
        }
    }

    /// Of the writes under way, the first `surviving` reach the disk unacknowledged.
    pub fn crash(&mut self, site: &str, surviving: usize, loses_power: bool) {
        let at = self.index(site);
        let site = &mut self.sites[at];
        for (clock, mut output, _) in site.pipeline.drain(..).take(surviving) {
            site.cached.append(&mut output.writes);
            site.recorded_clock = clock;
        }
        if surviving > 0 {
            self.flush(at);
        }
        for other in 0..self.sites.len() {
            self.break_stream(at, other);
            self.break_stream(other, at);
        }
        let site = &mut self.sites[at];
        (site.ledger, site.wake_at, site.paused_until, site.disk_free_at) = (None, None, 0, 0);
        site.life += 1;
        site.powered &= !loses_power;
        site.cached.clear();
        site.published.clear();
        site.links.clear();
    }

    pub fn kill(&mut self, site: &str) {
        self.crash(site, 0, false);
    }

    /// Puts a backup in place of a stopped site's records.
    pub fn restore(&mut self, site: &str, mut backup: BTreeMap<Key, Record>) {
        let at = self.index(site);
        backup.values_mut().for_each(|record| prepare_restored(record, 0));
        (self.sites[at].disk, self.sites[at].powered, self.after_restore) = (backup, false, true);
        self.checker.restored(at);
    }

    pub fn pause(&mut self, site: &str, span: Micros) {
        let at = self.index(site);
        self.sites[at].paused_until = self.sites[at].paused_until.max(self.now + span);
    }

    pub fn step_wall_clock(&mut self, site: &str, by: i64) {
        let at = self.index(site);
        self.sites[at].wall_offset += by;
    }

    /// Nothing more gets from one site to the other.
    pub fn cut_one_way(&mut self, from: &str, to: &str) {
        let (from, to) = (self.index(from), self.index(to));
        self.cuts.insert((from, to));
        self.break_stream(from, to);
        self.break_stream(to, from);
    }

    pub fn cut(&mut self, one: &str, other: &str) {
        self.cut_one_way(one, other);
        self.cut_one_way(other, one);
    }

    pub fn heal(&mut self) {
        self.cuts.clear();
    }

    pub fn command(&mut self, site: &str, command: Command) {
        let origin = match &command {
            Command::SetDemand { workload, nodes, .. } => Origin::Demand(workload.clone(), *nodes),
            _ => Origin::Nobody,
        };
        if self.sites[self.index(site)].paused_until <= self.now {
            self.step(self.index(site), Event::Command(command), origin);
        }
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

    pub fn reload(&mut self, site: &str, text: &str) {
        let (at, config) = (self.index(site), config(text, site));
        self.sites[at].config = config.clone();
        self.command(site, Command::Reconfigure(config.into()));
    }

    #[track_caller]
    pub fn run(&mut self, seconds: f64) {
        self.advance(self.now + micros(seconds));
        assert_eq!(self.checker.fault, None);
    }

    pub fn ledger(&self, site: &str) -> &Ledger {
        self.sites[self.index(site)].ledger.as_ref().unwrap()
    }

    pub fn node(&self, site: &str, node: &str) -> &Node {
        self.ledger(site).nodes().find(|known| *known.name == *node).unwrap()
    }

    /// Its home nodes and its borrowed ones.
    pub fn holding(&self, workload: &str) -> (u32, u32) {
        let (site, workload) = workload.split_once('/').unwrap();
        let view = self.ledger(site).workload(workload).unwrap();
        (view.local, view.borrowed)
    }

    /// The borrowed nodes that a site may use now.
    pub fn usable(&self, site: &str) -> Vec<String> {
        let now = self.clock(self.index(site));
        let usable = self.ledger(site).borrowed().filter(|lease| lease.is_usable(now));
        usable.map(|lease| lease.node.to_string()).collect()
    }

    /// As `site: rule`.
    pub fn why(&self, workload: &str) -> Vec<String> {
        let (site, workload) = workload.split_once('/').unwrap();
        let why = self.ledger(site).why(workload);
        why.iter().map(|why| format!("{}: {}", why.site, why.reason.rule)).collect()
    }

    /// How often any site has made this decision.
    pub fn count(&self, action: &str) -> usize {
        self.log.iter().filter(|(_, _, decision)| decision.action == action).count()
    }
}
