use std::path::PathBuf;
use std::process::Command;

use crate::process::{Folder, Process, free_port, program};

/// A MariaDB of the test's own, with a database `app` and no password for `root`.
/// `MILLPOND_MYSQL_SERVER` names another program, such as MySQL's `mysqld`.
pub struct MySqlServer {
    process: Option<Process>,
    folder: Folder,
    port: u16,
    program: PathBuf,
    is_mariadb: bool,
    arguments: Vec<String>,
}

impl MySqlServer {
    /// With the default settings.
    pub fn start() -> Self {
        Self::with_options(&[])
    }

    /// With more command-line options.
    pub fn with_options(options: &[&str]) -> Self {
        Self::launch(program("MILLPOND_MYSQL_SERVER", "mariadbd", "mariadb-server"), options)
    }

    /// A Galera cluster of one node. It is MariaDB, whatever the other tests run on.
    pub fn galera() -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let options = [
            "--wsrep-on=ON",
            "--wsrep-provider=/usr/lib/galera/libgalera_smm.so",
            "--wsrep-cluster-address=gcomm://",
            "--binlog-format=ROW",
            &format!("--wsrep-node-address={address}"),
            &format!("--wsrep-provider-options=gmcast.listen_addr=tcp://{address};gcache.size=4M"),
        ];
        Self::launch(mariadb(), &options)
    }

    /// MariaDB, whatever the other tests run on.
    pub fn mariadb() -> Self {
        Self::launch(mariadb(), &[])
    }

    fn launch(program: PathBuf, options: &[&str]) -> Self {
        let version = Command::new(&program).arg("--version").output().unwrap().stdout;
        let is_mariadb = String::from_utf8_lossy(&version).contains("MariaDB");
        let (folder, port) = (Folder::new(), free_port());
        let user =
            String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();

        let mut arguments = vec![
            "--no-defaults".to_string(),
            format!("--user={}", user.trim()),
            format!("--datadir={}", folder.file("data")),
            format!("--tmpdir={}", folder.file("")),
            "--loose-innodb-log-file-size=16M".into(),
            // A commit still survives a killed server, though not a power cut.
            "--innodb-flush-log-at-trx-commit=2".into(),
        ];
        let (installer, how) = if is_mariadb {
            let script = program.with_file_name("../bin/mariadb-install-db");
            (script, &["--auth-root-authentication-method=normal", "--skip-test-db"][..])
        } else {
            (program.clone(), &["--initialize-insecure"][..])
        };
        let install = Command::new(installer).args(&arguments).args(how).output().unwrap();
        assert!(install.status.success(), "{}", String::from_utf8_lossy(&install.stderr));

        std::fs::write(folder.file("init.sql"), "CREATE DATABASE IF NOT EXISTS app;\n").unwrap();
        arguments.extend([
            format!("--init-file={}", folder.file("init.sql")),
            format!("--socket={}", folder.file("socket")),
            format!("--port={port}"),
        ]);
        let fixed = [
            "--bind-address=127.0.0.1",
            "--loose-mysqlx=0",
            "--skip-log-bin",
            "--max-connections=500",
        ];
        arguments.extend(fixed.iter().chain(options).map(|option| option.to_string()));
        let mut server = Self { process: None, folder, port, program, is_mariadb, arguments };
        server.restart();
        server
    }

    /// Waits until a `SHUTDOWN` has run its course.
    pub fn wait_for_exit(&self) {
        let started = std::time::Instant::now();
        while !std::fs::read_to_string(self.folder.file("log"))
            .unwrap()
            .contains("Shutdown complete")
        {
            assert!(started.elapsed() < crate::PATIENCE, "the server did not shut down");
            std::thread::sleep(crate::ms(10));
        }
    }

    /// Restarts it with one more option, which need not allow its first start.
    pub fn restart_with(&mut self, option: &str) {
        self.arguments.retain(|argument| !argument.starts_with("--init-file"));
        self.arguments.push(option.into());
        self.restart();
    }

    /// Kills it if it runs, and starts it on the same port and files.
    pub fn restart(&mut self) {
        self.kill();
        let log = self.folder.file("log");
        self.process =
            Some(Process::start(&self.program, &self.arguments, &log, "ready for connections"));
    }

    /// Kills it.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Whether it is MariaDB rather than MySQL.
    pub fn is_mariadb(&self) -> bool {
        self.is_mariadb
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The path of its Unix socket.
    pub fn socket(&self) -> String {
        self.folder.file("socket")
    }

    /// The URL of `app`, as `root`.
    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/app", self.port)
    }
}

fn mariadb() -> PathBuf {
    program("MILLPOND_MARIADB_SERVER", "mariadbd", "mariadb-server")
}
