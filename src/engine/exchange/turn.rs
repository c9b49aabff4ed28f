//! The provider's version of the assistant turn that this exchange produces.

use bytestring::ByteString;

use crate::audit::Usage;
use crate::engine::calls::tool_search::SearchHistory;
use crate::engine::record::{ResultSource, Round, ScriptCall, SyntheticResult};
use crate::protocol::format_call_id;
use crate::protocol::types::StopReason;

/// The first two characters of the id of a call that a script made.
const SCRIPT_CALL_TAG: &str = "tg";

#[derive(Default)]
pub(super) struct Turn {
    /// The hidden rounds that are complete.
    pub(super) hidden_rounds: Vec<Round>,
    pub(super) current_round: Round,
    pub(super) searches: SearchHistory,
    /// The sum of the usage of `hidden_rounds`.
    pub(super) earlier_usage: Usage,
    /// The adapter's `round_metadata` of each round that the provider has finished.
    pub(super) earlier_rounds: Vec<String>,
    /// What the provider reported about the current round.
    pub(super) response: ResponseMetadata,
    /// The client's reply differs from the provider's.
    pub(super) is_modified: bool,
    /// The provider has not been asked: the reply only carries further calls of a script.
    pub(super) is_synthetic: bool,
    pub(super) script_calls: Vec<ScriptCall>,
    /// The result of the script that finished before the first round.
    pub(super) script_result: Option<SyntheticResult>,
}

#[derive(Default)]
pub(super) struct ResponseMetadata {
    pub(super) id: String,
    pub(super) usage: Usage,
    pub(super) stop_reason: StopReason,
    pub(super) round_metadata: String,
    /// The body, if the reply is not streamed.
    pub(super) body: Option<ByteString>,
}

impl Turn {
    /// Whether the model is waiting only for results that the gateway has.
    pub(super) fn needs_another_round(&self) -> bool {
        let slots = &self.current_round.slots;
        self.response.stop_reason != StopReason::Interrupted
            && !slots.is_empty()
            && slots.iter().all(|slot| matches!(slot.source, ResultSource::Gateway(_)))
    }

    /// Makes the current round a hidden round.
    pub(super) fn start_next_round(&mut self) {
        let ResponseMetadata { usage, round_metadata, .. } = std::mem::take(&mut self.response);
        self.earlier_rounds.push(round_metadata);
        let total = &mut self.earlier_usage;
        total.input = total.input.saturating_add(usage.input);
        total.output = total.output.saturating_add(usage.output);
        total.reasoning = total.reasoning.saturating_add(usage.reasoning);
        self.searches.finish_round();
        self.hidden_rounds.push(std::mem::take(&mut self.current_round));
    }

    /// Returns a random id for a call that the provider sent without one.
    pub(super) fn generate_call_id(&self) -> String {
        let provider_ids = self.current_round.slots.iter().map(|slot| slot.call.id.as_str());
        format_call_id(&generate_hex_digits(), provider_ids)
    }
}

/// A random id for a call that the script in `script_round` made. The journal finds the turn by
/// this id, so identical runs of one job never share an entry.
pub(super) fn generate_script_call_id(script_round: &Round) -> String {
    let provider_ids = script_round.slots.iter().map(|slot| slot.call.id.as_str());
    format_call_id(&format!("{SCRIPT_CALL_TAG}{}", generate_hex_digits()), provider_ids)
}

/// Whether `id` has the form that [`generate_script_call_id`] returns.
pub(super) fn is_script_call_id(id: &str) -> bool {
    let tagged = id.rsplit('_').next().unwrap_or(id);
    tagged.strip_prefix(SCRIPT_CALL_TAG).is_some_and(|digits| {
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

/// 32 random hexadecimal digits.
pub(super) fn generate_hex_digits() -> String {
    let mut bytes = [0; 16];
    // Without entropy the id is not recognized as random, and the turn is found by its history.
    getrandom::fill(&mut bytes).ok();
    format!("{:032x}", u128::from_le_bytes(bytes))
}
