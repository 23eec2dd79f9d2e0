//! What each hook means under a driver.
//!
//! The owner's hooks are orders to the node's agent, and only for a guest: a cluster shares its own
//! nodes among its own workloads by itself. The borrower's are changes to its own cluster.

use std::time::Duration;

use sublet_client::internal::Agent;
use sublet_ledger::{Hook, HookOutcome, HookRun, Ledger, Token, User, seconds};
use sublet_managers::Outcome;
use sublet_proto::{message, v1};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Code;

use super::clusters::Cluster;
use crate::machines::is_lendable;
use crate::site::engine::Engine;

const DONE: HookOutcome = HookOutcome::Done(String::new());
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// For an agent or a controller that is restarting. A guest should not wait longer for one node.
const SHORT_PATIENCE: Duration = Duration::from_secs(30);
/// The owner waits for this, and a later survey clears away what it leaves.
const DETACH_PATIENCE: Duration = Duration::from_secs(3);

enum Fault {
    /// The agent is still at it.
    Slow,
    Passing(String),
    Lasting(String),
}

impl From<String> for Fault {
    fn from(words: String) -> Self {
        Self::Passing(words)
    }
}

impl From<sublet_client::Error> for Fault {
    fn from(error: sublet_client::Error) -> Self {
        let lasting = [
            Code::FailedPrecondition,
            Code::NotFound,
            Code::PermissionDenied,
            Code::InvalidArgument,
        ];
        match &error {
            sublet_client::Error::Refused(status) if status.code() == Code::DeadlineExceeded => {
                Self::Slow
            }
            sublet_client::Error::Refused(status) if lasting.contains(&status.code()) => {
                Self::Lasting(error.to_string())
            }
            _ => Self::Passing(error.to_string()),
        }
    }
}

struct HandOver<'a> {
    cluster: &'a Cluster,
    engine: &'a Engine,
    run: &'a HookRun,
    /// The hook's user, if that is of another site.
    guest: Option<&'a User>,
}

/// Tries again, less and less often, until the hook's time is up.
pub(super) async fn run(
    cluster: &Cluster,
    engine: &Engine,
    site: &str,
    run: &HookRun,
) -> HookOutcome {
    let guest = run.user.as_ref().filter(|user| *user.site != *site);
    let (hand_over, whole) =
        (HandOver { cluster, engine, run, guest }, Duration::from_micros(run.timeout));
    let patience = match run.hook {
        Hook::Release => whole,
        Hook::Detach => whole.min(DETACH_PATIENCE),
        _ => whole.min(SHORT_PATIENCE),
    };
    let (began, mut pause, mut last) = (Instant::now(), FIRST_PAUSE, "it had no answer".to_owned());
    let mut deadline = began + patience;
    while let Ok(attempt) = timeout_at(deadline, hand_over.attempt()).await {
        match attempt {
            Ok(outcome) => return outcome,
            Err(Fault::Slow) => deadline = began + whole,
            Err(Fault::Lasting(words)) => return HookOutcome::Failed(format!("failed: {words}")),
            Err(Fault::Passing(words)) => last = words,
        }
        if timeout_at(deadline, sleep(pause)).await.is_err() {
            break;
        }
        pause = pause.mul_f64(1.3).min(LONGEST_PAUSE);
    }
    match run.hook {
        // Jobs run on while their controller is away.
        Hook::Detach if run.notice > 0 => HookOutcome::Draining,
        _ => HookOutcome::Failed(format!("gave up after {:?}: {last}", deadline - began)),
    }
}

