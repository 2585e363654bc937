//! Two errors that only the client can build, as it keeps their constructors private.
//!
//! Programs ask them for `code()` and `into_server_errors()`. So the server's replies are played
//! to a connection of the client's over a pipe in memory, and its own error is passed on.

use std::pin::pin;

use futures::future::{Either, select};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisError, RedisResult, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::in_doubt;

/// The error for a login that the server refused with this code and text.
pub(crate) async fn refused_login(words: &str) -> RedisError {
    let login = RedisConnectionInfo::default().set_password("any");
    replay(login, &format!("-{words}\r\n"), 0).await
}

/// The error for an atomic pipeline, from the replies to its queued commands.
pub(crate) async fn aborted_transaction(queued: &[Value]) -> RedisError {
    let line = |reply: &Value| match reply {
        Value::ServerError(error) => {
            format!("-{} {}\r\n", error.code(), error.details().unwrap_or_default())
        }
        _ => "+QUEUED\r\n".into(),
    };
    let replies = format!("+OK\r\n{}-EXECABORT\r\n", queued.iter().map(line).collect::<String>());
    replay(RedisConnectionInfo::default(), &replies, queued.len()).await
}

async fn replay(login: RedisConnectionInfo, replies: &str, commands: usize) -> RedisError {
    let (near, mut far) = tokio::io::duplex(usize::MAX);
    let server = async {
        far.read_u8().await?;
        far.write_all(replies.as_bytes()).await?;
        std::future::pending::<RedisResult<()>>().await
    };
    let client = async {
        let (login, config) = (login.set_skip_set_lib_name(), AsyncConnectionConfig::new());
        let config = config.set_response_timeout(None).set_connection_timeout(None);
        let (mut connection, driver) =
            MultiplexedConnection::new_with_config(&login, near, config).await?;
        let mut pipeline = redis::pipe();
        (0..commands).for_each(|_| _ = pipeline.cmd("PING"));
        match select(pin!(pipeline.atomic().exec_async(&mut connection)), pin!(driver)).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => Ok(()),
        }
    };
    let outcome = select(pin!(client), pin!(server)).await.factor_first().0;
    outcome.err().unwrap_or_else(|| in_doubt(std::io::ErrorKind::InvalidData, replies.trim()))
}
