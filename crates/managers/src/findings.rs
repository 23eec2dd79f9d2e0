//! What `sublet doctor` says.

use sublet_proto::message;
use sublet_proto::v1::Finding;

pub const OK: &str = "ok";
pub const WARNING: &str = "warning";
pub const FAILED: &str = "failed";

pub fn finding(check: &str, verdict: &str, detail: impl Into<String>) -> Finding {
    message!(Finding { check: check.into(), verdict: verdict.into(), detail: detail.into() })
}

pub fn required(check: &str, outcome: Result<String, String>) -> Finding {
    outcome.map_or_else(|fault| finding(check, FAILED, fault), |fact| finding(check, OK, fact))
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let names: Vec<T> = names.into_iter().collect();
    let shown = names.iter().take(SHOWN).map(T::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
