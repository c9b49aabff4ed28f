//! Parses tool names and finds similar ones.

use super::words::truncate_text;

/// Providers limit names to 64 or 128 bytes, and edit distance takes quadratic time.
const MAX_COMPARED_BYTES: usize = 128;
/// The minimum length of a requested name that can match as a substring.
const MIN_SUBSTRING_BYTES: usize = 4;

/// Splits `name` into its plugin prefix and the unprefixed tool name.
///
/// ```
/// use tower_toolgate::search::split_plugin;
///
/// assert_eq!(split_plugin("mcp__github__create_issue"), Some(("mcp__github", "create_issue")));
/// assert_eq!(split_plugin("crm__find"), Some(("crm", "find")));
/// assert_eq!(split_plugin("Bash"), None);
/// ```
pub fn split_plugin(name: &str) -> Option<(&str, &str)> {
    let split_after = |prefix: &str| {
        let (server, tool) = name.strip_prefix(prefix)?.split_once("__")?;
        let plugin = name.get(..prefix.len() + server.len())?;
        (!server.is_empty() && !tool.is_empty()).then_some((plugin, tool))
    };
    split_after("mcp__").or_else(|| split_after(""))
}

/// The components of a tool name.
pub(super) struct NameParts<'a> {
    /// The plugin without `mcp__`. Empty if the name has no plugin.
    pub(super) server: &'a str,
    pub(super) tool: &'a str,
}

impl<'a> NameParts<'a> {
    pub(super) fn parse(name: &'a str) -> Self {
        let (plugin, tool) = split_plugin(name).unwrap_or(("", name));
        Self { server: plugin.trim_prefix("mcp__"), tool }
    }
}

/// Lowercases `name` and removes separators, so that `createIssue` equals `create_issue`.
pub(super) fn normalize_name(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Returns up to `limit` of `candidates` that are similar to `requested_name`, best first.
pub(super) fn find_similar_names<'a>(
    candidates: impl Iterator<Item = &'a str>,
    requested_name: &str,
    limit: usize,
) -> Vec<&'a str> {
    let requested = NormalizedName::new(requested_name);
    let mut matches: Vec<_> = candidates
        .filter_map(|name| Some((requested.compute_distance(&NormalizedName::new(name))?, name)))
        .collect();
    matches.sort_unstable();
    matches.into_iter().take(limit).map(|(_, name)| name).collect()
}

struct NormalizedName {
    server: String,
    tool: String,
}

/// The edit distance between two names. It orders by `tool_edits` first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NameDistance {
    tool_edits: usize,
    server_edits: usize,
}

impl NormalizedName {
    fn new(name: &str) -> Self {
        let parts = NameParts::parse(truncate_text(name, MAX_COMPARED_BYTES));
        Self { server: normalize_name(parts.server), tool: normalize_name(parts.tool) }
    }

    /// Returns the distance to `candidate`, or `None` if the names are not similar.
    fn compute_distance(&self, candidate: &Self) -> Option<NameDistance> {
        let direct_distance = count_edits(&self.tool, &candidate.tool).map(|tool_edits| {
            let server_edits = if self.server.is_empty() {
                1
            } else {
                strsim::osa_distance(&self.server, &candidate.server)
            };
            NameDistance { tool_edits, server_edits }
        });
        self.compute_prefixed_distance(candidate).into_iter().chain(direct_distance).min()
    }

    /// Handles a name such as `github_create_issue`, in which the server is part of `self.tool`.
    fn compute_prefixed_distance(&self, candidate: &Self) -> Option<NameDistance> {
        if candidate.server.is_empty() {
            return None;
        }
        let tool = self.tool.trim_prefix("mcp").strip_prefix(&candidate.server)?;
        Some(NameDistance { tool_edits: count_edits(tool, &candidate.tool)?, server_edits: 0 })
    }
}

/// Returns the edit distance, or `None` if it exceeds a quarter of the length of `requested`.
fn count_edits(requested: &str, candidate: &str) -> Option<usize> {
    let max_edits = requested.len().div_ceil(4);
    let length_difference = requested.len().abs_diff(candidate.len());
    // Models often omit a prefix that a server repeats in each name, as in `browser_navigate`.
    if requested.len() >= MIN_SUBSTRING_BYTES && candidate.contains(requested) {
        return Some(length_difference.min(max_edits));
    }
    if requested.is_empty() || length_difference > max_edits {
        return None;
    }
    let edit_count = strsim::osa_distance(requested, candidate);
    (edit_count <= max_edits).then_some(edit_count)
}
