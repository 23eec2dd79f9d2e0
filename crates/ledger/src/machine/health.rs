//! What has gone wrong on one node since its hooks last worked.

use crate::{Hook, Name};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Health {
    /// Checks in a row that found it drifted.
    pub drifts: u32,
    pub fault: Option<Fault>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fault {
    /// A hook has failed, but the node may not be to blame, so it stays in service. It gains a
    /// strike each time that the hook fails here after working elsewhere.
    Suspected {
        hook: Hook,
        words: Name,
        strikes: u32,
    },
    Quarantined(Name),
}

impl Health {
    pub fn is_quarantined(&self) -> bool {
        matches!(self.fault, Some(Fault::Quarantined(_)))
    }

    pub fn has_failed(&self, wanted: Hook) -> bool {
        matches!(self.fault, Some(Fault::Suspected { hook, .. }) if hook == wanted)
    }

    pub fn strikes(&self) -> u32 {
        match self.fault {
            Some(Fault::Suspected { strikes, .. }) => strikes,
            _ => 0,
        }
    }

    /// A passing check clears everything, and another hook only its own failure.
    pub fn note_success(&mut self, hook: Hook) {
        if hook == Hook::Check {
            *self = Self::default();
        } else if self.has_failed(hook) {
            self.fault = None;
        }
    }
}
