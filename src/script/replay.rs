//! Matches the calls that a script makes against those that it made in earlier runs.

use std::collections::VecDeque;

use super::error::ScriptError;
use super::interface::{Call, Finished, Host};

/// The recorded calls of a script, and the position of the current run among them.
pub(super) struct Replay {
    /// Batches whose results have not been delivered to the script.
    recorded_batches: VecDeque<Vec<Finished>>,
    /// The calls accepted since the last batch ended.
    pending_calls: Vec<Call>,
    accepted_count: usize,
    max_calls: usize,
}

/// The result of submitting one call.
pub(super) enum CallStatus {
    Accepted,
    Refused(String),
}

/// The next action when the script's job queue is empty.
pub(super) enum BatchAction {
    /// Deliver these recorded results of the pending calls, in call order.
    Deliver(Vec<Finished>),
    /// No recorded batch remains, so these calls, if any, are new.
    Issue(Vec<Call>),
}

impl Replay {
    pub(super) fn new(batches: Vec<Vec<Finished>>, max_calls: usize) -> Self {
        Self {
            recorded_batches: batches.into(),
            pending_calls: Vec::new(),
            accepted_count: 0,
            max_calls,
        }
    }

    pub(super) fn submit_call(
        &mut self,
        call: Call,
        host: &dyn Host,
    ) -> Result<CallStatus, ScriptError> {
        let batch = self.recorded_batches.front();
        let expected = batch.and_then(|batch| batch.get(self.pending_calls.len()));
        if expected.is_none_or(|finished| finished.call != call) {
            // Refused calls are not recorded, so each replay checks them again.
            if let Err(message) = host.check(&call.name, &call.arguments) {
                return Ok(CallStatus::Refused(message));
            }
            if batch.is_some() {
                return Err(ScriptError::ReplayDiverged);
            }
            if self.accepted_count >= self.max_calls {
                return Err(ScriptError::CallLimit(self.max_calls));
            }
        }
        self.accepted_count += 1;
        self.pending_calls.push(call);
        Ok(CallStatus::Accepted)
    }

    pub(super) fn end_batch(&mut self) -> Result<BatchAction, ScriptError> {
        let calls = std::mem::take(&mut self.pending_calls);
        match self.recorded_batches.pop_front() {
            None => Ok(BatchAction::Issue(calls)),
            Some(batch) if batch.len() == calls.len() => Ok(BatchAction::Deliver(batch)),
            Some(_) => Err(ScriptError::ReplayDiverged),
        }
    }
}
