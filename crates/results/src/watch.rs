//! A running federation at one instant, as the dashboard shows it.

use sublet_evaluator::Costs;
use sublet_proto::v1;

#[derive(Debug, Clone)]
pub struct SiteView {
    pub status: v1::GetStatusResponse,
    pub leases: Vec<v1::Lease>,
    pub shortages: Vec<v1::ExplainShortageResponse>,
    pub accounts: v1::GetAccountsResponse,
    /// When those were read, in seconds on the wall clock.
    pub read_at: f64,
    /// The latest lines of its audit log.
    pub decisions: Vec<v1::Decision>,
}

/// The cost per second over a stretch that ends now.
#[derive(Debug, Clone, Copy)]
pub struct Cost {
    /// In model seconds.
    pub span: f64,
    pub measured: Costs,
    /// The part of the total that no policy can change.
    pub fixed: f64,
    /// The model's total on the demand that the sites saw: the least and the most, over its random terms.
    pub replayed: Option<[f64; 2]>,
}

impl Cost {
    /// The share by which delays, and leases that began before the replay did, may move the cost.
    const LEEWAY: f64 = 0.1;

    pub fn has_parted(&self) -> bool {
        let total = self.measured.total - self.fixed;
        self.replayed.map(|range| range.map(|end| end - self.fixed)).is_some_and(|[low, high]| {
            !((1.0 - Self::LEEWAY) * low - 1e-9..=(1.0 + Self::LEEWAY) * high + 1e-9)
                .contains(&total)
        })
    }
}

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// Why no registry answers. The sites are then those that were last listed.
    pub fault: Option<String>,
    /// Each with why it does not answer.
    pub sites: Vec<(String, Result<SiteView, String>)>,
    pub brokers: Vec<v1::Broker>,
    /// `None` with no brokers. Otherwise what one of them says, or why it does not.
    pub queue: Option<Result<Queue, String>>,
    /// `None` until the histories have been read.
    pub past: Option<Result<Past, String>>,
    pub predicted: Option<f64>,
    /// Why there is no cost, or no replay.
    pub remark: Option<String>,
    /// The last is the present one.
    pub costs: Vec<Cost>,
}

/// The federation's jobs.
#[derive(Debug, Clone)]
pub struct Queue {
    pub status: v1::GetBrokerStatusResponse,
    /// The first of those that have started, and of those that wait.
    pub jobs: Vec<v1::JobStatus>,
}

/// What the sites' histories say.
#[derive(Debug, Clone)]
pub struct Past {
    /// Each with its name, such as "day".
    pub timelines: Vec<(&'static str, Vec<crate::Moment>)>,
    /// Of all that is recorded.
    pub review: crate::Review,
}
