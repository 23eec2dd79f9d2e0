//! Real ledgers in a simulated world of clocks, disks, networks and machines.

mod blame;
mod faults;
mod hooks;
mod leases;
mod market;
mod notice;
mod operation;
mod recovery;
mod settling;
mod stuck;
mod world;

use std::ops::Range;

/// As in the daemon. A long simulation spends much of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `SUBLET_SEED` replays one seed, and `SUBLET_SEEDS` says how many to run, from `SUBLET_FIRST_SEED`.
fn seeds(usual: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("SUBLET_FIRST_SEED").unwrap_or(0);
    let many = first..first + number("SUBLET_SEEDS").unwrap_or(usual);
    number("SUBLET_SEED").map_or(many, |seed| seed..seed + 1)
}

/// East, north and west, each with one workload `w`. Terms last 100 s, and the grace 16 s.
/// `more` holds each site's other keys.
fn three_sites(nodes: [u32; 3], more: [&str; 3]) -> String {
    let mut text = "policy.lease = 100\ndaemon.grace = 16\n".to_owned();
    for ((name, nodes), more) in ["east", "north", "west"].into_iter().zip(nodes).zip(more) {
        let workload = if more.contains("workload") { "" } else { "workload = [{ name = 'w' }]" };
        text += &format!("[[site]]\nname = '{name}'\nnodes = {nodes}\n{workload}\n{more}\n");
    }
    text
}

/// Running, with every `w` reported as needing nothing.
fn federation(nodes: [u32; 3], more: [&str; 3]) -> world::World {
    let mut world = world::World::new(&three_sites(nodes, more));
    world.demand(&[("east/w", 0), ("north/w", 0), ("west/w", 0)]);
    world
}
