//! A node's hand-over: release the old user, then assign the new one.
//!
//! Invariant: a step is stored before its hook starts, and the next step follows from the stored
//! state alone. So a restart resumes where it stopped.

use crate::{Hook, Micros, Name, User};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum HandOver {
    /// The adopt hook has yet to say who is on it. If it finds nobody, a distrusted node is released.
    Unadopted {
        distrusted: bool,
    },
    /// Nobody has access.
    #[default]
    Clean,
    Assigning(User),
    Assigned(User),
    /// It has drifted and is being assigned again, while its user keeps it.
    Repairing(User),
    /// Its user is being released, which is called off if the same home workload gets it back.
    Draining {
        user: User,
        since: Micros,
    },
    /// Anything may be on it, so it must be released. `since` is when its notice began, if it has.
    Dirty {
        user: Option<User>,
        since: Option<Micros>,
    },
    /// It was dirty, and is being released.
    Wiping {
        user: Option<User>,
        since: Micros,
    },
    /// These three occur only in an elastic pool.
    Absent,
    Creating,
    Destroying,
}

#[derive(Debug, Clone)]
pub(crate) enum Progress {
    /// With the node's holder, and the time.
    Began(Hook, Option<User>, Micros),
    Succeeded {
        hook: Hook,
        elastic: bool,
    },
    Adopted(Option<User>),
    Drifted,
    /// The record can no longer be trusted, whatever a running hook goes on to say.
    Distrusted,
    /// Likewise, and this guest says that it is on the node.
    Claimed(User),
}

impl HandOver {
    pub(crate) fn after(&self, progress: Progress) -> Self {
        use {HandOver::*, Progress::*};
        let (user, since) = (self.user().cloned(), self.notice_began());
        match (self.clone(), progress) {
            (Absent | Creating | Destroying, Claimed(_)) => self.after(Distrusted),
            (_, Claimed(guest)) => Dirty { user: Some(guest), since },
            (Unadopted { .. }, Distrusted) => Unadopted { distrusted: true },
            (Unadopted { .. }, Adopted(Some(user))) => Assigned(user),
            (Unadopted { distrusted: true }, Adopted(None)) => Dirty { user, since },
            (Unadopted { .. }, Adopted(None)) => Clean,
            (Absent | Creating | Destroying, Distrusted) | (_, Began(Hook::Destroy, ..)) => {
                Destroying
            }
            (_, Distrusted) | (Clean, Drifted) => Dirty { user, since },
            (Assigned(user), Drifted) => Repairing(user),

            (Repairing(user), Began(Hook::Assign, Some(holder), _)) if user == holder => {
                Repairing(user)
            }
            (_, Began(Hook::Assign, Some(holder), _)) => Assigning(holder),
            (Assigning(user) | Repairing(user), Succeeded { hook: Hook::Assign, .. }) => {
                Assigned(user)
            }

            (Assigning(user) | Assigned(user) | Repairing(user), Began(Hook::Release, _, now)) => {
                Draining { user, since: now }
            }
            (Dirty { .. }, Began(Hook::Release, _, now)) => {
                Wiping { user, since: since.unwrap_or(now) }
            }
            // A machine whose record was in doubt may not even exist, so it is made afresh.
            (Wiping { .. }, Succeeded { hook: Hook::Release, elastic: true }) => Destroying,
            (Draining { .. } | Wiping { .. }, Succeeded { hook: Hook::Release, .. }) => Clean,

            (Absent, Began(Hook::Create, ..)) => Creating,
            (Creating, Succeeded { hook: Hook::Create, .. }) => Clean,
            (Destroying, Succeeded { hook: Hook::Destroy, .. }) => Absent,
            (unchanged, _) => unchanged,
        }
    }

    /// The hook that brings the machine nearer to its holder. `Check` means that it is there.
    pub(crate) fn next_hook(
        &self,
        holder: Option<&User>,
        owner: &Name,
        elastic: bool,
    ) -> Option<Hook> {
        // A home workload that gets its own node back need not be drained off it first.
        let stays = self.user().zip(holder).is_some_and(|(user, holder)| {
            let is_home = user.site == *owner && holder.site == *owner;
            user == holder || (is_home && user.workload == holder.workload)
        });
        Some(match (self, holder) {
            (Self::Unadopted { .. }, _) => Hook::Adopt,
            (Self::Absent, None) => return None,
            (Self::Absent | Self::Creating, Some(_)) => Hook::Create,
            (Self::Creating | Self::Destroying, _) => Hook::Destroy,
            (Self::Clean, None) if elastic => Hook::Destroy,
            (Self::Clean, None) => Hook::Check,
            (Self::Clean, Some(_)) => Hook::Assign,
            (Self::Dirty { .. } | Self::Wiping { .. }, _) => Hook::Release,
            (Self::Assigned(user), Some(holder)) if user == holder => Hook::Check,
            _ if stays => Hook::Assign,
            _ => Hook::Release,
        })
    }

    /// Who may have access.
    pub fn user(&self) -> Option<&User> {
        match self {
            Self::Assigning(user) | Self::Assigned(user) | Self::Repairing(user) => Some(user),
            Self::Draining { user, .. } => Some(user),
            Self::Dirty { user, .. } | Self::Wiping { user, .. } => user.as_ref(),
            _ => None,
        }
    }

    pub(crate) fn notice_began(&self) -> Option<Micros> {
        match self {
            Self::Draining { since, .. } | Self::Wiping { since, .. } => Some(*since),
            Self::Dirty { since, .. } => *since,
            _ => None,
        }
    }
}
