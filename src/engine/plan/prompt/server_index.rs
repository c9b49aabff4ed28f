//! The text of the tool that tells the model what hosted search can find.
//!
//! It names servers instead of their tools, so that granting or revoking one of a server's tools
//! leaves the cached prefix and the signed reasoning valid.

use std::collections::BTreeSet;

use super::format_name;
use crate::engine::plan::grouping::Grouping;

pub(crate) const SCHEMA: &str = r#"{"type":"object","properties":{"query":{"type":"string"}}}"#;

const INSTRUCTIONS: &str = "Do not call this. Use tool search to load more tools. It covers: ";

/// Lists the servers of the tools `names`, then the tools without a server, in up to `max_bytes`.
pub(crate) fn build_description(grouping: &Grouping, names: &[&str], max_bytes: usize) -> String {
    let mut servers = BTreeSet::new();
    let mut ungrouped_names = BTreeSet::new();
    for name in names {
        match grouping.split_name(name).server {
            Some(server) => servers.insert(server),
            None => ungrouped_names.insert(*name),
        };
    }
    let mut labels = Vec::new();
    let mut byte_count = 0;
    for label in servers.into_iter().chain(ungrouped_names).map(format_name) {
        byte_count += label.len() + 1;
        if byte_count > max_bytes {
            labels.push("...".to_owned());
            break;
        }
        labels.push(label);
    }
    INSTRUCTIONS.to_owned() + &labels.join(",")
}

/// Returns whether `description` is a result of [`build_description`].
pub(crate) fn is_description(description: &str) -> bool {
    description.starts_with(INSTRUCTIONS)
}
