//! Protocol adapters, one for each API.
//!
//! An adapter translates between an API's JSON and the types in [`types`]. It makes no access or
//! deferral decision: those belong to the engine. To add an API, implement [`RequestAdapter`],
//! [`HistoryAdapter`] and [`ReplyAdapter`], and add its paths to [`route`].
//!
//! The *params* of a request are its JSON with empty lists in place of the tools, the history and
//! the system prompt.

mod chat;
mod content;
mod converse;
pub(crate) mod envelope;
mod event;
mod extension;
mod gemini;
mod interactions;
mod json_filter;
mod messages;
mod openai;
mod reply_shape;
mod request_shape;
mod responses;
pub(crate) mod route;
mod route_table;
pub(crate) mod stored_route;
mod tool_list;
pub(crate) mod types;
mod upstream_error;
mod usage;

pub(crate) use self::content::{format_call_id, get_result_text};
pub(crate) use self::request_shape::classify_request;
pub(crate) use self::types::{EntryWithCacheControl, StripReason};
pub(crate) use self::upstream_error::{UpstreamErrorKind, find_undeclared_tool, get_error_message};

use crate::Refusal;
use crate::codec::Frame;
use crate::json::{Object, Result, describe_type, malformed};
use crate::protocol::route::Endpoint;
use crate::protocol::types::{
    BufferedReply, Call, FrameKind, HistoryItem, OutputPosition, Part, PartialBlock, ProtocolSpec,
    ReplySummary, RequestEdits, RequestOptions, StreamInputState, StreamOutputState, Tool,
    ToolFilter, ToolResultParams,
};
use crate::settings::Api;

/// The three adapter traits of one API.
pub(crate) trait Protocol: RequestAdapter + HistoryAdapter + ReplyAdapter + Sync {}

impl<T: RequestAdapter + HistoryAdapter + ReplyAdapter + Sync> Protocol for T {}

pub(crate) fn get_protocol(api: Api) -> &'static dyn Protocol {
    match api {
        Api::Messages => &messages::Messages,
        Api::Chat => &chat::Chat,
        Api::Responses => &responses::Responses,
        Api::Gemini => &gemini::Gemini,
        Api::Converse => &converse::Converse,
        Api::Interactions => &interactions::Interactions,
        Api::CodeAssist => &gemini::CodeAssist,
    }
}

/// Parses and edits the params and the tool list of a request.
pub(crate) trait RequestAdapter {
    fn spec(&self) -> ProtocolSpec;

