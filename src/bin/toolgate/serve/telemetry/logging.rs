//! Writes logs to standard error from a dedicated thread, so that a full pipe blocks no worker.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::metrics;

/// Lines beyond this backlog are dropped and counted.
const MAX_QUEUED_LINES: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(in crate::serve) enum LogFormat {
    Text,
    Json,
}

/// Waits for the queued lines to be written when dropped.
pub(in crate::serve) struct LogGuard(SyncSender<LogCommand>);

struct LogQueue(SyncSender<LogCommand>);

enum LogCommand {
    Write(Vec<u8>),
    /// Requests an acknowledgement once all earlier lines have been written.
    Flush(Sender<()>),
}

/// Installs the global `tracing` subscriber.
pub(in crate::serve) fn install(format: LogFormat) -> Result<LogGuard> {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .from_env()
        .context("cannot parse RUST_LOG")?;
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_LINES);
    thread::Builder::new().name("toolgate-log".into()).spawn(|| write_lines(receiver))?;
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(Arc::new(LogQueue(sender.clone())));
    let use_color = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let result = match format {
        LogFormat::Text => subscriber.with_ansi(use_color).try_init(),
        LogFormat::Json => subscriber.json().try_init(),
    };
    result.map_err(|error| anyhow!(error))?;
    Ok(LogGuard(sender))
}

fn write_lines(receiver: Receiver<LogCommand>) {
    for command in receiver {
        match command {
            // A failure of standard error cannot be reported anywhere.
            LogCommand::Write(line) => _ = io::stderr().write_all(&line),
            LogCommand::Flush(acknowledgement) => _ = acknowledgement.send(()),
        }
    }
}

impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(LogCommand::Write(line.to_vec())).is_err() {
            metrics::record_dropped_log_line();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for LogGuard {
    fn drop(&mut self) {
        let (sender, receiver) = mpsc::channel();
        if self.0.try_send(LogCommand::Flush(sender)).is_ok() {
            _ = receiver.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}
