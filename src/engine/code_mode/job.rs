//! The input and the result of one run of a script.

use std::sync::Arc;

use crate::engine::calls::CallDecision;
use crate::engine::history::match_results;
use crate::engine::record::{PendingTurn, SyntheticResult};
use crate::engine::tools::resolver::ToolResolver;
use crate::protocol::get_result_text;
use crate::protocol::types::ProtocolSpec;
use crate::settings::Limits;

#[cfg_attr(not(feature = "code-mode"), expect(dead_code, reason = "no plan offers scripts"))]
pub(crate) struct ScriptJob {
    pub(super) code: String,
    /// The script's earlier calls, grouped by the run that made them.
    pub(super) completed_batches: Vec<Vec<CompletedCall>>,
    pub(super) resolver: Arc<ToolResolver>,
    pub(super) limits: Limits,
}

#[cfg_attr(not(feature = "code-mode"), expect(dead_code, reason = "no plan offers scripts"))]
pub(super) struct CompletedCall {
    pub(super) call: RequestedCall,
    pub(super) output: String,
    pub(super) is_error: bool,
}

/// A call as the script made it.
pub(in crate::engine) struct RequestedCall {
    pub(in crate::engine) name: String,
    pub(in crate::engine) arguments: String,
}

pub(crate) struct ScriptResult {
    pub(in crate::engine) outcome: ScriptOutcome,
    /// The calls that the policy denied during the run. The script saw each as an exception.
    pub(in crate::engine) denials: Vec<CallDecision>,
}

pub(in crate::engine) enum ScriptOutcome {
    /// The script is waiting for the results of these calls.
    #[cfg_attr(not(feature = "code-mode"), expect(dead_code, reason = "no plan offers scripts"))]
    PendingCalls(Vec<RequestedCall>),
    Finished(SyntheticResult),
}

impl ScriptJob {
    /// The first run of the script `code`.
    pub(in crate::engine) fn new(
        code: String,
        resolver: Arc<ToolResolver>,
        limits: Limits,
    ) -> Self {
        Self { code, completed_batches: Vec::new(), resolver, limits }
    }

    /// The next run of the script of `turn`, or `None` if it has no script or lacks a result.
    pub(in crate::engine) fn resume(
        turn: &PendingTurn,
        spec: &ProtocolSpec,
        resolver: &Arc<ToolResolver>,
        limits: Limits,
    ) -> Option<Self> {
        let mut job = Self::new(turn.get_script()?.to_owned(), Arc::clone(resolver), limits);
        for batch in match_results(&turn.round, turn, spec).script_batches {
            let mut completed_calls = Vec::with_capacity(batch.len());
            for matched in batch {
                let result = matched.result?;
                completed_calls.push(CompletedCall {
                    call: RequestedCall {
                        name: matched.call.name.clone(),
                        arguments: matched.call.arguments.clone(),
                    },
                    output: get_result_text(result.raw.get(result.body.clone())?),
                    is_error: result.is_error,
                });
            }
            job.completed_batches.push(completed_calls);
        }
        Some(job)
    }
}

impl ScriptResult {
    pub(crate) fn runner_failure() -> Self {
        let result = SyntheticResult::error("The script could not be run.");
        Self { outcome: ScriptOutcome::Finished(result), denials: Vec::new() }
    }
}
