//! Caches parsed chunks of JSON arrays.
//!
//! Clients resend the same tools and history in every request. A chunk is a sequence of complete
//! array elements with their parse results. It is looked up by a hash of its first bytes, and used
//! only if its scope and all of its bytes match, so a hit equals a parse of the same text.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::budget::ParseBudget;
use super::chunk::{
    CacheScope, ChunkKey, ChunkOrigin, Extent, ParsedChunk, ParsedList, PositionedChunk, SourceText,
};
use crate::Refusal;
use crate::engine::cache::SharedCache;
use crate::json::{self, Cursor, Object};

/// Number of leading bytes in a chunk's key. Shorter chunks are not cached.
const PREFIX_BYTES: usize = 192;
/// A changed element causes one chunk to be parsed again, and every chunk costs one lookup.
const TARGET_CHUNK_BYTES: usize = 16 << 10;
/// History beyond this offset is verified by hash instead of by a stored copy. Comparing is
/// faster, but each conversation has its own history, which can be megabytes long.
const MAX_VERBATIM_HISTORY_BYTES: usize = 64 << 10;
/// Number of different chunks that can be cached under one key.
const ASSOCIATIVITY: u64 = 4;
/// Estimated size of a parsed element, excluding text that it retains.
const BYTES_PER_ELEMENT: usize = 448;

/// Converts the elements of one array to items.
pub(super) trait ElementParser {
    type Item: Send + Sync + 'static;

    const LIST_KIND: ListKind;

    /// Parses `element`, which is at `span` relative to its chunk, and appends completed items.
    fn parse_element(
        &mut self,
        element: &Object<'_>,
        span: Range<usize>,
        items: &mut Vec<Self::Item>,
    ) -> json::Result<Boundary>;

    /// Appends the incomplete item, if any, at the end of the array.
    fn flush(&mut self, _items: &mut Vec<Self::Item>) {}

    /// Returns whether `item` can be as large as its source text.
    fn retains_text(item: &Self::Item) -> bool;

    /// Returns the keys of nested objects to parse in the same pass as an element.
    fn get_wrapper_keys(&self) -> &'static [&'static str] {
        &[]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ListKind {
    /// Elements can be inserted or removed anywhere.
    Tools,
    /// Elements are appended, and the last element can still change.
    History,
}

/// The position of the parser after an element. A chunk can end only after a complete item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Boundary {
    AfterItem,
    InsideItem,
}

pub(super) struct ParseCache<T> {
    chunks: Arc<SharedCache<u64>>,
    item_type: PhantomData<T>,
    hasher: foldhash::quality::RandomState,
}

impl<T: Send + Sync + 'static> ParseCache<T> {
    pub(super) fn new(chunks: Arc<SharedCache<u64>>) -> Self {
        Self { chunks, item_type: PhantomData, hasher: Default::default() }
    }

    pub(super) fn clear_chunks(&self) {
        self.chunks.remove_all::<ParsedChunk<T>>();
    }

    /// Parses the array at `cursor`, which must be a cursor over `source`.
    pub(super) fn parse_list<P: ElementParser<Item = T>>(
        &self,
        source: &Bytes,
        cursor: &mut Cursor<'_>,
        scope: CacheScope,
        budget: &ParseBudget,
        parser: P,
    ) -> Result<ParsedList<T>, Refusal> {
        let mut builder = ListBuilder {
            cache: self,
            scope,
            budget,
            parser,
            list: ParsedList { source: source.clone(), chunks: Vec::new() },
            pending_chunk: None,
            element_count: 0,
            boundary: Boundary::AfterItem,
            prefix_counts: HashMap::default(),
        };
        cursor.enter_container(b'[')?;
        while cursor.has_next(b']')? {
            builder.read_next(cursor)?;
        }
        Ok(builder.finish())
    }

    /// Parses the value at `cursor`, a member of the request object, as a chunk of one item.
    pub(super) fn parse_value(
        &self,
        cursor: &mut Cursor<'_>,
        scope: CacheScope,
        budget: &ParseBudget,
        parse: impl FnOnce(&str) -> T,
    ) -> Result<Arc<ParsedChunk<T>>, Refusal> {
        let remaining = cursor.peek_remaining();
        let key =
            ChunkKey { scope, position: usize::MAX, prefix_hash: self.hash_prefix(remaining) };
        if let Some(chunk) = self.find_chunk(key, remaining) {
            cursor.skip(chunk.extent.byte_count);
            return Ok(chunk);
        }
        let value_json = cursor.read_value()?;
        budget.charge_bytes(value_json.len())?;
        scope.check_depth(value_json, 1)?;
        let mut chunk = ParsedChunk::new(vec![parse(value_json)]);
        // A number has no terminator, so it would match the start of a longer number.
        if !value_json.starts_with(['"', '[', '{']) {
            return Ok(Arc::new(chunk));
        }
        chunk.extent.byte_count = value_json.len();
        let method = MatchMethod::for_history_offset(value_json.len());
        Ok(self.insert_chunk(key, value_json.as_bytes(), method, chunk))
    }

    fn hash_prefix(&self, text: &str) -> u64 {
        self.hasher.hash_one(text.as_bytes().get(..PREFIX_BYTES))
    }

    /// Returns a cached chunk with which `remaining` starts.
    fn find_chunk(&self, key: ChunkKey, remaining: &str) -> Option<Arc<ParsedChunk<T>>> {
        let first_slot = self.hasher.hash_one(key);
        (0..ASSOCIATIVITY)
            .map_while(|way| self.chunks.get::<ParsedChunk<T>>(&first_slot.wrapping_add(way)))
            .find(|chunk| chunk.matches(key, remaining.as_bytes()))
    }

    /// Caches `chunk`, which was parsed from `text`, unless it is too small or too large.
    fn insert_chunk(
        &self,
        key: ChunkKey,
        text: &[u8],
        method: MatchMethod,
        mut chunk: ParsedChunk<T>,
    ) -> Arc<ParsedChunk<T>> {
        if method == MatchMethod::Compare {
            chunk.size_bytes += text.len();
        }
        if text.len() < PREFIX_BYTES || !self.chunks.can_admit(chunk.size_bytes) {
            return Arc::new(chunk);
        }
        let first_slot = self.hasher.hash_one(key);
        let way = (0..ASSOCIATIVITY)
            .find(|way| self.chunks.get::<ParsedChunk<T>>(&first_slot.wrapping_add(*way)).is_none())
            .unwrap_or_else(|| self.hasher.hash_one(text) % ASSOCIATIVITY);
        let source_text = match method {
            MatchMethod::Compare => SourceText::Verbatim(text.into()),
            MatchMethod::Hash => SourceText::Hashed(blake3::hash(text)),
        };
        chunk.origin = Some(ChunkOrigin { key, source_text });
        let chunk = Arc::new(chunk);
        self.chunks.insert(first_slot.wrapping_add(way), Arc::clone(&chunk));
        chunk
    }
}

