//! Runs a command with `REDIS_URL`, `MYSQL_URL` and `POSTGRES_URL` set to throwaway servers:
//! `cargo run -p testbed -- cargo run --example http_mysql`.

use std::process::{Command, ExitCode};

use testbed::{MySqlServer, PostgresServer, RedisServer};

fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    let mut command = Command::new(words.next().expect("give a command to run"));
    let (redis, mysql) = (RedisServer::start(), MySqlServer::start());
    command.args(words).env("REDIS_URL", redis.url()).env("MYSQL_URL", mysql.url());
    let postgres = PostgresServer::start();
    command.env("POSTGRES_URL", postgres.url());
    if command.status().expect("cannot start the command").success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
