//! Keeps a socket in the runtime that is waiting on it.

use std::io;

use tokio::runtime::{Handle, Id, RuntimeFlavor};

use crate::Stream;

/// For callers on current-thread tokio, a pool makes its sockets in a runtime of its own, whose
/// thread must then be woken for each reply. This moves a socket to its borrower's runtime instead,
/// and back for anyone else, since that runtime may be idle or gone by then.
///
/// ```
/// # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
/// # let server = std::net::TcpListener::bind("127.0.0.1:0")?;
/// let mut stream = millpond_driver::Stream::tcp("127.0.0.1", server.local_addr()?.port()).await?;
/// let mut follower = millpond_driver::Follower::default();
/// follower.follow(&mut stream, true)?; // Before each poll of the stream.
/// # Ok::<_, std::io::Error>(()) })?;
/// # Ok::<_, std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Follower {
    /// The runtime that the socket was made in, and the one that it is in now. `None` if it was
    /// made in its callers' own.
    runtimes: Option<(Handle, Id)>,
}

impl Default for Follower {
    /// For a stream that has just been made.
    fn default() -> Self {
        Self { runtimes: current_thread_runtime().map(|home| (home.clone(), home.id())) }
    }
}

impl Follower {
    /// Call it before each poll. Unless `is_borrower`, as in a task that serves several runtimes,
    /// the socket stays where it was made.
    ///
    /// # Panics
    /// As any use of a socket does, in a task of a runtime that has no I/O driver.
    #[inline]
    pub fn follow(&mut self, stream: &mut Stream, is_borrower: bool) -> io::Result<()> {
        let Some((home, now_in)) = &mut self.runtimes else { return Ok(()) };
        let borrowers = is_borrower.then(Self::borrowers_runtime).flatten();
        let wanted = borrowers.as_ref().unwrap_or(home);
        if wanted.id() != *now_in {
            let _inside = wanted.enter();
            stream.move_to_current_runtime()?;
            *now_in = wanted.id();
        }
        Ok(())
    }

    /// The current-thread runtime whose task is calling, to which a socket would move.
    #[inline]
    pub fn borrowers_runtime() -> Option<Handle> {
        // Outside a task, a runtime may have been entered with nobody to drive it.
        tokio::task::try_id().and_then(|_| current_thread_runtime())
    }
}

fn current_thread_runtime() -> Option<Handle> {
    Handle::try_current().ok().filter(|it| it.runtime_flavor() == RuntimeFlavor::CurrentThread)
}
