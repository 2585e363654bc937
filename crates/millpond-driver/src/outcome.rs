//! The three things that can have become of a call that failed.

/// What a failed call did on the server. Every driver's errors can say which it is.
///
/// ```
/// use millpond_driver::Outcome;
///
/// fn advice(outcome: Outcome) -> &'static str {
///     match outcome {
///         Outcome::NotRun => "try again later",
///         Outcome::Refused => "read the server's message",
///         Outcome::Unknown => "look at the data before trying again",
///     }
/// }
/// assert_eq!(advice(Outcome::NotRun), "try again later");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It never reached the server, so it is safe to repeat.
    NotRun,
    /// The server answered with an error. Parts of a script, a batch or a pipeline that came
    /// before the error have still run.
    Refused,
    /// It may have run, and may still be running.
    Unknown,
}
