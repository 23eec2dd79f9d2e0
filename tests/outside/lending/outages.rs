//! Each part of a loan is killed at each of its steps.

use std::time::Instant;

use super::slurm::{HOSTS, NOTICE, Pair};
use crate::lab::Lab;

const STEPS: [&str; 6] = ["stop", "join", "running", "notice", "leave", "start"];

#[derive(Debug, Clone, Copy)]
enum Victim {
    Nobody,
    Agent,
    Daemon(usize),
    Controller(usize),
    /// The borrower's controller, which stays down until the owner has its machine back.
    GoneController,
}

const VICTIMS: [Victim; 6] = {
    use Victim::{Agent, Controller, Daemon, Nobody};
    [Agent, Daemon(1), Controller(1), Daemon(0), Controller(0), Nobody]
};

impl Pair<'_> {
    /// Slurm writes its state every few seconds, and a crash loses what came since, with or without sublet.
    fn await_saved(&self, victim: Victim, place: usize) {
        if matches!(
            (victim, place),
            (Victim::Controller(0) | Victim::GoneController, 0) | (Victim::Controller(1), 1)
        ) {
            let mark = self
                .slurm(place, "mark=mark-$(date +%s%N); sbatch -Q --hold -J $mark job; echo $mark");
            let name = self.clusters[place].name;
            self.lab
                .await_output(&format!("grep -c -a -m1 {mark} guests/{name}/state/job_state"), "1");
        }
    }

    fn kill(&mut self, victim: Victim) {
        match victim {
            Victim::Nobody => {}
            Victim::Agent => self.restart_agent(),
            Victim::Daemon(place) => self.restart_daemon(place),
            Victim::Controller(place) => self.clusters[place].restart(self.lab, HOSTS[place]),
            Victim::GoneController => self.clusters[0].controller.kill(),
        }
    }

    /// East's job borrows the machine, west's job takes it back, and both finish. Gives the seconds
    /// that west's waited beyond the notice.
    fn lend_and_reclaim(&mut self, step: &str, victim: Victim, round: usize) -> f64 {
        let (lab, guest, own) = (self.lab, format!("guest-{round}."), format!("own-{round}."));
        let strike_at = |pair: &mut Self, steps: &[&str]| {
            if steps.contains(&step) {
                lab.await_output(&format!("ls at-{step}"), &format!("at-{step}"));
                pair.kill(victim);
                lab.sh("rm hold-*");
            }
        };
        lab.sh(&format!("rm -f at-*; touch hold-{step} at-running at-notice"));
        self.submit(0, &guest, "");
        (0..2).for_each(|place| self.await_saved(victim, place));
        strike_at(self, &["stop", "join"]);
        self.await_running(0, &guest, "west.w1");
        strike_at(self, &["running"]);
        self.await_slurm(1, "scontrol ping | grep -o UP", "UP");

        let wanted = Instant::now();
        self.submit(1, &own, "");
        self.await_saved(victim, 1);
        if step == "notice" {
            self.await_slurm(0, "sinfo -h -N -n west.w1 -o %t | grep -c alloc", "0");
        }
        strike_at(self, &["notice", "leave", "start"]);
        self.await_running(1, &own, "w1");
        let waited = wanted.elapsed().as_secs_f64() - f64::from(NOTICE);
        if matches!(victim, Victim::GoneController) {
            self.kill(Victim::Controller(0));
        }

        lab.sh("rm home");
        self.await_running(0, &guest, "e1");
        self.submit(0, "home", "--no-requeue");
        self.finish(&guest);
        self.finish(&own);
        self.await_running(0, "home", "e1");
        self.await_home();
        waited
    }
}

#[test]
fn no_machine_is_in_two_clusters_and_no_job_is_lost() {
    let lab = Lab::new("");
    let mut pair = Pair::start(&lab);
    for (round, (step, victim)) in STEPS.into_iter().zip(VICTIMS).enumerate() {
        pair.lend_and_reclaim(step, victim, round);
    }
}

#[test]
#[ignore = "long; `cargo xtask slurm` runs it"]
fn whoever_is_killed_at_whichever_step() {
    let lab = Lab::new("");
    let mut pair = Pair::start(&lab);
    let all = STEPS.into_iter().flat_map(|step| VICTIMS.map(|victim| (step, victim)));
    let gone = STEPS[2..].iter().map(|step| (*step, Victim::GoneController));
    let mut longest = 0_f64;
    for (round, (step, victim)) in all.chain(gone).enumerate() {
        let waited = pair.lend_and_reclaim(step, victim, round);
        println!("{victim:?} at {step}: the owner's job ran {waited:.1} s after the notice");
        longest = longest.max(waited);
    }
    assert!(longest < 10.0, "{longest}");
}