/// The state of one [`ParseCache::parse_list`] call.
struct ListBuilder<'a, P: ElementParser> {
    cache: &'a ParseCache<P::Item>,
    scope: CacheScope,
    budget: &'a ParseBudget,
    parser: P,
    list: ParsedList<P::Item>,
    pending_chunk: Option<PendingChunk<P::Item>>,
    element_count: usize,
    boundary: Boundary,
    /// Number of chunks so far with each prefix hash. Tools can share a long preamble.
    prefix_counts: HashMap<u64, usize, foldhash::fast::RandomState>,
}

impl<P: ElementParser> ListBuilder<'_, P> {
    /// Advances `cursor` past one cached chunk or one newly parsed element.
    fn read_next(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Refusal> {
        let remaining = cursor.peek_remaining();
        let key = self.build_key(remaining);
        let cached_chunk = match self.boundary {
            Boundary::AfterItem => self.cache.find_chunk(key, remaining),
            Boundary::InsideItem => None,
        };
        let starts_chunk = cached_chunk.is_some() || self.pending_chunk.is_none();
        if P::LIST_KIND == ListKind::Tools && starts_chunk {
            self.prefix_counts.insert(key.prefix_hash, key.position + 1);
        }
        let Some(chunk) = cached_chunk else {
            return self.parse_element(cursor, key);
        };
        self.budget.charge_elements(chunk.extent.element_count)?;
        self.close_chunk();
        let offset = cursor.offset();
        cursor.skip(chunk.extent.byte_count);
        self.element_count += chunk.extent.element_count;
        self.list.chunks.push(PositionedChunk { offset, chunk });
        Ok(())
    }

    fn build_key(&self, remaining: &str) -> ChunkKey {
        let prefix_hash = self.cache.hash_prefix(remaining);
        let position = match P::LIST_KIND {
            ListKind::History => self.element_count,
            ListKind::Tools => self.prefix_counts.get(&prefix_hash).copied().unwrap_or(0),
        };
        ChunkKey { scope: self.scope, position, prefix_hash }
    }

    fn parse_element(&mut self, cursor: &mut Cursor<'_>, key: ChunkKey) -> Result<(), Refusal> {
        let offset = cursor.offset();
        let element = Object::read_nested(cursor, self.parser.get_wrapper_keys())?;
        self.budget.charge_elements(1)?;
        self.budget.charge_bytes(element.raw().len())?;
        self.scope.check_depth(element.raw(), 2)?;
        let pending = self.pending_chunk.get_or_insert_with(|| PendingChunk::new(offset, key));
        let byte_count = cursor.offset() - pending.offset;
        let span = offset - pending.offset..byte_count;
        self.boundary = self.parser.parse_element(&element, span, &mut pending.items)?;
        self.element_count += 1;
        pending.element_count += 1;

        let can_change =
            P::LIST_KIND == ListKind::History && cursor.peek_remaining().starts_with(']');
        if self.boundary == Boundary::AfterItem && !can_change {
            pending.cacheable_extent = Extent { byte_count, element_count: pending.element_count };
            pending.cacheable_item_count = pending.items.len();
            if byte_count >= TARGET_CHUNK_BYTES {
                self.close_chunk();
            }
        }
        Ok(())
    }

    /// Appends the pending chunk to the list, and caches it up to its last valid boundary.
    fn close_chunk(&mut self) {
        let Some(mut pending) = self.pending_chunk.take() else {
            return;
        };
        let offset = pending.offset;
        let extent = pending.cacheable_extent;
        let uncached_items = pending.items.split_off(pending.cacheable_item_count);
        pending.items.shrink_to_fit();
        let end = offset + extent.byte_count;
        let text = self.list.source.get(offset..end).unwrap_or_default();

        let mut chunk = ParsedChunk::new(pending.items);
        chunk.extent = extent;
        chunk.size_bytes += extent.element_count * BYTES_PER_ELEMENT;
        if chunk.items.iter().any(P::retains_text) {
            chunk.size_bytes += extent.byte_count;
        }
        let method = match P::LIST_KIND {
            ListKind::Tools => {
                chunk.digest = blake3::keyed_hash(&self.scope.id, text).into();
                MatchMethod::Compare
            }
            ListKind::History => {
                let list_offset = self.list.chunks.first().map_or(offset, |first| first.offset);
                MatchMethod::for_history_offset(end - list_offset)
            }
        };
        let chunk = self.cache.insert_chunk(pending.key, text, method, chunk);
        self.list.chunks.push(PositionedChunk { offset, chunk });
        if !uncached_items.is_empty() {
            let chunk = Arc::new(ParsedChunk::new(uncached_items));
            self.list.chunks.push(PositionedChunk { offset, chunk });
        }
    }

    fn finish(mut self) -> ParsedList<P::Item> {
        if let Some(pending) = &mut self.pending_chunk {
            self.parser.flush(&mut pending.items);
        }
        self.close_chunk();
        self.list
    }
}

