//! A buffered upstream reply, and the state of the reply that the client receives.

use super::Part;
use crate::audit::Usage;

/// Why the model stopped generating.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum StopReason {
    /// The model finished its turn or is waiting for tool results.
    #[default]
    Finished,
    /// The provider stopped the model: a token limit, a refusal, a content filter, an error, or a
    /// pause that only the client can end. The last call can be incomplete.
    Interrupted,
}

/// An upstream reply that was not streamed.
#[derive(Debug, Default)]
pub(crate) struct BufferedReply {
    pub(crate) stop_reason: StopReason,
    pub(crate) parts: Vec<Part>,
    pub(crate) usage: Usage,
    pub(crate) id: String,
    /// The body contains calls that are not in `parts`, so it must be rewritten.
    pub(crate) needs_reencoding: bool,
    /// JSON that the adapter needs again if another round follows, or an empty string.
    pub(crate) round_metadata: String,
}

/// The state of the client's stream, across all rounds.
#[derive(Debug, Default)]
pub(crate) struct StreamOutputState {
    /// The data of the first round's start frame.
    pub(crate) start_data: String,
    /// The response id of the first round.
    pub(crate) id: String,
    pub(crate) first_sequence_number: u64,
    /// Number of completed hidden rounds.
    pub(crate) round_count: usize,
    /// Number of events that have been sent to the client.
    pub(crate) event_count: u64,
    /// Members of the client's request, for an API whose replies echo them.
    pub(crate) echoed_members: Vec<(&'static str, String)>,
}

/// The position of a part in the client's reply.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct OutputPosition {
    pub(crate) index: usize,
    /// Number of preceding calls in the same choice.
    pub(crate) call_index: usize,
}

/// The totals of all rounds, for the end of the client's reply.
#[derive(Debug)]
pub(crate) struct ReplySummary<'a> {
    /// All parts that the client receives.
    pub(crate) parts: &'a [Part],
    /// The sum over the rounds before the last.
    pub(crate) earlier_usage: Usage,
    /// The `round_metadata` of each round before the last.
    pub(crate) earlier_rounds: &'a [String],
}

impl StopReason {
    /// Returns `Interrupted` if the provider's `reason` is one of `interruptions`.
    pub(crate) fn from_list(reason: &str, interruptions: &[&str]) -> Self {
        if interruptions.contains(&reason) { Self::Interrupted } else { Self::Finished }
    }
}
