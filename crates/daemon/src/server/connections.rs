//! Accepting connections, up to a limit, and learning who has made each.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::serve::Listener;
use futures_util::{Stream, StreamExt, stream};
use rustix::process::{Resource, getrlimit, setrlimit};
use sublet_client::{Identity, Tls};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, timeout};
use tonic::transport::server::Connected;

const MOST_CONNECTIONS: usize = 2048;
const HANDSHAKE: Duration = Duration::from_secs(5);
/// A client that says nothing for this long after connecting loses its place.
const FIRST_WORD: Duration = Duration::from_secs(10);

pub(crate) struct Connection {
    stream: TcpStream,
    silence: Option<Pin<Box<Sleep>>>,
    _place: OwnedSemaphorePermit,
}

/// Closes connections beyond its limit at once.
pub(crate) struct LimitedListener {
    listener: TcpListener,
    places: Arc<Semaphore>,
}

impl LimitedListener {
    pub fn for_grpc(listener: TcpListener) -> Self {
        // The store and the hooks need files too, so these sockets get at most half of them.
        let mut files = getrlimit(Resource::Nofile);
        let allowed = files.current.unwrap_or(u64::MAX);
        files.current = Some(allowed.max(files.maximum.unwrap_or(u64::MAX).min(8192)));
        let allowed = setrlimit(Resource::Nofile, files).ok().and(files.current).unwrap_or(allowed);
        let places = Semaphore::new(MOST_CONNECTIONS.min(allowed as usize / 2));
        Self { listener, places: places.into() }
    }

    pub fn for_http(listener: TcpListener, most: usize) -> Self {
        Self { listener, places: Semaphore::new(most).into() }
    }

    /// A slow handshake holds up no other.
    pub fn into_stream(
        self,
        tls: Option<Tls>,
        protocol: &'static str,
    ) -> impl Stream<Item = io::Result<Accepted>> {
        let all =
            stream::unfold(self, async |mut listener| Some((listener.accept().await.0, listener)));
        let greet = move |connection: Connection| {
            let tls = tls.clone();
            async move {
                let Some(tls) = tls else {
                    return Some(Accepted(Box::new(connection), Peer::InPlainText));
                };
                let secured = timeout(HANDSHAKE, tls.accept(protocol, connection)).await.ok()?;
                let secured = secured
                    .inspect_err(|error| tracing::debug!("a caller is refused: {error}"))
                    .ok()?;
                let peer = Peer::Certified(secured.identity.clone());
                Some(Accepted(Box::new(secured), peer))
            }
        };
        all.map(greet)
            .buffer_unordered(MOST_CONNECTIONS)
            .filter_map(|accepted| std::future::ready(accepted.map(Ok)))
    }
}

impl Listener for LimitedListener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            let (stream, from) = Listener::accept(&mut self.listener).await;
            if let Ok(_place) = self.places.clone().try_acquire_owned() {
                _ = stream.set_nodelay(true);
                let silence = Some(Box::pin(tokio::time::sleep(FIRST_WORD)));
                return (Connection { stream, silence, _place }, from);
            }
            tracing::debug!(%from, "too many connections");
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if read.is_ready() {
            self.silence = None;
        } else if self.silence.as_mut().is_some_and(|silence| silence.as_mut().poll(cx).is_ready())
        {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        read
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// Who is at the other end. Each request carries it.
#[derive(Debug, Clone)]
pub(crate) enum Peer {
    InPlainText,
    /// With the identity that its certificate names, if any.
    Certified(Option<Identity>),
}

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// A connection that is ready for requests.
pub(crate) struct Accepted(Box<dyn Duplex>, Peer);

impl Connected for Accepted {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.1.clone()
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
