//! The example service under `wrk`, beside the same service on sqlx and deadpool-redis.
//! Each service is a process of its own, which is this program with arguments.

mod frameworks;
mod shops;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use frameworks::{on_actix, on_axum};
use shops::store::Store;
use shops::{Peers, Shop};
use testbed::{MySqlServer, RedisServer};

const ROUNDS: usize = 7;
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/services/load.lua");
const FILL: &str = "REPLACE INTO stock SELECT seq, 1000000000 FROM seq_1_to_1000;
    INSERT INTO orders SELECT seq, seq, 1 FROM seq_1_to_1000";

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["axum", "millpond", mysql, redis] => on_axum::<Store>(mysql, redis),
        ["axum", "peers", mysql, redis] => on_axum::<Peers>(mysql, redis),
        ["actix-web", "millpond", mysql, redis] => on_actix::<Store>(mysql, redis),
        ["actix-web", "peers", mysql, redis] => on_actix::<Peers>(mysql, redis),
        _ => compare(),
    }
}

fn compare() {
    let (mysql, redis) = (MySqlServer::start(), RedisServer::start());
    let urls = [mysql.url(), redis.url()];
    futures::executor::block_on(async {
        let store = <Store as Shop>::open(&urls[0], &urls[1]).await;
        store.database.query_drop(FILL).await.unwrap();
    });
    println!("\n## The example service, beside sqlx with deadpool-redis\n");
    println!("| Work | Requests a second | Ratio | p99 | Peak memory |\n|---|---|---|---|---|");
    for framework in ["axum", "actix-web"] {
        for (work, writes) in [("cached reads", "0"), ("10% orders", "0.1"), ("all orders", "1")] {
            let services = ["millpond", "peers"].map(|shop| Service::start(framework, shop, &urls));
            let round = |_| services.each_ref().map(|service| service.load(writes));
            // The first round warms up.
            let rounds: Vec<_> = (0..=ROUNDS).map(round).collect();
            let median = |of: &dyn Fn(&[Sample; 2]) -> f64| {
                let mut all: Vec<_> = rounds[1..].iter().map(of).collect();
                all.sort_by(f64::total_cmp);
                all[ROUNDS / 2]
            };
            let [our_rate, their_rate] = [0, 1].map(|who| median(&|round| round[who].rate));
            let [our_p99, their_p99] = [0, 1].map(|who| median(&|round| round[who].p99_ms));
            let [our_peak, their_peak] = services.each_ref().map(Service::peak_megabytes);
            println!(
                "| {framework}, {work} | {our_rate:.0} against {their_rate:.0} | **{:.2}x** \
                 | {our_p99:.1} against {their_p99:.1} ms | {our_peak:.1} against {their_peak:.1} MB |",
                median(&|[ours, theirs]| ours.rate / theirs.rate)
            );
        }
    }
}

struct Sample {
    rate: f64,
    p99_ms: f64,
}

struct Service {
    process: Child,
    url: String,
}

impl Service {
    fn start(framework: &str, shop: &str, urls: &[String; 2]) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([framework, shop]).args(urls).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next();
        Self { url: url.expect("the service starts").unwrap(), process }
    }

    fn load(&self, writes: &str) -> Sample {
        let arguments = ["-t1", "-c64", "-d1s", "-s", SCRIPT, &self.url, "--", writes];
        let output = Command::new("wrk").args(arguments).output().expect("wrk is installed");
        let output = String::from_utf8(output.stdout).unwrap();
        let figures = output.lines().last().unwrap().split('\t').map(|it| it.parse().unwrap());
        let [rate, p99_ms, failed] = figures.collect::<Vec<f64>>().try_into().unwrap();
        assert_eq!(failed, 0.0, "{output}");
        Sample { rate, p99_ms }
    }

    fn peak_megabytes(&self) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kilobytes = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        kilobytes.unwrap().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
