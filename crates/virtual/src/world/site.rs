//! One site's server: its daemon's life, its clocks and its disk.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use sublet_ledger::{
    Availability, BorrowedLease, Config, Key, Ledger, LentLease, Micros, Name, Node, Output,
    Record, Start,
};

use super::{Origin, World};
use crate::{Bug, Inspector};

pub type Backup = BTreeMap<Key, Record>;

/// A step that waits for the disk.
pub(crate) struct Pending {
    pub clock: Micros,
    pub output: Output,
    pub origin: Origin,
}

/// What a stopped site's records say.
#[derive(Default)]
struct Frozen {
    nodes: Vec<Node>,
    lent: Vec<LentLease>,
    borrowed: Vec<BorrowedLease>,
}

pub(crate) struct Site {
    pub name: Name,
    pub config: Config,
    pub ledger: Option<Ledger>,
    pub life: u64,
    /// The flags of its next start.
    pub observe_only: bool,
    pub recover: bool,
    pub paused_until: Micros,
    pub wake_at: Option<Micros>,

    pub disk: Backup,
    /// Written, but not safe from a loss of power.
    pub cached: Vec<(Key, Option<Record>)>,
    pub pipeline: VecDeque<Pending>,
    pub disk_free_at: Micros,
    frozen: Frozen,
    /// False from a loss of power until the next commit, which records the new boot.
    pub knows_boot: bool,
    /// Its next start is on another machine, which misses time too, but knows how much at most.
    pub is_taken_over: bool,

    /// Parts in a million by which its clock is fast.
    pub drift: i64,
    offset: i64,
    pub wall_offset: i64,
    recorded_clock: Micros,

    /// By the index of the peer.
    pub published: BTreeMap<usize, Availability>,
    pub links: BTreeSet<usize>,
}

impl Site {
    pub fn new(config: Config) -> Self {
        let (disk, cached, pipeline, frozen, published, links) = Default::default();
        Self {
            name: config.site.name.as_str().into(),
            config,
            ledger: None,
            life: 0,
            observe_only: false,
            recover: false,
            paused_until: 0,
            wake_at: None,
            disk_free_at: 0,
            knows_boot: true,
            is_taken_over: false,
            drift: 0,
            offset: 0,
            wall_offset: 1 << 40,
            recorded_clock: 0,
            disk,
            cached,
            pipeline,
            frozen,
            published,
            links,
        }
    }

    /// The true time in which its clock advances by this much.
    pub fn real_span(&self, span: Micros) -> Micros {
        ((i128::from(span) * 1_000_000 + 999_999) / i128::from(1_000_000 + self.drift)) as Micros
    }

    pub fn flush(&mut self, clock: Micros, bug: Option<Bug>, inspector: &mut Inspector) {
        (self.knows_boot, self.recorded_clock) = (true, clock);
        for (key, record) in self.cached.drain(..) {
            match record.filter(|_| !bug.is_some_and(|bug| bug.drops(&key))) {
                Some(record) => {
                    inspector.stored(self.disk.get(&key), &record);
                    self.disk.insert(key, record)
                }
                None => self.disk.remove(&key),
            };
        }
    }

    /// Reads the disk of a site that has stopped, or whose disk has been swapped.
    pub fn freeze(&mut self) {
        self.frozen = Frozen::default();
        for record in self.disk.values() {
            match record {
                Record::Node(stored) => {
                    let (node, leases) = stored.clone().open(&self.name);
                    self.frozen.nodes.push(node);
                    self.frozen.lent.extend(leases);
                }
                // Its work goes on while only the daemon is down.
                Record::Borrowed(lease) if self.knows_boot => {
                    self.frozen.borrowed.push((**lease).clone().into())
                }
                _ => {}
            }
        }
    }

    /// These three read memory while it runs, and its disk while it does not.
    pub fn node(&self, name: &Name) -> Option<&Node> {
        let frozen = || self.frozen.nodes.iter().find(|node| node.name == *name);
        self.ledger.as_ref().map_or_else(frozen, |ledger| ledger.node(name))
    }

    pub fn lent(&self) -> impl Iterator<Item = &LentLease> {
        self.ledger.iter().flat_map(Ledger::lent).chain(&self.frozen.lent)
    }

