//! The faults of a validation, and what they cost.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use sublet_scenario::{parse_seconds, quote};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FaultKind {
    Kill,
    Pause,
    Restart,
    Cut,
}

impl FromStr for FaultKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let kinds = [Self::Kill, Self::Pause, Self::Restart, Self::Cut];
        let kind =
            kinds.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(text.trim()));
        kind.ok_or_else(|| {
            format!("{} is not a fault; write kill, pause, restart or cut", quote(text))
        })
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Written as `kill:east@10m+5m`. Times are model seconds.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub service: String,
    pub at: f64,
    /// `None` lasts to the end of the run.
    pub lasts: Option<f64>,
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts =
            text.split_once(':').and_then(|(kind, rest)| Some((kind, rest.split_once('@')?)));
        let (kind, (service, times)) = parts
            .ok_or("write KIND:SITE@TIME or KIND:SITE@TIME+LENGTH, such as cut:east@10m+30m")?;
        let (at, lasts) =
            times.split_once('+').map_or((times, None), |(at, lasts)| (at, Some(lasts)));
        match (kind.parse()?, lasts.map(parse_seconds).transpose()?) {
            (FaultKind::Restart, Some(_)) => {
                Err("a restart has no length; to keep a daemon down, kill it".into())
            }
            (kind, lasts) => {
                Ok(Self { kind, service: service.trim().into(), at: parse_seconds(at)?, lasts })
            }
        }
    }
}

impl Fault {
    /// In a run of this length.
    pub fn end(&self, duration: f64) -> f64 {
        let usual = if self.kind == FaultKind::Restart { 0.0 } else { f64::INFINITY };
        duration.min(self.at + self.lasts.unwrap_or(usual))
    }
}

/// What the faults of a run did.
#[derive(Debug, Clone, Serialize)]
pub struct Harm {
    pub list: Vec<Fault>,
    /// Per second: the measured total and `unheard`, less the total of the replay, which has no faults.
    pub cost: f64,
    /// The penalties of demand that rose while its daemon could not be told, and so is in no account.
    pub unheard: f64,
    /// Whether, after healing, each borrower's account equals its lender's.
    pub accounts_agree: bool,
}
