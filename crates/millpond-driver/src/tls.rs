//! TLS, through rustls.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::stream::{Kind, at};
use crate::{Stream, TlsMode};

/// Whom to trust and who to be, as PEM data. Its `Debug` leaves the data out.
#[derive(Clone, Default)]
pub struct Certificates {
    /// The authorities to trust instead of the system's.
    pub authority: Option<Vec<u8>>,
    /// A client certificate with its chain, and its private key.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

/// A pool's TLS settings. Make them once, as that reads the system's certificates. Clones share them.
///
/// ```no_run
/// use millpond_driver::{Certificates, Stream, Tls, TlsMode};
///
/// # async fn connect() -> std::io::Result<Stream> {
/// let authority = Some(std::fs::read("authority.pem")?);
/// let tls = Tls::new(TlsMode::VerifyName, &Certificates { authority, client: None })?;
/// tls.secure("localhost", Stream::tcp("localhost", 6380).await?).await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Tls(Arc<ClientConfig>);

impl Tls {
    /// Checks as much of a server's certificate as `mode` asks. Whether to use TLS at all is the
    /// driver's to decide.
    ///
    /// # Errors
    /// [`InvalidInput`](io::ErrorKind::InvalidInput), if the PEM data is unusable.
    pub fn new(mode: TlsMode, certificates: &Certificates) -> io::Result<Self> {
        configure(mode, certificates).map(|config| Self(config.into())).map_err(invalid)
    }

    /// The same settings, offering this application protocol (ALPN).
    pub fn with_protocol(mut self, name: &[u8]) -> Self {
        Arc::make_mut(&mut self.0).alpn_protocols = vec![name.into()];
        self
    }

    /// Shakes hands over an open stream.
    ///
    /// # Errors
    /// [`InvalidInput`](io::ErrorKind::InvalidInput) if the certificate is not trusted or the name
    /// is unusable, which trying again does not help. Any other kind may pass.
    ///
    /// # Cancel safety
    /// Dropping the future closes the stream.
    pub async fn secure(&self, host: &str, stream: Stream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned()).map_err(|e| at(host, invalid(e)))?;
        let secured = TlsConnector::from(self.0.clone()).connect(name, stream).await;
        secured.map(|stream| Stream(Kind::Tls(stream.into()))).map_err(|error| {
            match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => at(host, invalid(error)),
                _ => at(host, error),
            }
        })
    }
}

fn invalid(problem: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem.to_string())
}

fn configure(mode: TlsMode, certificates: &Certificates) -> Result<ClientConfig, Box<dyn Error>> {
    // Named here, since rustls has no default once a program turns on a second provider.
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = if mode == TlsMode::VerifyName {
        config.with_root_certificates(roots(certificates)?)
    } else {
        let roots = (mode == TlsMode::VerifyAuthority).then(|| roots(certificates)).transpose()?;
        config.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms }))
    };
    let Some((chain, key)) = &certificates.client else { return Ok(config.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the client's key is not PEM data")?;
    Ok(config.with_client_auth_cert(read(chain)?, key)?)
}

fn roots(certificates: &Certificates) -> Result<RootCertStore, Box<dyn Error>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &certificates.authority {
        Some(pem) => read(pem)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err("found no root certificate to trust; give an authority's, as PEM data".into());
    }
    Ok(roots)
}

fn read(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>();
    certificates.map_err(|_| "a certificate is not PEM data")
}

/// Accepts a certificate for any name. With no `roots`, it accepts one from anybody. The server
/// must still prove that it has the key, since a login may be bound to the certificate.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificates").finish_non_exhaustive()
    }
}
