use std::collections::HashMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use redis::{Value, cmd};
use testbed::RedisServer;

use super::keys::Mention;
use super::*;
use request::check_analysis;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn command(line: &str) -> Cmd {
    Cmd::new().arg(line.split(' ').collect::<Vec<_>>()).take()
}

fn mentions(line: &str, wanted: Mention) -> Option<Vec<String>> {
    mentions_by(Spec::of(&command(line)), line, wanted)
}

fn mentions_by(spec: &Spec, line: &str, wanted: Mention) -> Option<Vec<String>> {
    let command = command(line);
    let (words, mut found): (Vec<_>, _) = (words(&command).collect(), Vec::new());
    spec.keys.locate(&words, &mut |at, mention| {
        found.extend((mention == wanted).then(|| String::from_utf8_lossy(words[at]).into_owned()));
    })?;
    Some(found)
}

/// Arguments for the commands whose keys move with their arguments.
const MOVABLE: &[(&str, &str)] = &[
    ("EVAL EVALSHA EVAL_RO EVALSHA_RO FCALL FCALL_RO", "body 2 a b arg"),
    ("ZUNIONSTORE ZINTERSTORE ZDIFFSTORE", "out 2 a b"),
    ("ZUNION ZINTER ZDIFF ZINTERCARD SINTERCARD LMPOP ZMPOP", "2 a b other"),
    ("BLMPOP BZMPOP", "0 2 a b other"),
    ("MSETEX", "2 a 1 b 2 EX 5"),
    ("XREAD", "COUNT 1 BLOCK 5 streams a b 0 0"),
    ("XREADGROUP", "GROUP g c NOACK STREAMS a b > >"),
    ("GEORADIUS", "a 0 0 1 km COUNT 1 store out"),
    ("GEORADIUSBYMEMBER", "a m 1 km ASC STOREDIST out"),
    ("SORT", "a BY w* LIMIT 0 1 GET # STORE out"),
    ("SORT_RO", "a BY w* GET x*"),
    ("MIGRATE", "host 1  0 5 AUTH secret KEYS a b"),
    ("MIGRATE", "host 1 a 0 5 COPY"),
];

