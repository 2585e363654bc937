//! What a URL and the setters say of TLS, and how a connection gets it.

use std::io;

use millpond_driver::{Stream, TlsMode};
use tokio_postgres::config::{Config, SslMode, SslNegotiation};

/// Certificates and keys are PEM data.
#[derive(Clone, Default)]
pub(crate) struct TlsWishes {
    modes: Vec<TlsMode>,
    pub(super) is_direct: bool,
    pub(super) authority: Option<Vec<u8>>,
    pub(super) certificate: Option<Vec<u8>>,
    pub(super) key: Option<Vec<u8>>,
}

impl TlsWishes {
    pub(super) fn from_client(config: &Config) -> Self {
        let modes = match config.get_ssl_mode() {
            SslMode::Prefer => vec![],
            SslMode::Disable => vec![TlsMode::Off],
            // The client leaves the checks to its TLS library, whose default is all of them.
            _ => vec![TlsMode::VerifyName],
        };
        let is_direct = config.get_ssl_negotiation() == SslNegotiation::Direct;
        Self { modes, is_direct, ..Self::default() }
    }

    pub(super) fn ask_for(&mut self, mode: TlsMode) {
        self.modes.push(mode);
    }

    /// Takes the user's certificates, and keeps what the URL gave and they leave out.
    #[cfg(feature = "tls")]
    pub(crate) fn set(&mut self, given: millpond_driver::Certificates) {
        self.authority = given.authority.or(self.authority.take());
        if let Some((certificate, key)) = given.client {
            (self.certificate, self.key) = (Some(certificate), Some(key));
        }
        let has_mode = self.modes.iter().any(|&mode| mode >= TlsMode::Required);
        self.ask_for(if has_mode { TlsMode::Required } else { TlsMode::VerifyName });
    }

    /// Of all that was asked for, the strictest. As in libpq, an authority that is given is checked.
    fn mode(&self) -> TlsMode {
        match self.modes.iter().copied().max().unwrap_or(TlsMode::Preferred) {
            TlsMode::Off => TlsMode::Off,
            mode if self.authority.is_some() => mode.max(TlsMode::VerifyAuthority),
            mode if self.is_direct || self.key.is_some() => mode.max(TlsMode::Required),
            mode => mode,
        }
    }

    pub(super) fn check(&self) -> Result<(), &'static str> {
        if self.modes.contains(&TlsMode::Off) && self.mode() > TlsMode::Preferred {
            Err("one parameter turns TLS off, and another asks for it")
        } else if self.certificate.is_some() != self.key.is_some() {
            Err("`sslcert` and `sslkey` go together; an authority is `sslrootcert`")
        } else if self.mode() > TlsMode::Preferred && !cfg!(feature = "tls") {
            Err("TLS needs millpond-postgres's `tls` feature")
        } else {
            Ok(())
        }
    }
}

/// A pool's TLS settings, ready for use.
pub(crate) struct Security {
    pub(crate) is_optional: bool,
    #[cfg(feature = "tls")]
    is_direct: bool,
    #[cfg(feature = "tls")]
    tls: millpond_driver::Tls,
}

#[cfg(not(feature = "tls"))]
impl Security {
    pub(crate) fn new(_: &TlsWishes) -> io::Result<Option<Self>> {
        Ok(None)
    }

    pub(crate) async fn negotiate(&self, _: &str, stream: Stream) -> io::Result<Stream> {
        Ok(stream)
    }

    pub(crate) fn channel_binding(_: &Stream) -> Option<Vec<u8>> {
        None
    }
}

#[cfg(feature = "tls")]
impl Security {
    /// `None` if TLS is off.
    pub(crate) fn new(wishes: &TlsWishes) -> io::Result<Option<Self>> {
        let (mode, TlsWishes { is_direct, authority, certificate, key, .. }) =
            (wishes.mode(), wishes.clone());
        if mode == TlsMode::Off {
            return Ok(None);
        }
        let certificates =
            millpond_driver::Certificates { authority, client: certificate.zip(key) };
        let tls = millpond_driver::Tls::new(mode, &certificates)?.with_protocol(b"postgresql");
        Ok(Some(Self { is_optional: mode == TlsMode::Preferred, is_direct, tls }))
    }

    /// Asks for TLS on a new stream. It stays plain if TLS is optional and the server has none.
    pub(crate) async fn negotiate(&self, host: &str, mut stream: Stream) -> io::Result<Stream> {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        const REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

        if !self.is_direct {
            stream.write_all(&REQUEST).await?;
            // One byte only: nothing that came before the handshake may be read as part of the session.
            match stream.read_u8().await? {
                b'S' => {}
                b'N' if self.is_optional => return Ok(stream),
                b'N' => {
                    let problem = format!("{host} has no TLS, which the settings require");
                    return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
                }
                _ => {
                    return Err(io::Error::other(format!(
                        "{host} did not answer as PostgreSQL does"
                    )));
                }
            }
        }
        self.tls.secure(host, stream).await
    }

    /// The hash that ties a SCRAM login to the server's certificate (RFC 5929). It is made with
    /// the hash of the certificate's own signature, and at least SHA-256.
    pub(crate) fn channel_binding(stream: &Stream) -> Option<Vec<u8>> {
        use sha2::{Digest, Sha256, Sha384, Sha512};

        let certificate = stream.peer_certificate()?;
        let (_signed_part, rest) = der_element(der_element(certificate)?.0)?;
        let (algorithm, _) = der_element(der_element(rest)?.0)?;
        // The identifiers of RSA and of ECDSA, which end in that of the hash.
        match algorithm.strip_prefix(b"\x2a\x86\x48")? {
            [0x86, 0xf7, 0x0d, 1, 1, 4 | 5 | 11] | [0xce, 0x3d, 4, 1] | [0xce, 0x3d, 4, 3, 2] => {
                Some(Sha256::digest(certificate).to_vec())
            }
            [0x86, 0xf7, 0x0d, 1, 1, 12] | [0xce, 0x3d, 4, 3, 3] => {
                Some(Sha384::digest(certificate).to_vec())
            }
            [0x86, 0xf7, 0x0d, 1, 1, 13] | [0xce, 0x3d, 4, 3, 4] => {
                Some(Sha512::digest(certificate).to_vec())
            }
            _ => None,
        }
    }
}

/// The content of the first DER element, and what follows it.
#[cfg(feature = "tls")]
fn der_element(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let [_tag, first, rest @ ..] = bytes else { return None };
    if *first < 0x80 {
        return rest.split_at_checked((*first).into());
    }
    let (digits, rest) = rest.split_at_checked((first & 0x7f).into())?;
    rest.split_at_checked(digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)))
}
