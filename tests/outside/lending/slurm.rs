//! Two Slurm clusters with a key each. East borrows west's one machine.

use super::loopback;
use crate::free_ports;
use crate::lab::{Daemon, Lab};

pub const NOTICE: u32 = 2;

const SCENARIO: &str = r#"
policy = { lease = 6, reclaim = "always" }
daemon = { poll_every = 0.3, grace = 6 }
[[site]]
name = "east"
nodes = ["e1"]
lendable = []
driver = { kind = "slurm", config = "guests/east/slurm.conf" }
workload = [{ name = "batch" }]
[[site]]
name = "west"
nodes = ["w1"]
machine.cpu = 1
address.w1 = "ADDRESS"
policy.max_borrow = 0
hooks = { notice = NOTICE, check_every = 2 }
workload = [{ name = "batch" }]
[site.driver]
kind = "slurm"
config = "guests/west/slurm.conf"
agent_port = PORT
scratch = ["/var/tmp"]
stop = "./step stop"
join = "./step join"
leave = "./step leave"
start = "./step start"
"#;

/// Each step waits while the file `hold-STEP` is there, and notes a machine that is in two clusters.
const STEP: &str = r#"#!/bin/bash
touch "at-$1"
while [ -e "hold-$1" ]; do sleep 0.05; done
is_home() { grep -qs slurmd "/proc/$(cat guests/west/w1.pid 2>/dev/null)/cmdline"; }
case $1 in
stop) ! is_home || kill "$(cat guests/west/w1.pid)"; while is_home; do sleep 0.02; done ;;
join) ! is_home || echo "the owner's slurmd runs as a guest comes" >>clashes ;;
start)
    flock -n w1/guest.lock true || echo "a guest is there as the owner comes" >>clashes
    is_home || slurmd -f "$PWD/guests/west/slurm.conf" -N w1 ;;
esac
"#;

/// It lasts as long as the file of its name, and leaves a process behind that has its machine's lock.
const JOB: &str = r#"#!/bin/bash
exec 9>"${SLURMD_NODENAME#west.}.busy"
flock -n -s 9
[ "$(cat "${SLURMD_NODENAME#west.}.user")" = "$SLURM_CLUSTER_NAME" ] || flock -n -x 9 || echo "$SLURM_JOB_NAME met another cluster's job" >>clashes
echo "$SLURM_CLUSTER_NAME" >"${SLURMD_NODENAME#west.}.user"
[ "$SLURMD_NODENAME" != west.w1 ] || { touch /var/tmp/left-by-a-guest; setsid sleep 1000 & }
while [ -e "$SLURM_JOB_NAME" ]; do sleep 0.1; done
echo "$SLURM_JOB_NAME" >>finished
"#;

/// A controller with its own key, in `guests/NAME`.
pub struct Cluster {
    pub name: &'static str,
    pub controller: Daemon,
    _munged: Daemon,
}

fn on_host(host: u8) -> String {
    format!("unshare --uts sh -ec 'hostname {:#x}; exec \"$@\"' sh", loopback(host).to_bits())
}

impl Cluster {
    /// Its controller is at one loopback address, and its node at the next.
    pub fn start(lab: &Lab, name: &'static str, host: u8, more: &str) -> Self {
        let folder = lab.path("guests").join(name).display().to_string();
        let ([own, node], [port, node_port]) = ([host, host + 1].map(loopback), free_ports());
        let settings = format!(
            "ClusterName={name} SlurmctldHost={:#x}({own}) SlurmctldPort={port} SlurmdPort={node_port} \
             AuthInfo=socket={folder}/munge StateSaveLocation={folder}/state SlurmctldPidFile={folder}/controller.pid \
             SlurmdSpoolDir={folder}/%n SlurmdPidFile={folder}/%n.pid ProctrackType=proctrack/pgid \
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny SlurmdParameters=config_overrides \
             SelectType=select/cons_tres MaxNodeCount=9 TreeWidth=65533 DebugFlags=NO_CONF_HASH KillWait=1 \
             SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1 ",
            own.to_bits()
        );
        let first =
            format!("NodeName={}1 NodeAddr={node} NodeHostname={:#x}", &name[..1], node.to_bits());
        lab.sh(&format!(
            "mkdir -p {folder}/state; (umask 77; head -c 64 /dev/urandom >{folder}/munge.key)"
        ));
        lab.write(
            &format!("guests/{name}/slurm.conf"),
            &format!("{}{first} {more}\n", settings.replace(' ', "\n")),
        );
        let _munged = lab.background(&format!(
            "munged -F --force --key-file={folder}/munge.key --socket={folder}/munge --pid-file={folder}/munge.id --seed-file={folder}/seed"
        ));
        lab.await_output(&format!("test -S {folder}/munge && echo up"), "up");
        let controller =
            lab.background(&format!("{} slurmctld -D -f {folder}/slurm.conf", on_host(host)));
        lab.sh(&format!("{} slurmd -f {folder}/slurm.conf -N {}1", on_host(host + 1), &name[..1]));
        let cluster = Self { name, controller, _munged };
        lab.await_output(
            &cluster.with(&format!("sinfo -h -N -n {}1 -o %t | uniq", &name[..1])),
            "idle",
        );
        cluster
    }

    pub fn with(&self, line: &str) -> String {
        format!("export SLURM_CONF=$PWD/guests/{}/slurm.conf; {line}", self.name)
    }

    pub fn restart(&mut self, lab: &Lab, host: u8) {
        self.controller.kill();
        let file = format!("$PWD/guests/{}/slurm.conf", self.name);
        self.controller = lab.background(&format!("{} slurmctld -D -f {file}", on_host(host)));
    }
}

/// Ends each slurmd that a test's clusters started, with its jobs and any guest.
pub struct Tidy<'a>(pub &'a Lab);

impl Drop for Tidy<'_> {
    fn drop(&mut self) {
        self.0.succeeds(
            r#"set +e; rm -f hold-*
            for process in /proc/[0-9]*; do
                [ "$(readlink $process/fd/0)" != "$PWD/w1/guest.lock" ] || kill -9 ${process#/proc/}
                case $(readlink $process/cwd) in "$PWD"/guests/*/?1) kill -9 ${process#/proc/} ;; esac
            done
            for id in $(cat guests/*/?1.pid); do ! grep -qs "$PWD" /proc/$id/cmdline || kill -9 $id; done"#,
        );
    }
}

