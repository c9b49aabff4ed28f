//! The binary's files and environment.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

/// The binary's home and working directory, with its complete environment.
#[derive(Clone)]
pub struct TestDirectory {
    root: Arc<TempDir>,
    variables: Vec<(String, String)>,
}

impl TestDirectory {
    pub fn new() -> Self {
        Self { root: Arc::new(TempDir::new().unwrap()), variables: Vec::new() }
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::write(self.get_path(name), bytes).unwrap();
        self
    }

    /// Returns the file's text, or an empty string if it does not exist.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap_or_default()
    }

    /// `arguments` is split at whitespace.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_toolgate"));
        command.env_clear().env("HOME", self.root.path()).envs(self.variables.clone());
        command.current_dir(self.root.path()).args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.build_command(arguments).output().unwrap()
    }

    /// Asserts that the command succeeds, and returns its standard output.
    pub fn run_ok(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.run(arguments);
        assert!(status.success(), "{arguments}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    pub fn run_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run_ok(arguments)).unwrap()
    }

    /// Asserts that the command exits with code 2 and no output, and returns its standard error.
    pub fn run_error(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.run(arguments);
        assert_eq!(status.code(), Some(2), "{arguments}");
        assert_eq!(stdout, b"", "{arguments}");
        String::from_utf8(stderr).unwrap()
    }
}
