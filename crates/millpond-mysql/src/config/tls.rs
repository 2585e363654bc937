//! Turns what a URL and the setters say of TLS into the client's options.

use std::path::PathBuf;

use millpond_driver::TlsMode;
use mysql_async::{Opts, SslOpts};

#[derive(Clone, Default)]
pub(crate) struct Tls {
    /// What the URL asked for. It decides what is checked.
    mode: Option<TlsMode>,
    opts: Option<SslOpts>,
}

/// What a URL's parameters say, in the words of many clients.
#[derive(Default)]
pub(super) struct Wishes {
    pub(super) modes: Vec<TlsMode>,
    /// Something says that there is to be TLS, but not how strict.
    pub(super) is_wanted: bool,
    pub(super) checks_authority: Option<bool>,
    pub(super) checks_name: Option<bool>,
    pub(super) spurns_built_in_roots: bool,
    pub(super) authority: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
}

impl Tls {
    pub(super) fn from_opts(opts: &Opts) -> Self {
        Self { mode: None, opts: opts.ssl_opts().cloned() }
    }

    /// Of all that a URL says, the strictest counts.
    pub(super) fn from_wishes(mut wishes: Wishes) -> Result<Self, &'static str> {
        if wishes.key.is_none() {
            // Without a key it can only be the server's, which is how Prisma spells that.
            wishes.authority = wishes.authority.or(wishes.certificate.take());
        }
        let by_checks = match (wishes.checks_authority, wishes.checks_name) {
            (Some(false), _) => TlsMode::Required,
            (_, Some(false)) => TlsMode::VerifyAuthority,
            _ => TlsMode::VerifyName,
        };
        let asks_for_checks = [wishes.checks_authority, wishes.checks_name].contains(&Some(true));
        let is_wanted = wishes.is_wanted || wishes.authority.is_some() || wishes.key.is_some();
        let mode = match wishes.modes.iter().copied().max() {
            None if is_wanted || asks_for_checks => by_checks,
            None => TlsMode::Off,
            Some(mode) if asks_for_checks => mode.max(by_checks),
            Some(mode) if is_wanted => mode.max(TlsMode::Required),
            Some(mode) => mode,
        };
        if mode == TlsMode::Off {
            return Ok(Self::default());
        } else if wishes.modes.contains(&TlsMode::Off) {
            return Err("one parameter turns TLS off, and another asks for it");
        } else if wishes.key.is_some() && wishes.certificate.is_none() {
            return Err("`ssl-key` needs `ssl-cert`");
        } else if !cfg!(feature = "tls") {
            return Err("TLS needs millpond-mysql's `tls` feature");
        }
        // Beside the public authorities, a private one would vouch for any site's certificate.
        let opts = SslOpts::default()
            .with_disable_built_in_roots(wishes.spurns_built_in_roots || wishes.authority.is_some())
            .with_root_certs(wishes.authority.into_iter().map(Into::into).collect());
        #[cfg(feature = "tls")]
        let opts = opts.with_client_identity(wishes.certificate.zip(wishes.key).map(
            |(certificate, key)| mysql_async::ClientIdentity::new(certificate.into(), key.into()),
        ));
        Ok(Self { mode: Some(mode), opts: Some(opts) })
    }

    /// Takes the user's options, and keeps what the URL gave and they leave out.
    #[cfg(feature = "tls")]
    pub(crate) fn set(&mut self, mut opts: SslOpts) {
        if let Some(earlier) = self.opts.as_ref().filter(|_| self.mode.is_some()) {
            if opts.root_certs().is_empty() {
                let only_own = earlier.disable_built_in_roots() || opts.disable_built_in_roots();
                opts = (opts.with_root_certs(earlier.root_certs().to_vec()))
                    .with_disable_built_in_roots(only_own);
            }
            if opts.client_identity().is_none() {
                opts = opts.with_client_identity(earlier.client_identity().cloned());
            }
        }
        self.mode = self.mode.map(|mode| mode.max(TlsMode::Required));
        self.opts = Some(opts);
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.mode == Some(TlsMode::Preferred)
    }

    pub(crate) fn client_opts(&self) -> Option<SslOpts> {
        let opts = self.opts.clone()?;
        let Some(mode) = self.mode else { return Some(opts) };
        // As in MySQL's own client, an authority that is given is also checked.
        let has_authority = !opts.root_certs().is_empty();
        let only_own =
            opts.disable_built_in_roots() || (has_authority && mode < TlsMode::VerifyName);
        Some(
            opts.with_danger_accept_invalid_certs(mode <= TlsMode::Required && !has_authority)
                .with_danger_skip_domain_validation(mode < TlsMode::VerifyName)
                .with_disable_built_in_roots(only_own),
        )
    }
}