pub struct Pair<'a> {
    pub lab: &'a Lab,
    pub agent: Daemon,
    /// These two are in the order east, west.
    pub daemons: [Daemon; 2],
    pub clusters: [Cluster; 2],
    registry: Daemon,
    agent_port: u16,
    _tidy: Tidy<'a>,
}

pub const HOSTS: [u8; 2] = [1, 3];
const NAMES: [&str; 2] = ["east", "west"];

fn start_agent(lab: &Lab, port: u16) -> Daemon {
    let options = format!(
        "--name west --node w1 --data w1 --tls certs/agent.west --listen {}:{port}",
        loopback(4)
    );
    lab.daemon(&format!("{} $SUBLET serve agent {options}", on_host(4)))
}

fn start_site(lab: &Lab, place: usize, registry: &Daemon, listen: &str) -> Daemon {
    let (name, registry) = (NAMES[place], &registry.address);
    lab.daemon(&format!("$SUBLET serve site --name {name} --data {name} --tls certs/site.{name} --registry {registry} --listen {listen}"))
}

impl<'a> Pair<'a> {
    /// East is full, since the job `home` runs there.
    pub fn start(lab: &'a Lab) -> Self {
        let ([agent_port], _tidy) = (free_ports(), Tidy(lab));
        let scenario = SCENARIO
            .replace("ADDRESS", &loopback(4).to_string())
            .replace("NOTICE", &NOTICE.to_string());
        lab.write("sublet.toml", &scenario.replace("PORT", &agent_port.to_string()));
        lab.write("step", STEP);
        lab.write("job", JOB);
        lab.sh("chmod +x step; $SUBLET certs; touch clashes finished");
        let borrowing = "\nPartitionName=batch Nodes=e1 Default=YES\nNodeSet=batch.west Feature=batch.west\nPartitionName=batch.west Nodes=batch.west\
            \nPartitionName=grid Nodes=e1\nNodeSet=grid.west Feature=grid.west\nPartitionName=grid.west Nodes=grid.west";
        let clusters = [
            Cluster::start(lab, "east", HOSTS[0], borrowing),
            Cluster::start(
                lab,
                "west",
                HOSTS[1],
                "Feature=fast\nPartitionName=batch Nodes=w1 Default=YES",
            ),
        ];
        let registry = lab.serve("registry --tls certs/registry");
        let daemons =
            [0, 1].map(|place| start_site(lab, place, &registry, &format!("{}:0", loopback(9))));
        let pair = Self {
            lab,
            agent: start_agent(lab, agent_port),
            daemons,
            clusters,
            registry,
            agent_port,
            _tidy,
        };
        pair.submit(0, "home", "");
        pair.await_running(0, "home", "e1");
        pair
    }

