//! What happened in a period, by the sites' own histories.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_evaluator::{Figures, Objective};

#[derive(Debug, Clone, Serialize)]
pub struct Review {
    #[serde(skip)]
    pub name: Option<String>,
    /// The one that the figures are of, if not the federation.
    pub site: Option<String>,
    /// By the wall clock, as RFC 3339.
    pub from: String,
    pub to: String,
    /// In model time.
    pub seconds: f64,
    /// The part of the period that the three sets of figures are from.
    pub replayed_share: f64,
    /// No node changed hands, so `measured` is what the daemons decided.
    pub observed_only: bool,
    pub measured: Figures,
    pub replayed: Figures,
    pub alone: Figures,
    /// Over the whole period.
    pub saved: f64,
    pub loans: Vec<Loan>,
    /// The model has every site that was traded with.
    #[serde(skip)]
    pub is_whole: bool,
    /// `None` if the model cannot be checked.
    pub agrees: Option<bool>,
    pub partings: Vec<String>,
    pub advice: Option<Advised>,
    /// The sites whose histories could not be had, each with why.
    pub missing: BTreeMap<String, String>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub timeline: Vec<Moment>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Loan {
    pub lender: String,
    pub borrower: String,
    pub node_hours: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Advised {
    /// As given to `--set`. Empty if nothing should change.
    pub settings: Vec<String>,
    pub objective: Objective,
    pub before: f64,
    pub after: f64,
    /// As `patch` reads it.
    pub diff: String,
}

/// Mean nodes, over a step that begins so long into a period.
#[derive(Debug, Clone, Copy, Default)]
pub struct Moment {
    pub seconds: f64,
    pub demand: f64,
    pub borrowed: f64,
    pub short: f64,
}
