//! millpond beside its peers. `scripts/bench` runs it; docs/benchmarks.md explains the method.
//!
//! Arguments choose the rows whose "section: title" contains one of them.
//! `--section NAME` chooses exactly one section.

mod adapters;
mod bare;
mod blocking;
mod chart;
mod growth;
mod harness;
mod link;
mod mysql;
mod overload;
mod pings;
mod postgres;
mod postgres_floor;
mod redis;
mod redis_cluster;
mod redis_subscriptions;
mod turnstile;

fn main() -> std::io::Result<()> {
    #[cfg(feature = "metrics")]
    {
        let builder =
            metrics_exporter_prometheus::PrometheusBuilder::new().set_buckets(&[0.001, 0.1]);
        let prometheus = builder.unwrap().install_recorder().unwrap();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(std::time::Duration::from_millis(500));
                prometheus.run_upkeep();
            }
        });
    }

    let mut bench = harness::Bench::new(std::env::args().skip(1).collect());
    bare::run(&mut bench);
    blocking::run(&mut bench);
    growth::run(&mut bench);
    redis::run(&mut bench);
    redis_cluster::run(&mut bench);
    redis_subscriptions::run(&mut bench);
    mysql::run(&mut bench);
    postgres::run(&mut bench);
    adapters::run(&mut bench);
    overload::run(&mut bench)?;
    bench.check_choice()?;
    match std::env::var("BENCH_CHART") {
        Ok(path) => std::fs::write(path, chart::draw(&bench.charted)),
        Err(_) => Ok(()),
    }
}