    pub fn borrowed(&self) -> impl Iterator<Item = &BorrowedLease> {
        self.ledger.iter().flat_map(Ledger::borrowed).chain(&self.frozen.borrowed)
    }
}

impl World {
    pub fn clock(&self, site: usize) -> Micros {
        let (site, now) = (&self.sites[site], self.now as i64);
        let stepped = if self.bug == Some(Bug::WallClock) { site.wall_offset } else { 0 };
        (now + now * site.drift / 1_000_000 + site.offset + stepped) as Micros
    }

    /// The scenario as a site's daemon reads it.
    pub(super) fn config_read_by(&self, site: usize) -> Config {
        let mut config = self.sites[site].config.clone();
        self.bug.inspect(|bug| bug.spoil_config(&mut config));
        config
    }

    pub(super) fn open(&mut self, index: usize) {
        let rebooted = !self.sites[index].knows_boot;
        let missed = self.clock(index) as i64 - self.sites[index].recorded_clock as i64;
        if rebooted {
            self.sites[index].offset -= missed;
        }
        let is_standby = std::mem::take(&mut self.sites[index].is_taken_over);
        let site = &self.sites[index];
        let start = Start {
            now: self.clock(index),
            rebooted: rebooted && !is_standby && self.bug != Some(Bug::RebootIgnored),
            behind: if is_standby { missed.max(0) as u64 } else { 0 },
            incarnation: (self.now as i64 + site.wall_offset) as u64,
            observe_only: site.observe_only,
            is_findable: self.sites.len() > 1,
            recover: site.recover,
            ..Start::default()
        };
        // Records go through their stored form, so that nothing lives on that is not in it.
        let reread = |record| serde_json::from_slice(&serde_json::to_vec(record)?);
        let records: Result<_, _> = site.disk.values().map(reread).collect();
        let opened = records.map_err(|error| error.to_string()).and_then(|records| {
            Ledger::open(self.config_read_by(index), records, start)
                .map_err(|error| error.to_string())
        });
        let (ledger, output) = match opened {
            Ok(opened) => opened,
            Err(error) => {
                return self
                    .inspector
                    .require(false, || format!("{} cannot start: {error}", site.name));
            }
        };
        self.inspector.reopened(index, &ledger);
        let site = &mut self.sites[index];
        (site.ledger, site.frozen) = (Some(ledger), Frozen::default());
        // A daemon serves nothing until its first write is safe.
        let disk = std::mem::take(&mut self.weather.disk);
        self.take_output(index, output, Origin::Nobody);
        self.weather.disk = disk;
        self.start_trading(index);
        self.advance(self.now);
    }

    /// Loses a running site's machine, so that a standby starts next.
    pub fn lose_machine(&mut self, name: &str, surviving: usize) {
        let index = self.index(name);
        let was_running = self.sites[index].ledger.is_some();
        self.crash(name, surviving, true);
        self.sites[index].is_taken_over = was_running && self.bug.is_none();
    }

    /// Of the writes under way, the first `surviving` reach the disk unacknowledged.
    pub fn crash(&mut self, name: &str, surviving: usize, loses_power: bool) {
        let index = self.index(name);
        for other in 0..self.sites.len() {
            self.break_stream(index, other);
            self.break_stream(other, index);
        }
        let site = &mut self.sites[index];
        if let Some(ledger) = site.ledger.take() {
            let is_stored =
                site.pipeline.iter().skip(surviving).all(|pending| !pending.output.sync);
            self.inspector.stopped(index, is_stored.then_some(&ledger));
        }
        for mut pending in std::mem::take(&mut site.pipeline).into_iter().take(surviving) {
            site.cached.append(&mut pending.output.writes);
            site.flush(pending.clock, self.bug, &mut self.inspector);
        }
        (site.wake_at, site.paused_until, site.disk_free_at) = (None, 0, 0);
        site.life += 1;
        site.knows_boot &= !loses_power;
        site.is_taken_over &= !loses_power;
        site.cached.clear();
        site.published.clear();
        site.links.clear();
        site.freeze();
    }
}
