//! Random scenarios, and running many seeds.

use std::fmt::Write;
use std::ops::Range;

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;

pub type Dice = Xoshiro256PlusPlus;

/// `SUBLET_SEED` replays one seed, and `SUBLET_SEEDS` says how many to run.
pub fn seeds(usual: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("SUBLET_SEED").map_or(0..number("SUBLET_SEEDS").unwrap_or(usual), |seed| seed..seed + 1)
}

pub fn pick<T: Clone>(dice: &mut Dice, choices: &[T]) -> T {
    choices[dice.random_range(0..choices.len())].clone()
}

/// The shape of a federation, whose policies can be drawn again and again.
pub struct Shape {
    /// For each site, the rest of its table.
    sites: Vec<String>,
    lease: f64,
    /// Whether to draw the keys beyond the plain model too.
    pub rich: bool,
}

impl Shape {
    /// `extra` gives more keys for each site.
    pub fn draw(dice: &mut Dice, lease: f64, mut extra: impl FnMut(&mut Dice) -> String) -> Self {
        let two_pools = dice.random_bool(0.2);
        let site = |_| {
            let mut text = format!("nodes = {}\n{}\n", dice.random_range(0..=4), extra(dice));
            if two_pools {
                writeln!(text, "pool = [{{ name = 'gpu', nodes = {} }}]", dice.random_range(0..=2))
                    .unwrap();
            }
            for workload in 0..dice.random_range(1..=3) {
                let pool = if two_pools && dice.random() { "gpu" } else { "default" };
                let priority = dice.random_range(1..=3);
                writeln!(
                    text,
                    "[[site.workload]]\nname = 'w{workload}'\ndemand = 'any'\npool = '{pool}'\npriority = {priority}"
                )
                .unwrap();
            }
            text
        };
        Self {
            sites: (0..4).map(site).collect::<Vec<_>>()[..dice.random_range(2..=4)].to_vec(),
            lease,
            rich: false,
        }
    }

    pub fn with_policies(&self, dice: &mut Dice, top: &str) -> String {
        let mut text = format!(
            "{top}\ndemand.any = {{ nodes = [0, 1, 2, 3], dwell = {{ exponential = 100 }}, weights = [3, 3, 2, 1] }}\n"
        );
        for (at, rest) in self.sites.iter().enumerate() {
            let policy = self.policy(dice).join(", ");
            write!(text, "[[site]]\nname = 's{at}'\npolicy = {{ {policy} }}\n{rest}").unwrap();
        }
        text
    }

    fn policy(&self, dice: &mut Dice) -> Vec<String> {
        let some_sites = |dice: &mut Dice| {
            let names = (0..self.sites.len()).rev().filter(|_| dice.random_bool(0.7));
            format!("{:?}", names.map(|at| format!("s{at}")).collect::<Vec<_>>())
        };
        let term = self.lease * dice.random_range(0.2..2.0);
        let rare = [
            ("preempt_local", "false".to_owned()),
            ("reclaim", pick(dice, &["true", "true", "'always'"]).to_owned()),
            ("repatriate", "true".to_owned()),
            ("break_cycles", "true".to_owned()),
            ("borrow_threshold", "2".to_owned()),
            ("max_borrow", dice.random_range(1..=3).to_string()),
            ("borrow_from", some_sites(dice)),
            ("lender", pick(dice, &["'proportional'", "'in-order'"]).to_owned()),
            ("donate_threshold", "2".to_owned()),
            ("reserve", "1".to_owned()),
            ("donate_below", "0.7".to_owned()),
            ("max_lend", dice.random_range(1..=2).to_string()),
            ("lend_to", some_sites(dice)),
            ("renew", pick(dice, &["'always'", "'unless-outranked'"]).to_owned()),
        ];
        let rich = [
            ("borrow_first", "true"),
            ("under_load", "{ above = 0.7, reserve = 1, reclaim = true, borrow_threshold = 2 }"),
            ("borrow_if", "'workload.priority + site.borrowed != 3 && peer.name != \"s0\"'"),
            ("lend_if", "'workload.held < workload.priority - 1 || site.idle > 2'"),
            ("renew_if", "'peer.lent < 2'"),
            ("keep", "'workload.name != \"w0\" || workload.held > 0'"),
            ("lender_score", "'-peer.idle'"),
            ("victim_score", "'workload.held'"),
        ];
        let rich: Vec<_> = rich
            .into_iter()
            .filter(|_| self.rich && dice.random_bool(0.2))
            .map(|(key, value)| (key, value.to_owned()))
            .collect();
        let lease = pick(dice, &[format!("{term}"), format!("{{ exponential = {term} }}")]);
        let often = ["reclaim", "repatriate", "break_cycles", "lender", "renew"];
        (rare.into_iter())
            .filter(|(key, _)| dice.random_bool(if often.contains(key) { 0.4 } else { 0.12 }))
            .chain([("lease", lease)])
            .chain(rich)
            .map(|(key, value)| format!("{key} = {value}"))
            .collect()
    }
}
