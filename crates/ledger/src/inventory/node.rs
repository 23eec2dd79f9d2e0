//! One node that the site owns. It is *held* from the decision, and *usable* once it is handed over.

use crate::machine::{Fault, HandOver, Health, Progress};
use crate::{Name, Token, User};

/// How long a node's last user is taking to leave.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Delay {
    #[default]
    None,
    /// Whoever waits for it would rather have an idle home node.
    Stuck,
    /// It has been stuck for as long as borrowing a node takes, so that is worth doing too.
    Overdue,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub pool: Name,
    /// Of its latest hand-over.
    pub token: Token,
    pub holder: Option<User>,
    pub hand_over: HandOver,
    pub(crate) health: Health,
    pub down: bool,
    /// With the operator's reason, which may be empty.
    pub drained: Option<Name>,
    /// It has left the scenario file, and is forgotten once released.
    pub retired: bool,
    /// The workload whose last report called it busy.
    pub busy: Option<Name>,
    /// Ended leases whose guests may not have stopped yet, and a home queue that drains it. No hook runs until there is none.
    pub leaving_guests: u32,
    /// These three are not stored.
    pub(crate) delay: Delay,
    /// Whoever was on it has been shut out since the site last found that it had lost records.
    pub(crate) is_fenced: bool,
    pub(crate) is_check_due: bool,
}

impl Node {
    pub fn in_service(&self) -> bool {
        let is_out = self.down || self.drained.is_some() || self.retired;
        !is_out && !self.health.is_quarantined() && !self.is_unadopted()
    }

    pub(crate) fn is_unadopted(&self) -> bool {
        matches!(self.hand_over, HandOver::Unadopted { .. })
    }

    pub fn is_usable(&self) -> bool {
        let is_set_up = matches!(self.hand_over, HandOver::Assigned(_) | HandOver::Repairing(_));
        is_set_up && self.hand_over.user() == self.holder.as_ref()
    }

    /// Whether nobody can still have access to it.
    pub fn is_released(&self) -> bool {
        matches!(self.hand_over, HandOver::Clean | HandOver::Absent) && self.leaving_guests == 0
    }

    /// Its holder, if that is a workload of its owner.
    pub fn home_workload(&self, owner: &Name) -> Option<&Name> {
        self.holder.as_ref().filter(|holder| holder.site == *owner).map(|holder| &holder.workload)
    }

    pub(crate) fn is_stuck(&self) -> bool {
        self.delay != Delay::None
    }

    /// Whether its last user has yet to leave.
    pub(crate) fn is_being_left(&self) -> bool {
        use HandOver::{Dirty, Draining, Wiping};
        self.leaving_guests > 0
            || matches!(self.hand_over, Dirty { .. } | Draining { .. } | Wiping { .. })
    }

    pub(crate) fn advance(&mut self, progress: Progress) {
        self.hand_over = self.hand_over.after(progress);
    }

    /// How a hook last failed on it, unless that has been cleared.
    pub fn fault(&self) -> Option<&Name> {
        let (Fault::Suspected { words, .. } | Fault::Quarantined(words)) =
            self.health.fault.as_ref()?;
        Some(words)
    }

    /// One word for operators.
    pub fn state(&self) -> &'static str {
        match () {
            () if self.down => "down",
            () if self.health.is_quarantined() => "quarantined",
            () if self.is_unadopted() => "adopting",
            () if self.holder.is_some() => "held",
            () if (self.drained.is_some() || self.retired) && !self.is_released() => "draining",
            () if self.drained.is_some() => "drained",
            () if !self.is_released() => "releasing",
            () if self.hand_over == HandOver::Absent => "absent",
            () => "idle",
        }
    }
}
