//! A job that sublet has started, and that its user submits to Slurm with its id.

use super::slurm::Pair;
use crate::lab::{Lab, eventually};

#[test]
fn a_job_runs_on_the_node_that_was_borrowed_for_it_and_its_driver_finishes_it() {
    let lab = Lab::new("");
    let pair = Pair::start(&lab);
    let at = format!("--site {} --tls certs/operator.east", pair.daemons[0].address);
    lab.take_jobs("batch", &at);
    eventually("it has its node", || {
        lab.run(&format!("place --org cms --cpus 1 --start long {at}")).code == Some(0)
    });
    assert_eq!(lab.json(&format!("job get --org cms long {at}"))["job"]["borrowed"], true);
    pair.submit(0, "guest", "--partition=grid --comment=sublet:cms/long");
    pair.await_running(0, "guest", "west.w1");
    lab.await_job("long", &at, "running");
    lab.sh("rm guest home");
    lab.await_job("long", &at, "finished");
    lab.await_output(&format!("$SUBLET leases {at} --json | jq '.leases | length'"), "0");

    // This one is over before any survey can have seen it run.
    lab.json(&format!("place --org cms --cpus 1 --start short {at}"));
    pair.slurm(0, "scancel $(sbatch --parsable --hold --partition=grid --comment=sublet:cms/short --wrap true)");
    lab.await_job("short", &at, "finished");
    assert_eq!(lab.read("clashes"), "");

    // The cluster's own job is in the site's history, and the brokers' are not.
    lab.await_output(
        &format!("$SUBLET export {at} --out past &>/dev/null; cut -d'|' -f3,8 past/*.jobs.txt"),
        "Partition|AllocCPUS\nbatch|1",
    );
    assert_eq!(lab.json("predict past/sublet.toml")["jobs"]["count"], 1);
    assert_eq!(lab.json(&format!("review {at}"))["measured"]["jobs"]["count"], 1);
}
