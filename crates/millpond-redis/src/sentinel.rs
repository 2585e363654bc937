//! Asks the sentinels where the server is, through the client's own support.

use millpond_driver::Role;
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{ConnectionAddr, RedisConnectionInfo, RedisResult, TlsMode};

use crate::Redis;

pub(crate) struct Sentinels {
    pub(crate) addresses: Vec<ConnectionAddr>,
    pub(crate) service: String,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
}

impl Sentinels {
    /// The client logs in to the server to check its role, so it needs `login` too.
    pub(crate) async fn locate(
        &self,
        redis: &Redis,
        login: &RedisConnectionInfo,
    ) -> RedisResult<ConnectionAddr> {
        type Builder = SentinelClientBuilder;
        type Setter = fn(Builder, String) -> Builder;
        let wanted = match redis.failover.role {
            Role::Primary => SentinelServerType::Master,
            _ => SentinelServerType::Replica,
        };
        let mut builder = Builder::new(self.addresses.clone(), &self.service, wanted)?;
        let logins: [(Option<&str>, Setter); 4] = [
            (login.username(), Builder::set_client_to_redis_username),
            (login.password(), Builder::set_client_to_redis_password),
            (self.user.as_deref(), Builder::set_client_to_sentinel_username),
            (self.password.as_deref(), Builder::set_client_to_sentinel_password),
        ];
        for (text, set) in logins {
            if let Some(text) = text {
                builder = set(builder, text.into());
            }
        }
        if matches!(redis.info.addr(), ConnectionAddr::TcpTls { .. }) {
            builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
        }
        #[cfg(feature = "tls")]
        if let Some(certificates) = &redis.tls.certificates {
            builder = builder
                .set_client_to_redis_certificates(certificates.clone())
                .set_client_to_sentinel_certificates(certificates.clone());
        }
        Ok(builder.build()?.async_get_client().await?.get_connection_info().addr().clone())
    }
}
