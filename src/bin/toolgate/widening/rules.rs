//! Compares one caller's access under two configurations.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use serde_json::json;
use tower_toolgate::access::{Access, BoundRule, Pattern};
use tower_toolgate::tools::{ToolDefinition, parse_tools};

use super::Widening;
use crate::callers::Caller;

/// Tool types that need more fields than `type`, and so cannot represent a provider's tool.
const RESERVED_TOOL_TYPES: [&str; 5] = ["function", "custom", "namespace", "mcp", "mcp_toolset"];

/// Lists what `caller` gains from `old` to `new`. `old` is `None` for a new caller.
pub(super) fn compare_access(
    caller: &Caller,
    old: Option<&Access>,
    new: &Access,
    tools: &[ToolDefinition],
) -> Result<Vec<Widening>> {
    let old_rules = old.map(Access::list_rules);
    let new_rules = new.list_rules();
    if old_rules.as_ref() == Some(&new_rules) {
        return Ok(Vec::new());
    }
    let create_widening = |subject: &str, before| Widening {
        account: caller.format_label(),
        subject: subject.into(),
        before,
    };

    let mut widenings = Vec::new();
    let mut reported_names = HashSet::new();
    let pattern_tools = build_pattern_tools(old_rules.iter().flatten().chain(&new_rules))?;
    for tool in tools.iter().chain(&pattern_tools) {
        if let Some(before) = find_lifted_restriction(tool, old, new)
            && reported_names.insert(tool.name())
        {
            widenings.push(create_widening(tool.name(), before));
        }
    }
    let has_tool_widenings = !widenings.is_empty();
    for rule in old.map(|old| new.find_relaxed_rules(old)).unwrap_or_default() {
        let is_reported = match rule.key {
            // Pattern tools decide exact names, but can miss the overlap of two wildcard patterns.
            "allow" | "deny" => {
                has_tool_widenings || rule.values.iter().all(|value| Pattern::new(value).is_exact())
            }
            "servers" | "arguments" => has_tool_widenings,
            _ => false,
        };
        if !is_reported {
            widenings.push(create_widening(rule.key, rule.to_string()));
        }
    }
    Ok(widenings)
}

/// Builds a client's tool and a provider's tool named after each pattern in `rules`.
///
/// As a name, a pattern is matched only by patterns that are at least as wide. It therefore
/// represents its tools that are not in the tool file, and `*` the tools that no rule names.
fn build_pattern_tools<'a>(
    rules: impl Iterator<Item = &'a BoundRule>,
) -> Result<Vec<ToolDefinition>> {
    let mut patterns = BTreeSet::from(["*".to_owned()]);
    for rule in rules {
        match rule.key {
            "allow" | "deny" => patterns.extend(rule.values.iter().cloned()),
            "servers" => patterns.extend(rule.values.iter().map(|name| format!("mcp__{name}__*"))),
            _ => {}
        }
    }
    let client_tools = patterns.iter().map(|pattern| json!({"name": pattern}));
    let provider_tools = (patterns.iter())
        .filter(|pattern| !RESERVED_TOOL_TYPES.contains(&pattern.as_str()))
        .map(|pattern| json!({"type": pattern}));
    let entries: Vec<_> = client_tools.chain(provider_tools).collect();
    Ok(parse_tools(&json!(entries).to_string())?)
}

/// Returns the restriction on `tool` that `old` has and `new` lacks, if `new` allows the tool.
fn find_lifted_restriction(
    tool: &ToolDefinition,
    old: Option<&Access>,
    new: &Access,
) -> Option<String> {
    if !tool.authorize(new).is_allowed() {
        return None;
    }
    let Some(old) = old else {
        return Some("no such account".to_owned());
    };
    let old_verdict = tool.authorize(old);
    if !old_verdict.is_allowed() {
        return Some(old_verdict.to_string());
    }
    let new_rules: Vec<String> = new.argument_rules(tool.name()).map(ToString::to_string).collect();
    let mut old_rules = old.argument_rules(tool.name()).map(ToString::to_string);
    old_rules.find(|rule| !new_rules.contains(rule)).map(|rule| format!("argument rule {rule}"))
}
