//! What a call asks for, and which of the client's methods gives that.

use std::pin::Pin;

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{self as client, Client, Row, SimpleQueryMessage};

use super::streams::Source;

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) sql: &'a str,
    pub(crate) types: &'a [Type],
    pub(crate) params: Params<'a>,
    pub(crate) want: Want,
    /// Whether the lease ends with it.
    pub(crate) is_alone: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Params<'a> {
    Plain(&'a [&'a (dyn ToSql + Sync)]),
    Typed(&'a [(&'a (dyn ToSql + Sync), Type)]),
}

/// Which of the client's methods to use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Want {
    Rows,
    One,
    Optional,
    Count,
    RowStream,
    CopyIn,
    CopyOut,
    Prepared,
    Cached,
    /// The statement, once it is bound to the portal with this id.
    Bound(u32),
    Simple,
    SimpleStream,
    Batch,
}

pub(crate) enum Reply {
    Rows(Vec<Row>),
    Row(Option<Row>),
    Count(u64),
    RowStream(Pin<Box<client::RowStream>>),
    CopyIn(Box<client::CopyInSink<Bytes>>),
    CopyOut(Box<client::CopyOutStream>),
    Statement(client::Statement),
    Simple(Vec<SimpleQueryMessage>),
    SimpleStream(Source<SimpleQueryMessage>),
    Nothing,
}

impl Reply {
    pub(super) fn is_whole(&self) -> bool {
        !matches!(
            self,
            Self::RowStream(_) | Self::SimpleStream(_) | Self::CopyIn(_) | Self::CopyOut(_)
        )
    }
}

impl Params<'_> {
    pub(super) fn types(&self) -> Vec<Type> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Typed(pairs) => pairs.iter().map(|(_, kind)| kind.clone()).collect(),
        }
    }
}

pub(super) async fn request(
    client: &Client,
    call: Call<'_>,
    statement: Option<&client::Statement>,
) -> Result<Reply, client::Error> {
    let Some(statement) = statement else {
        return match call.want {
            Want::Simple => client.simple_query(call.sql).await.map(Reply::Simple),
            Want::SimpleStream => {
                // The client returns before it has sent anything.
                let mut rest = client.simple_query_raw(call.sql).await?.boxed().fuse();
                let first = rest.next().await.transpose()?;
                Ok(Reply::SimpleStream(stream::iter(first.map(Ok)).chain(rest).boxed()))
            }
            _ => client.batch_execute(call.sql).await.map(|()| Reply::Nothing),
        };
    };
    let untyped: Vec<_>;
    let params = match call.params {
        Params::Plain(params) => params,
        Params::Typed(pairs) => {
            untyped = pairs.iter().map(|&(value, _)| value).collect();
            &untyped
        }
    };
    Ok(match call.want {
        Want::One => Reply::Row(Some(client.query_one(statement, params).await?)),
        Want::Optional => Reply::Row(client.query_opt(statement, params).await?),
        Want::Count => Reply::Count(client.execute(statement, params).await?),
        Want::Bound(_) => {
            client.execute(statement, params).await?;
            Reply::Statement(statement.clone())
        }
        Want::RowStream => {
            Reply::RowStream(Box::pin(client.query_raw(statement, params.iter().copied()).await?))
        }
        Want::CopyIn => Reply::CopyIn(client.copy_in(statement).await?.into()),
        Want::CopyOut => Reply::CopyOut(client.copy_out(statement).await?.into()),
        _ => Reply::Rows(client.query(statement, params).await?),
    })
}
