//! Child processes and folders that go away even if the test process is killed.
//!
//! Each is owned by a shell that cleans up when its standard input closes.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use crate::{PATIENCE, ms};

/// A loopback port that nothing listens on. It is below the range that the system gives to
/// clients, so that it is still free when a server restarts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 12_000 + (std::process::id() * 397 + TAKEN.fetch_add(1, Relaxed)) % 20_000;
    let mut ports = std::iter::repeat_with(|| next() as u16);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// The program that `variable` names, or else `name` on the path.
pub(crate) fn program(variable: &str, name: &str, package: &str) -> PathBuf {
    let chosen = std::env::var(variable).unwrap_or(name.into());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into(), PathBuf::new()]);
    folders.map(|folder| folder.join(&chosen)).find(|file| file.is_file()).unwrap_or_else(|| {
        panic!("{chosen} is missing: run scripts/test, or `apt-get install {package}`, or set {variable}")
    })
}

struct Keeper(Child);

impl Keeper {
    fn start(script: &str, arguments: impl IntoIterator<Item = String>) -> Self {
        let mut shell = Command::new("sh");
        // Ctrl-C reaches the whole group, and must leave the keeper to do its job.
        shell.args(["-c", &format!("trap '' INT HUP TERM; {script}"), "keeper"]).args(arguments);
        Self(
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        _ = self.0.wait(); // Closes its standard input first.
    }
}

pub(crate) struct Folder {
    path: PathBuf,
    _keeper: Keeper,
}

impl Folder {
    pub(crate) fn new() -> Self {
        let path = tempfile::Builder::new().prefix("millpond-").tempdir().unwrap().keep();
        let script = r#"read _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
        Self { _keeper: Keeper::start(script, [path.display().to_string()]), path }
    }

    pub(crate) fn file(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }
}

/// One of the workspace's examples, running. It is killed on drop.
pub struct Example {
    process: Process,
    folder: Folder,
}

impl Example {
    /// Starts it with these `NAME=value` variables, and waits until it has printed `ready`.
    pub fn start(name: &str, variables: &[String], ready: &str) -> Self {
        let program =
            std::env::current_exe().unwrap().with_file_name(format!("../examples/{name}"));
        assert!(program.is_file(), "{program:?} is missing: run `cargo build --examples` first");
        let (folder, arguments) =
            (Folder::new(), [variables, &[program.display().to_string()]].concat());
        Self {
            process: Process::start("env".as_ref(), &arguments, &folder.file("log"), ready),
            folder,
        }
    }

    /// Asks it to stop, as a supervisor would.
    pub fn terminate(&self) {
        self.process.signal("TERM");
    }

    /// What it has printed.
    pub fn output(&self) -> String {
        std::fs::read_to_string(self.folder.file("log")).unwrap()
    }
}

/// A running server, killed on drop.
pub(crate) struct Process {
    id: String,
    _keeper: Keeper,
}

impl Process {
    /// Starts it, and waits until its log has `ready`.
    pub(crate) fn start(program: &Path, arguments: &[String], log: &str, ready: &str) -> Self {
        Self::ended_by("KILL", program, arguments, log, ready)
    }

    /// The same, for one that must get this signal so that it ends its own children.
    pub(crate) fn ended_by(
        signal: &str,
        program: &Path,
        arguments: &[String],
        log: &str,
        ready: &str,
    ) -> Self {
        std::fs::write(log, "").unwrap();
        let script = r#"signal=$1 log=$2; shift 2; "$@" >>"$log" 2>&1 </dev/null & echo $!
            read _; kill -s "$signal" $!; wait"#;
        let head = [signal.to_string(), log.to_string(), program.display().to_string()];
        let mut keeper = Keeper::start(script, head.into_iter().chain(arguments.to_vec()));
        let id = BufReader::new(keeper.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let started = Instant::now();
        loop {
            let written = String::from_utf8_lossy(&std::fs::read(log).unwrap()).into_owned();
            if written.contains(ready) {
                return Self { id, _keeper: keeper };
            }
            assert!(started.elapsed() < 2 * PATIENCE, "{program:?} did not start:\n{written}");
            std::thread::sleep(ms(5));
        }
    }

    pub(crate) fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.id]).status();
        assert!(sent.unwrap().success());
    }
}
