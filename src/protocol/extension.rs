//! Detection of vendor extensions that give the model tools outside the tool list.
//!
//! Compatible servers add request members such as `agent_reference` or `data_sources`. No list of
//! them is complete, so they are detected by the words in their keys. Other extensions pass.

use crate::json::{Object, is_same_key};
use crate::protocol::json_filter::report_provider_managed;
use crate::protocol::types::ToolFilter;

/// Maximum nesting depth at which keys are examined.
const MAX_DEPTH: usize = 3;

/// Substrings of a folded key that indicate tools.
const TOOL_WORDS: [&str; 14] = [
    "toolconfig",
    "toolid",
    "toolresource",
    "functions",
    "functiondeclaration",
    "mcp",
    "plugins",
    "connector",
    "datasource",
    "knowledgebase",
    "retrieval",
    "codeinterpreter",
    "codeexecution",
    "assistantid",
];

/// Suffixes of a folded key whose value is user data or a schema, which may use any key.
const DATA_SUFFIXES: [&str; 11] = [
    "metadata",
    "schema",
    "format",
    "properties",
    "labels",
    "variables",
    "prediction",
    "logitbias",
    "guidedjson",
    "structuredoutputs",
    "contextmanagement",
];

#[derive(Clone, Copy)]
enum ExtensionKind {
    WebSearch,
    Other,
}

/// Reports each member of `params` that enables tools to `filter`, except for `known_keys`, which
/// the adapter checks itself. A search option is reported as `web_search`, and others by their key.
pub(super) fn report_tool_extensions(
    params: &Object<'_>,
    known_keys: &[&str],
    filter: ToolFilter<'_>,
) {
    for (key, value) in params.members() {
        if is_standard_key(key) || known_keys.iter().any(|known| is_same_key(known, key)) {
            continue;
        }
        match classify_member(key, value, MAX_DEPTH) {
            Some(ExtensionKind::WebSearch) => report_provider_managed("web_search", filter),
            Some(ExtensionKind::Other) => report_provider_managed(key, filter),
            None => {}
        }
    }
}

/// Returns whether `key` is a frequent member that enables no tools. This only saves work.
fn is_standard_key(key: &str) -> bool {
    matches!(
        key,
        "model"
            | "stream"
            | "stream_options"
            | "tool_choice"
            | "parallel_tool_calls"
            | "thinking"
            | "reasoning"
            | "text"
            | "include"
            | "prompt_cache_key"
            | "output_config"
            | "generationConfig"
            | "inferenceConfig"
    )
}

fn classify_member(key: &str, value: &str, remaining_depth: usize) -> Option<ExtensionKind> {
    if is_disabled(value) {
        return None;
    }
    let folded = key.to_ascii_lowercase().replace(['_', '-'], "");
    if folded.starts_with("disable") || DATA_SUFFIXES.iter().any(|end| folded.ends_with(end)) {
        return None;
    }
    // Folding would also find this word in `tool_stream`.
    let names_tools = ["tools", "Tools", "TOOLS"].iter().any(|word| key.contains(word));
    if names_tools
        || folded.starts_with("agent")
        || TOOL_WORDS.iter().any(|word| folded.contains(word))
    {
        return Some(ExtensionKind::Other);
    }
    let members = if value.starts_with('{') && remaining_depth > 1 {
        Object::parse_allowing_duplicates(value).ok()
    } else {
        None
    };
    if folded.contains("search") && !folded.contains("beam") {
        let mode = members.and_then(|members| members.get("mode"));
        return (!mode.is_some_and(is_disabled)).then_some(ExtensionKind::WebSearch);
    }
    // `Other` takes precedence, so that a grant of `web_search` does not cover it.
    (members?.members())
        .filter_map(|(key, value)| classify_member(key, value, remaining_depth - 1))
        .max_by_key(|kind| matches!(kind, ExtensionKind::Other))
}

/// Returns whether `value` is empty or turns an option off. Numbers are limits, not switches.
fn is_disabled(value: &str) -> bool {
    matches!(value, "null" | "false" | "[]" | r#""""# | r#""off""# | r#""none""#)
        || value.starts_with(|first: char| first.is_ascii_digit())
}