    pub fn restart_agent(&mut self) {
        self.agent.kill();
        self.agent = start_agent(self.lab, self.agent_port);
    }

    pub fn restart_daemon(&mut self, place: usize) {
        self.daemons[place].kill();
        self.daemons[place] =
            start_site(self.lab, place, &self.registry, &self.daemons[place].address);
    }

    pub fn slurm(&self, place: usize, line: &str) -> String {
        self.lab.sh(&self.clusters[place].with(line))
    }

    #[track_caller]
    pub fn await_slurm(&self, place: usize, line: &str, expected: &str) {
        self.lab.await_output(&self.clusters[place].with(line), expected);
    }

    pub fn submit(&self, place: usize, name: &str, more: &str) {
        self.slurm(place, &format!("touch {name}; sbatch -J {name} -o /dev/null {more} job"));
    }

    #[track_caller]
    pub fn await_running(&self, place: usize, name: &str, on: &str) {
        self.await_slurm(place, &format!("squeue -h -t running -n {name} -o %N"), on);
    }

    #[track_caller]
    pub fn finish(&self, name: &str) {
        self.lab.sh(&format!("rm {name}"));
        self.lab.await_output(&format!("grep -x {name} finished"), name);
    }

    /// Slurm at west has it in service, and Slurm at east has forgotten it.
    #[track_caller]
    pub fn await_home(&self) {
        self.await_slurm(1, "sinfo -h -o '%t %E'", "idle none");
        self.await_slurm(0, "sinfo -h -N -o %N | grep . | uniq", "e1");
        assert_eq!(self.lab.read("clashes"), "");
    }

    fn operate(&self, command: &str, site: &str) -> crate::lab::Ran {
        self.lab.run(&format!("{command} --name {site} --tls certs/operator.{site}"))
    }
}

#[test]
fn a_job_runs_on_another_clusters_machine_which_comes_home_clean() {
    let lab = Lab::new("");
    let pair = Pair::start(&lab);
    let doctor = pair.operate("doctor", "west");
    assert!(
        doctor.code == Some(0) && doctor.out.contains("has all the user ids of east's"),
        "{doctor:?}"
    );
    assert_eq!(pair.operate("doctor", "east").code, Some(0));

    pair.submit(0, "pinned", "--no-requeue");
    pair.submit(0, "guest", "");
    pair.await_running(0, "guest", "west.w1");
    pair.await_slurm(1, "sinfo -h -o %E; ls w1/guest/scratch/var/tmp", "sublet\nleft-by-a-guest");
    assert!(!std::path::Path::new("/var/tmp/left-by-a-guest").exists());
    pair.slurm(1, "scontrol reconfigure");
    pair.slurm(0, "scontrol reconfigure; scancel -n pinned");
    pair.finish("guest");
    pair.await_home();
    assert!(!lab.path("w1/guest").exists());

    // Jobs that only the lent node suits bring it home, and the guest's job runs again there.
    for (name, more) in [("named", "-w w1"), ("choosy", "-C fast")] {
        let guest = format!("before-{name}");
        pair.submit(0, &guest, "");
        pair.await_running(0, &guest, "west.w1");
        pair.submit(1, name, more);
        pair.await_running(1, name, "w1");
        pair.await_slurm(0, &format!("squeue -h -n {guest} -o '%T %P'"), "PENDING batch");
        pair.finish(name);
    }
    pair.await_home();

    // An operator's drain calls the machine back from its guest, and is never undone.
    pair.submit(0, "drained", "");
    pair.await_running(0, "drained", "west.w1");
    pair.slurm(1, "scontrol update NodeName=w1 State=DRAIN Reason=fan");
    let state = format!(
        "$SUBLET status --site {} --tls certs/operator.west --json | jq -r .nodes[0].state",
        pair.daemons[1].address
    );
    lab.await_output(&state, "down");
    assert_eq!(pair.operate("bring-home", "west").code, Some(0));
    assert_eq!(pair.slurm(1, "sinfo -h -o '%t %E'"), "drain fan");
    pair.slurm(1, "scontrol update NodeName=w1 State=RESUME");
    lab.await_output(&state, "idle");

    // It also comes home when it is no longer lendable.
    pair.submit(0, "unlisted", "");
    pair.await_running(0, "unlisted", "west.w1");
    lab.write(
        "sublet.toml",
        &lab.read("sublet.toml").replace("machine.cpu", "lendable = []\nmachine.cpu"),
    );
    lab.json(&format!("reload --site {} --tls certs/operator.west", pair.daemons[1].address));
    pair.await_home();
    lab.await_output(&state, "idle");
}

