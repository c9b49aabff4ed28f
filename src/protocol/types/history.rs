//! History items, content blocks, calls and results.

use std::borrow::Cow;
use std::sync::Arc;

use super::Tool;
use crate::access::{ExecutionClass, Granted};
use crate::json;

/// One element of a request's history.
#[derive(Debug, Default)]
pub(crate) struct HistoryItem<'a> {
    /// The model generated the item. Consecutive such items form one turn.
    pub(crate) is_from_model: bool,
    pub(crate) role: Cow<'a, str>,
    pub(crate) blocks: Vec<Block<'a>>,
    /// The item may define or name tools, so it must be passed to `filter_item`.
    pub(crate) has_tool_references: bool,
    /// The last cache breakpoint in the item.
    pub(crate) cache_control: Option<&'a str>,
}

/// One content block of a history item or a reply.
#[derive(Debug)]
pub(crate) struct Block<'a> {
    pub(crate) raw: &'a str,
    pub(crate) content: BlockContent<'a>,
}

#[derive(Debug)]
pub(crate) enum BlockContent<'a> {
    /// A JSON string.
    Text(&'a str),
    Reasoning,
    /// A hosted tool search call, or its result.
    HostedSearch,
    Call(Call),
    Result(ToolResult<'a>),
    /// The id of an item that the provider has stored.
    ItemReference(Cow<'a, str>),
    CacheControl,
    Other,
}

/// A call that the client would run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) namespace: String,
    /// The API's type name for the call. Empty for a function call.
    pub(crate) wire_type: String,
    pub(crate) kind: CallKind,
    /// The text that the model generated, which may not be valid JSON.
    pub(crate) arguments: String,
    /// The class to assume if the tool is not declared.
    pub(crate) class: ExecutionClass,
    /// The API has no text result for this call, so the gateway cannot answer it.
    pub(crate) is_unanswerable: bool,
}

/// How a call identifies its tool and carries its input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum CallKind {
    /// It has the tool's name and JSON arguments.
    #[default]
    Function,
    /// It has the tool's name and free text.
    Freeform,
    /// Its type identifies a tool that the provider defines, and its input is JSON.
    Builtin,
}

/// A tool result that the client sent.
#[derive(Debug, Default)]
pub(crate) struct ToolResult<'a> {
    pub(crate) id: Cow<'a, str>,
    pub(crate) name: Cow<'a, str>,
    /// JSON: a string, a list of blocks or an object.
    pub(crate) body: &'a str,
    pub(crate) is_error: bool,
}

/// A tool result that the gateway sends.
#[derive(Debug)]
pub(crate) struct ToolResultParams<'a> {
    pub(crate) call: &'a Call,
    pub(crate) text: &'a str,
    pub(crate) is_error: bool,
    /// Tools for the provider to load.
    pub(crate) loads: &'a [&'a Granted<Arc<Tool>>],
}

/// One block of the model's output in a round.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Part {
    pub(crate) raw: String,
    pub(crate) kind: PartKind,
    pub(crate) call: Option<Call>,
    /// The index of the choice or candidate that contains the part.
    pub(crate) choice_index: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PartKind {
    Content,
    Reasoning,
    HostedSearch,
    Call,
}

/// Why a turn is sent upstream without its reasoning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StripReason {
    /// The client omitted the reasoning from its history.
    Dropped,
    /// The provider rejected the reasoning, or its absence.
    Rejected,
}

impl BlockContent<'_> {
    pub(crate) fn kind(&self) -> PartKind {
        match self {
            Self::Reasoning => PartKind::Reasoning,
            Self::HostedSearch => PartKind::HostedSearch,
            Self::Call(_) => PartKind::Call,
            _ => PartKind::Content,
        }
    }
}

impl Part {
    pub(crate) fn new(raw: impl Into<String>, kind: PartKind) -> Self {
        Self { raw: raw.into(), kind, call: None, choice_index: 0 }
    }

    pub(crate) fn from_call(raw: impl Into<String>, call: Call) -> Self {
        Self { call: Some(call), ..Self::new(raw, PartKind::Call) }
    }

    /// Serializes `parts` as a JSON array.
    pub(crate) fn to_json_array(parts: &[Self]) -> String {
        json::build_array(parts.iter().map(|part| &part.raw))
    }
}

impl From<Block<'_>> for Part {
    fn from(block: Block<'_>) -> Self {
        match block.content {
            BlockContent::Call(call) => Self::from_call(block.raw, call),
            content => Self::new(block.raw, content.kind()),
        }
    }
}
