//! Classification of upstream errors that the gateway's changes to a request can cause.
//!
//! Providers give these errors no codes, so they are matched by phrases. A false match retries a
//! client's own invalid request, so each rule needs both the subject and the complaint.

use crate::json::Object;

/// Phrases after which an error lists the accepted values, which are not its subject.
const ACCEPTED_VALUES_PREFIXES: [&str; 5] =
    ["supported values", "expected tags", "expected one of", "must be one of", "valid values"];

/// Phrases that name a part of tool search, in a message without quotation marks.
const TOOL_SEARCH_SUBJECTS: [&str; 10] = [
    "tool_search",
    "tool search",
    "defer_loading",
    "tool_reference",
    "namespace tool",
    "type namespace",
    "type: namespace",
    "value: namespace",
    "variant namespace",
    "tag namespace",
];

/// Phrases that say that a server does not implement the subject.
const UNSUPPORTED_PHRASES: [&str; 13] = [
    "unsupported",
    "not support",
    "not permitted",
    "not allowed",
    "not enabled",
    "not implemented",
    "unknown",
    "unrecognized",
    "unexpected",
    "invalid value",
    "invalid tool type",
    "does not match any",
    "input should be",
];

/// Phrases that say that a request lacks the subject.
const MISSING_PHRASES: [&str; 4] =
    ["missing", "must be passed back", "is required", "field required"];

/// The cause of a provider's 400, where the gateway may be responsible.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UpstreamErrorKind {
    /// Reasoning is missing, or does not match the history before it.
    Reasoning,
    /// A stored call has no result, or a result has no stored call.
    UnpairedCall,
    /// The provider does not implement tool search.
    ToolSearchUnsupported,
    /// The provider does not accept the option that asks for usage in a stream.
    UsageOptionUnsupported,
}

impl UpstreamErrorKind {
    /// Classifies the error response `body`.
    pub(crate) fn from_body(body: &str) -> Option<Self> {
        let message = get_error_message(body).unwrap_or_else(|| body.to_owned());
        let message = message.to_lowercase().replace(['\'', '"', '`', '\\'], "");
        let end = ACCEPTED_VALUES_PREFIXES.iter().filter_map(|prefix| message.find(prefix)).min();
        let message = end.and_then(|end| message.get(..end)).unwrap_or(&message);
        let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));

        // These errors quote the client's schemas, whose properties may have any name.
        if contains_any(&["invalid schema", "input_schema", ".parameters", ".properties"]) {
            return None;
        }
        // The gateway never edits the system prompt, so the client would get this error without it.
        if message.contains("system prompt differs") {
            return None;
        }
        let is_reasoning =
            contains_any(&[
                "bound to a different conversation",
                "without its required",
                "missing namespace for",
                "invalid thought signature",
                "corrupted thought signature",
                "thought signature is not valid",
            ]) || (contains_any(&["thought_signature", "thought signature", "reasoning_content"])
                && contains_any(&MISSING_PHRASES));
        if is_reasoning {
            Some(Self::Reasoning)
        } else if contains_any(&[
            "no tool output found",
            "no tool search output found",
            "no tool call found",
        ]) {
            Some(Self::UnpairedCall)
        } else if contains_any(&TOOL_SEARCH_SUBJECTS) && contains_any(&UNSUPPORTED_PHRASES) {
            Some(Self::ToolSearchUnsupported)
        } else if contains_any(&["stream_options", "include_usage"]) {
            Some(Self::UsageOptionUnsupported)
        } else {
            None
        }
    }
}

/// Returns the tool that the model called, if the error `body` says that the request did not
/// declare it. Some providers check the model's calls against `tools` and fail the whole request.
pub(crate) fn find_undeclared_tool(body: &str) -> Option<String> {
    let message = get_error_message(body)?;
    let (_, after_prefix) = message.split_once("attempted to call tool ")?;
    let (quoted_name, complaint) = after_prefix.split_once(" which ")?;
    // The name can end in a control token of the model's prompt format.
    let name = quoted_name.trim_matches(['\'', '"', '`']).split('<').next()?;
    complaint.contains("not in").then(|| name.trim_prefix("functions.").to_owned())
}

/// Returns the message in an error `body` of any API.
pub(crate) fn get_error_message(body: &str) -> Option<String> {
    // Gemini wraps the error of a streamed request in a list.
    let outer = Object::parse_list(body.trim_ascii()).ok()?.into_iter().next()?;
    let nested = outer.get_object("error").ok().filter(|error| error.has("message"));
    Some(nested.unwrap_or(outer).require_string("message").ok()?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::UpstreamErrorKind::{self, *};

    fn classify_message(message: &str) -> Option<UpstreamErrorKind> {
        UpstreamErrorKind::from_body(
            &serde_json::json!({"error": {"message": message}}).to_string(),
        )
    }

    #[test]
    fn errors_that_the_gateway_can_cause_are_classified() {
        for (message, expected) in [
            ("Tool 'tool_search' is not supported with small-1.", ToolSearchUnsupported),
            ("tools.3.custom.defer_loading: Extra inputs are not permitted", ToolSearchUnsupported),
            ("Invalid value: 'namespace'. Supported values are: 'function'", ToolSearchUnsupported),
            ("unknown variant `namespace`, expected one of `function`", ToolSearchUnsupported),
            (
                "Input tag 'tool_search_tool_bm25_1' does not match any of the expected tags: 'a'",
                ToolSearchUnsupported,
            ),
            ("Function call is missing a thought_signature", Reasoning),
            ("The `reasoning_content` must be passed back", Reasoning),
            ("No tool output found for function call c1.", UnpairedCall),
        ] {
            assert_eq!(classify_message(message), Some(expected), "{message}");
        }
    }

    #[test]
    fn errors_that_only_mention_a_keyword_are_not_classified() {
        for message in [
            "Invalid schema for function 'list_pods': unknown type namespace",
            "The vector store namespace is not allowed for this key",
            "Invalid value: 'clock'. Supported values are: 'function', 'tool_search'",
            "Input tag 'bash_9' does not match any of the expected tags: 'tool_search_tool_bm25'",
            "Only one tool_search tool may be declared",
            "property 'reasoning_content' is unsupported",
        ] {
            assert_eq!(classify_message(message), None, "{message}");
        }
        let echo = r#"{"error":{"message":"Unknown model","request":{"defer_loading":true}}}"#;
        assert_eq!(UpstreamErrorKind::from_body(echo), None);
    }
}