impl HandOver<'_> {
    async fn attempt(&self) -> Result<HookOutcome, Fault> {
        let (hook, user) = (self.run.hook, self.run.user.as_ref());
        if matches!(hook, Hook::Attach | Hook::Detach) {
            return Ok(self.borrow().await?);
        }
        // A node that is not lendable has an agent only if it was lent before the file changed.
        let is_lendable = is_lendable(&self.cluster.pool, &self.run.node);
        if !is_lendable && self.guest.is_none() && self.is_withdrawn().await != Ok(true) {
            return Ok(DONE);
        }
        let agent = self.cluster.agent(&self.run.node).map_err(Fault::Lasting)?;
        match (hook, self.guest) {
            (Hook::Assign, Some(guest)) => self.lend(&agent, guest).await,
            (Hook::Check, Some(guest)) => self.check_guest(&agent, guest.token).await,
            // With its controller away nothing can be told, which is no fault of the node's.
            (Hook::Check, None) => {
                Ok(if self.is_withdrawn().await == Ok(true) { HookOutcome::Drifted } else { DONE })
            }
            (Hook::Release, None) if user.is_some() => Ok(DONE),
            (_, None) if !self.is_withdrawn().await? => Ok(DONE),
            _ => {
                let token = user.map_or(self.run.token, |user| user.token);
                let order = message!(v1::ComeHomeRequest { node: agent.node.clone(), token });
                agent.call(async |mut grpc| grpc.come_home(order).await).await?;
                Ok(DONE)
            }
        }
    }

    async fn is_withdrawn(&self) -> Outcome<bool> {
        if self.cluster.at_home.lock().contains(&*self.run.node) {
            return Ok(false);
        }
        Ok(self.cluster.manager.node(&self.run.node).await?.is_some_and(|node| node.is_withdrawn))
    }

    /// The seconds until the node may be reused, if the lease is still held.
    async fn time_left(&self, token: Token) -> Outcome<Option<f64>> {
        let left = move |ledger: &Ledger| {
            let lease = ledger.lent().find(|lease| lease.token == token && lease.is_held())?;
            Some(seconds(lease.expires.checked_sub(ledger.now())?.max(1)))
        };
        self.engine.read(left).await.map_err(|status| status.message().to_owned())
    }

    async fn lend(&self, agent: &Agent, guest: &User) -> Result<HookOutcome, Fault> {
        let Some(stay_seconds) = self.time_left(guest.token).await? else {
            return Ok(HookOutcome::InUse);
        };
        let order = message!(v1::JoinRequest {
            node: agent.node.clone(),
            token: guest.token,
            site: guest.site.to_string(),
            workload: guest.workload.to_string(),
            stay_seconds,
        });
        let answer = agent.call(async |mut grpc| grpc.join(order).await).await?;
        Ok(if answer.in_use { HookOutcome::InUse } else { DONE })
    }

    /// A quarantined node has lost its lease, and passes once its agent answers, so that it can be released.
    async fn check_guest(&self, agent: &Agent, token: Token) -> Result<HookOutcome, Fault> {
        let request = message!(v1::GetAgentStatusRequest { node: agent.node.clone() });
        let status = agent.call(async |mut grpc| grpc.get_agent_status(request).await).await?;
        let is_there = status.token == token && !status.guest.is_empty();
        Ok(if is_there || self.time_left(token).await?.is_none() {
            DONE
        } else {
            HookOutcome::Drifted
        })
    }

    async fn borrow(&self) -> Outcome<HookOutcome> {
        let (HookRun { owner, node, address, user, .. }, manager) =
            (self.run, &self.cluster.manager);
        let name = manager.borrowed_name(owner, node);
        if self.run.hook == Hook::Attach {
            let workload = user.as_ref().map_or("", |user| &user.workload);
            return manager
                .admit(&name, workload, (address != node).then_some(address))
                .await
                .map(|()| DONE);
        }
        if manager.node(&name).await?.is_some_and(|node| node.is_borrowed) && self.run.notice > 0 {
            manager.withdraw(&name).await?;
            manager.ask_to_leave(&name).await?;
            if manager.node(&name).await?.is_some_and(|node| node.has_work) {
                return Ok(HookOutcome::Draining);
            }
        }
        manager.remove(&name).await.map(|()| DONE)
    }
}
