//! The faults that an experiment inflicts.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::{format_seconds, parse_seconds, quote};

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

/// Written as `kill:east@10m+5m`, or `cut:east,west@10m` for a pair. Times are model seconds.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub service: String,
    /// For a cut between just two sites, the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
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
        let (service, peer) = service
            .split_once(',')
            .map_or((service, None), |(one, other)| (one, Some(other.trim())));
        let (kind, lasts, service) =
            (kind.parse()?, lasts.map(parse_seconds).transpose()?, service.trim());
        Err(match kind {
            FaultKind::Restart if lasts.is_some() => {
                "a restart has no length; to keep a daemon down, kill it"
            }
            _ if peer.is_some() && kind != FaultKind::Cut => {
                "only a cut is between two sites; give each its own fault"
            }
            _ if peer == Some(service) => "a cut is between two different sites",
            _ => {
                let (service, peer) = (service.into(), peer.map(Into::into));
                return Ok(Self { kind, service, peer, at: parse_seconds(at)?, lasts });
            }
        }
        .into())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} of {} at {}", self.kind, self.target(), format_seconds(self.at))
    }
}

impl Fault {
    /// As in `east`, or `east from west`.
    pub fn target(&self) -> String {
        let mut names: Vec<&str> =
            self.peer.iter().chain([&self.service]).map(|name| &**name).collect();
        names.sort_unstable();
        names.join(" from ")
    }

    /// Whether, as a cut, it lies between these two sites.
    pub fn parts(&self, one: &str, other: &str) -> bool {
        let reaches = |end: &str| self.peer.as_ref().is_none_or(|peer| peer == end);
        (self.service == one && reaches(other)) || (self.service == other && reaches(one))
    }

    /// In a run of this length.
    pub fn end(&self, duration: f64) -> f64 {
        let usual = if self.kind == FaultKind::Restart { 0.0 } else { f64::INFINITY };
        duration.min(self.at + self.lasts.unwrap_or(usual))
    }
}