/// Parsed elements that do not yet form a chunk.
struct PendingChunk<T> {
    offset: usize,
    key: ChunkKey,
    items: Vec<T>,
    element_count: usize,
    /// The extent and the item count at the last valid chunk boundary.
    cacheable_extent: Extent,
    cacheable_item_count: usize,
}

impl<T> PendingChunk<T> {
    fn new(offset: usize, key: ChunkKey) -> Self {
        Self {
            offset,
            key,
            items: Vec::new(),
            element_count: 0,
            cacheable_extent: Extent::default(),
            cacheable_item_count: 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MatchMethod {
    Compare,
    Hash,
}

impl MatchMethod {
    fn for_history_offset(end_offset: usize) -> Self {
        if end_offset <= MAX_VERBATIM_HISTORY_BYTES { Self::Compare } else { Self::Hash }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Yields the `name` of each element, and counts the elements that it parses.
    struct CountingParser<'a> {
        parse_count: &'a mut usize,
    }

    impl ElementParser for CountingParser<'_> {
        type Item = u64;
        const LIST_KIND: ListKind = ListKind::Tools;

        fn parse_element(
            &mut self,
            element: &Object<'_>,
            _span: Range<usize>,
            items: &mut Vec<u64>,
        ) -> json::Result<Boundary> {
            *self.parse_count += 1;
            items.push(element.get_count("name"));
            Ok(Boundary::AfterItem)
        }

        fn retains_text(_item: &u64) -> bool {
            false
        }
    }

    #[test]
    fn tools_with_a_common_prefix_are_parsed_once_and_kept_distinct() {
        let cache = ParseCache::new(Arc::new(SharedCache::new(1 << 24)));
        let preamble = "a".repeat(1000);
        let count_parses = |names: Vec<u64>| {
            let format_tool = |name| format!(r#"{{"description":"{preamble}","name":{name}}}"#);
            let text = json::build_array(names.iter().map(format_tool));
            let source = Bytes::from(text.clone());
            let scope = CacheScope { id: [0; 32], max_depth: 9 };
            let mut parse_count = 0;
            let parser = CountingParser { parse_count: &mut parse_count };
            let list = cache
                .parse_list(
                    &source,
                    &mut Cursor::new(&text),
                    scope,
                    &ParseBudget::without_limit(),
                    parser,
                )
                .unwrap();
            assert!(list.iter_items().map(|(_, name)| name).eq(&names));
            parse_count
        };
        assert_eq!(count_parses((100..400).collect()), 300);
        assert_eq!(count_parses((100..400).collect()), 0);
        let edited_names = (100..400).map(|name| if name == 250 { 999 } else { name });
        assert!((1..20).contains(&count_parses(edited_names.collect())));
    }
}