    fn parse_options(&self, params: &Object<'_>) -> Result<RequestOptions>;

    /// Appends the tools that one `entry` of the tool list declares to `tools`.
    fn parse_tool_entry(&self, entry: &Object<'_>, tools: &mut Vec<Tool>) -> Result<()>;

    /// Appends a `function` that an entry lists under [`ProtocolSpec::function_list_key`].
    fn parse_function(&self, function: &Object<'_>, tools: &mut Vec<Tool>) -> Result<()> {
        self.parse_tool_entry(function, tools)
    }

    fn serialize_tool_list(&self, entries: &[EntryWithCacheControl<'_>]) -> Result<String>;

    /// Passes each tool that `params` defines or names to `filter`, and returns `params` without
    /// those that it rejects.
    fn filter_params(
        &self,
        params: &Object<'_>,
        model: &str,
        filter: ToolFilter<'_>,
    ) -> Result<String>;

    /// Returns `params` with `edits` applied.
    fn edit_params(&self, params: &Object<'_>, edits: &RequestEdits<'_>) -> Result<String>;

    /// Edits `params` so that the provider drops reasoning blocks whose prefix has changed, where
    /// it would otherwise reject the request. Returns `None` if `params` cannot take that option.
    fn enable_drop_block(
        &self,
        _params: &Object<'_>,
        _endpoint: &Endpoint,
    ) -> Result<Option<EditedParams>> {
        Ok(None)
    }
}

/// The result of [`RequestAdapter::enable_drop_block`].
pub(crate) struct EditedParams {
    pub(crate) json: String,
    pub(crate) added_header: Option<HeaderListValue>,
}

/// The name of a header that holds a comma-separated list, and a value to add to that list.
pub(crate) type HeaderListValue = (&'static str, &'static str);

/// Parses and serializes the items of a request's history.
pub(crate) trait HistoryAdapter {
    /// Parses one item. Stored journal keys depend on the result, so it must stay stable.
    fn parse_item<'a>(&self, item: &Object<'a>) -> Result<HistoryItem<'a>>;

    /// Returns whether the history at the start of `json` is not a list of items.
    fn is_single_item(&self, json: &str) -> bool {
        !json.starts_with('[')
    }

    /// Converts the history `raw`, which is not a list of items, to its only item.
    fn wrap_single_item(&self, raw: &str) -> Result<String> {
        malformed(format!("expected a list, found {}", describe_type(raw)))
    }

    /// As [`RequestAdapter::filter_params`], for `item`. Returns `None` if it becomes empty.
    fn filter_item(&self, item: &Object<'_>, filter: ToolFilter<'_>) -> Result<Option<String>>;

    /// Serializes `parts` as an assistant turn, in the form that the provider accepts as input.
    fn serialize_turn(&self, parts: &[&Part], cache_control: Option<&str>) -> Result<Vec<String>>;

    /// Returns whether `part` is a hosted search call that has no result in `turn`.
    fn is_pending_search(&self, _part: &Part, _turn: &[Part]) -> bool {
        false
    }

    /// Returns whether `part` is the result of a hosted search whose call precedes `turn`.
    fn is_late_search_result(&self, _part: &Part, _turn: &[Part]) -> bool {
        false
    }

    /// Returns the id by which a later request can refer to `part` if the provider stores it.
    fn get_item_id(&self, _part: &Part) -> Option<String> {
        None
    }

    /// Returns whether the provider's `error` names reasoning in the assistant turn `items` that
    /// the client has detached from the output after it, by rewriting that output.
    fn blames_detached_reasoning(&self, _error: &str, _items: &[&str]) -> bool {
        false
    }

    /// Serializes a tool result as one or more blocks.
    fn serialize_result(&self, result: &ToolResultParams<'_>) -> Result<Vec<String>>;

    /// Returns whether the blocks from [`Self::serialize_result`] include `result.text`.
    fn result_holds_text(&self, _result: &ToolResultParams<'_>) -> bool {
        true
    }

    /// Returns `block` with `cache_control` set, if the API supports that on a block.
    fn set_cache_control(&self, block: &str, _cache_control: &str) -> Result<String> {
        Ok(block.to_owned())
    }

    /// Serializes `texts` as blocks that follow the results of the calls in `turn`. Returns no
    /// blocks if the API permits none there.
    fn serialize_notes(&self, _texts: &[&str], _turn: &[Part]) -> Vec<String> {
        Vec::new()
    }

    /// Edits the client's `result` to match `call`, which the client received under another name.
    fn retarget_result(&self, result: &str, _call: &Call) -> Result<String> {
        Ok(result.to_owned())
    }

    /// Wraps result `blocks` in history items. `template` is the client's item that they replace.
    fn wrap_results(&self, blocks: Vec<String>, _template: Option<&str>) -> Result<Vec<String>> {
        Ok(blocks)
    }

    /// Edits the assistant `item` so that it is valid without its reasoning. Returns `None` if it
    /// becomes empty.
    fn strip_reasoning(
        &self,
        item: &Object<'_>,
        reason: StripReason,
        model: &str,
    ) -> Result<Option<String>>;

    /// Serializes `call` as a part. Other members are copied from the part `template`.
    fn serialize_call(&self, call: &Call, template: Option<&str>) -> Result<String>;
}

/// Parses and serializes replies, buffered and streamed.
pub(crate) trait ReplyAdapter {
    /// Parses a buffered reply. Fails if `body` does not have this API's shape.
    fn parse_reply(&self, body: &Object<'_>) -> Result<BufferedReply>;

    /// Edits `body`, the reply of the last round, so that it covers all rounds.
    fn rewrite_reply(
        &self,
        body: &Object<'_>,
        summary: &ReplySummary<'_>,
        output: &StreamOutputState,
    ) -> Result<String>;

    /// Empties the echoed tool list in `json`, which is a body or the data of a frame.
    fn strip_echoed_tools(&self, _json: &str) -> Option<String> {
        None
    }

    /// Returns the members of the client's request that a reply must echo in place of the
    /// gateway's. `tools` is the client's tool list.
    fn collect_echoed_members(
        &self,
        _params: &Object<'_>,
        _tools: &str,
    ) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Returns whether `json`, a reply's body or the data of its first event, shows that the
    /// server dropped the search tool of the request.
    fn shows_ignored_search(&self, _json: &str) -> bool {
        false
    }

    /// Classifies `frame`, which has data, and adds its content to `state`. Fails if the frame
    /// holds a call in a form that this API does not define.
    fn read_frame(&self, frame: &Frame<'_>, state: &mut StreamInputState) -> Result<FrameKind>;

    /// Converts a streamed `block` to the form that it has in a buffered reply.
    fn assemble_part(&self, block: &PartialBlock) -> Result<Part>;

    /// Rewrites the indexes and ids in `data` for its `position` in the client's stream.
    fn renumber_event(
        &self,
        data: &Object<'_>,
        position: Option<OutputPosition>,
        output: &StreamOutputState,
    ) -> Result<String>;

    /// Encodes `call` as frames that every client parses identically.
    fn encode_call(
        &self,
        part: &Part,
        call: &Call,
        position: OutputPosition,
    ) -> Result<Vec<Frame<'static>>>;

    /// Edits `data`, from a terminal frame of `last_round`, so that it covers all rounds.
    fn rewrite_final_event(
        &self,
        data: &Object<'_>,
        last_round: &StreamInputState,
        summary: &ReplySummary<'_>,
    ) -> Result<String>;

    /// Builds a reply that has no content and stops for tool calls, as a body and as frames.
    fn build_empty_reply(&self, id: &str, model: &str) -> (String, Vec<Frame<'static>>);

    /// Serializes `refusal` as an error body.
    fn serialize_error(&self, refusal: &Refusal) -> String;

    /// Returns the name and the value of the header that accompanies [`Self::serialize_error`].
    fn get_error_header(&self, _refusal: &Refusal) -> Option<(&'static str, &'static str)> {
        None
    }

    /// Encodes the error `body` as frames that end a stream.
    fn encode_error(
        &self,
        body: String,
        _refusal: &Refusal,
        _output: &StreamOutputState,
    ) -> Vec<Frame<'static>> {
        vec![Frame::new("", body)]
    }

    /// Builds a keep-alive event, for an API whose clients do not count comments as activity.
    fn build_keep_alive(&self, _output: &StreamOutputState) -> Option<Frame<'static>> {
        None
    }
}
