//! TLS settings.

use std::io;
use std::sync::OnceLock;

use millpond_driver::{Certificates, Stream, TlsMode};
use redis::{ConnectionAddr, RedisResult, TlsCertificates};

use crate::Redis;
use crate::errors::bad_settings;

#[derive(Default)]
pub(crate) struct Tls {
    pub(crate) certificates: Option<TlsCertificates>,
    config: OnceLock<RedisResult<millpond_driver::Tls>>,
}

impl Redis {
    /// Trusts a private authority instead of the system's, or presents a client certificate.
    ///
    /// # Errors
    /// If the address is not a TLS one, or the PEM data is unusable.
    pub fn tls_certificates(mut self, certificates: TlsCertificates) -> RedisResult<Self> {
        if !matches!(self.info.addr(), ConnectionAddr::TcpTls { .. }) {
            return Err(bad_settings("certificates were given, but the scheme is not `rediss`"));
        }
        self.tls = Tls { certificates: Some(certificates), config: OnceLock::new() };
        self.tls.config()?;
        Ok(self)
    }
}

impl Tls {
    pub(crate) async fn secure(&self, host: &str, socket: Stream) -> RedisResult<Stream> {
        self.config()?.secure(host, socket).await.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => bad_settings(error),
            _ => error.into(),
        })
    }

    fn config(&self) -> RedisResult<millpond_driver::Tls> {
        let configure = || {
            let given = self.certificates.clone().map(|given| Certificates {
                authority: given.root_cert,
                client: given.client_tls.map(|own| (own.client_cert, own.client_key)),
            });
            millpond_driver::Tls::new(TlsMode::VerifyName, &given.unwrap_or_default())
                .map_err(bad_settings)
        };
        self.config.get_or_init(configure).clone()
    }
}
