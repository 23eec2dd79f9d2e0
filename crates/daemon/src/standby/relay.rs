//! What a daemon does with callers while it does not lead: it passes them on to the leader, or tells
//! them why there is none.
//!
//! It passes on bytes, so TLS stays between the caller and the leader, and any client will do.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener as _;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::Tenure;
use crate::server::Gauges;
use crate::store::etcd::Standing;
use crate::{Error, Listener};

/// A caller waits out a takeover, rather than being sent to a leader that has died.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

/// Ends only if it fails.
pub(super) async fn stand_by(
    listener: &Listener,
    mut standing: watch::Receiver<Standing>,
) -> Result<(), Error> {
    loop {
        let (later, now) = (standing.clone(), standing.borrow_and_update().clone());
        let serve = async {
            let over = Tenure::until(i64::MAX);
            over.end(if let Standing::Refuses(cause) = &now { cause } else { "it stands by" });
            let (idle, gauges) =
                (listener.for_term(over)?, || std::future::ready(Gauges::default()));
            match now {
                // Callers wait in the socket's queue.
                Standing::Undecided => std::future::pending().await,
                Standing::Refuses(_) => {
                    idle.serve(
                        Routes::default(),
                        &[],
                        Arc::default(),
                        gauges,
                        CancellationToken::new(),
                    )
                    .await
                }
                Standing::Follows(_) => {
                    let (own, (mut callers, metrics)) =
                        (idle.address, idle.into_parts(Arc::default(), gauges)?);
                    let accept = async {
                        loop {
                            tokio::spawn(pass_on(callers.accept().await.0, later.clone(), own));
                        }
                    };
                    tokio::select! { never = accept => never, failed = metrics => Err(failed) }
                }
            }
        };
        tokio::select! {
            failed = serve => return failed,
            _ = standing.changed() => {}
        }
    }
}

/// With no other leader, the caller comes back to this daemon's own socket.
async fn pass_on(
    mut caller: impl AsyncRead + AsyncWrite + Unpin,
    mut standing: watch::Receiver<Standing>,
    own: SocketAddr,
) {
    let target = |standing: &Standing| match standing {
        Standing::Follows(leader) => sublet_client::internal::dialled(leader),
        _ => own.to_string(),
    };
    let connect = async {
        loop {
            let address = target(&standing.borrow_and_update());
            tokio::select! {
                Ok(stream) = TcpStream::connect(address.clone()) => return (stream, address),
                _ = timeout(RETRY, standing.changed()) => {}
            }
        }
    };
    let Ok((mut leader, address)) = timeout(PATIENCE, connect).await else { return };
    _ = leader.set_nodelay(true);
    let moved = async { standing.wait_for(|now| target(now) != address).await.is_ok() };
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut caller, &mut leader) => {}
        _ = moved => {}
    }
}
