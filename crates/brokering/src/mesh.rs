//! Who listens to whom. Every broker works these out alike from the registry's list.

use sublet_policy::Seed;

use crate::Name;

/// Real seconds between exchanges, at the least, whatever the speed-up.
pub const SHORTEST_INTERVAL: f64 = 0.01;

/// The brokers that `own` pulls from: this share of the others, and at least one.
///
/// The next by name is always among them, which keeps the mesh whole. The rest are ever further
/// round the ring, which keeps it shallow.
pub fn neighbours<'a>(brokers: &'a [Name], own: &str, connectivity: f64) -> Vec<&'a Name> {
    let Some(index) = brokers.iter().position(|name| **name == *own) else { return Vec::new() };
    let (all, mut offset) = (brokers.len(), 0);
    let count = ((connectivity * (all - 1) as f64).round() as usize).max(1).min(all - 1);
    let neighbour = |nth: usize| {
        let spread = (all as f64).powf(nth as f64 / count as f64) as usize;
        offset = spread.max(offset + 1).min(all - (count - nth));
        &brokers[(index + offset) % all]
    };
    (0..count).map(neighbour).collect()
}

/// The one broker that hears a site first-hand. When a broker comes or goes, only its sites move.
pub fn monitor_of<'a>(brokers: &'a [Name], site: &str) -> Option<&'a Name> {
    let seed = Seed(0).of(site);
    brokers.iter().max_by_key(|broker| seed.of(broker).0)
}

/// The one broker that starts waiting jobs. While two both think so, jobs only leave their order.
pub fn leader_of(brokers: &[Name]) -> Option<&Name> {
    monitor_of(brokers, "")
}
