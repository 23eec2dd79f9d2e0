//! A daemon's data on an ext4 image that loses power, or fills up. Needs root and loop devices.
//!
//! A copy of the image holds only what reached the device, which is what a loss of power leaves.

#[path = "../lab.rs"]
pub mod lab;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use lab::{Daemon, Lab, eventually, signal};
use rustix::process::Signal;
use sublet_client::Site;

const WORKLOADS: usize = 4;
const SCENARIO: &str = "[[site]]\nname = 'east'\nnodes = 5000
    workload = [{ name = 'w0' }, { name = 'w1' }, { name = 'w2' }, { name = 'w3' }]";

#[track_caller]
fn system(lab: &Lab, program: &str, words: &str) {
    let output = lab.command(program, words).output().unwrap();
    assert!(output.status.success(), "{program} {words}: {output:?}");
}

struct Mounted<'a>(&'a Lab, &'a str);

impl<'a> Mounted<'a> {
    fn existing(lab: &'a Lab, name: &'a str) -> Self {
        std::fs::create_dir(lab.path(name)).unwrap();
        // No periodic commit of the journal, so nothing gets to the device unasked.
        system(lab, "mount", &format!("-o loop,commit=600 {name}.img {name}"));
        Self(lab, name)
    }

    fn fresh(lab: &'a Lab, name: &'a str, size: &str) -> Self {
        system(
            lab,
            "mkfs.ext4",
            &format!("-q -m 0 -E lazy_itable_init=0,lazy_journal_init=0 {name}.img {size}"),
        );
        Self::existing(lab, name)
    }

    fn serve(&self) -> Daemon {
        self.0.serve(&format!("site --name east --data {}/data --log error", self.1))
    }
}

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        system(self.0, "umount", self.1);
    }
}

/// Each workload reports 1, 2, 3 and so on until a call fails. Gives what has been acknowledged.
fn count_up(runtime: &tokio::runtime::Runtime, daemon: &Daemon) -> [Arc<AtomicU32>; WORKLOADS] {
    let site = runtime.block_on(Site::connect(&daemon.address.parse().unwrap(), None)).unwrap();
    std::array::from_fn(|workload| {
        let (site, acknowledged) = (site.clone(), Arc::<AtomicU32>::default());
        let shared = acknowledged.clone();
        runtime.spawn(async move {
            for nodes in 1..100_000 {
                site.set_demand(&format!("w{workload}"), nodes).await.ok()?;
                shared.store(nodes, SeqCst);
            }
            Some(())
        });
        acknowledged
    })
}

#[track_caller]
fn check_kept(lab: &Lab, daemon: &Daemon, acknowledged: [u32; WORKLOADS]) {
    let status = lab.status(daemon);
    let workloads = status["workloads"].as_object().unwrap().values();
    let (mut demanded, mut held) = (0, 0);
    for (workload, acknowledged) in workloads.zip(acknowledged) {
        let kept = workload["demand"].as_u64().unwrap();
        assert!(kept >= acknowledged.into(), "{acknowledged} was acknowledged, and {kept} kept");
        (demanded, held) = (demanded + kept, held + workload["local"].as_u64().unwrap());
    }
    assert_eq!(held, demanded.min(5000));
}

#[test]
fn a_loss_of_power_loses_nothing_acknowledged() {
    let trials: u32 = std::env::var("SUBLET_TRIALS").map_or(5, |text| text.parse().unwrap());
    let (runtime, mut reports) = (tokio::runtime::Runtime::new().unwrap(), 0);
    for trial in 0..trials {
        let lab = Lab::new(SCENARIO);
        let disk = Mounted::fresh(&lab, "live", "128M");
        let daemon = disk.serve();
        let counts = count_up(&runtime, &daemon);
        eventually("enough is acknowledged", || counts[0].load(SeqCst) > trial * 137 % 900);
        let acknowledged = counts.each_ref().map(|count| count.load(SeqCst));
        // A copy is not made in an instant, so the writer is frozen wherever it happens to be.
        signal(&daemon.child, Signal::STOP);
        eventually("the daemon is frozen", || {
            let tasks = std::fs::read_dir(format!("/proc/{}/task", daemon.child.id())).unwrap();
            tasks.flatten().all(|task| {
                std::fs::read_to_string(task.path().join("stat"))
                    .is_ok_and(|stat| stat.contains(") T"))
            })
        });
        system(&lab, "cp", "--sparse=always live.img copy.img");
        drop(daemon);
        let copy = Mounted::existing(&lab, "copy");
        check_kept(&lab, &copy.serve(), acknowledged);
        reports += acknowledged.iter().sum::<u32>();
    }
    println!("{trials} losses of power, {reports} acknowledged reports");
}

#[test]
fn a_full_disk_stops_acknowledgements_and_loses_none() {
    let (lab, runtime) = (Lab::new(SCENARIO), tokio::runtime::Runtime::new().unwrap());
    let disk = Mounted::fresh(&lab, "small", "64M");
    system(&lab, "fallocate", "-l 44M small/ballast");
    let mut daemon = disk.serve();
    let counts = count_up(&runtime, &daemon);
    eventually("the daemon stops", || daemon.child.try_wait().unwrap().is_some());
    assert_eq!(daemon.child.wait().unwrap().code(), Some(1));
    assert!(lab.read("daemons.log").contains("No space left"), "{}", lab.read("daemons.log"));
    std::fs::remove_file(lab.path("small/ballast")).unwrap();
    let acknowledged = counts.map(|count| count.load(SeqCst));
    assert!(acknowledged[0] > 0);
    check_kept(&lab, &disk.serve(), acknowledged);
}

#[test]
fn a_disk_that_is_full_at_the_start_exits_with_1() {
    let lab = Lab::new(SCENARIO);
    let disk = Mounted::fresh(&lab, "small", "16M");
    let mut ballast = std::fs::File::create(lab.path("small/ballast")).unwrap();
    assert!(std::io::copy(&mut std::io::repeat(0), &mut ballast).is_err());
    drop(ballast);
    let ran = lab.run("serve site --name east --data small/data --listen 127.0.0.1:0");
    assert_eq!(ran.code, Some(1), "{ran:?}");
    assert!(ran.err.contains("No space left"), "{ran:?}");
    std::fs::remove_file(lab.path("small/ballast")).unwrap();
    assert_eq!(disk.serve().stop(), Some(0));
}
