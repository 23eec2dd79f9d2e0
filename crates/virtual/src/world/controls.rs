//! What can be done to a world, and read from it. Sites are known by name, and must be in the scenario.

use sublet_ledger::{Command, Config, Event, JobEvent, Ledger, Micros, Name};
use sublet_scenario::Scenario;

use super::{Backup, Origin, World};

impl World {
    pub fn names(&self) -> Vec<Name> {
        self.sites.iter().map(|site| site.name.clone()).collect()
    }

    pub fn index(&self, site: &str) -> usize {
        self.sites
            .iter()
            .position(|known| *known.name == *site)
            .expect("the site is in the scenario")
    }

    /// `None` while it is stopped.
    pub fn ledger(&self, site: &str) -> Option<&Ledger> {
        self.sites[self.index(site)].ledger.as_ref()
    }

    pub fn ledgers(&self) -> impl Iterator<Item = &Ledger> {
        self.sites.iter().flat_map(|site| &site.ledger)
    }

    /// The borrowed nodes that a site may use now.
    pub fn usable(&self, site: &str) -> Vec<String> {
        let index = self.index(site);
        let usable =
            self.sites[index].borrowed().filter(|lease| lease.is_usable(self.clock(index)));
        usable.map(|lease| lease.node.to_string()).collect()
    }

    /// How often any site has made this decision.
    pub fn count(&self, action: &str) -> usize {
        self.log.iter().filter(|(_, _, decision)| decision.action == action).count()
    }

    /// Starts whatever is stopped, and lets the sites meet.
    pub fn start_all(&mut self) {
        self.start_market();
        let names = self.names();
        names.iter().for_each(|name| self.start(name));
        names.iter().for_each(|name| self.introduce(name));
        self.advance(self.now);
    }

    pub fn start(&mut self, site: &str) {
        if self.ledger(site).is_none() {
            self.open(self.index(site));
        }
    }

    /// The registry lists all the other sites to this one, dead or alive.
    pub fn introduce(&mut self, site: &str) {
        for peer in self.names().into_iter().filter(|peer| **peer != *site) {
            self.step(
                self.index(site),
                Event::Listed { address: peer.clone(), peer },
                Origin::Nobody,
            );
        }
    }

    /// For its next start.
    pub fn set_observe_only(&mut self, site: &str, observe_only: bool) {
        let index = self.index(site);
        self.sites[index].observe_only = observe_only;
        self.inspector.forget_promises(index);
    }

    pub fn kill(&mut self, site: &str) {
        self.crash(site, 0, false);
    }

    pub fn back_up(&self, site: &str) -> Backup {
        self.sites[self.index(site)].disk.clone()
    }

    /// Stops a site, and puts a backup in place of its records.
    pub fn restore(&mut self, site: &str, mut backup: Backup) {
        backup.values_mut().for_each(|record| record.mark_restored(0));
        self.swap_disk(site, backup, true);
    }

    /// Stops a site, and takes its records. Its operator may know that, and say so at its next start.
    pub fn lose_data(&mut self, site: &str, is_known: bool) {
        self.swap_disk(site, Backup::new(), is_known);
    }

    fn swap_disk(&mut self, name: &str, disk: Backup, is_known: bool) {
        self.crash(name, 0, true);
        let index = self.index(name);
        let site = &mut self.sites[index];
        // Without its records a site relies on its wall clock to be past all that it has numbered.
        (site.disk, site.recover, site.wall_offset) =
            (disk, is_known, site.wall_offset + (1 << 40));
        site.freeze();
        self.inspector.lost_records(index, &site.name, is_known);
    }

    pub fn pause(&mut self, site: &str, span: Micros) {
        let index = self.index(site);
        self.sites[index].paused_until = self.sites[index].paused_until.max(self.now + span);
    }

    /// Ends a pause at once.
    pub fn resume(&mut self, site: &str) {
        let index = self.index(site);
        let until = std::mem::take(&mut self.sites[index].paused_until);
        let held = self.queue.extract_if((until, 0)..=(until, u64::MAX), |_, _| until > self.now);
        for (_, item) in held.collect::<Vec<_>>() {
            self.after(0, item);
        }
    }

    /// Parts in a million by which its clock is fast. Set it before the site first starts.
    pub fn set_drift(&mut self, site: &str, drift: i64) {
        let index = self.index(site);
        self.sites[index].drift = drift;
    }

    pub fn step_wall_clock(&mut self, site: &str, by: i64) {
        let index = self.index(site);
        self.sites[index].wall_offset += by;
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

    /// A site that is stopped or paused does not get it.
    pub fn submit(&mut self, site: &str, event: Event) {
        let origin = match &event {
            Event::Command(Command::SetDemand { workload, nodes, .. }) => {
                Origin::Demand(workload.clone(), *nodes)
            }
            Event::Job(JobEvent::Submit { new, .. }) => Origin::Job(new.key()),
            _ => Origin::Nobody,
        };
        if self.sites[self.index(site)].paused_until <= self.now {
            self.step(self.index(site), event, origin);
        }
    }

    pub fn command(&mut self, site: &str, command: Command) {
        self.submit(site, Event::Command(command));
    }

    pub fn reload(&mut self, name: &str, scenario: &Scenario) {
        let index = self.index(name);
        if let Some(site) =
            scenario.site(name).filter(|_| self.sites[index].paused_until <= self.now)
        {
            self.sites[index].config = Config::new(scenario, site);
            self.command(name, Command::Reconfigure(self.config_read_by(index).into()));
        }
    }
}
