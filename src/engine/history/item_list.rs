//! A JSON array of history items that shares unchanged ranges with the client's request.

use std::ops::Range;

use bytes::Bytes;

use crate::json::Rope;

#[derive(Default)]
pub(super) struct ItemList {
    /// The client's history.
    source: Bytes,
    items: Rope,
    /// The range of `source` that follows `items`.
    unchanged_range: Option<Range<usize>>,
    is_modified: bool,
}

impl ItemList {
    pub(super) fn new(source: Bytes) -> Self {
        Self { source, ..Self::default() }
    }

    /// Appends the client's items at `span`.
    pub(super) fn push_unchanged(&mut self, span: Range<usize>) {
        let start = self.unchanged_range.as_ref().map_or(span.start, |range| range.start);
        self.unchanged_range = Some(start..span.end);
    }

    pub(super) fn push_items(&mut self, items: &[String]) {
        self.mark_modified();
        for item in items {
            self.push_separator();
            self.items.push(item);
        }
    }

    /// Appends `items`, which are already separated by commas.
    pub(super) fn push_joined(&mut self, items: &Bytes) {
        self.mark_modified();
        if !items.is_empty() {
            self.push_separator();
            self.items.push_shared(items, items);
        }
    }

    /// Records that the next of the client's items is dropped or replaced.
    pub(super) fn mark_modified(&mut self) {
        self.is_modified = true;
        if let Some(range) = self.unchanged_range.take() {
            self.push_separator();
            self.items.push_shared(&self.source, self.source.get(range).unwrap_or_default());
        }
    }

    /// The array, or `None` if it is the client's history unchanged.
    pub(super) fn build_array(&mut self) -> Option<Rope> {
        if !self.is_modified {
            return None;
        }
        self.mark_modified();
        let mut array = Rope::from(String::from("["));
        array.append(self.items.flush());
        array.push("]");
        Some(array)
    }

    pub(super) fn byte_count(&self) -> usize {
        self.items.len() + self.unchanged_range.as_ref().map_or(0, Range::len)
    }

    fn push_separator(&mut self) {
        if !self.items.is_empty() {
            self.items.push(",");
        }
    }
}
