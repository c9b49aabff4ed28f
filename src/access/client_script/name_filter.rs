//! Translates a caller's name patterns to regular expressions for the wrapper.
//!
//! Only the client knows the names in its catalog, so denied tools must be removed from
//! `ALL_TOOLS` and `search` there. The filter never decides which calls can run.

use std::fmt::Write;

use crate::access::client_tools::iter_all_builtin_names;
use crate::access::{Access, Pattern};

const SEPARATOR_CLASS: &str = "[-_.]";

/// Returns the JSON of `{deny: [regex], allow: [[regex]]}`. A name is listed if it matches no
/// `deny` entry, ignoring case, and one entry of each `allow` list.
pub(super) fn serialize_name_filter(access: &Access) -> String {
    let rule_sets = &access.rules.enforced;
    let server_patterns = access.policy.disabled_servers.iter().flat_map(|server| &server.patterns);
    let deny_patterns = server_patterns.chain(rule_sets.iter().flat_map(|set| &set.grants.deny));
    let mut deny: Vec<_> = deny_patterns.map(translate_deny_pattern).collect();
    // A denial of `Bash` also covers `exec_command`, which its text does not show.
    let is_denied = |name: &&str| !access.tool(name).is_allowed();
    let mut builtin_names: Vec<_> = iter_all_builtin_names().filter(is_denied).collect();
    builtin_names.sort_unstable();
    deny.extend(builtin_names.into_iter().map(translate_wildcards));

    let mut allow = Vec::new();
    for tier in &rule_sets.tiers {
        let lists: Vec<_> = tier.iter().filter_map(|set| set.grants.allow.as_ref()).collect();
        if !lists.is_empty() {
            let patterns = lists.into_iter().flatten().map(Pattern::as_str);
            allow.push(patterns.map(translate_wildcards).collect::<Vec<_>>());
        }
    }
    serde_json::json!({"deny": deny, "allow": allow}).to_string()
}

/// A denial treats all separators as equal, and ignores them if it has no wildcard.
fn translate_deny_pattern(pattern: &Pattern) -> String {
    let folded_text = pattern.get_folded_text();
    if !pattern.is_exact() {
        return translate_wildcards(folded_text).replace('_', SEPARATOR_CLASS);
    }
    let mut expression = format!("^{SEPARATOR_CLASS}*");
    for character in folded_text.chars().filter(|character| *character != '_') {
        push_escaped(&mut expression, character);
        expression.extend([SEPARATOR_CLASS, "*"]);
    }
    expression + "$"
}

fn translate_wildcards(pattern: &str) -> String {
    let mut expression = String::from("^");
    for character in pattern.chars() {
        match character {
            '*' => expression.push_str(".*"),
            '?' => expression.push('.'),
            _ => push_escaped(&mut expression, character),
        }
    }
    expression + "$"
}

fn push_escaped(expression: &mut String, character: char) {
    if character.is_ascii_alphanumeric() || character == '_' {
        expression.push(character);
        return;
    }
    for code_unit in character.encode_utf16(&mut [0; 2]) {
        // Writing to a `String` cannot fail.
        let _ = write!(expression, "\\u{code_unit:04x}");
    }
}
