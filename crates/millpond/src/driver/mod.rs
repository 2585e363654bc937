//! Parts that drivers for network backends have in common. A [`Resource`](crate::Resource)
//! needs none of them.

mod credentials;
mod failover;
mod timer;
mod url;

pub use credentials::{Credentials, Provider};
pub use failover::{Failover, Role};
pub use timer::Timer;
pub use url::{Host, Url, UrlError};
