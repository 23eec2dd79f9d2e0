//! A connection under TLS, which breaks once the other side's certificate is revoked.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsStream;

use super::Tls;
use super::files::fingerprint;
use crate::Identity;
use crate::identity::identity_of;

/// Either end of it.
#[derive(Debug)]
pub struct Secured<T> {
    stream: TlsStream<T>,
    tls: Tls,
    fingerprint: String,
    /// The other side's, if its certificate names one.
    pub identity: Option<Identity>,
}

impl<T: Unpin> Secured<T> {
    pub(super) fn new(tls: Tls, stream: TlsStream<T>) -> io::Result<Self> {
        let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
        let certificate = certificate.ok_or_else(|| io::Error::other("it has no certificate"))?;
        let mut secured = Self {
            fingerprint: fingerprint(certificate),
            identity: identity_of(certificate),
            stream,
            tls,
        };
        secured.unless_revoked()?;
        Ok(secured)
    }

    fn unless_revoked(&mut self) -> io::Result<Pin<&mut TlsStream<T>>> {
        match self.tls.is_revoked(&self.fingerprint) {
            true => Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "its certificate has been revoked",
            )),
            false => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for Secured<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.unless_revoked()?.poll_read(cx, buffer)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Secured<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.unless_revoked()?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
