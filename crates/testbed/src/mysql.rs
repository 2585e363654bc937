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
        let program = program("MILLPOND_MYSQL_SERVER", "mariadbd", "mariadb-server");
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
