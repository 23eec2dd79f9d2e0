//! Hooks as real processes.

use rustix::process::{Pid, test_kill_process};

use crate::lab::{Daemon, Lab, eventually};
use crate::{PAIR, column};

fn await_states(lab: &Lab, site: &Daemon, states: [&str; 2]) {
    eventually("the nodes are as expected", || {
        column(&lab.status(site)["nodes"], "state") == states
    });
}

#[test]
fn hooks_get_their_facts_in_the_environment_and_nothing_is_spliced() {
    let say = "'echo $SUBLET_HOOK $SUBLET_SITE $SUBLET_OWNER $SUBLET_NODE $SUBLET_POOL $SUBLET_HOLDER_SITE \
               $SUBLET_WORKLOAD $SUBLET_TOKEN \"$SUBLET_MACHINE_OS\" >> said'";
    let east = format!("nodes = 0\nhooks = {{ attach = {say}, detach = {say} }}");
    let west =
        format!("machine.os = '$(touch spliced)'\nhooks = {{ assign = {say}, release = {say} }}");
    let lab = Lab::new(&(PAIR.replace("nodes = 1", &east) + &west));
    let pair = lab.pair("");
    lab.tell(&pair.east, "demand shop 1");
    lab.await_borrowed(&pair.east, 1);
    lab.tell(&pair.east, "demand shop 0");
    await_states(&lab, &pair.west, ["idle", "idle"]);
    let runs = ["assign west", "attach east", "detach east", "release west"];
    let expected =
        runs.map(|run| format!("{run} west west-1 default east shop 1 $(touch spliced)\n"));
    assert_eq!((lab.read("said"), lab.path("spliced").exists()), (expected.concat(), false));
}

#[test]
fn a_hook_that_hangs_loses_its_whole_process_group_and_quarantines_its_node_alone() {
    let hang =
        "test $SUBLET_NODE = west-2 || { echo stuck >&2; sleep 600 & echo $! > child; wait; }";
    let lab = Lab::new(&format!("{PAIR}hooks = {{ timeout = 3, assign = '{hang}' }}"));
    let west = lab.site("west", "");
    lab.tell(&west, "demand mail 1");
    await_states(&lab, &west, ["quarantined", "held"]);
    assert_eq!(
        lab.status(&west)["nodes"][0]["fault"],
        "the assign hook was killed after 3s: stuck"
    );
    let child = lab.read("child").trim().parse().unwrap();
    let is_zombie = || {
        std::fs::read_to_string(format!("/proc/{child}/stat"))
            .is_ok_and(|stat| stat.contains(") Z"))
    };
    eventually("its child is gone", || {
        test_kill_process(Pid::from_raw(child).unwrap()).is_err() || is_zombie()
    });
    lab.tell(&west, "resume west-1");
    await_states(&lab, &west, ["idle", "held"]);
}

#[test]
fn a_release_may_go_on_draining() {
    let lab = Lab::new(&format!(
        "{PAIR}hooks.release = 'echo $SUBLET_NOTICE_SECONDS >> asked; test -e empty || exit 75'"
    ));
    let west = lab.site("west", "");
    lab.tell(&west, "demand mail 1");
    lab.tell(&west, "demand mail 0");
    eventually("it is asked again", || lab.read("asked").lines().count() > 1);
    assert!(lab.read("asked").starts_with("3600\n"));
    assert_eq!(lab.status(&west)["pools"]["default"]["lendable"], 1);
    lab.write("empty", "");
    await_states(&lab, &west, ["idle", "idle"]);
}

#[test]
fn a_hook_that_outlives_its_daemon_keeps_its_node_locked() {
    let assign = "echo in >> log; for i in $(seq 3000); do test -e go && break; sleep 0.02; done; echo out >> log";
    let lab = Lab::new(&format!(
        "{PAIR}hooks = {{ assign = 'test $SUBLET_NODE = west-2 || {{ {assign}; }}' }}"
    ));
    let mut west = lab.site("west", "");
    lab.tell(&west, "demand mail 1");
    eventually("the hook has started", || lab.read("log") == "in\n");
    lab.restart(&mut west);
    // By the time a later hook for another node is done, the repeat would have started.
    lab.tell(&west, "demand mail 2");
    eventually("the other node is ready", || lab.status(&west)["nodes"][1]["ready"] == true);
    lab.write("go", "");
    eventually("the node is ready", || lab.status(&west)["nodes"][0]["ready"] == true);
    assert_eq!(lab.read("log"), "in\nout\nin\nout\n");
}

