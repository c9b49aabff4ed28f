//! Enforces the script timeout even when the engine cannot be interrupted.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::error::ScriptError;
use super::interface::Limits;

/// The time after the timeout in which the engine can still stop by itself.
const GRACE_PERIOD: Duration = Duration::from_millis(250);
/// Stack space above the engine's limit, for host callbacks and C code without a stack check.
const EXTRA_STACK_BYTES: usize = 2 << 20;
/// A thread cannot be killed, so this bounds the CPU and memory that timed-out scripts use.
pub(super) const MAX_ABANDONED_THREADS: usize = 4;

/// Runs each job on a new thread, and tracks the threads that it abandoned after a timeout.
pub(super) struct Watchdog {
    abandoned_threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Watchdog {
    pub(super) const fn new() -> Self {
        Self { abandoned_threads: Mutex::new(Vec::new()) }
    }

    pub(super) fn run_with_timeout<T: Send + 'static>(
        &self,
        limits: Limits,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ScriptError> {
        if self.lock_running_threads().len() >= MAX_ABANDONED_THREADS {
            return Err(ScriptError::TooManyAbandonedThreads);
        }
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("toolgate-script".into())
            .stack_size(limits.get_engine_stack_bytes() + EXTRA_STACK_BYTES)
            .spawn(move || drop(sender.send(job())))
            .map_err(|error| ScriptError::Engine(error.to_string()))?;
        receiver.recv_timeout(limits.time.saturating_add(GRACE_PERIOD)).map_err(|error| match error
        {
            RecvTimeoutError::Timeout => {
                tracing::warn!("a script could not be interrupted; its thread is still running");
                self.lock_running_threads().push(thread);
                ScriptError::Timeout(limits.time)
            }
            RecvTimeoutError::Disconnected => ScriptError::Engine("its thread panicked".into()),
        })
    }

    fn lock_running_threads(&self) -> MutexGuard<'_, Vec<JoinHandle<()>>> {
        let mut threads = self.abandoned_threads.lock().unwrap_or_else(PoisonError::into_inner);
        threads.retain(|thread| !thread.is_finished());
        threads
    }
}
