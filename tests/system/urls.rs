//! What every driver makes of a URL that speaks of the pool.

use millpond_mysql::MySqlPool;
use millpond_postgres::PostgresPool;
use millpond_redis::RedisPool;

#[tokio::test]
async fn pool_option_that_cannot_work_is_an_error_that_names_it() {
    let port = testbed::free_port();
    for (query, named) in [
        ("mysql?pool_max=0", "max_size is 0"),
        ("mysql?connection_limit=2000000", "max_size is 2000000"),
        ("mysql?pool_min=17", "min_size is 17"),
        ("postgres?pool_size=0", "max_size is 0"),
        ("postgres?pool_min_conns=5&pool_max_conns=4", "min_size is 5"),
        ("redis?pool_max=0", "`pool_max`"),
    ] {
        let (scheme, parameters) = query.split_once('?').unwrap();
        let url = format!("{scheme}://user@127.0.0.1:{port}?{parameters}");
        let error = match scheme {
            "mysql" => MySqlPool::connect(&url).await.unwrap_err().to_string(),
            "postgres" => PostgresPool::connect(&url).await.unwrap_err().to_string(),
            _ => RedisPool::connect(&url).await.unwrap_err().to_string(),
        };
        assert!(error.contains("bad URL") && error.contains(named), "{url}: {error}");
    }
}
