//! Daemons that share their records in etcd, and lead in turn.
//!
//! Each term has a runtime of its own, so that nothing which it started outlives it.

mod relay;
mod succession;
mod tenure;
mod watchdog;

use std::time::Duration;

use sublet_client::Address;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::succession::{Sighting, Sightings, Succession};
pub(crate) use self::tenure::Tenure;
pub(crate) use self::watchdog::Watchdog;
use crate::store::Store;
use crate::store::etcd::{Candidate, Etcd, Owner, Records, Standing};
use crate::{Error, Listener};

/// For the calls under way to be told that a term is over.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Runs `lead` whenever it is elected, until it is stopped or `lead` fails for a cause of its own.
pub(crate) async fn take_turns<F: Future<Output = Result<(), Error>> + Send + 'static>(
    etcd: &Etcd,
    owner: Owner,
    listener: Listener,
    address: &Address,
    stop: CancellationToken,
    lead: impl Fn(Store, Listener, CancellationToken) -> F,
) -> Result<(), Error> {
    let (mut candidate, standing) =
        (Candidate::new(etcd, owner, Some(address)), watch::Sender::new(Standing::Undecided));
    let tell = |now: Standing| {
        if standing.send_if_modified(|before| std::mem::replace(before, now.clone()) != now) {
            match now {
                Standing::Undecided => {}
                Standing::Follows(leader) => tracing::info!(%leader, "it stands by"),
                Standing::Refuses(cause) => tracing::warn!("it does not lead: {cause}"),
            }
        }
    };
    loop {
        let records = tokio::select! {
            records = candidate.win(tell) => records?,
            failed = relay::stand_by(&listener, standing.subscribe()) => return failed,
            () = stop.cancelled() => return Ok(()),
        };
        tell(Standing::Undecided);
        tracing::info!("it leads");
        let term = lead(
            Store::Etcd(records.clone()),
            listener.for_term(records.tenure().clone())?,
            stop.child_token(),
        );
        let outcome = serve_term(&records, term).await;
        match records.tenure().left() {
            Err(cause) => tell(Standing::Refuses(cause)),
            Ok(_) => {
                records.resign().await;
                return outcome;
            }
        }
    }
}

async fn serve_term(
    records: &Records,
    term: impl Future<Output = Result<(), Error>> + Send + 'static,
) -> Result<(), Error> {
    let runtime =
        tokio::runtime::Runtime::new().map_err(|error| Error::Machine(error.to_string()))?;
    let outcome = records.tenure().guard(runtime.spawn(term)).await;
    if outcome.is_err() {
        tokio::time::sleep(LAST_WORDS).await;
    }
    _ = tokio::task::spawn_blocking(move || runtime.shutdown_timeout(LAST_WORDS)).await;
    outcome.map_err(Error::Halted)?.map_err(|error| Error::Halted(error.to_string()))?
}
