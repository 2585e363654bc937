use std::time::Duration;

use crate::process::{Folder, Process, free_port, program};
use crate::{MySqlServer, RedisServer};

/// A real proxy in front of a server.
pub struct Front {
    _process: Process,
    _folder: Folder,
    port: u16,
}

impl Front {
    /// twemproxy, which asks for this password and gives it to the server.
    pub fn twemproxy(server: &RedisServer, password: &str) -> Self {
        let (folder, port, target) = (Folder::new(), free_port(), server.port());
        let config = format!(
            "main:\n  listen: 127.0.0.1:{port}\n  redis: true\n  redis_auth: {password}\n  \
             servers:\n    - 127.0.0.1:{target}:1\n"
        );
        let stats = free_port().to_string();
        let options = ["-o", &folder.file("log"), "-a", "127.0.0.1", "-s", &stats, "-c"];
        let program = program("MILLPOND_TWEMPROXY", "nutcracker", "nutcracker");
        Self::launch(&program, &options, &config, "run, rabbit run", folder, port)
    }

    /// HAProxy, which leads to whichever of the servers says that it is the primary.
    pub fn haproxy_for_redis(servers: &[&RedisServer]) -> Self {
        let port = free_port();
        let mut config = format!(
            "listen redis\n bind 127.0.0.1:{port}\n mode tcp\n timeout connect 5s\n \
             timeout client 1m\n timeout server 1m\n option tcp-check\n \
             tcp-check send \"INFO replication\\r\\n\"\n tcp-check expect string role:master\n"
        );
        for port in servers.iter().map(|server| server.port()) {
            config +=
                &format!(" server s{port} 127.0.0.1:{port} check inter 300ms fall 2 rise 1\n");
        }
        let program = program("MILLPOND_HAPROXY", "haproxy", "haproxy");
        Self::launch(&program, &["-db", "-f"], &config, "", Folder::new(), port)
    }

    /// HAProxy, which leads to `backup` once `primary` is down, and cuts connections that idle.
    pub fn haproxy_for_mysql(primary: &MySqlServer, backup: &MySqlServer, idle: Duration) -> Self {
        let (port, primary, backup) = (free_port(), primary.port(), backup.port());
        let config = format!(
            "listen mysql\n bind 127.0.0.1:{port}\n mode tcp\n timeout connect 5s\n \
         timeout client {idle}\n timeout server 1m\n default-server check inter 300ms fall 2\n \
         server primary 127.0.0.1:{primary}\n server backup 127.0.0.1:{backup} backup\n",
            idle = idle.as_millis()
        );
        let program = program("MILLPOND_HAPROXY", "haproxy", "haproxy");
        Self::launch(&program, &["-db", "-f"], &config, "", Folder::new(), port)
    }

    fn launch(
        program: &std::path::Path,
        options: &[&str],
        config: &str,
        ready: &str,
        folder: Folder,
        port: u16,
    ) -> Self {
        std::fs::write(folder.file("config"), config).unwrap();
        let arguments: Vec<_> = options
            .iter()
            .map(|option| option.to_string())
            .chain([folder.file("config")])
            .collect();
        let _process = Process::start(program, &arguments, &folder.file("log"), ready);
        Self { _process, _folder: folder, port }
    }

    /// The port to connect to.
    pub fn port(&self) -> u16 {
        self.port
    }
}