#[test]
fn table_agrees_with_the_live_server() {
    let server = RedisServer::start();
    let mut server = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let mut listed: Vec<Vec<Value>> = cmd("COMMAND").query(&mut server).unwrap();
    let (mut checked, mut faults) = (0, Vec::new());
    while let Some(info) = listed.pop() {
        let field = |at: usize| info[at].clone();
        let name =
            redis::from_redis_value::<String>(field(0)).unwrap().to_uppercase().replace('|', " ");
        let (arity, step): (i64, usize) =
            redis::from_redis_value(Value::Array(vec![field(1), field(5)])).unwrap();
        let flags: Vec<String> = redis::from_redis_value(field(2)).unwrap();
        let has = |flag: &str| flags.iter().any(|other| other == flag);
        listed.extend(redis::from_redis_value::<Vec<Vec<Value>>>(field(9)).unwrap());

        let described = catalog::describe(&info);
        let spec =
            Some(Spec::of(&command(&name))).filter(|it| it.is_listed()).unwrap_or(&described);
        if has("blocking") && !matches!(spec.effect, Effect::Blocks(_) | Effect::AwaitsWrites) {
            faults.push(format!("{name} blocks"));
        }
        if (has("write") && spec.effect == Effect::Read)
            || (has("readonly")
                && !spec.name.is_empty()
                && step > 0
                && spec.effect == Effect::Write)
        {
            faults.push(format!("{name} is not {:?}", spec.effect));
        }
        // A shard's channel only routes like a key.
        if has("pubsub") || name == "CLUSTERSCAN" {
            continue;
        }

        let fewest = arity.unsigned_abs() as usize - name.split(' ').count();
        let plain = |count| (0..count).map(|n| format!(" k{n}")).collect::<String>();
        let mut samples: Vec<_> = (MOVABLE.iter())
            .filter(|(names, _)| names.split(' ').any(|movable| movable == name))
            .map(|(_, arguments)| format!(" {arguments}"))
            .collect();
        if !has("movablekeys") {
            // `COMMAND GETKEYS` fails on a `PFMERGE` with no source.
            samples.extend((name != "PFMERGE").then(|| plain(fewest)));
            samples.extend((arity < 0).then(|| plain(fewest + 2 * step.max(1))));
        }
        assert!(!samples.is_empty(), "{name} needs a sample");
        for line in samples.iter().map(|arguments| format!("{name}{arguments}")) {
            let asked = cmd("COMMAND")
                .arg("GETKEYS")
                .arg(line.split(' ').collect::<Vec<_>>())
                .query(&mut server);
            let theirs: Vec<String> = asked.unwrap_or_default();
            let ours = mentions_by(spec, &line, Mention::Key);
            if mentions_by(&described, &line, Mention::Key).is_some_and(|keys| keys != theirs) {
                faults.push(format!("{line}: misread the server's description"));
            }
            checked += usize::from(!theirs.is_empty());
            if ours.clone().unwrap_or_default() != theirs {
                faults.push(format!("{line}: ours {ours:?}, the server's {theirs:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(checked > 250, "only {checked} samples had keys");
}

#[test]
fn each_name_is_listed_once_and_fits_the_lookup() {
    assert_eq!(Spec::of(&command("object unheard-of")).name, "OBJECT");
    let mut seen = HashMap::new();
    for name in table::TABLE.iter().flat_map(|row| row.3.split_whitespace()) {
        assert_eq!(seen.insert(name, ()), None, "{name}");
        assert_eq!(Spec::of(&command(&name.to_lowercase().replace('|', " "))).name, name);
    }
}

#[test]
fn value_that_spells_an_option_is_not_one() {
    for (line, keys) in [
        ("XREADGROUP GROUP STREAMS streams COUNT 1 STREAMS STREAMS BLOCK > >", "STREAMS BLOCK"),
        ("GEORADIUSBYMEMBER a STORE 1 km", "a"),
        ("GEORADIUS a 0 0 1 km STORE STORE STOREDIST out", "a STORE out"),
        ("SORT STORE BY STORE GET STORE LIMIT 0 1", "STORE"),
        ("SORT a STORE\0x out", "a out"),
        ("SORT a STOREx out", "a"),
        ("MIGRATE host 1 a 0 5 AUTH KEYS AUTH2 user KEYS", "a"),
    ] {
        assert_eq!(mentions(line, Mention::Key).unwrap().join(" "), keys, "{line}");
    }
    let templates = mentions("SORT a BY nosort GET # GET x*->f ALPHA b* BY w*", Mention::Template);
    assert_eq!(templates.unwrap(), ["x*->f", "w*"]);
    assert_eq!(mentions("SCAN 0 TYPE MATCH match a*", Mention::Glob).unwrap(), ["a*"]);
}

#[test]
fn keys_that_cannot_be_located_are_not_guessed() {
    let lines = [
        "EVAL body x a",
        "EVAL body 2 a",
        "EVAL body -1",
        "ZUNIONSTORE out",
        "XREAD a 0",
        "KEYS",
        "SCAN 0 MATCH",
        "OBJECT NEW a",
        "JSON.GET a",
    ];
    for line in lines {
        assert_eq!(mentions(line, Mention::Key), None, "{line}");
    }
}

#[test]
fn blocking_commands_say_how_long_they_wait() {
    let millis = |millis| Some(Duration::from_millis(millis));
    for (line, wait) in [
        ("GET 5", None),
        ("blpop a b 1.5", millis(1500)),
        ("BLPOP a 0", Some(Duration::MAX)),
        ("BLPOP a 1e300", Some(Duration::MAX)),
        ("BLMPOP 2 1 a LEFT COUNT 9", millis(2000)),
        ("WAIT 1 250", millis(250)),
        ("XREAD COUNT 1 block 9 BLOCK 250 STREAMS a 0", millis(250)),
        ("XREAD STREAMS BLOCK 250", None),
        ("XREADGROUP GROUP BLOCK 250 STREAMS a >", None),
    ] {
        let command = command(line);
        assert_eq!(Spec::of(&command).wait(&command), wait, "{line}");
    }
}

fn any_command() -> impl Strategy<Value = Vec<String>> {
    const WORDS: &[&str] = &[
        "",
        "0",
        "1",
        "2",
        "-1",
        "1.5",
        "18446744073709551615",
        "a",
        "*",
        "#",
        "\r\n",
        "store",
        "BY",
        "GET",
        "LIMIT",
        "MATCH",
        "COUNT",
        "STREAMS",
        "block",
        "GROUP",
        "KEYS",
        "AUTH2",
        "reply",
    ];
    // By row, so that the rare layouts come up as often as the common one.
    let name = select(table::TABLE)
        .prop_flat_map(|row| select(row.3.split_whitespace().collect::<Vec<_>>()));
    (name, prop::collection::vec(select(WORDS), 0..10)).prop_map(|(name, arguments)| {
        name.to_lowercase().split('|').chain(arguments).map(String::from).collect()
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn analysis_holds_together_for_any_arguments(words in any_command()) {
        check_analysis(&words.iter().map(String::as_bytes).collect::<Vec<_>>());
    }
}
