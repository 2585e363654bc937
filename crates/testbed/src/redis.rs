use crate::process::{Folder, Process, free_port, program};

/// A Redis of the test's own. `MILLPOND_REDIS_SERVER` names another program, such as Valkey's.
pub struct RedisServer {
    process: Option<Process>,
    folder: Folder,
    port: u16,
    is_sentinel: bool,
}

impl RedisServer {
    /// With the default settings.
    pub fn start() -> Self {
        Self::with_config("")
    }

    /// With more lines for its configuration file.
    pub fn with_config(lines: &str) -> Self {
        Self::launch(&format!("save \"\"\nrepl-diskless-sync-delay 0\n{lines}"), false)
    }

    /// A sentinel that watches `primary` under the name `main`.
    pub fn sentinel(primary: &Self) -> Self {
        Self::sentinel_with_config(primary.port, "")
    }

    /// A sentinel that watches this port under the name `main`, with more lines for its file.
    pub fn sentinel_with_config(port: u16, lines: &str) -> Self {
        let lines = format!(
            "sentinel monitor main 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 3000\n{lines}"
        );
        Self::launch(&lines, true)
    }

    fn launch(lines: &str, is_sentinel: bool) -> Self {
        let mut server =
            Self { process: None, folder: Folder::new(), port: free_port(), is_sentinel };
        let (port, dir, socket) = (server.port, server.folder.file(""), server.socket());
        let config =
            format!("bind 127.0.0.1\nport {port}\ndir {dir}\nunixsocket {socket}\n{lines}\n");
        std::fs::write(server.folder.file("server.conf"), config).unwrap();
        server.restart();
        server
    }

    /// Kills it if it runs, and starts it on the same port and files.
    pub fn restart(&mut self) {
        self.kill();
        let program = program("MILLPOND_REDIS_SERVER", "redis-server", "redis-server");
        let mut arguments = vec![self.folder.file("server.conf")];
        arguments.extend(self.is_sentinel.then(|| "--sentinel".into()));
        let ready = if self.is_sentinel { "+monitor" } else { "Ready to accept connections" };
        self.process = Some(Process::start(&program, &arguments, &self.folder.file("log"), ready));
    }

    /// Kills it.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Stops or resumes the process, leaving its sockets open.
    pub fn freeze(&self, frozen: bool) {
        self.process.as_ref().unwrap().signal(if frozen { "STOP" } else { "CONT" });
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The path of its Unix socket.
    pub fn socket(&self) -> String {
        self.folder.file("socket")
    }

    /// Its URL, with no login.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}
