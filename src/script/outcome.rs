//! Collects a script's output, and builds the final result that the model reads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::error::ScriptError;
use super::interface::{Finished, Outcome};
use super::text::{truncate_text, truncate_with_ellipsis};

/// The length at which a call's name and arguments are truncated in the list of completed calls.
const MAX_CALL_TEXT_BYTES: usize = 200;

/// A script's output. Clones share it, so it remains available if the engine's thread is abandoned.
#[derive(Clone)]
pub(super) struct OutputBuffer {
    max_bytes: usize,
    state: Arc<Mutex<OutputState>>,
}

#[derive(Default)]
struct OutputState {
    text: String,
    /// The number of bytes printed, including those that were truncated.
    total_bytes: usize,
}

impl OutputBuffer {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, state: Arc::default() }
    }

    pub(super) fn push_line(&self, line: &str) {
        let mut state = self.lock();
        let separator = if state.total_bytes == 0 { "" } else { "\n" };
        for part in [separator, line] {
            let remaining_bytes = self.max_bytes.saturating_sub(state.total_bytes);
            state.text.push_str(truncate_text(part, remaining_bytes));
            state.total_bytes = state.total_bytes.saturating_add(part.len());
        }
    }

    fn to_text(&self) -> String {
        let OutputState { text, total_bytes } = &*self.lock();
        if text.len() == *total_bytes {
            return text.clone();
        }
        format!("{text}\n[Output cut to {} of {total_bytes} bytes. Print less.]", text.len())
    }

    fn lock(&self) -> MutexGuard<'_, OutputState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn build_success(output: &OutputBuffer) -> Outcome {
    let mut text = output.to_text();
    if text.trim().is_empty() {
        text = "The script finished and printed nothing.".into();
    }
    Outcome::Done { text, is_error: false }
}

/// Lists the calls that ran, so that the model does not repeat their effects in its next script.
pub(super) fn build_failure(
    output: &OutputBuffer,
    error: &ScriptError,
    batches: &[Vec<Finished>],
) -> Outcome {
    let mut lines = vec![output.to_text(), format!("The script failed: {error}")];
    lines.retain(|line| !line.is_empty());
    if batches.iter().all(Vec::is_empty) {
        lines.push("No tool calls ran.".into());
    } else {
        lines.push("These tool calls ran, and no others:".into());
    }
    lines.extend(batches.iter().flatten().map(format_finished_call));
    Outcome::Done { text: lines.join("\n"), is_error: true }
}

fn format_finished_call(finished: &Finished) -> String {
    let name = truncate_with_ellipsis(&finished.call.name, MAX_CALL_TEXT_BYTES);
    let arguments = truncate_with_ellipsis(&finished.call.arguments, MAX_CALL_TEXT_BYTES);
    let status = if finished.is_error { " returned an error" } else { "" };
    format!("- {}({arguments}){status}", name.escape_debug())
}
