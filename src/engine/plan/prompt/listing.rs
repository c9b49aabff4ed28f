//! Lists deferred tools by server, within a byte limit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::engine::plan::grouping::{GroupedName, Grouping};
use crate::escape::escape_truncated;

const HEADER: &str = "Tools to load:";
/// The label of the tools that belong to no server, in a listing that is not complete.
const UNGROUPED_LABEL: &str = "other";
/// Bytes reserved for the final line of a listing that omits servers.
const OMISSION_BYTES: usize = "\nand 100000 more".len();
const ELLIPSIS: &str = ",...";

/// The formatted tool names of one server, sorted.
struct Group {
    /// Empty for tools that belong to no server.
    label: String,
    names: Vec<String>,
}

/// Returns a listing of at most `max_bytes`, or the header and a count if nothing else fits.
///
/// If all `names` fit, each server gets a line such as `github: create_issue,get_issue`. Otherwise
/// each gets its tool count and as many names as fit: `github (26): create_issue,...`.
pub(crate) fn build_listing(grouping: &Grouping, names: &[&str], max_bytes: usize) -> String {
    if names.is_empty() {
        return "Every tool is already in your tool list.".into();
    }
    let mut grouped_names: Vec<_> = names.iter().map(|name| grouping.split_name(name)).collect();
    if let Some(listing) = format_complete(&build_groups(&grouped_names), max_bytes) {
        return listing;
    }
    group_by_first_word(&mut grouped_names);
    let groups = build_groups(&grouped_names);
    format_complete(&groups, max_bytes).unwrap_or_else(|| format_partial(groups, max_bytes))
}

/// Formats a name as one item of a comma-separated list. `select:` accepts the result.
pub(crate) fn format_name(name: &str) -> String {
    if name.chars().all(|character| character.is_alphanumeric() || "_-.:/".contains(character)) {
        return name.to_owned();
    }
    format!("\"{}\"", escape_truncated(name).replace(',', "\\u{2c}"))
}

/// Splits a name such as `tracker_get_issue` at its first separator.
pub(crate) fn split_first_word(name: &str) -> Option<(&str, &str)> {
    name.split_once(['_', '-', '.']).filter(|(word, rest)| !word.is_empty() && !rest.is_empty())
}

/// Treats a first word that several serverless names share as their server.
fn group_by_first_word(names: &mut [GroupedName<'_>]) {
    let mut word_counts = BTreeMap::<&str, usize>::new();
    let ungrouped_names = names.iter().filter(|name| name.server.is_none());
    for (word, _) in ungrouped_names.filter_map(|name| split_first_word(name.short_name)) {
        *word_counts.entry(word).or_default() += 1;
    }
    for name in names.iter_mut().filter(|name| name.server.is_none()) {
        if let Some((word, short_name)) = split_first_word(name.short_name)
            && word_counts.get(word).is_some_and(|count| *count > 1)
        {
            *name = GroupedName { server: Some(word), short_name };
        }
    }
}

fn build_groups(names: &[GroupedName<'_>]) -> Vec<Group> {
    let mut names_by_server = BTreeMap::<&str, Vec<String>>::new();
    for name in names {
        let server = name.server.unwrap_or_default();
        names_by_server.entry(server).or_default().push(format_name(name.short_name));
    }
    let to_group = |(server, mut names): (&str, Vec<String>)| {
        names.sort_unstable();
        Group { label: format_name(server), names }
    };
    names_by_server.into_iter().map(to_group).collect()
}

fn format_complete(groups: &[Group], max_bytes: usize) -> Option<String> {
    let mut listing = String::from(HEADER);
    for Group { label, names } in groups {
        let separator = if label.is_empty() { "" } else { ": " };
        listing.extend(["\n", label, separator, &names.join(",")]);
        if listing.len() > max_bytes {
            return None;
        }
    }
    Some(listing)
}

fn format_partial(mut groups: Vec<Group>, max_bytes: usize) -> String {
    groups.sort_by_key(|group| Reverse(group.names.len()));
    let mut spare_bytes = max_bytes.saturating_sub(HEADER.len() + OMISSION_BYTES);
    let mut lines = Vec::new();
    let mut omitted_count = 0;
    for group in &groups {
        let label = if group.label.is_empty() { UNGROUPED_LABEL } else { &group.label };
        let heading = format!("\n{label} ({})", group.names.len());
        if let Some(remaining_bytes) = spare_bytes.checked_sub(heading.len()) {
            spare_bytes = remaining_bytes;
            lines.push((heading, group));
        } else {
            omitted_count += group.names.len();
        }
    }
    // A sample of names shows a server's purpose. More of them would only cost tokens.
    let sample_bytes = spare_bytes.min(MAX_SAMPLE_BYTES) / lines.len().max(1);
    let mut listing = String::from(HEADER);
    for (heading, group) in lines {
        listing += &heading;
        listing += &format_sample(&group.names, sample_bytes);
    }
    if omitted_count > 0 {
        listing += &format!("\nand {omitted_count} more");
    }
    listing
}

/// Total size of the tool names in a listing that is not complete.
const MAX_SAMPLE_BYTES: usize = 1024;

/// Returns `: ` and the leading `names` that fit in `max_bytes`, or an empty string if none does.
fn format_sample(names: &[String], max_bytes: usize) -> String {
    let mut sample = String::new();
    for name in names {
        let separator = if sample.is_empty() { ": " } else { "," };
        if sample.len() + separator.len() + name.len() + ELLIPSIS.len() > max_bytes {
            return if sample.is_empty() { sample } else { sample + ELLIPSIS };
        }
        sample.extend([separator, name]);
    }
    sample
}
