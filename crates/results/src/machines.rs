//! What an operator learns of a site's machines.

use serde::Serialize;
use sublet_proto::v1::Finding;

#[derive(Debug, Clone, Serialize)]
pub struct Examination {
    /// No finding has failed. Some may warn.
    pub passed: bool,
    pub findings: Vec<Examined>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Examined {
    /// A pool, or the nodes of which the same was found.
    pub subject: String,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Debug, Clone, Serialize)]
pub struct Homecoming {
    pub node: String,
    /// Who had it, as `site/workload`.
    pub guest: Option<String>,
    /// Why it is not known to be home.
    pub error: Option<String>,
}
