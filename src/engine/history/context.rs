//! The inputs of the history builder, and the edits that it makes to single items.

use std::ops::Range;

use crate::engine::request::ParsedRequest;
use crate::engine::request::history_entry::HistoryEntry;
use crate::engine::tools::resolver::ToolResolver;
use crate::json::{Object, Result};
use crate::protocol::StripReason;
use crate::protocol::types::BlockContent;

#[derive(Clone, Copy)]
pub(in crate::engine) struct HistoryContext<'a> {
    pub(in crate::engine) request: &'a ParsedRequest,
    pub(in crate::engine) resolver: &'a ToolResolver,
}

impl HistoryContext<'_> {
    /// The items of `entry`, at `span` of the history, without references to denied tools.
    pub(super) fn filter_entry(
        self,
        span: Range<usize>,
        entry: &HistoryEntry,
    ) -> Result<Vec<String>> {
        let items = self.request.split_history_items(span)?;
        if entry.tool_references.is_empty() {
            return Ok(items.into_iter().map(str::to_owned).collect());
        }
        let mut keeps = |reference| self.resolver.keeps_reference(&reference);
        filter_map_items(&items, |item| self.request.protocol.filter_item(item, &mut keeps))
    }

    /// The `items` of a turn without their reasoning. A reasoning item stays if a reference to a
    /// stored item follows it, because the provider rejects that reference without it.
    pub(super) fn strip_reasoning(
        self,
        items: &[String],
        reason: StripReason,
    ) -> Result<Vec<String>> {
        let protocol = self.request.protocol;
        let mut kept_items = Vec::new();
        let mut needs_reasoning = false;
        for raw in items.iter().rev() {
            let item = Object::parse(raw)?;
            if let Some(stripped) =
                protocol.strip_reasoning(&item, reason, &self.request.options.model)?
            {
                let blocks = protocol.parse_item(&item)?.blocks;
                needs_reasoning |= blocks
                    .iter()
                    .any(|block| matches!(block.content, BlockContent::ItemReference { .. }));
                kept_items.push(stripped);
            } else if needs_reasoning {
                needs_reasoning = false;
                kept_items.push(raw.clone());
            }
        }
        kept_items.reverse();
        Ok(kept_items)
    }
}

/// Applies `edit` to each of `items`, and drops those for which it returns `None`.
pub(super) fn filter_map_items(
    items: &[impl AsRef<str>],
    mut edit: impl FnMut(&Object<'_>) -> Result<Option<String>>,
) -> Result<Vec<String>> {
    let mut edited_items = Vec::with_capacity(items.len());
    for item in items {
        edited_items.extend(edit(&Object::parse(item.as_ref())?)?);
    }
    Ok(edited_items)
}
