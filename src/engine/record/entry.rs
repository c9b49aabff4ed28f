//! The journal entry of one assistant turn.

use std::ops::Range;

use bytes::Bytes;

use crate::audit::Style;
use crate::digest::Digest;
use crate::protocol::StripReason;
use crate::protocol::types::{Call, Part};

/// What the gateway must remember about one reply to the client.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct JournalEntry {
    /// The encoded conversation settings, if they differ from those of the earlier entries.
    pub(crate) encoded_settings: Option<Bytes>,
    /// The turn that `rounds` and `script_calls` belong to. Version 1 records do not have it.
    pub(crate) origin: Option<TurnOrigin>,
    pub(crate) overrides: RetryOverrides,
    pub(crate) style: Style,
    /// The deferred tools that the client's `tool_choice` added to the tool list.
    pub(crate) forced_tools: Vec<String>,
    /// The provider's version of the turn. Empty if the client received exactly that.
    pub(crate) rounds: Vec<Round>,
    /// Whether the client's version of the turn contained reasoning.
    pub(crate) showed_reasoning: bool,
    /// The calls in the client's version that a script made.
    pub(crate) script_calls: Vec<ScriptCall>,
    /// The result of the script that finished just before this turn.
    pub(crate) script_result: Option<SyntheticResult>,
    /// Present in the entry that is stored under a response id.
    pub(crate) continuation: Option<Continuation>,
}

/// The properties of a turn that its journal key does not cover.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct TurnOrigin {
    /// The digest of the arguments of the calls that the client received.
    pub(crate) arguments_digest: Digest,
    pub(crate) model: String,
    /// The digest of the calls in `rounds` and of the gateway's results, without call ids.
    pub(crate) rounds_digest: Digest,
}

/// Request changes that a conversation keeps after the provider rejected one of its requests.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RetryOverrides {
    /// The provider is asked to drop reasoning that does not match the history before it.
    pub(crate) drop_block_enabled: bool,
    /// The number of leading assistant turns that go upstream without reasoning.
    pub(crate) stripped_turn_count: usize,
    /// The server does not support the provider's tool search.
    pub(crate) tool_search_disabled: bool,
}

/// The model's output in one upstream reply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Round {
    pub(crate) parts: Vec<Part>,
    /// The tools that the provider's search loaded.
    pub(crate) hosted_loads: Vec<String>,
    /// One slot for each call in `parts`.
    pub(crate) slots: Vec<CallSlot>,
}

/// A call, and the source of its result.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CallSlot {
    pub(crate) call: Call,
    pub(crate) source: ResultSource,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ResultSource {
    /// The client runs the call, which it received under this tool name.
    Client(String),
    Gateway(SyntheticResult),
    /// The result is the output of the script with this source code.
    Script(String),
}

/// A tool result that the gateway produces. It names the tools that it loads, and their
/// definitions are filled in from the current grants each time it is serialized.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct SyntheticResult {
    pub(crate) text: String,
    /// The text that follows the result on APIs where a result that loads tools has no text.
    pub(crate) note: String,
    pub(crate) is_error: bool,
    pub(crate) loads: Vec<(String, LoadMethod)>,
}

/// How a definition reached the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LoadMethod {
    /// Through the provider's own loading.
    Native,
    /// Appended to the tool list.
    Declared,
    /// As text in a search result.
    Inline,
}

/// A call that a script made, as the client received it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ScriptCall {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) wire_name: String,
    pub(crate) arguments: String,
}

/// The state that a request needs when it has a previous response id in place of a history.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Continuation {
    /// The id of the provider's last response.
    pub(crate) response_id: String,
    pub(crate) loads: Vec<(String, LoadMethod)>,
    pub(crate) pending_turn: Option<PendingTurn>,
}

/// An assistant turn whose tool results are still being collected.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct PendingTurn {
    pub(crate) round: Round,
    /// The calls of the turn's script, grouped by the reply that carried them.
    pub(crate) script_batches: Vec<Vec<ScriptCall>>,
    pub(crate) results: Vec<ClientResult>,
    /// The client's first history item with results, without those results.
    pub(crate) template: Option<String>,
    /// The blocks other than results in the client's items with results.
    pub(crate) sibling_blocks: Vec<String>,
    /// The client's items without results that arrived while the turn was pending.
    pub(crate) trailing_items: Vec<String>,
    pub(crate) cache_control: Option<String>,
}

/// A tool result from the client.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClientResult {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) raw: String,
    /// The byte range of the result's content in `raw`.
    pub(crate) body: Range<usize>,
    pub(crate) is_error: bool,
}

impl PendingTurn {
    /// The source code of the script that is waiting for results.
    pub(crate) fn get_script(&self) -> Option<&str> {
        self.round.slots.iter().find_map(|slot| match &slot.source {
            ResultSource::Script(code) => Some(code.as_str()),
            ResultSource::Client(_) | ResultSource::Gateway(_) => None,
        })
    }
}

impl RetryOverrides {
    /// Why the assistant turn at `turn_index` goes upstream without reasoning, if it does.
    pub(crate) fn get_strip_reason(self, turn_index: usize) -> Option<StripReason> {
        (turn_index < self.stripped_turn_count).then_some(StripReason::Rejected)
    }
}

impl SyntheticResult {
    /// An error result that loads no tools.
    pub(crate) fn error(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { note: text.clone(), text, is_error: true, loads: Vec::new() }
    }
}
