//! TLS settings. Without the `tls` feature, none can be made.

#[cfg(feature = "tls")]
pub(crate) use with::Tls;
#[cfg(not(feature = "tls"))]
pub(crate) use without::Tls;

/// Paths of PEM files, from a URL.
#[derive(Default, PartialEq)]
pub(crate) struct Files {
    pub(crate) authority: Option<String>,
    pub(crate) certificate: Option<String>,
    pub(crate) key: Option<String>,
}

#[cfg(feature = "tls")]
mod with {
    use std::io;
    use std::net::IpAddr;
    use std::sync::{Arc, OnceLock};

    use millpond_driver::{Certificates, Stream, TlsMode};
    use redis::RedisResult;

    use super::Files;
    use crate::error::bad_settings;

    #[derive(Clone)]
    pub(crate) struct Tls {
        mode: TlsMode,
        /// The host that the user named.
        host: String,
        pub(crate) certificates: Certificates,
        /// Made at the first connect, since the system's roots may never be needed.
        made: Arc<OnceLock<RedisResult<millpond_driver::Tls>>>,
    }

    impl Tls {
        pub(crate) fn new(mode: TlsMode, host: &str) -> RedisResult<Self> {
            let (certificates, made) = Default::default();
            Ok(Self { mode, host: host.into(), certificates, made })
        }

        pub(crate) fn with(self, certificates: Certificates) -> RedisResult<Self> {
            let tls = Self { certificates, made: Arc::default(), ..self };
            tls.made().map(|_| tls)
        }

        pub(crate) fn with_files(self, files: &Files) -> RedisResult<Self> {
            if *files == Files::default() {
                return Ok(self);
            }
            let read = |path: &Option<String>| {
                let read = |path| std::fs::read(path).map_err(|it| format!("{path}: {it}"));
                path.as_ref().map(read).transpose().map_err(bad_settings)
            };
            let client = match (read(&files.certificate)?, read(&files.key)?) {
                (None, Some(_)) => {
                    return Err(bad_settings("a client's key lacks its certificate"));
                }
                // One file may hold both.
                (chain, key) => chain.map(|chain| (chain.clone(), key.unwrap_or(chain))),
            };
            self.with(Certificates { authority: read(&files.authority)?, client })
        }

        /// Sentinels and cluster nodes often name a server by its IP address, while its
        /// certificate has only the name in the URL. Either will do.
        pub(crate) async fn secure<Dialing: Future<Output = io::Result<Stream>>>(
            &self,
            host: &str,
            dial: impl Fn() -> Dialing,
        ) -> RedisResult<Stream> {
            let is_untrusted = |error: &io::Error| error.kind() == io::ErrorKind::InvalidInput;
            let tls = self.made()?;
            let mut secured = tls.secure(host, dial().await?).await;
            if secured.as_ref().is_err_and(is_untrusted)
                && host != self.host
                && host.parse::<IpAddr>().is_ok()
            {
                secured = tls.secure(&self.host, dial().await?).await;
            }
            secured.map_err(|it| if is_untrusted(&it) { bad_settings(it) } else { it.into() })
        }

        fn made(&self) -> RedisResult<millpond_driver::Tls> {
            let make = || millpond_driver::Tls::new(self.mode, &self.certificates);
            self.made.get_or_init(|| make().map_err(bad_settings)).clone()
        }
    }
}

#[cfg(not(feature = "tls"))]
mod without {
    use millpond_driver::{Stream, TlsMode};
    use redis::RedisResult;

    #[derive(Clone)]
    pub(crate) enum Tls {}

    impl Tls {
        pub(crate) fn new(_: TlsMode, _: &str) -> RedisResult<Self> {
            Err(crate::error::bad_settings("TLS needs millpond-redis's `tls` feature"))
        }

        pub(crate) fn with_files(self, _: &super::Files) -> RedisResult<Self> {
            match self {}
        }

        pub(crate) async fn secure<Dial>(&self, _: &str, _: Dial) -> RedisResult<Stream> {
            match *self {}
        }
    }
}
