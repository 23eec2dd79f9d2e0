//! Mistakes that a daemon could make, planted to show that the inspector sees them.

use sublet_ledger::{Answer, Config, Key, Term};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    ReplyBeforeWrite,
    /// The owner waits for much less than the grace that its borrower was told.
    SkippedGrace,
    /// Likewise for the notice.
    SkippedNotice,
    TimedFromTheAnswer,
    WallClock,
    /// One site's clock is far slower than the protocol allows for.
    SlowClock,
    RebootIgnored,
    HooksUnlocked,
    /// A guest admits to nothing in a roll call.
    ClaimsHidden,
    RulesIgnored,
    /// An owner lends what it should only sell.
    TicketsIgnored,
    /// The market stores only a part of one change.
    TornMarketWrite,
    JobsNotStored,
    QuorumNotStored,
    /// A destroy hook says that it is done, and has done nothing.
    DestroySkipped,
}

impl Bug {
    pub(crate) fn spoil_config(self, config: &mut Config) {
        for pool in &mut std::sync::Arc::make_mut(&mut config.site).pools {
            match self {
                Self::RulesIgnored => pool.policy.rules = Default::default(),
                Self::TicketsIgnored => pool.policy.reserve_price = None,
                _ => {}
            }
        }
    }

    pub(crate) fn drops(self, key: &Key) -> bool {
        matches!(
            (self, key),
            (Self::JobsNotStored, Key::Book(_)) | (Self::QuorumNotStored, Key::Quorum(..))
        )
    }

    pub(crate) fn spoil_answer(self, answer: &mut Answer) {
        let overstate = |term: &mut Term| match self {
            Self::SkippedGrace => term.grace *= 10,
            Self::SkippedNotice => term.notice *= 10,
            _ => {}
        };
        match answer {
            Answer::Granted { grants, .. } => {
                grants.iter_mut().for_each(|grant| overstate(&mut grant.term))
            }
            Answer::Renewed(all) => {
                all.iter_mut().flat_map(|renewal| &mut renewal.outcome).for_each(overstate)
            }
            Answer::Rolled(claims) if self == Self::ClaimsHidden => {
                *claims = Some(Default::default())
            }
            _ => {}
        }
    }
}
