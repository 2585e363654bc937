use config::{Config, Environment, File, FileFormat};
use millpond::Settings;

use super::*;

#[test]
fn defaults_are_the_documented_ones() {
    let written = r#"
        max_size = 16
        min_size = 0
        acquire_timeout = "3s"
        idle_timeout = "200s"
        max_lifetime = "30 min"
        ping_window = "500ms"
        ping_timeout = "1s"
        keepalive = "60s"
        create_timeout = "5s"
        max_concurrent_creates = 8
        max_waiters = 100_000
        hold_warning = "30s""#;
    assert_eq!(from_toml(written).unwrap(), Settings::default());
}

#[tokio::test(flavor = "multi_thread")]
async fn extreme_durations_give_a_build_error_or_a_working_pool() {
    type Setter = fn(Builder<Fake>, Duration) -> Builder<Fake>;
    let setters: [(&str, Setter); 9] = [
        ("outage_timeout", Builder::outage_timeout),
        ("acquire_timeout", Builder::acquire_timeout),
        ("idle_timeout", Builder::idle_timeout),
        ("max_lifetime", Builder::max_lifetime),
        ("ping_window", Builder::ping_window),
        ("ping_timeout", Builder::ping_timeout),
        ("keepalive", Builder::keepalive),
        ("create_timeout", Builder::create_timeout),
        ("hold_warning", Builder::hold_warning),
    ];
    for (name, set) in setters {
        for span in [Duration::ZERO, Duration::from_nanos(1), Duration::MAX] {
            let fake = Fake::default();
            match set(Pool::builder(fake.clone()).min_size(1).max_size(2), span).build() {
                Err(error) => assert!(error.to_string().starts_with(name) && span != Duration::MAX),
                Ok(pool) => {
                    pool.warm_up().await.unwrap();
                    assert_full_capacity(&pool).await;
                    sleep(ms(50)).await;
                    assert!(
                        fake.calls(Call::Create) + fake.calls(Call::Ping) < 8,
                        "{name} {span:?} spins"
                    );
                    pool.close_within(Duration::MAX).await.unwrap();
                }
            }
        }
    }
}

#[test]
fn count_that_cannot_work_is_named() {
    let builder = || Pool::builder(Fake::default());
    for (name, builder) in [
        ("max_size", builder().max_size(0)),
        ("max_size", builder().max_size(usize::MAX)),
        ("min_size", builder().min_size(17)),
        ("max_concurrent_creates", builder().max_concurrent_creates(0)),
        ("max_waiters", builder().max_waiters(0)),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), name);
    }
}

fn from_toml(text: &str) -> Result<Settings, config::ConfigError> {
    Config::builder().add_source(File::from_str(text, FileFormat::Toml)).build()?.try_deserialize()
}

#[test]
fn settings_load_from_a_file_and_the_environment() {
    let file = "name = 'orders'\nmax-size = 4\nkeepalive = 'Never'\nping_window = 0\nidle_timeout = '1h 30M'";
    let variables = [("POOL_MIN_SIZE", " 2 "), ("POOL_ACQUIRE_TIMEOUT", "1.5s")];
    let variables = variables.map(|(name, value)| (name.into(), value.into()));
    let sources = Config::builder()
        .add_source(File::from_str(file, FileFormat::Toml))
        .add_source(Environment::with_prefix("POOL").source(Some(variables.into())));
    let settings: Settings = sources.build().unwrap().try_deserialize().unwrap();
    assert_eq!((settings.min_size, settings.acquire_timeout), (2, ms(1500)));
    assert_eq!((settings.keepalive, settings.ping_window), (Duration::MAX, Duration::ZERO));
    assert_eq!(settings.idle_timeout, ms(90 * 60 * 1000));
    assert_eq!(serde_json::from_str::<Settings>(r#"{"max_size": 3}"#).unwrap().max_size, 3);
    let pool = Pool::builder(Fake::default()).settings(settings).build().unwrap();
    assert_eq!((pool.name(), pool.stats().max_size), ("orders", 4));
}

#[test]
fn unknown_key_or_bad_value_is_named() {
    for (text, words) in [
        ("max_sise = 4", "`max_sise`: unknown setting"),
        ("max_size = -1", r#"`max_size`: "-1" is not a count"#),
        ("max_size = true", "`max_size`: invalid type"),
        ("acquire_timeout = 3", r#"`acquire_timeout`: "3" is not a time with a unit"#),
        ("keepalive = 'soon'", r#"`keepalive`: "soon" is not a time"#),
        ("max_size = 1\nmax-size = 2", "set twice"),
    ] {
        let error = from_toml(text).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn single_setting_wins_over_a_whole_set_in_either_order() {
    let settings = from_toml("name = 'file'\nmax_size = 4\noutage_timeout = 0").unwrap();
    assert_eq!(settings.outage_timeout, Some(Duration::ZERO));
    let (before, _) = pool(|pool| pool.max_size(2).settings(settings.clone()));
    let (after, _) = pool(|pool| pool.settings(settings).max_size(2));
    for pool in [before, after] {
        assert_eq!((pool.name(), pool.stats().max_size), ("file", 2));
    }
}

#[test]
fn builder_starts_from_the_resources_own_settings() {
    struct Opinionated;
    impl millpond::Resource for Opinionated {
        type Item = ();
        type Error = FakeError;

        async fn create(&self) -> Result<(), FakeError> {
            Ok(())
        }

        fn settings(&self) -> Settings {
            from_toml("name = 'own'\nmax_size = 4").unwrap()
        }
    }

    let pool = Pool::builder(Opinionated).max_size(2).build().unwrap();
    assert_eq!((pool.name(), pool.stats().max_size), ("own", 2));
}
