//! Parses the arguments of a `ToolSearch` call.

use std::collections::HashSet;

use crate::engine::record::DeferralSettings;
use crate::json::{self, Object, malformed};

const MAX_QUERIES: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct SearchArguments {
    pub(super) queries: Vec<String>,
    /// Maximum number of tools that each ranked query loads.
    pub(super) limit: usize,
}

impl SearchArguments {
    /// Accepts a string or an array of strings in `query`, in `queries` or in both.
    pub(super) fn parse(
        arguments_json: &str,
        settings: &DeferralSettings,
        max_query_bytes: usize,
    ) -> json::Result<Self> {
        let arguments = Object::parse(arguments_json)?;
        let mut queries = get_string_list(&arguments, "query")?;
        queries.extend(get_string_list(&arguments, "queries")?);
        queries.retain(|query| !query.trim().is_empty());
        if queries.is_empty() {
            return malformed("`query` is missing or empty");
        }
        if queries.len() > MAX_QUERIES {
            return malformed(format!("one call can have at most {MAX_QUERIES} queries"));
        }
        let is_too_long =
            |query: &String| query.len() > max_query_bytes && parse_selection(query).is_none();
        if queries.iter().any(is_too_long) {
            return malformed(format!("`query` is longer than {max_query_bytes} bytes"));
        }
        let limit = parse_limit(&arguments)?.unwrap_or(settings.default_limit.get());
        Ok(Self { queries, limit: limit.min(settings.search_limit.get()) })
    }
}

/// Returns the distinct tool names in a `ToolSearch` query of the form `select:a,b`, or `None` for
/// a ranked query.
pub fn parse_selection(query: &str) -> Option<impl Iterator<Item = &str>> {
    let (keyword, names) = query.split_once(':')?;
    if !keyword.trim().eq_ignore_ascii_case("select") {
        return None;
    }
    let mut seen_names = HashSet::new();
    Some(
        names
            .split(',')
            .map(str::trim)
            .filter(move |name| !name.is_empty() && seen_names.insert(*name)),
    )
}

fn get_string_list(arguments: &Object<'_>, key: &str) -> json::Result<Vec<String>> {
    if arguments.get(key).is_some_and(|value| value.starts_with('[')) {
        return arguments.get_strings(key);
    }
    Ok(vec![arguments.get_string(key)?.into_owned()])
}

/// Models also write the limit as a string or as a float. Those that fill every optional parameter
/// write 0, -1 or an empty string for "not set".
fn parse_limit(arguments: &Object<'_>) -> json::Result<Option<usize>> {
    let Some(limit_json) = arguments.get("limit") else {
        return Ok(None);
    };
    let limit_text = limit_json.trim_matches('"');
    match limit_text.parse::<f64>() {
        Ok(limit) => Ok((limit >= 1.0).then_some(limit as usize)),
        Err(_) if limit_text.is_empty() => Ok(None),
        Err(_) => malformed("`limit` must be a positive integer"),
    }
}
