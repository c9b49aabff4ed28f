//! The API-independent types that the protocol adapters and the engine exchange.

mod content;
mod delta_template;
mod history;
mod partial_block;
mod reply;
mod request;
mod stream;
mod tool;

pub(crate) use content::{CACHE_MARKER_KEYS, canonicalize_content};
pub(crate) use history::{
    Block, BlockContent, Call, CallKind, HistoryItem, Part, PartKind, StripReason, ToolResult,
    ToolResultParams,
};
pub(crate) use partial_block::PartialBlock;
pub(crate) use reply::{
    BufferedReply, OutputPosition, ReplySummary, StopReason, StreamOutputState,
};
pub(crate) use request::{
    ProtocolSpec, RequestEdits, RequestOptions, RequestShape, RoundSupport, ToolChoice, ToolLimit,
};
pub(crate) use stream::{BlockKey, FrameKind, Progress, StreamInputState};
pub(crate) use tool::{
    EntryWithCacheControl, InjectedTool, Namespace, Tool, ToolFilter, ToolKind, ToolListEntry,
    ToolReference, qualify_name, strip_version,
};
