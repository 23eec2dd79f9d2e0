//! The Slurm hooks, against a real slurmctld and three slurmd.

use crate::free_ports;
use crate::lab::{Lab, eventually};

#[test]
fn nodes_follow_slurms_queues_and_running_jobs_get_their_notice() {
    let (lab, [controller, ports @ ..]) = (Lab::of_cluster("slurm"), free_ports::<5>());
    let (folder, user) = (lab.path("").display().to_string(), lab.sh("id -un"));
    let names = ["n1", "n2", "n3", "west.g1"];
    let nodes = names.iter().zip(ports).map(|(name, port)| {
        format!("NodeName={name} NodeAddr=127.0.0.1 NodeHostname=localhost Port={port} CPUs=1\n")
    });
    let settings = format!(
        "ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmctldPort={controller} AuthType=auth/none CredType=cred/none \
         SlurmUser={user} SlurmdUser={user} StateSaveLocation={folder}/state SlurmctldPidFile={folder}/pid SlurmdSpoolDir={folder}/%n \
         SlurmdPidFile={folder}/%n.pid ProctrackType=proctrack/pgid CommunicationParameters=NoCtldInAddrAny,NoInAddrAny \
         SlurmdParameters=config_overrides SchedulerParameters=sched_interval=1 ReturnToService=2 "
    );
    let partitions = "PartitionName=batch Nodes=n[1-3]\nPartitionName=urgent\n";
    lab.write(
        "slurm.conf",
        &(settings.replace(' ', "\n") + &nodes.collect::<String>() + partitions),
    );
    let _controller = lab.background("slurmctld -D");
    let _nodes = names.map(|name| lab.background(&format!("slurmd -D -N {name}")));
    eventually("Slurm is up", || lab.succeeds("[ $(sinfo -h -N -t idle | wc -l) = 3 ]"));
    // A job lasts as long as the file of its name.
    let submit = |name: &str, more: &str| {
        lab.sh(&format!(
            "touch {name}; sbatch -J {name} {more} --wrap 'while [ -e {name} ]; do sleep 0.2; done'"
        ))
    };
    let runs = |name: &str, on: &str| {
        eventually(name, || lab.sh(&format!("squeue -h -t running -n {name} -o %N")) == on)
    };

    submit("old", "-p batch -w n2");
    submit("held", "-p batch --hold");
    runs("old", "n2");
    let east = lab.cluster_site("");
    lab.await_nodes(&east, "idle east/batch idle");
    submit("wide", "-p urgent -N 3");
    lab.await_nodes(&east, "east/urgent east/urgent* east/urgent");
    runs("old", "n2");
    lab.sh("rm old");
    runs("wide", "n[1-3]");

    lab.sh("scontrol update PartitionName=batch Nodes=n1");
    eventually("the drift is repaired", || lab.sh("sinfo -h -N -p batch -o %N").is_empty());
    lab.sh("rm wide");
    lab.await_nodes(&east, "idle idle idle");
    lab.sh("scontrol update NodeName=n3 State=DRAIN Reason=fan");
    lab.await_nodes(&east, "idle idle quarantined");
    assert_eq!(
        lab.sh("sinfo -h -n n3 -R -o %E; scontrol -o show node n3 | grep -c Reason=fan")
            .lines()
            .last(),
        Some("1")
    );

    let borrowed = "SUBLET_SITE=east SUBLET_HOLDER_SITE=east SUBLET_WORKLOAD=spare SUBLET_OWNER=west SUBLET_NODE=g1 SUBLET_NOTICE_SECONDS=0";
    lab.sh(&format!("scontrol create PartitionName=spare; {borrowed} SUBLET_HOOK=attach ./hook"));
    submit("guest", "-p spare");
    runs("guest", "west.g1");
    assert_eq!(lab.sh(&format!("{borrowed} ./demand 1")), "1\nwest.g1\nwest/g1");
    lab.sh(&format!("{borrowed} SUBLET_HOOK=detach ./hook"));
    assert_eq!(lab.sh("squeue -h -n guest; sinfo -h -N -p spare"), "");
}
