//! MySQL under async-std.
//!
//! `MYSQL_URL=mysql://user:password@127.0.0.1/app cargo run --example async_std_mysql`

use millpond_mysql::MySqlPool;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("MYSQL_URL")
        .map_err(|_| "set MYSQL_URL to mysql://user:password@host/database")?;
    async_std::task::block_on(async {
        let pool = MySqlPool::connect(url).await?;
        let answer: Option<u32> = pool.exec_first("SELECT CAST(? AS SIGNED) * 7", (6,)).await?;
        println!("the server says {answer:?}");
        pool.pool().close().await;
        Ok(())
    })
}
