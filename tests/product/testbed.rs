//! `sublet testbed`, as local processes.

use std::net::{TcpListener, TcpStream};

use crate::lab::{CONTENDED, Lab, SUBLET};

#[test]
fn a_borrower_that_is_cut_off_stops_before_its_owner_reuses_the_node() {
    Lab::new(CONTENDED).testbed("--processes").check_that_a_cut_borrower_stops_first();
}

#[test]
fn down_removes_what_up_made_and_nothing_else() {
    let lab = Lab::new(CONTENDED);
    lab.write("other.toml", CONTENDED);
    let (testbed, bystander) = (lab.testbed("--processes"), lab.serve("registry"));
    lab.fails("testbed up --processes --port 0", 2, &["testbed down"]);
    lab.json("testbed break kill west");
    assert_eq!(lab.run("testbed status").code, Some(1));
    // As if west's id had passed to another process.
    lab.write(".sublet/sublet/site-west.pid", &bystander.child.id().to_string());
    lab.json("testbed break pause east");
    assert_eq!(lab.json("testbed down other.toml")["removed"], false);
    assert_eq!(lab.json("testbed down")["removed"], true);
    assert!(TcpStream::connect(testbed.address("east")).is_err() && !lab.path(".sublet").exists());
    lab.json(&format!("health {}", bystander.address));
}

#[test]
fn a_taken_port_or_a_missing_docker_is_named_with_its_remedy() {
    let (lab, taken) = (Lab::new(CONTENDED), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    lab.fails(&format!("testbed up --processes --port {port}"), 2, &[&port, "--port"]);
    let output = lab.command(SUBLET, "testbed up").env("PATH", lab.path("tmp")).output().unwrap();
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(
        complaint.contains("Docker cannot be used") && complaint.contains("--processes"),
        "{complaint}"
    );
    assert!(!lab.path(".sublet").exists());
}

#[test]
fn a_validation_prices_its_faults_and_mends_them() {
    let lab = Lab::new(
        "daemon.grace = 1
        policy.lease = 20
        demand = { none.nodes = [0], some.nodes = [2] }
        site = [{ name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'some' }] },
                { name = 'west', nodes = 2, workload = [{ name = 'mail', demand = 'none' }] }]",
    );
    let _testbed = lab.testbed("--processes");
    let validate = "validate --testbed --duration 400 --speedup 100";
    lab.fails(&format!("{validate} --fault kill:wast@1"), 2, &["did you mean `west`"]);
    lab.fails(&format!("{validate} --fault kill:west@1 --fault cut:west@9"), 2, &["is over"]);
    lab.fails(&format!("{validate} --fault kill:west@1h"), 2, &["past the end"]);
    let run = lab.json(&format!(
        "{validate} --fault kill:west@20+200 --fault restart:registry@50 --fault pause:east@300+20"
    ));
    assert!(run["replayed"]["total"] == 0.0 && run["faults"]["cost"].as_f64() > Some(0.3), "{run}");
    assert_eq!(run["faults"]["accounts_agree"], true);
    lab.json("testbed status");
}

#[test]
fn a_validation_that_kills_its_own_daemons_takes_them_away() {
    let lab = Lab::new(
        "demand.turns = { nodes = [0, 1], dwell = 100, transitions = [[0, 1], [1, 0]] }
        site = [{ name = 'east', nodes = 1, workload = [{ name = 'shop', demand = 'turns' }] }]",
    );
    let run = lab.json("validate --duration 400 --speedup 100 --fault kill:east@50+170");
    let unheard = run["faults"]["unheard"].as_f64().unwrap() * 400.0;
    assert!((95.0..105.0).contains(&unheard) && !lab.path(".sublet").exists(), "{run}");
}

#[test]
fn a_compose_file_keeps_users_text_as_text() {
    let ran = Lab::new(CONTENDED).run("testbed compose --set name=$HOME:#");
    assert!(
        ran.out.contains("name=$$HOME:#") && ran.out.contains("127.0.0.1:7101:7101"),
        "{ran:?}"
    );
}
