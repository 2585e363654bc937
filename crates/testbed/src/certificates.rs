use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::process::Folder;

/// PEM files of a new authority, and of a certificate for `localhost` that it signed.
pub struct Certificates(Folder);

impl Certificates {
    /// Makes them in a temporary folder.
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "millpond test authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["localhost".to_string()]).unwrap();

        let files = Self(Folder::new());
        std::fs::write(files.authority(), authority.pem()).unwrap();
        std::fs::write(files.certificate(), leaf.signed_by(&key, &authority).unwrap().pem())
            .unwrap();
        std::fs::write(files.key(), key.serialize_pem()).unwrap();
        files
    }

    /// The path of the authority's certificate.
    pub fn authority(&self) -> String {
        self.0.file("authority.pem")
    }

    /// The path of the certificate for `localhost`.
    pub fn certificate(&self) -> String {
        self.0.file("certificate.pem")
    }

    /// The path of its key.
    pub fn key(&self) -> String {
        self.0.file("key.pem")
    }
}
