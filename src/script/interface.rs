//! The public traits and data types of the sandbox.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings;

/// Runs the layer's scripts in place of [`run`](super::run), for example in a process that can be
/// killed.
///
/// It is called on a blocking thread. The layer authorizes each returned call again.
pub trait Runner: Send + Sync + 'static {
    /// Runs `code` with the same contract as [`run`](super::run).
    fn run(
        &self,
        code: &str,
        host: Arc<dyn Host>,
        batches: &[Vec<Finished>],
        limits: Limits,
    ) -> Outcome;
}

/// Provides the granted tools to a script.
pub trait Host: Send + Sync {
    /// Returns the name and description of each tool. It is called only if the script reads
    /// `ALL_TOOLS` or enumerates `tools`.
    fn tools(&self) -> Vec<(String, String)>;

    /// Returns whether `name` is among [`tools`](Self::tools).
    fn has(&self, name: &str) -> bool;

    /// Returns the tool's [`declaration`](super::declaration()). The script sees `None` as
    /// `undefined`.
    fn describe(&self, name: &str) -> Option<String>;

    /// Authorizes one call. `arguments` is JSON text, and `name` can be an unknown tool.
    ///
    /// # Errors
    ///
    /// The message is thrown in the script, which may catch it.
    fn check(&self, name: &str, arguments: &str) -> Result<(), String>;
}

/// A call that passed [`Host::check`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The tool's name.
    pub name: String,
    /// The arguments, as JSON text.
    pub arguments: String,
}

/// A call with its result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    /// The call, exactly as [`Outcome::Calls`] returned it.
    pub call: Call,
    /// The tool's output.
    pub output: String,
    /// Whether the tool failed, in which case `output` is thrown in the script.
    pub is_error: bool,
}

/// The result of one [`run`](super::run).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The script needs these calls, which may run in parallel. Never empty.
    Calls(Vec<Call>),
    /// The script has finished.
    Done {
        /// Its output and, after a failure, the cause and the calls that ran. Never empty.
        text: String,
        /// Whether it failed.
        is_error: bool,
    },
}

/// The resource limits of a script. The defaults are those of [`settings::Limits`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// The timeout of one [`run`](super::run), including replay.
    pub time: Duration,
    /// The limit on the engine's heap and, separately, on all arguments and printed text together.
    pub memory_bytes: usize,
    /// The engine's stack size, clamped between 64 KiB and 16 MiB.
    pub stack_bytes: usize,
    /// The maximum number of tool calls across all batches.
    pub calls: usize,
    /// The length at which printed text is truncated.
    pub output_bytes: usize,
}

impl Limits {
    /// QuickJS treats a stack size of zero or over 16 MiB as unlimited.
    pub(super) fn get_engine_stack_bytes(self) -> usize {
        self.stack_bytes.clamp(64 << 10, 16 << 20)
    }
}

impl From<&settings::Limits> for Limits {
    fn from(limits: &settings::Limits) -> Self {
        Self {
            time: limits.script_time,
            memory_bytes: limits.script_memory_bytes,
            stack_bytes: limits.script_stack_bytes,
            calls: limits.script_calls,
            output_bytes: limits.script_output_bytes,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::from(&settings::Limits::default())
    }
}
