//! The readers of recordings, on what the real programs write.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::lab::{Lab, eventually};
use crate::{free_ports, in_project};

/// What `check` understood of a log.
fn understood(lab: &Lab, keys: &str) -> Value {
    let site = "site = [{ name = 's', nodes = 99, workload = [{ name = 'x', demand = 'a' }] }]";
    lab.write("sublet.toml", &format!("{site}\n[demand.a]\nper_node = 1\n{keys}"));
    lab.json("check")["scenario"]["recordings"].take()
}

#[test]
fn every_form_that_sacct_prints_reads_as_the_one_that_sublet_asks_for() {
    let (lab, [database, accounting, controller, node]) = (Lab::new(""), free_ports());
    let (folder, user) = (lab.path("").display().to_string(), lab.sh("id -un"));
    let alone =
        format!("--no-defaults --user={user} --datadir={folder}/db --innodb-log-file-size=4M");
    lab.sh(&format!("mariadb-install-db {alone} --auth-root-authentication-method=normal"));
    let _database = lab.background(&format!(
        "mariadbd {alone} --bind-address=127.0.0.1 --port={database} --socket={folder}/socket"
    ));
    eventually("MariaDB is up", || lab.succeeds("mariadb-admin --no-defaults -S socket ping"));
    let shared = format!("AuthType=auth/none SlurmUser={user}");
    let of_accounting = format!(
        "{shared} DbdHost=localhost DbdAddr=127.0.0.1 DbdPort={accounting} PidFile={folder}/dbd.pid StorageUser=root \
         StorageType=accounting_storage/mysql StorageHost=127.0.0.1 StoragePort={database} CommunicationParameters=NoInAddrAny"
    );
    let of_cluster = format!(
        "{shared} ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmctldPort={controller} CredType=cred/none \
         SlurmdUser={user} StateSaveLocation={folder}/state SlurmctldPidFile={folder}/pid SlurmdSpoolDir={folder}/%n \
         SlurmdPidFile={folder}/%n.pid ProctrackType=proctrack/pgid CommunicationParameters=NoCtldInAddrAny,NoInAddrAny \
         SlurmdParameters=config_overrides SchedulerParameters=sched_interval=1,batch_sched_delay=0 ReturnToService=2 \
         SelectType=select/cons_tres SelectTypeParameters=CR_CPU AccountingStorageType=accounting_storage/slurmdbd \
         AccountingStorageHost=127.0.0.1 AccountingStoragePort={accounting} "
    );
    let nodes = format!(
        "NodeName=n1 NodeAddr=127.0.0.1 NodeHostname=localhost Port={node} CPUs=16\nPartitionName=a-long-name-indeed Nodes=n1 Default=YES\n"
    );
    lab.write("slurmdbd.conf", &of_accounting.replace(' ', "\n"));
    lab.write("slurm.conf", &(of_cluster.replace(' ', "\n") + &nodes));
    lab.sh("chmod 600 slurmdbd.conf");
    let _accounting = lab.background("slurmdbd -D");
    eventually("slurmdbd is up", || lab.succeeds("sacctmgr -n list cluster"));
    let _cluster = ["slurmctld -D", "slurmd -D -N n1"].map(|line| lab.background(line));
    eventually("Slurm is up", || lab.succeeds("sinfo -h -t idle | grep -q n1"));

    let await_states = |states: &str| {
        eventually(states, || lab.sh("sacct -X -n -P -o State | xargs") == states);
    };
    lab.sh("touch go; sbatch -n 4 --wrap 'while [ -e go ]; do sleep 0.2; done'
        sbatch -n 2 -t 10 -J 'a|b' --wrap 'srun sleep 2'
        sbatch -n 8 --dependency afterok:2 --wrap 'sleep 2'
        sbatch -n 16 --wrap true");
    await_states("RUNNING COMPLETED COMPLETED PENDING");
    let best = lab.run("sacct").out;
    let read = |command: &str, zone: &str| {
        lab.sh(&format!("export TZ={zone}; {} >log", command.trim()));
        understood(&lab, &format!("trace = 'log'\ntimezone = '{zone}'"))["traces"]["a"].take()
    };
    let expected = read(&best, "UTC");
    assert_eq!(expected["rows_dropped"], json!({ "jobs that never started": 1 }));
    let cpu_seconds = lab.sh(
        "awk -F'|' 'NR > 1 && $6 + 0 { start[NR] = $6; end[NR] = $7 + 0; cpus[NR] = $9; if ($7 + 0 > last) last = $7 }
         END { for (n in cpus) sum += cpus[n] * ((end[n] ? end[n] : last) - start[n]); print sum }' log",
    );
    let seconds = understood(&lab, "trace = 'log'")["duration"].as_f64().unwrap();
    assert_eq!(
        (expected["mean_nodes"].as_f64().unwrap() * seconds).round().to_string(),
        cpu_seconds
    );
    let local = best.replace("SLURM_TIME_FORMAT=%s", "");
    for (command, zone) in [
        (local.clone(), "Asia/Kolkata"),
        (local.replace("--allocations", ""), "UTC"),
        (local.replace("--allocations --parsable2", ""), "UTC"),
        (local.replace("--parsable2", "--parsable").replace("User", "JobName"), "UTC"),
        (best.replace("--parsable2", "--parsable2 --noheader"), "UTC"),
    ] {
        let found = read(&command, zone);
        for figure in ["first", "last", "rows_used", "mean_nodes", "peak_nodes"] {
            assert_eq!(found[figure], expected[figure], "{figure}, {command}{}", lab.read("log"));
        }
    }
    lab.sh("scancel 4; rm go");
    eventually("the jobs are gone", || lab.sh("squeue -h").is_empty());
}

#[test]
fn grid_engines_accounting_counts_each_job_once() {
    let (lab, script) = (Lab::new(""), in_project("tests/outside/grid-engine"));
    lab.sh(&format!(
        "unshare --net --uts --pid --mount-proc --kill-child {} \"$SUBLET_GRID_ENGINE\"",
        script.display()
    ));
    let read = &understood(&lab, "trace = 'accounting'")["traces"]["a"];
    let dropped = json!({ "jobs that never started": 1, "tasks of a parallel job, which has a record of its own": 1 });
    assert_eq!(
        [&read["rows_used"], &read["rows_dropped"], &read["peak_nodes"]],
        [&json!(3), &dropped, &json!(6)],
        "{}",
        lab.read("accounting")
    );
}

#[test]
fn a_range_of_more_points_than_prometheus_allows_is_read_in_pages() {
    const MIDNIGHT: u32 = 1_772_323_200;
    let (lab, [port]) = (Lab::new(""), free_ports());
    // For six hours `a` needs 1 node and then 3. `ab` needs 10 in the first alone, and then 5 minutes more.
    let mut samples = String::new();
    for (host, minutes) in [("a", 0..360), ("ab", 0..56)] {
        for minute in minutes {
            let load = if host == "ab" { 10 } else { 1 + 2 * (minute / 180) };
            writeln!(samples, "load{{host=\"{host}\"}} {load} {}", MIDNIGHT + 60 * minute).unwrap();
        }
    }
    lab.write("samples", &(samples + "# EOF\n"));
    lab.sh("touch empty.yml; promtool tsdb create-blocks-from openmetrics samples data");
    let _server = lab.background(&format!(
        "prometheus --config.file empty.yml --storage.tsdb.path data --storage.tsdb.retention.time 100y --web.listen-address 127.0.0.1:{port}"
    ));
    let server = format!("http://127.0.0.1:{port}");
    eventually("Prometheus is up", || lab.succeeds(&format!("curl -sf {server}/-/ready")));
    let at_once = format!(
        "{server}/api/v1/query_range?query=load&start={MIDNIGHT}&end={}&step=1",
        MIDNIGHT + 21_600
    );
    lab.sh(&format!("curl -s '{at_once}' >refusal.json"));
    assert!(lab.run("fit refusal.json --per-node 1").err.contains("11,000 points"));

    let fit =
        format!("fit {server} --per-node 1 --step 1s --from 2026-03-01 --to 2026-03-01T06:00:00Z");
    let mean = |flags: &str| {
        lab.json(&format!("{fit} {flags}"))["demands"]["fitted"]["recorded"][0].as_f64().unwrap()
    };
    assert!((mean("--query load --series host=a") - 2.0).abs() < 1e-9);
    let summed = mean("--query load --series all");
    assert!((summed - 2.0 - 10.0 / 6.0).abs() < 1e-3, "{summed}");
    assert_eq!(summed, mean("--query sum(load{host=~\".+\"})"));
    for (flags, words) in
        [("--query sum(", "parse error"), ("--query none", "has no samples"), ("", "--query")]
    {
        let ran = lab.run(&format!("{fit} {flags}"));
        assert!(ran.code == Some(2) && ran.err.contains(words), "{ran:?}");
    }
    let period = "[period]\nfrom = '2026-03-01T02:00:00Z'\nto = '2026-03-01T06:00:00Z'";
    let read = understood(&lab, &format!("trace = '{server}'\nquery = 'sum(load)'\n{period}"));
    assert_eq!(
        [&read["traces"]["a"]["rows_used"], &read["traces"]["a"]["mean_nodes"]],
        [&json!(240), &json!(2.5)]
    );
}
