//! Real ledgers in a simulated world of clocks, disks, networks and machines.

mod checker;
mod faults;
mod hooks;
mod leases;
mod market;
mod operation;
mod random;
mod settling;
mod world;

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
