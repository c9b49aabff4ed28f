//! The text of prompt version 1. Running conversations depend on every byte of this output.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::engine::plan::grouping::GroupedName;
use crate::engine::record::DeferralSettings;
use crate::escape::escape_list_item;
use crate::search::split_plugin;

pub(crate) const SEARCH_SCHEMA: &str = r#"{"type":"object","properties":{"query":{"type":"string"},"limit":{"type":"integer"}},"required":["query"]}"#;

const LISTING_HEADER: &str = "These tools can be found:";
const MIN_COUNT_LISTING_BYTES: usize = 2048;

type NamesByPlugin<'a> = BTreeMap<&'a str, Vec<&'a str>>;

pub(crate) fn build_search_description(settings: &DeferralSettings, names: &[&str]) -> String {
    format!(
        "Loads more tools, which you can call from your next step on. `query` is either words for \
         what you need, such as \"create github issue\" (+word requires a word), or \
         \"select:name1,name2\" with full names. `limit` is how many a search by words loads: {} \
         by default, {} at most.\n{}",
        settings.default_limit.get().min(settings.search_limit.get()),
        settings.search_limit.get(),
        build_listing(names, settings.listing_bytes),
    )
}

pub(crate) fn build_call_description(search_name: &str) -> String {
    format!(
        "Calls a tool whose definition a {search_name} result gave as JSON. \
         `arguments` must fit its `parameters`. Call all other tools directly."
    )
}

/// Splits `name` for grouping into namespaces.
pub(crate) fn split_name(name: &str) -> GroupedName<'_> {
    match split_plugin(name) {
        Some((plugin, short_name)) => {
            GroupedName { server: Some(plugin.trim_start_matches("mcp__")), short_name }
        }
        None => GroupedName { server: None, short_name: name },
    }
}

/// Lists `names` by plugin if they fit in `max_bytes`, and otherwise plugins with tool counts.
pub(crate) fn build_listing(names: &[&str], max_bytes: usize) -> String {
    if names.is_empty() {
        return "Every tool is already in your tool list.".into();
    }
    let mut names_by_plugin = NamesByPlugin::new();
    let mut total_bytes = 0;
    for name in names {
        let (plugin, short_name) = split_plugin(name).unwrap_or(("", name));
        let short_names = names_by_plugin.entry(plugin).or_default();
        if short_names.is_empty() {
            total_bytes += plugin.len() + 6;
        }
        total_bytes += short_name.len() + 1;
        short_names.push(short_name);
    }
    if total_bytes <= max_bytes {
        format_names(names_by_plugin)
    } else {
        format_counts(names_by_plugin, max_bytes.max(MIN_COUNT_LISTING_BYTES))
    }
}

fn format_names(names_by_plugin: NamesByPlugin<'_>) -> String {
    let mut listing = String::from(LISTING_HEADER);
    for (plugin, mut names) in names_by_plugin {
        names.sort_unstable();
        let names = names.into_iter().map(escape_list_item).collect::<Vec<_>>().join(",");
        if plugin.is_empty() {
            listing += &format!("\n{names}");
        } else {
            listing += &format!("\n{}__{{{names}}}", escape_list_item(plugin));
        }
    }
    listing
}

fn format_counts(names_by_plugin: NamesByPlugin<'_>, max_bytes: usize) -> String {
    let mut counts_by_pattern = BTreeMap::<(&str, &str), usize>::new();
    for (plugin, names) in names_by_plugin {
        for name in names {
            let pattern = if plugin.is_empty() {
                (name.split_inclusive(['_', '-', '.']).next().unwrap_or(name), "*")
            } else {
                (plugin, "__*")
            };
            *counts_by_pattern.entry(pattern).or_default() += 1;
        }
    }
    let mut counts: Vec<_> = counts_by_pattern.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));

    let mut listing = String::from(LISTING_HEADER);
    let mut omitted_count = 0;
    for ((prefix, wildcard), count) in counts {
        if listing.len() < max_bytes {
            listing += &format!(" {}{wildcard} ({count})", escape_list_item(prefix));
        } else {
            omitted_count += count;
        }
    }
    if omitted_count > 0 {
        listing += &format!(" and {omitted_count} more");
    }
    listing
}
