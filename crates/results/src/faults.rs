//! What the faults of a validation cost.

use serde::Serialize;
use sublet_scenario::Fault;

/// What the faults of a run did.
#[derive(Debug, Clone, Serialize)]
pub struct Harm {
    pub list: Vec<Fault>,
    /// Per second: the measured total, less that of the replay, which has no faults.
    pub cost: f64,
    /// The penalties that the observer saw and the daemons' accounts lack, as they were away.
    pub unheard: f64,
    /// Whether the accounts bear out what the observer saw.
    pub accounts_agree: bool,
}
