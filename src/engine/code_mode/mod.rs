//! Code mode: running a `ToolScript`, and turning the calls that it makes into client calls.
//!
//! A script keeps no state between requests. Each run starts from the beginning, and replays the
//! results of the script's earlier calls.

#[cfg(feature = "code-mode")]
mod host;
mod job;

#[cfg(feature = "code-mode")]
pub(crate) use host::ScriptRunner;
pub(super) use job::{RequestedCall, ScriptOutcome};
pub(crate) use job::{ScriptJob, ScriptResult};

/// Stands in for the runner in a build without the `code-mode` feature.
#[cfg(not(feature = "code-mode"))]
#[derive(Clone, Default)]
pub(crate) struct ScriptRunner {}

#[cfg(not(feature = "code-mode"))]
impl ScriptRunner {
    pub(crate) fn run_job(&self, _job: ScriptJob) -> ScriptResult {
        ScriptResult::runner_failure()
    }
}
