//! A Redis or Valkey server on loopback that one test owns.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub struct RedisServer {
    pub port: u16,
    process: Option<Child>,
}

impl RedisServer {
    /// Starts the program named by `TOOLGATE_TEST_REDIS`, or `redis-server`. Panics if it is
    /// missing.
    pub fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = Self { port, process: None };
        server.restart();
        server
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Starts an empty server on the same port.
    pub fn restart(&mut self) {
        self.kill();
        let program =
            std::env::var("TOOLGATE_TEST_REDIS").unwrap_or_else(|_| "redis-server".into());
        let process = Command::new(&program)
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""])
            // A replica writes a snapshot, which a later server must not load.
            .args(["--dbfilename", &format!("{}.rdb", fastrand::u64(..))])
            .current_dir(env!("CARGO_TARGET_TMPDIR"))
            .stdout(Stdio::null())
            .spawn();
        self.process =
            Some(process.unwrap_or_else(|error| panic!("cannot run {program}: {error}")));
        let is_listening = (0..2000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
        assert!(is_listening, "{program} did not listen on port {}", self.port);
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}
