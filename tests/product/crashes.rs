//! `kill -9` of lenders, borrowers and the registry under load. `SUBLET_KILLS` says how many.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use sublet_client::{Site, v1};
use sublet_proto::message;

use crate::column;
use crate::lab::{Lab, eventually};

const SITES: [&str; 3] = ["east", "north", "west"];

/// Stands for the machines. It keeps its own record of who has each node, apart from any daemon's,
/// and is slow enough that it often outlives one.
const HOOK: &str = r#"
node=machines/$SUBLET_NODE me="$SUBLET_HOLDER_SITE $SUBLET_TOKEN"
fault() { echo "$SUBLET_HOOK of $SUBLET_NODE for $me: $1" >> faults; }
mkdir "$node.$SUBLET_SITE.busy" || fault "another hook is running"
sleep 0.0$(($$ % 6))
kill -0 $PPID 2>/dev/null || echo >> orphans
user=$(cat "$node.user" 2>/dev/null)
case $SUBLET_HOOK in
assign)
    [ -z "$user" ] || [ "${user% *}" = "$SUBLET_HOLDER_SITE" ] || fault "$user has access"
    [ ! -e "$node.attached" ] || fault "its last borrower has not stopped"
    [ "$SUBLET_TOKEN" -ge "$(cat "$node.token" 2>/dev/null || echo 0)" ] || fault "the token fell"
    echo "$SUBLET_TOKEN" > "$node.token"; echo "$me" > "$node.user"; echo >> assigns ;;
release) rm -f "$node.user" ;;
attach) [ "$user" = "$me" ] || fault "it belongs to $user"; touch "$node.attached"; echo >> attaches ;;
detach) rm -f "$node.attached" ;;
esac
rmdir "$node.$SUBLET_SITE.busy"
"#;

fn scenario() -> String {
    let hook = "['sh', 'hook.sh']";
    let site = |(name, priority)| {
        format!(
            "[[site]]\nname = '{name}'\nnodes = 3\nworkload = [{{ name = 'w', priority = {priority} }}]\n\
             hooks = {{ assign = {hook}, release = {hook}, attach = {hook}, detach = {hook} }}\n"
        )
    };
    let sites: String = SITES.into_iter().zip(1..).map(site).collect();
    format!("policy = {{ lease = 0.3, reclaim = true, repatriate = true }}\n{sites}")
}

#[derive(Default)]
struct Load {
    stop: AtomicBool,
    acknowledged: AtomicU64,
    /// Each site's highest token that anybody was shown.
    tokens: Mutex<[u64; 3]>,
}

/// Reports random demands. After each break, what was last acknowledged must still be there.
async fn keep_reporting(index: usize, address: String, load: Arc<Load>) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(index as u64);
    let (mut possible, workload) = (vec![0], format!("{}/w", SITES[index]));
    while !load.stop.load(SeqCst) {
        tokio::time::sleep(std::time::Duration::from_millis(rng.random_range(1..150))).await;
        let Ok(site) = Site::connect(&address.parse().unwrap(), None).await else { continue };
        let Ok(status) = site.status().await else { continue };
        let demand = status.workloads[&workload].demand;
        assert!(possible.contains(&demand), "{workload} has {demand}, not one of {possible:?}");
        let token = status.nodes.iter().map(|node| node.token).max().unwrap();
        assert!(std::mem::replace(&mut load.tokens.lock().unwrap()[index], token) <= token);
        let nodes = rng.random_range(0..=6);
        possible.push(nodes);
        if site.set_demand("w", nodes).await.is_ok() {
            possible = vec![nodes];
            load.acknowledged.fetch_add(1, SeqCst);
        }
    }
}

async fn last_decisions(address: &str, before: u64) -> Vec<v1::Decision> {
    let site = Site::connect(&address.parse().unwrap(), None).await.unwrap();
    let request = message!(v1::ListDecisionsRequest { before, limit: 20 });
    site.call(async |mut grpc| grpc.list_decisions(request).await).await.unwrap().decisions
}

#[test]
fn nothing_acknowledged_is_lost_and_no_node_is_held_twice() {
    let kills: usize = std::env::var("SUBLET_KILLS").map_or(15, |text| text.parse().unwrap());
    let (lab, runtime) = (Lab::new(&scenario()), tokio::runtime::Runtime::new().unwrap());
    lab.write("hook.sh", HOOK);
    std::fs::create_dir(lab.path("machines")).unwrap();
    let registry = lab.serve("registry");
    let mut daemons =
        Vec::from(SITES.map(|name| lab.site(name, &format!("--registry {}", registry.address))));
    daemons.push(registry);
    let load = Arc::<Load>::default();
    let reporters = [0, 1, 2].map(|index| {
        runtime.spawn(keep_reporting(index, daemons[index].address.clone(), load.clone()))
    });

    let (mut rng, count) = (Xoshiro256PlusPlus::seed_from_u64(9), |file| lab.read(file).len());
    for _ in 0..kills {
        let (enough, index) =
            (load.acknowledged.load(SeqCst) + rng.random_range(1..30), rng.random_range(0..4));
        eventually("the load has gone on", || load.acknowledged.load(SeqCst) >= enough);
        let address = daemons[index].address.clone();
        let seen = (index < 3).then(|| runtime.block_on(last_decisions(&address, 0)));
        lab.restart(&mut daemons[index]);
        if let Some(seen) = seen {
            let before = seen.last().unwrap().sequence + 1;
            assert_eq!(runtime.block_on(last_decisions(&address, before)), seen);
        }
    }
    eventually("a loan has been used", || count("attaches") > 0);
    load.stop.store(true, SeqCst);
    reporters.into_iter().for_each(|reporter| runtime.block_on(reporter).unwrap());

    daemons[..3].iter().for_each(|site| drop(lab.tell(site, "demand w 0")));
    for site in &daemons[..3] {
        eventually("no node is stranded", || {
            column(&lab.status(site)["nodes"], "state") == ["idle"; 3]
        });
    }
    let (reports, orphans) = (load.acknowledged.load(SeqCst), count("orphans"));
    println!(
        "{kills} kills, {reports} reports, {} assigns, {} attaches",
        count("assigns"),
        count("attaches")
    );
    println!("{orphans} hooks outlived their daemon");
    assert_eq!(lab.read("faults"), "");
    let files = std::fs::read_dir(lab.path("machines")).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(
        files.filter(|file| file.extension().unwrap() != "token").collect::<Vec<_>>(),
        Vec::<std::path::PathBuf>::new()
    );
}
