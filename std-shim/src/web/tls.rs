//! A server's certificate, and the handshake that opens each connection.

use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::{fmt, io};

use futures_rustls::TlsAcceptor;
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::exchange::{Service, poll_out_of_line};
use super::wire::{LAST_CALL, Wire};
use super::{http1, http2};
use crate::Deadline;
use crate::future::{Sleep, block_on_within};

/// A certificate and its key, ready to be [served](super::Builder::tls) with TLS 1.2 and 1.3.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Reads a certificate chain, the server's own first, and its unencrypted private key.
    ///
    /// The two paths may name the same file. An error says which file is wrong, and how.
    pub fn from_pem_files(
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> io::Result<Self> {
        let (certificate, key) = (certificate.as_ref(), key.as_ref());
        let chain = read_pem(certificate, "certificate", |text| {
            let chain = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
            if chain.is_empty() {
                Err(pem::Error::NoItemsFound)
            } else {
                Ok(chain)
            }
        })?;
        let secret = read_pem(
            key,
            "unencrypted private key",
            PrivateKeyDer::from_pem_slice,
        )?;

        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is light to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder
                    .with_no_client_auth()
                    .with_single_cert(chain, secret)
            })
            .map_err(|error| {
                let (certificate, key) = (certificate.display(), key.display());
                let message = match error {
                    rustls::Error::InconsistentKeys(_) => {
                        format!(
                            "the key in {key} is not that of the first certificate in {certificate}"
                        )
                    }
                    _ => format!(
                        "cannot use the certificate {certificate} with the key {key}: {error}"
                    ),
                };
                io::Error::new(io::ErrorKind::InvalidData, message)
            })?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) fn serve(&self, wire: &Wire<'_>, service: &Service) {
        let deadline = Deadline::after(service.limits.handshake_timeout);
        let mut handshake = pin!(self.0.accept(wire));
        let mut drain = pin!(service.shutdown.when_requested());
        let mut timeout = pin!(Sleep::until(deadline));
        let (mut heard, mut last_call) = (false, None);
        let in_time = poll_fn(|cx| {
            if let Poll::Ready(shaken) = poll_out_of_line(handshake.as_mut(), cx) {
                return Poll::Ready(shaken.ok());
            }
            heard |= wire.take_heard();
            timeout.reset(if !heard && drain.as_mut().poll(cx).is_ready() {
                deadline.min(*last_call.get_or_insert_with(|| Deadline::after(LAST_CALL)))
            } else {
                deadline
            });
            timeout.as_mut().poll(cx).map(|()| None)
        });
        let Ok(Some(stream)) = block_on_within(Deadline::NEVER, in_time) else {
            return;
        };

        let session = stream.get_ref().1;
        if session.wants_read() {
            // All that has been heard so far was the handshake.
            wire.take_heard();
        }
        if session.alpn_protocol() == Some(b"h2") {
            http2::serve(stream, wire, service);
        } else {
            http1::serve(stream, wire, service);
        }
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

fn read_pem<T>(
    path: &Path,
    what: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> io::Result<T> {
    let name = path.display();
    let text = crate::fs::read(path)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot read {name}: {error}")))?;
    // Editors add byte-order marks, and pasting adds spaces. Either would hide a BEGIN line.
    let text = String::from_utf8_lossy(&text).replace('\u{feff}', "");
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    parse(lines.join("\n").as_bytes()).map_err(|error| {
        let message = match error {
            pem::Error::NoItemsFound => format!("{name} holds no {what} in PEM form"),
            _ => format!("{name} is not valid PEM: {error}"),
        };
        io::Error::new(io::ErrorKind::InvalidData, message)
    })
}
