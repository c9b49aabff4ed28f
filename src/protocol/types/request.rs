//! The options in a request's params, and the edits that the engine makes to them.

use super::ToolReference;
use crate::settings::Limits;

/// The keys of an API's large request members, and its support for tools.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ProtocolSpec {
    /// The object that holds `tools`, if the request itself does not.
    pub(crate) tools_parent_key: Option<&'static str>,
    /// The member under which one entry of `tools` can list many functions.
    pub(crate) function_list_key: Option<&'static str>,
    /// The path of keys from a tool entry to the function's definition.
    pub(crate) tool_wrapper_keys: &'static [&'static str],
    pub(crate) tools_key: &'static str,
    pub(crate) model_key: &'static str,
    pub(crate) stream_key: &'static str,
    pub(crate) history_key: &'static str,
    pub(crate) system_key: &'static str,
    /// Other keys that the adapter reads, which must be spelled exactly.
    pub(crate) option_keys: &'static [&'static str],
    /// The API accepts each key in camel case and in snake case.
    pub(crate) accepts_snake_case: bool,
    /// Calls may have no ids, and clients drop or invent them.
    pub(crate) has_optional_call_ids: bool,
    /// A result has the name of its call's tool.
    pub(crate) has_named_results: bool,
    /// The API can defer tools and load them later.
    pub(crate) supports_tool_search: bool,
    /// Tools that the provider loads must also be in `tools`.
    pub(crate) loads_by_name: bool,
    /// The prompt is cached only at the client's markers, so a new tool also invalidates the
    /// cache of the tools before it.
    pub(crate) caches_at_markers: bool,
    /// The provider can store replies, which later requests name by id.
    pub(crate) stores_replies: bool,
    /// Replies echo the request's tools.
    pub(crate) echoes_request: bool,
    /// Tool use can be disabled for one request.
    pub(crate) can_disable_tools: bool,
    /// A history with calls in it is an error unless some tool is declared.
    pub(crate) requires_tool_for_history: bool,
    /// In a stream, an event marks the end of each call.
    pub(crate) has_call_end_event: bool,
    /// Identifies the API in journal keys. It is stored, so an API's value never changes.
    pub(crate) journal_tag: u8,
    /// The members of a history item that can hold tool results.
    pub(crate) result_keys: &'static [&'static str],
    /// The data of the event that some servers send after the last event of a stream.
    pub(crate) end_marker: &'static str,
    /// The start of the name of the provider's search tool, if the API gives that tool a name.
    pub(crate) hosted_search_prefix: Option<&'static str>,
    /// The name that the API assigns to a natively loading search tool, if it is fixed.
    pub(crate) native_search_name: Option<&'static str>,
    /// The prefix of the id of a stored reasoning item.
    pub(crate) reasoning_id_prefix: Option<&'static str>,
    pub(crate) tool_limit: Option<ToolLimit>,
    /// The length of a tool description above which some providers of this API reject a request.
    pub(crate) max_description_chars: Option<usize>,
}

/// The field of [`Limits`] that caps the number of tools in an upstream request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ToolLimit {
    pub(crate) field_name: &'static str,
    pub(crate) get_value: fn(&Limits) -> usize,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct RequestOptions {
    pub(crate) model: String,
    /// The end user or session that the client names in the request, or an empty string.
    pub(crate) user_hint: String,
    pub(crate) is_streaming: bool,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) round_support: RoundSupport,
    /// The stored response that this request continues.
    pub(crate) previous_response_id: Option<String>,
    /// The stored conversation that this request reads and extends.
    pub(crate) conversation_id: Option<String>,
    /// The provider stores the reply, so later requests may refer to its ids.
    pub(crate) is_stored: bool,
    /// The provider keeps the conversation, and later requests will carry no tools.
    pub(crate) uses_thread: bool,
    /// The reply's text must be one JSON value, so the text of several rounds cannot be joined.
    pub(crate) has_structured_output: bool,
    /// A stream reports usage only on request, and the client has not said whether it wants it.
    pub(crate) omits_usage_option: bool,
    /// The client has told the provider what to do with reasoning that no longer fits the prefix.
    pub(crate) has_reasoning_error_policy: bool,
    pub(crate) shape: RequestShape,
}

/// Whether a request body has the format of its route's API.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RequestShape {
    #[default]
    Recognized,
    /// Another format that cannot carry tools, such as an embedding request.
    ToolFree,
    /// Another format, whose tools and calls the adapter would not find.
    Foreign,
}

/// The client's restrictions on which tools the model calls.
#[derive(Debug, Clone, Default)]
pub(crate) struct ToolChoice {
    pub(crate) is_required: bool,
    /// The only tools that may be called.
    pub(crate) allowed_names: Option<Vec<String>>,
    /// The method of a remote MCP server that the model must call.
    pub(crate) remote_tool: Option<ToolReference>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum RoundSupport {
    /// Hidden rounds are possible.
    #[default]
    Multiple,
    /// Only one upstream request is possible.
    Single,
    /// One request, and the client may fetch the reply without the layer seeing it.
    Detached,
    /// One request, with exactly the bytes that the client signed.
    Signed,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RequestEdits<'a> {
    /// Remove the tool list, which is empty, and the options that require it.
    pub(crate) remove_tools: bool,
    /// Forbid tool calls in this request.
    pub(crate) disable_tools: bool,
    /// The stored response to continue, in place of the client's.
    pub(crate) previous_response_id: Option<&'a str>,
    /// The gateway buffers each call until it is complete.
    pub(crate) buffers_calls: bool,
    /// Ask for usage in a stream that would not report it.
    pub(crate) requests_usage: bool,
    /// The `round_metadata` of each hidden round before this request.
    pub(crate) earlier_rounds: &'a [String],
}

impl ProtocolSpec {
    /// The values that apply to most APIs.
    pub(crate) const COMMON: Self = Self {
        tools_parent_key: None,
        function_list_key: None,
        tool_wrapper_keys: &[],
        tools_key: "tools",
        model_key: "model",
        stream_key: "stream",
        history_key: "messages",
        system_key: "system",
        option_keys: &[],
        accepts_snake_case: false,
        has_optional_call_ids: false,
        has_named_results: false,
        supports_tool_search: false,
        loads_by_name: false,
        caches_at_markers: false,
        stores_replies: false,
        echoes_request: false,
        can_disable_tools: true,
        requires_tool_for_history: false,
        has_call_end_event: true,
        journal_tag: u8::MAX,
        result_keys: &["content", "parts", "output"],
        end_marker: "[DONE]",
        hosted_search_prefix: None,
        native_search_name: None,
        reasoning_id_prefix: None,
        tool_limit: None,
        max_description_chars: None,
    };
}

impl ToolLimit {
    pub(crate) const GEMINI: Self =
        Self { field_name: "gemini_tools", get_value: |limits| limits.gemini_tools };
}

impl ToolChoice {
    /// Requires a call to the tool `name`.
    pub(crate) fn forced(name: impl Into<String>) -> Self {
        Self { is_required: true, allowed_names: Some(vec![name.into()]), remote_tool: None }
    }

    /// Parses a mode such as `auto`, `required` or `any`, which names no tools.
    pub(crate) fn from_mode(mode: &str) -> Self {
        let is_required = ["required", "any"].iter().any(|name| mode.eq_ignore_ascii_case(name));
        Self { is_required, ..Self::default() }
    }
}
