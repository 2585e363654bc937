//! The kinds of task that a pool starts.

/// What a task does, which decides where it may run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskKind {
    /// A `create`. It is rare, and it is the call most likely to block by mistake.
    Create,
    /// Another call of the resource, which a waiter may need soon.
    Call,
    /// Any call of a resource that says it blocks.
    BlockingCall,
    /// A driver's own task, which never blocks.
    Driver,
}
