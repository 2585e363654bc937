#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod call;
mod credentials;
mod follower;
mod handle;
mod hosts;
mod monitor;
mod outcome;
mod stream;
#[cfg(feature = "tls")]
mod tls;
mod tls_mode;
mod url;

pub use call::{GRACE, Sighting, Stall, stop_after_grace, supervise};
pub use credentials::{Credentials, Provider};
pub use follower::Follower;
pub use handle::{Attempts, call_span, connect};
pub use hosts::{Ability, Advice, Hosts, Placement, Role};
pub use monitor::{Inspector, Monitor, Monitors};
pub use outcome::Outcome;
pub use stream::{Stream, race};
#[cfg(feature = "tls")]
pub use tls::{Certificates, Tls};
pub use tls_mode::TlsMode;
pub use url::{Host, Parameter, Url, UrlError, flag, ignore};