#[test]
fn a_machine_comes_home_without_its_daemon_and_obeys_only_its_owner() {
    let lab = Lab::new("");
    let mut pair = Pair::start(&lab);
    pair.submit(0, "first", "");
    pair.await_running(0, "first", "west.w1");
    for identity in ["site.east", "operator.east", "reader.west", "agent.west"] {
        let refused = lab.run(&format!("bring-home --name west --tls certs/{identity}"));
        assert!(
            refused.code != Some(0) && !refused.out.contains("At home: 1"),
            "{identity}: {refused:?}"
        );
    }
    pair.await_running(0, "first", "west.w1");
    pair.daemons[1].kill();
    let brought = pair.operate("bring-home", "west");
    assert!(brought.code == Some(0) && brought.out.contains("east/batch"), "{brought:?}");
    pair.await_home();

    pair.restart_daemon(1);
    pair.submit(0, "second", "");
    pair.await_running(0, "second", "west.w1");
    pair.daemons.iter_mut().for_each(Daemon::kill);
    pair.submit(1, "own", "");
    pair.await_running(1, "own", "w1");
    assert!(lab.read("daemons.log").contains("its lease has run out unheard"));
    pair.finish("own");
    assert_eq!(lab.read("clashes"), "");

    let reference = crate::read("docs/grpc-reference.md");
    let calls = reference.rsplit("```").nth(1).unwrap().trim_start_matches("bash");
    pair.await_slurm(1, "sinfo -h -o %t", "idle");
    assert!(lab.sh(&format!("AGENT={}{calls}", pair.agent.address)).contains("east/batch"));
    let late = lab.sh(&format!("AGENT={}; set +e; exec 2>&1{calls}", pair.agent.address));
    assert!(
        late.contains("has since had the token 1000") && !late.contains("east/batch"),
        "{late}"
    );

    // The guest's slurmd is lost long before its stay is over.
    let join = calls.lines().filter(|line| line.starts_with("OWNER") || line.ends_with("/Join"));
    let join = Vec::from_iter(join).join("\n").replace("1000", "2000").replace(": 60", ": 600");
    lab.sh(&format!("AGENT={}; {join}", pair.agent.address));
    lab.await_output("test -s w1/guest/slurmd.pid && rm w1/guest/slurmd.pid && echo gone", "gone");
    pair.await_slurm(1, "sinfo -h -o '%t %E'", "idle none");

    lab.sh("chmod 644 guests/east/munge.key");
    let open = pair.operate("doctor", "west");
    assert!(open.code == Some(1) && open.out.contains("chmod 600"), "{open:?}");
    lab.sh("chmod 600 guests/east/munge.key; cp guests/west/munge.key guests/east/munge.key");
    let wrong = pair.operate("doctor", "west");
    assert!(wrong.code == Some(1) && wrong.out.contains("refuses its key"), "{wrong:?}");
}
