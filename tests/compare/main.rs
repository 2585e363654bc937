//! The comparison test: the bare client on a fresh connection is the oracle.
//!
//! A seeded generator makes a script of leases. It runs once through a small pool, and once with a
//! new connection for each lease. Every reply and the final data must be equal. A script that
//! differs is shrunk to a few lines. `scripts/compare` runs this for longer.

mod mysql;
mod mysql_statements;
mod postgres;
mod redis;

use std::fmt::{Debug, Write};
use std::time::{Duration, Instant};

use fastrand::Rng;

/// All that a driver supplies: its statements, and how to run them on each side.
trait Subject {
    /// What a whole script runs under, such as the account or the protocol.
    type Variant: Debug;
    type Step: Clone + Debug;

    fn variant(&self, rng: &mut Rng) -> Self::Variant;

    /// The steps that one script draws on. They are few, so that they repeat across its leases.
    /// A step is often followed by the next in the list.
    fn vocabulary(&self, rng: &mut Rng) -> Vec<Self::Step>;

    /// Runs the script from the same data each time, and ends by reading all the data.
    async fn run(
        &self,
        side: Side,
        variant: &Self::Variant,
        script: &[Visit<Self::Step>],
    ) -> Transcript;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Pool,
    Oracle,
}

/// What one borrower does. To the oracle, either kind is a new connection.
#[derive(Clone, Debug)]
enum Visit<Step> {
    Lease(Vec<Step>),
    Handle(Step),
}

#[derive(Debug, Default)]
struct Transcript {
    /// For each visit, the reply to each step.
    replies: Vec<Vec<Reply>>,
    data: String,
}

#[derive(Clone, Debug, PartialEq)]
enum Reply {
    /// The value or the error code, as text.
    Said(String),
    /// One of the subject's written list of deliberate refusals. The step did not run, so it is
    /// left out of the oracle's script.
    Refused,
}

/// Compares scripts until the time is up, and at least `fewest` of them.
async fn compare<S: Subject>(name: &str, subject: &S, fewest: u64) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, span) = (number("COMPARE_SEED", 1), number("COMPARE_SECONDS", 0));
    let (started, mut seed, mut tally) = (Instant::now(), first, Tally::default());
    while seed < first + fewest || started.elapsed() < Duration::from_secs(span) {
        let mut rng = Rng::with_seed(seed);
        let variant = subject.variant(&mut rng);
        let script = generate(&subject.vocabulary(&mut rng), &mut rng);
        if let Some(found) = difference(subject, &variant, &script, &mut tally).await {
            let (script, found) = shrink(subject, &variant, script, found).await;
            let lines = script.iter().fold(String::new(), |mut lines, visit| {
                writeln!(lines, "  {visit:?}").unwrap();
                lines
            });
            panic!("{name}, seed {seed}, {variant:?}:\n{lines}{found}");
        }
        seed += 1;
    }
    println!("{name}: {} scripts in {:.0?}, {tally:?}", seed - first, started.elapsed());
    assert!(tally.refused * 3 < tally.compared, "too little was compared: {tally:?}");
}

#[derive(Debug, Default)]
struct Tally {
    compared: usize,
    refused: usize,
}

fn generate<Step: Clone>(vocabulary: &[Step], rng: &mut Rng) -> Vec<Visit<Step>> {
    let mut index = 0;
    let mut step = |rng: &mut Rng| {
        index = if rng.u8(..3) == 0 { index + 1 } else { rng.usize(..vocabulary.len()) };
        vocabulary[index % vocabulary.len()].clone()
    };
    let mut visit = |rng: &mut Rng| match rng.u8(..5) {
        0 => Visit::Handle(step(rng)),
        _ => Visit::Lease((0..rng.usize(1..6)).map(|_| step(rng)).collect()),
    };
    (0..rng.usize(8..24)).map(|_| visit(rng)).collect()
}

/// Describes the first way in which the two sides differ.
async fn difference<S: Subject>(
    subject: &S,
    variant: &S::Variant,
    script: &[Visit<S::Step>],
    tally: &mut Tally,
) -> Option<String> {
    let ours = subject.run(Side::Pool, variant, script).await;
    assert_eq!(ours.replies.len(), script.len());
    let accepted: Vec<_> = std::iter::zip(script, &ours.replies)
        .map(|(visit, replies)| visit.keeping(|index| replies[index] != Reply::Refused))
        .collect();
    let theirs = subject.run(Side::Oracle, variant, &accepted).await;

    for (number, visit) in accepted.iter().enumerate() {
        let said = ours.replies[number].iter().filter(|reply| **reply != Reply::Refused);
        tally.refused += ours.replies[number].len() - visit.steps().len();
        assert_eq!(theirs.replies[number].len(), visit.steps().len());
        for ((step, ours), theirs) in visit.steps().iter().zip(said).zip(&theirs.replies[number]) {
            tally.compared += 1;
            if ours != theirs {
                return Some(format!(
                    "in visit {number}, {step:?}\n  the pool:   {ours:?}\n  the oracle: {theirs:?}"
                ));
            }
        }
    }
    (ours.data != theirs.data)
        .then(|| format!("the data\n  the pool:   {}\n  the oracle: {}", ours.data, theirs.data))
}

/// Leaves out visits and then single steps, for as long as the sides still differ.
async fn shrink<S: Subject>(
    subject: &S,
    variant: &S::Variant,
    mut script: Vec<Visit<S::Step>>,
    mut found: String,
) -> (Vec<Visit<S::Step>>, String) {
    let size = |script: &[Visit<S::Step>]| script.iter().flat_map(Visit::steps).count();
    loop {
        let before = size(&script);
        for number in (0..script.len()).rev() {
            let singles = (0..script[number].steps().len()).rev().map(Some);
            for omitted in [None].into_iter().chain(singles) {
                let mut smaller = script.clone();
                smaller[number] =
                    script[number].keeping(|index| omitted.is_some_and(|it| it != index));
                if size(&smaller) < size(&script)
                    && let Some(still) =
                        difference(subject, variant, &smaller, &mut Tally::default()).await
                {
                    (script, found) = (smaller, still);
                }
            }
        }
        script.retain(|visit| !visit.steps().is_empty());
        if size(&script) == before {
            return (script, found);
        }
    }
}

impl<Step: Clone> Visit<Step> {
    fn steps(&self) -> &[Step] {
        match self {
            Self::Lease(steps) => steps,
            Self::Handle(step) => std::slice::from_ref(step),
        }
    }

    /// The same visit, with only the chosen steps.
    fn keeping(&self, is_kept: impl Fn(usize) -> bool) -> Self {
        let kept = self.steps().iter().enumerate().filter(|&(index, _)| is_kept(index));
        match self {
            Self::Handle(_) if is_kept(0) => self.clone(),
            _ => Self::Lease(kept.map(|(_, step)| step.clone()).collect()),
        }
    }
}
