use std::error::Error;
use std::fmt;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

type BoxError = Box<dyn Error + Send + Sync>;

/// A login. Its `Debug` leaves the password out.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials {
    /// The user, or `None` to keep the one in the driver's settings.
    pub user: Option<String>,
    /// The password or token.
    pub password: String,
}

impl Credentials {
    /// A user and a password.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: Some(user.into()), password: password.into() }
    }

    /// A password for the user in the driver's settings.
    pub fn password(password: impl Into<String>) -> Self {
        Self { user: None, password: password.into() }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// A source of [`Credentials`], to ask at each connect.
///
/// A driver that has one should not call a refused login permanent: the password may have
/// changed between the asking and the login.
pub struct Provider(
    Box<dyn Fn() -> BoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync>,
);

impl Provider {
    /// Wraps the user's closure.
    pub fn new<Asking, E>(ask: impl Fn() -> Asking + Send + Sync + 'static) -> Self
    where
        Asking: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self(Box::new(move || ask().map_err(Into::into).boxed()))
    }

    /// Asks for the current credentials.
    ///
    /// # Cancel safety
    /// As safe as the user's closure.
    pub async fn ask(&self) -> std::io::Result<Credentials> {
        self.0().await.map_err(|cause| std::io::Error::other(ProviderFailed(cause)))
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").finish_non_exhaustive()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the credentials provider failed: {0}")]
struct ProviderFailed(#[source] BoxError);
