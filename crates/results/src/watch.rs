//! A running federation at one instant, as the dashboard shows it.

use sublet_evaluator::Costs;
use sublet_proto::v1;

#[derive(Debug, Clone)]
pub struct SiteView {
    pub status: v1::GetStatusResponse,
    pub leases: Vec<v1::Lease>,
    pub shortages: Vec<v1::ExplainShortageResponse>,
    pub accounts: v1::GetAccountsResponse,
}

/// The cost per second over a stretch that ends now.
#[derive(Debug, Clone, Copy)]
pub struct Cost {
    /// In model seconds.
    pub span: f64,
    pub measured: Costs,
    /// Holds the totals of 99.9% of the model's stretches of this length.
    pub range: Option<[f64; 2]>,
}

impl Cost {
    /// As in a validation, delays get a little room beyond the range, which may be one point.
    pub fn has_parted(&self) -> bool {
        let total = self.measured.total;
        self.range
            .is_some_and(|[low, high]| total < 0.95 * low - 1e-9 || total > 1.05 * high + 1e-9)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// Why no registry answers. The sites are then those that were last listed.
    pub fault: Option<String>,
    /// Each with why it does not answer.
    pub sites: Vec<(String, Result<SiteView, String>)>,
    pub brokers: Vec<v1::Broker>,
    pub predicted: Option<f64>,
    /// Why there is no cost, or no range.
    pub remark: Option<String>,
    /// The last is the present one.
    pub costs: Vec<Cost>,
}
