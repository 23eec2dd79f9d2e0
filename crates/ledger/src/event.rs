//! What goes into a step, and what comes out.

use serde::{Deserialize, Serialize};

use crate::{
    Answer, Availability, Call, Command, CommandError, HookOutcome, HookRun, JobEvent, JobReply,
    Key, Micros, Name, Record, Subject, Token, User,
};

/// An `age` is how long a message waited for its sender's write. Holdings count from the decision.
#[derive(Debug, Clone)]
pub enum Event {
    /// Only time has passed.
    Tick,
    Command(Command),
    Job(JobEvent),
    /// A registry lists a peer, which may have died since.
    Listed {
        peer: Name,
        address: Name,
    },
    /// A registry still lists another data folder under this site's name, so its peers are not known yet.
    NameTaken,
    /// A peer has said where it is.
    Introduced {
        peer: Name,
        address: Name,
    },
    Called {
        peer: Name,
        call: Call,
        age: Micros,
    },
    /// `sent` is the time of the step that made this very call, not of an earlier try.
    Answered {
        peer: Name,
        sent: Micros,
        answer: Answer,
        age: Micros,
    },
    /// News on the stream from a lender.
    Heard {
        peer: Name,
        availability: Availability,
    },
    /// The stream from a lender broke, or could not be opened.
    Lost {
        peer: Name,
    },
    /// A borrower has closed its stream.
    Unwatched {
        peer: Name,
    },
    HookEnded {
        subject: Subject,
        outcome: HookOutcome,
    },
}

#[derive(Debug, Clone, Default)]
#[must_use = "a dropped output leaves the site out of step with its store and its peers"]
pub struct Output {
    /// `None` deletes.
    pub writes: Vec<(Key, Option<Record>)>,
    /// Whether anything depends on the writes. If not, they may wait for later ones.
    pub sync: bool,
    pub decisions: Vec<Decision>,
    pub reply: Option<Result<Reply, CommandError>>,
    pub effects: Vec<Effect>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Done,
    Answer(Answer),
    Job(Result<JobReply, sublet_brokering::Refusal>),
}

#[derive(Debug, Clone)]
pub enum Effect {
    /// Reach this peer here from now on, and watch its availability. `None` drops it.
    Link {
        peer: Name,
        address: Option<Name>,
    },
    Call {
        peer: Name,
        call: Call,
    },
    /// The latest state for the peer's stream.
    Publish {
        peer: Name,
        availability: Availability,
    },
    RunHook(Box<HookRun>),
}

/// One line of the audit log.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub action: String,
    pub node: Option<Name>,
    /// As `site/workload`.
    pub workload: Option<String>,
    pub peer: Option<Name>,
    pub token: Option<Token>,
    pub reason: String,
}

/// What a line of the audit log means, for the programs that read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gist {
    Demand(u32),
    NodeUp(bool),
    Renewal,
    /// A home workload took a node from a guest.
    Reclaim,
    /// A lease ended with its term: declined, or unheard.
    Expiry,
    Reset,
}

/// The words of reasons by which `Gist` knows them. Older logs have them too.
pub(crate) const NEEDS: &str = "it needs ";
pub(crate) const TAKES_IT: &str = " takes it: ";
pub(crate) const ITS_TERM: &str = "its term ";

impl Gist {
    pub fn of(action: &str, reason: &str) -> Option<Self> {
        Some(match action {
            "demand" => Self::Demand(reason.strip_prefix(NEEDS)?.parse().ok()?),
            "up" | "down" => Self::NodeUp(action == "up"),
            "renew" => Self::Renewal,
            "recall" | "close" if reason.starts_with(ITS_TERM) => Self::Expiry,
            "recall" if reason.contains(TAKES_IT) => Self::Reclaim,
            "reset" => Self::Reset,
            _ => return None,
        })
    }
}

impl Output {
    /// Whether a node, a lease or a demand has changed.
    pub fn is_news(&self) -> bool {
        let mut keys = self.writes.iter().map(|(key, _)| key);
        keys.any(|key| matches!(key, Key::Node(_) | Key::Borrowed(..) | Key::Demand(_)))
    }

    pub fn has_job_news(&self) -> bool {
        self.writes.iter().any(|(key, _)| matches!(key, Key::Book(sublet_brokering::Slot::Job(..))))
    }
}

impl Decision {
    pub(crate) fn new(action: &str, reason: impl Into<String>) -> Self {
        Self { action: action.to_owned(), reason: reason.into(), ..Self::default() }
    }

    pub(crate) fn node(self, node: &Name) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub(crate) fn workload(self, site: &str, workload: &str) -> Self {
        Self { workload: Some(format!("{site}/{workload}")), ..self }
    }

    pub(crate) fn peer(self, peer: &Name) -> Self {
        Self { peer: Some(peer.clone()), ..self }
    }

    pub(crate) fn user(self, user: &User) -> Self {
        Self { token: Some(user.token), ..self.workload(&user.site, &user.workload) }
    }
}

impl Effect {
    /// Whether it may go out before the writes of its step, and of earlier ones, are durable.
    ///
    /// These promise nothing. If a crash undoes what led to one, wants and offers are set right on
    /// reconnecting, a grant that nobody claims goes home, and a recalled node is simply returned.
    pub fn is_only_a_request(&self) -> bool {
        match self {
            Self::Call { call: Call::Recall { returned, .. }, .. } => returned.is_empty(),
            Self::Call { call, .. } => {
                matches!(call, Call::Borrow(_) | Call::Declare(_) | Call::Donate(_))
            }
            // Unlinking drops what was published, so the two must keep their order.
            Self::Publish { .. } | Self::Link { .. } => true,
            Self::RunHook(_) => false,
        }
    }
}
