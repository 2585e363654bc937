//! TLS, through rustls.

use std::io;
use std::sync::{Arc, OnceLock};

use redis::{ConnectionAddr, RedisResult, TlsCertificates};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use crate::Redis;
use crate::dial::Stream;
use crate::errors::bad_settings;

#[derive(Default)]
pub(crate) struct Tls {
    pub(crate) certificates: Option<TlsCertificates>,
    config: OnceLock<RedisResult<Arc<ClientConfig>>>,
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
    pub(crate) async fn secure(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> RedisResult<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(bad_settings)?;
        let secured = TlsConnector::from(self.config()?).connect(name, socket).await;
        secured.map_err(|error: io::Error| {
            match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(cause @ rustls::Error::InvalidCertificate(_)) => {
                    bad_settings(format!("{host}: {cause}"))
                }
                _ => error.into(),
            }
        })
    }

    fn config(&self) -> RedisResult<Arc<ClientConfig>> {
        let configure =
            || configure(self.certificates.as_ref()).map(Arc::new).map_err(bad_settings);
        self.config.get_or_init(configure).clone()
    }
}

fn configure(
    certificates: Option<&TlsCertificates>,
) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let read = |pem| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        match certificates.and_then(|given| given.root_cert.as_ref()) {
            Some(pem) => read(pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        },
    );
    if roots.is_empty() {
        return Err("found no root certificate to trust; `root_cert` takes PEM data".into());
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots);
    Ok(match certificates.and_then(|given| given.client_tls.as_ref()) {
        Some(own) => config.with_client_auth_cert(
            read(&own.client_cert)?,
            PrivateKeyDer::from_pem_slice(&own.client_key)?,
        )?,
        None => config.with_no_client_auth(),
    })
}

impl Stream for TlsStream<TcpStream> {
    fn socket(&self) -> SockRef<'_> {
        self.get_ref().0.socket()
    }
}
