//! How much a URL asks of TLS.

use std::str::FromStr;

/// How much is asked of TLS, from least to most. It parses from the names that MySQL and
/// PostgreSQL give the modes, in any letter case.
///
/// ```
/// use millpond_driver::TlsMode;
///
/// assert_eq!("VERIFY_IDENTITY".parse(), Ok(TlsMode::VerifyName));
/// assert_eq!("verify-full".parse(), Ok(TlsMode::VerifyName));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TlsMode {
    /// No TLS.
    Off,
    /// TLS if the server has it, with any certificate.
    Preferred,
    /// TLS, with any certificate.
    Required,
    /// TLS, with a certificate from a trusted authority.
    VerifyAuthority,
    /// TLS, with a certificate from a trusted authority for the host's name.
    VerifyName,
}

impl FromStr for TlsMode {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match &*name.to_lowercase().replace(['-', '_'], "") {
            "disable" | "disabled" | "none" => Ok(Self::Off),
            "allow" | "prefer" | "preferred" => Ok(Self::Preferred),
            "require" | "required" => Ok(Self::Required),
            "verifyca" => Ok(Self::VerifyAuthority),
            "verifyfull" | "verifyidentity" => Ok(Self::VerifyName),
            _ => Err("is not disabled, preferred, required, verify-ca or verify-identity"),
        }
    }
}
