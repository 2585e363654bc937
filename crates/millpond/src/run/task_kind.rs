//! The kinds of task that a pool starts.

/// What a task does, which decides where it may run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskKind {
    /// A call that may block by mistake: any `create`, since those are rare, and any other that has
    /// not been seen to leave its thread free.
    MayBlock,
    /// A call that has, and which a waiter may need soon.
    Call,
    /// Any call of a resource that says it blocks.
    BlockingCall,
    /// A driver's own task, which never blocks.
    Driver,
}
