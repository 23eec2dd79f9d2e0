//! Tells agents of each renewal, since a machine goes home by itself when its lease runs out unheard.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sublet_ledger::{Ledger, Lent, LentLease, Micros, Token, seconds};
use sublet_proto::{message, v1};

use super::clusters::Cluster;
use crate::site::engine::Engine;

const AT_ONCE: usize = 64;
const LONGEST_PAUSE: f64 = 5.0;

/// A renewal comes at least half a grace before the machine would leave, so a round is well within that.
pub(super) async fn keep(engine: Engine, cluster: Arc<Cluster>, grace: f64) {
    let (every, mut told) =
        (Duration::from_secs_f64((grace / 8.0).min(LONGEST_PAUSE)), BTreeSet::new());
    loop {
        tokio::time::sleep(every).await;
        let pool = cluster.pool.name.clone();
        let in_force = move |ledger: &Ledger| {
            let is_out =
                |lease: &&LentLease| *lease.pool == *pool && lease.state != Lent::Preparing;
            Vec::from_iter(ledger.lent().filter(is_out).cloned())
        };
        let Ok(leases) = engine.read(in_force).await else { return };
        let before: &BTreeSet<(Token, Micros)> = &std::mem::take(&mut told);
        let (cluster, engine) = (&cluster, &engine);
        let calls = leases.into_iter().map(|lease| async move {
            let term = (lease.token, lease.expires);
            (before.contains(&term) || extend(cluster, &lease, engine.clock.now()).await)
                .then_some(term)
        });
        told.extend(
            stream::iter(calls)
                .buffer_unordered(AT_ONCE)
                .collect::<Vec<_>>()
                .await
                .into_iter()
                .flatten(),
        );
    }
}

/// Says whether there is no more to tell. The next `check` finds a machine that has gone home.
async fn extend(cluster: &Cluster, lease: &LentLease, now: Micros) -> bool {
    let Ok(agent) = cluster.agent(&lease.node) else { return true };
    let (token, stay_seconds) = (lease.token, seconds(lease.expires.saturating_sub(now).max(1)));
    let order = message!(v1::ExtendStayRequest { node: agent.node.clone(), token, stay_seconds });
    match agent.call(async |mut grpc| grpc.extend_stay(order).await).await {
        Err(sublet_client::Error::Refused(status)) => {
            status.code() == tonic::Code::FailedPrecondition
        }
        outcome => outcome.is_ok(),
    }
}
