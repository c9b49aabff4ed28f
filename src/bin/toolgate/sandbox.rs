//! Runs scripts in child processes. Unlike a thread, a process can be killed after a timeout, and a
//! bug in its JavaScript engine cannot reach the gateway's memory or connections.
//!
//! The processes exchange length-prefixed postcard messages over a socket, the child's standard
//! input. The child forwards each [`Host`] call to the gateway, so grants never leave the gateway.

use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tower_toolgate::script::{self, Finished, Host, Limits, Outcome, Runner};

/// Time after `limits.time` in which a child must report the timeout before it is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// The idle child processes. Their number is at most the peak number of concurrent scripts.
#[derive(Default)]
pub struct ProcessPool(Mutex<Vec<Process>>);

struct Process {
    child: Child,
    channel: Channel,
}

struct Channel(BufReader<UnixStream>);

/// A message from a child: a [`Host`] call, or the script's outcome.
#[derive(Serialize, Deserialize)]
enum ChildMessage {
    ListTools,
    HasTool(String),
    DescribeTool(String),
    CheckCall(String, String),
    Done(Outcome),
}

/// The child's [`Host`], which forwards each call to the gateway.
struct RemoteHost(Mutex<Channel>);

impl Runner for ProcessPool {
    fn run(
        &self,
        code: &str,
        host: Arc<dyn Host>,
        batches: &[Vec<Finished>],
        limits: Limits,
    ) -> Outcome {
        self.run_script(code, &*host, batches, limits).unwrap_or_else(|error| {
            tracing::warn!(cause = format!("{error:#}"), "a script's process failed");
            script::broken(batches)
        })
    }
}

impl ProcessPool {
    fn run_script(
        &self,
        code: &str,
        host: &dyn Host,
        batches: &[Vec<Finished>],
        limits: Limits,
    ) -> Result<Outcome> {
        let mut process = self.acquire_process()?;
        let start_time = Instant::now();
        process.channel.send(&(code, batches, limits))?;
        let outcome = process.channel.serve_host_calls(host, start_time, limits)?;
        // After a timeout the engine may still be running, so the process is killed, not reused.
        if start_time.elapsed() < limits.time {
            lock(&self.0).push(process);
        }
        Ok(outcome)
    }

    fn acquire_process(&self) -> Result<Process> {
        let idle_process = lock(&self.0).pop();
        if let Some(mut process) = idle_process
            && matches!(process.child.try_wait(), Ok(None))
        {
            return Ok(process);
        }
        Process::start()
    }
}

impl Process {
    fn start() -> Result<Self> {
        // `/proc/self/exe` still refers to the running binary after an upgrade replaces the file.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let (parent_socket, child_socket) = UnixStream::pair()?;
        let child = Command::new(program)
            .arg0("toolgate")
            .arg("sandbox")
            .env_clear()
            .envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)))
            // SIGINT from a terminal starts a graceful shutdown, so it must not reach the child.
            .process_group(0)
            .stdin(OwnedFd::from(child_socket))
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Self { child, channel: Channel(BufReader::new(parent_socket)) })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Channel {
    /// Serves the child's [`Host`] calls until it reports an outcome.
    fn serve_host_calls(
        &mut self,
        host: &dyn Host,
        start_time: Instant,
        limits: Limits,
    ) -> Result<Outcome> {
        let timeout = limits.time.saturating_add(GRACE_PERIOD);
        self.0.get_ref().set_read_timeout(Some(timeout))?;
        self.0.get_ref().set_write_timeout(Some(timeout))?;
        loop {
            ensure!(start_time.elapsed() < timeout, "the script did not stop within {timeout:?}");
            match self.receive()? {
                ChildMessage::ListTools => self.send(&host.tools())?,
                ChildMessage::HasTool(name) => self.send(&host.has(&name))?,
                ChildMessage::DescribeTool(name) => self.send(&host.describe(&name))?,
                ChildMessage::CheckCall(name, arguments) => {
                    self.send(&host.check(&name, &arguments))?
                }
                ChildMessage::Done(outcome) => return Ok(outcome),
            }
        }
    }

    fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut bytes = vec![0; 4];
        postcard::to_extend(message, &mut bytes)?;
        let length = u32::try_from(bytes.len() - 4)?;
        bytes.splice(..4, length.to_le_bytes());
        Ok(self.0.get_mut().write_all(&bytes)?)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut length = [0; 4];
        let mut bytes = Vec::new();
        self.0.read_exact(&mut length).context("the peer process has exited")?;
        (&mut self.0).take(u32::from_le_bytes(length).into()).read_to_end(&mut bytes)?;
        Ok(postcard::from_bytes(&bytes)?)
    }
}

/// The child's main loop. It returns when the gateway closes the socket.
pub fn run_child() -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let host = Arc::new(RemoteHost(Mutex::new(Channel(BufReader::new(socket)))));
    loop {
        let Ok((code, batches, limits)) = lock(&host.0).receive::<(String, Vec<_>, _)>() else {
            return Ok(());
        };
        let outcome = script::run(&code, host.clone(), &batches, limits);
        lock(&host.0).send(&ChildMessage::Done(outcome))?;
    }
}

impl RemoteHost {
    fn call_gateway<T: DeserializeOwned>(&self, message: &ChildMessage) -> Option<T> {
        let mut channel = lock(&self.0);
        channel.send(message).and_then(|()| channel.receive()).ok()
    }
}

impl Host for RemoteHost {
    fn tools(&self) -> Vec<(String, String)> {
        self.call_gateway(&ChildMessage::ListTools).unwrap_or_default()
    }

    fn has(&self, name: &str) -> bool {
        self.call_gateway(&ChildMessage::HasTool(name.into())).unwrap_or_default()
    }

    fn describe(&self, name: &str) -> Option<String> {
        self.call_gateway(&ChildMessage::DescribeTool(name.into()))?
    }

    fn check(&self, name: &str, arguments: &str) -> Result<(), String> {
        let verdict = self.call_gateway(&ChildMessage::CheckCall(name.into(), arguments.into()));
        verdict.unwrap_or_else(|| Err("the gateway process has exited".into()))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
