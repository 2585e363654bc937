use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Certificates;
use crate::process::{Folder, Process, free_port, program};

/// Neither server runs as root, so a test that does runs them as `nobody`.
const NOBODY: u32 = 65534;

/// A PostgreSQL of the test's own. It trusts every login but that of `guarded`, which needs a
/// password, and of `plain`, which may not use TLS.
///
/// `MILLPOND_POSTGRES_SERVER` names another `postgres` program, in a folder that all may read.
pub struct PostgresServer {
    process: Option<Process>,
    home: Home,
    port: u16,
    program: PathBuf,
    settings: Vec<String>,
}

impl PostgresServer {
    /// With a superuser and a database that are both named `postgres`.
    pub fn start() -> Self {
        let mut server = Self::unborn();
        let options =
            ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=trust", "--username=postgres"];
        server.run("initdb", &options);
        let rules = "host all guarded all scram-sha-256\nhostssl all plain all reject\n\
            host all all all trust\nlocal all all trust\nhost replication all all trust\n";
        server.home.write("data/pg_hba.conf", rules.as_bytes());
        server.restart();
        server
    }

    /// The same, with TLS.
    pub fn with_tls(certificates: &Certificates) -> Self {
        let mut server = Self::start();
        server.home.write("data/server.crt", &std::fs::read(certificates.certificate()).unwrap());
        server.home.write("data/server.key", &std::fs::read(certificates.key()).unwrap());
        server.settings.push("ssl=on".into());
        server.restart();
        server
    }

    /// A standby that follows this server, until `pg_promote()`.
    pub fn standby(&self) -> Self {
        let mut standby = Self::unborn();
        let options =
            ["--no-sync", "--checkpoint=fast", "--write-recovery-conf", "--dbname", &self.url()];
        standby.run("pg_basebackup", &options);
        standby.restart();
        standby
    }

    fn unborn() -> Self {
        // Debian keeps it off the path, in a folder for each version.
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debian =
            versions.map(|it| it.path().join("bin/postgres")).filter(|it| it.is_file()).max();
        let usual = debian.map_or("postgres".into(), |path| path.display().to_string());
        let (home, port) = (Home::new(), free_port());
        let fixed = "listen_addresses=127.0.0.1 max_connections=400 shared_buffers=32MB fsync=off \
            dynamic_shared_memory_type=mmap TimeZone=UTC deadlock_timeout=20ms autovacuum=off \
            log_min_messages=log";
        let own =
            [format!("port={port}"), format!("unix_socket_directories={}", home.folder.file(""))];
        let settings = fixed.split(' ').map(Into::into).chain(own).collect();
        let program = program("MILLPOND_POSTGRES_SERVER", &usual, "postgresql");
        Self { process: None, home, port, program, settings }
    }

    fn run(&self, tool: &str, options: &[&str]) {
        let mut words = self.home.command(&self.program.with_file_name(tool));
        words.extend(["-D".into(), self.home.folder.file("data")]);
        let output = Command::new("env").args(words).args(options).output().unwrap();
        assert!(output.status.success(), "{tool}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Crashes it if it runs, and starts it on the same port and files.
    pub fn restart(&mut self) {
        self.kill();
        let mut words = self.home.command(&self.program);
        words.extend(["-D".into(), self.home.folder.file("data")]);
        words.extend(self.settings.iter().map(|setting| format!("--{setting}")));
        let log = self.home.folder.file("log");
        self.process =
            Some(Process::ended_by("QUIT", "env".as_ref(), &words, &log, "is ready to accept"));
    }

    /// Ends it at once, with no checkpoint.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The folder of its Unix socket.
    pub fn socket_folder(&self) -> String {
        self.home.folder.file("")
    }

    /// The URL of its first database, as the superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}

/// A PgBouncer in front of all of a server's databases. `MILLPOND_PGBOUNCER` names another program.
pub struct PgBouncer {
    _process: Process,
    _home: Home,
    ports: (u16, u16),
}

impl PgBouncer {
    /// In `session` or `transaction` mode, with at most so many sessions for each database.
    pub fn start(server: &PostgresServer, mode: &str, sessions: usize) -> Self {
        let (home, port) = (Home::new(), free_port());
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}\n\
             default_pool_size = {sessions}\n",
            server.port
        );
        home.write("pgbouncer.ini", settings.as_bytes());
        let mut words = home.command(&program("MILLPOND_PGBOUNCER", "pgbouncer", "pgbouncer"));
        words.push(home.folder.file("pgbouncer.ini"));
        let _process =
            Process::start("env".as_ref(), &words, &home.folder.file("log"), "process up");
        Self { _process, _home: home, ports: (server.port, port) }
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.ports.1
    }

    /// A URL of the server, changed to lead through it.
    pub fn url(&self, direct: &str) -> String {
        direct.replace(&format!(":{}", self.ports.0), &format!(":{}", self.ports.1))
    }
}

/// A folder of the account that a server runs as.
struct Home {
    folder: Folder,
    is_nobodys: bool,
}

impl Home {
    fn new() -> Self {
        let folder = Folder::new();
        let is_nobodys = std::fs::metadata(folder.file("")).unwrap().uid() == 0;
        let home = Self { folder, is_nobodys };
        home.hand_over("");
        home
    }

    fn hand_over(&self, name: &str) {
        let owner = self.is_nobodys.then_some(NOBODY);
        std::os::unix::fs::chown(self.folder.file(name), owner, owner).unwrap();
    }

    fn write(&self, name: &str, content: &[u8]) {
        std::fs::write(self.folder.file(name), content).unwrap();
        std::fs::set_permissions(self.folder.file(name), PermissionsExt::from_mode(0o600)).unwrap();
        self.hand_over(name);
    }

    /// The arguments with which `env` runs a program as that account.
    fn command(&self, program: &Path) -> Vec<String> {
        let mut words = vec!["-C".into(), self.folder.file("")];
        if self.is_nobodys {
            words.extend(
                format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups")
                    .split(' ')
                    .map(Into::into),
            );
        }
        words.push(program.display().to_string());
        words
    }
}