#[test]
fn a_hook_may_leave_a_service_running_and_print_without_end() {
    let assign = "head -c 5000000 /dev/zero; (exec 3<&0; sleep 5 <&3 &)";
    let lab = Lab::new(&format!(
        "{PAIR}hooks = {{ timeout = 4, assign = '{assign}', release = ['true'] }}"
    ));
    let west = lab.site("west", "");
    lab.tell(&west, "demand mail 1");
    eventually("the node is ready", || lab.status(&west)["nodes"][0]["ready"] == true);
    lab.tell(&west, "demand mail 0");
    await_states(&lab, &west, ["idle", "idle"]);
}

#[test]
fn adopted_nodes_stay_put_and_a_drifted_one_is_set_up_again() {
    let hooks = "[site.hooks]
        adopt = 'if [ $SUBLET_NODE = west-2 ]; then echo mail; fi'
        assign = 'echo $SUBLET_NODE >> assigned; rm -f drifted'
        check = 'if [ -e drifted ] && [ -n \"$SUBLET_WORKLOAD\" ]; then exit 10; fi'
        check_every = 0.1";
    let lab = Lab::new(&format!("{PAIR}{hooks}"));
    let west = lab.site("west", "");
    await_states(&lab, &west, ["idle", "held"]);
    lab.tell(&west, "demand mail 1");
    assert_eq!(lab.read("assigned"), "");
    lab.write("drifted", "");
    eventually("it is set up again", || lab.read("assigned") == "west-2\n");
}

#[test]
fn a_missing_program_is_named() {
    let lab = Lab::new(&format!("{PAIR}hooks.assign = ['./no-such-hook']"));
    let west = lab.site("west", "");
    lab.tell(&west, "demand mail 2");
    let fault = || lab.status(&west)["outages"][0]["fault"].clone();
    eventually("the hook is blamed", || fault().is_string());
    assert!(fault().as_str().unwrap().contains("./no-such-hook"));
}

#[test]
fn a_hook_that_outlives_its_daemon_still_has_a_timeout() {
    let hang = "test -e started || { touch started; sleep 600; }";
    let lab = Lab::new(&format!("{PAIR}hooks = {{ timeout = 600, assign = '{hang}' }}"));
    let mut west = lab.site("west", "");
    lab.tell(&west, "demand mail 1");
    eventually("the hook has started", || {
        lab.path("started").exists() && !lab.read("west/hooks/west/west-1/pid").is_empty()
    });
    lab.write("sublet.toml", &lab.read("sublet.toml").replace("timeout = 600", "timeout = 2"));
    lab.restart(&mut west);
    await_states(&lab, &west, ["quarantined", "held"]);
    assert!(
        lab.status(&west)["nodes"][0]["fault"].as_str().unwrap().ends_with("hung, and was killed")
    );
    lab.tell(&west, "resume west-1");
    lab.tell(&west, "demand mail 2");
    eventually("the node is ready", || lab.status(&west)["nodes"][0]["ready"] == true);
}

#[test]
fn a_start_that_could_not_run_an_owed_release_is_refused() {
    let pool = "[[site.pool]]\nname = 'gpu'\nnodes = 1\nhooks.release = 'exit 75'";
    let lab = Lab::new(&format!("{PAIR}{pool}"));
    let mut west = lab.site("west", "");
    lab.tell(&west, "node west-gpu-1 down");
    west.stop();
    let serve = "serve site --name west --data west --listen 127.0.0.1:0";
    lab.fails(&format!("{serve} --observe-only"), 2, &["a data folder of its own"]);
    lab.write("sublet.toml", PAIR);
    lab.fails(serve, 2, &["the pool `gpu` has left the file", "put it back"]);
}

#[test]
fn demand_follows_its_command_and_stays_while_that_fails() {
    let lab = Lab::new(
        "daemon.poll_every = 0.05
        site = [{ name = 'east', nodes = 3, workload = [{ name = 'shop', demand_command = 'cat $SUBLET_WORKLOAD' }] }]",
    );
    lab.write("shop", "1\neast-3\n");
    let east = lab.site("east", "");
    eventually("the busy node is held", || lab.status(&east)["nodes"][2]["holder"] == "east/shop");
    lab.write("shop", "many");
    eventually("it complains", || lab.read("daemons.log").contains("printed `many`"));
    assert_eq!(lab.status(&east)["workloads"]["east/shop"]["demand"], 1);
    lab.write("shop", "5");
    eventually("it is short", || lab.status(&east)["workloads"]["east/shop"]["short"] == 2);
}
