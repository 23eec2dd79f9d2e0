//! The `jobs` check, on the README's example.

use super::{Meant, assert_fails, failed_checks, load};

#[test]
fn daemons_that_treat_jobs_otherwise_fail() {
    let folder = format!("trace = \"{}/../../scenarios/jobs/", env!("CARGO_MANIFEST_DIR"));
    let text =
        include_str!("../../../../scenarios/jobs/sublet.toml").replace("trace = \"", &folder);
    let meant = Meant::new(&text, &[], 7.0 * 86_400.0);
    assert_eq!(failed_checks(&meant.run()), [""; 0]);
    assert_fails(&meant.judge(&load(&text, &["policy.max_lend=0"])), "jobs", &["east/batch"]);
    assert_fails(&meant.judge(&load(&text, &["policy.reclaim=false"])), "jobs", &["/batch"]);
}
