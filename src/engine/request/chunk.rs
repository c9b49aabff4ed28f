//! Parsed chunks of a JSON array, and the keys under which they are cached.

use std::sync::Arc;

use bytes::Bytes;

use crate::Refusal;
use crate::digest::Digest;
use crate::engine::cache::HeapSize;
use crate::json;

/// A parsed array.
#[derive(Debug)]
pub(crate) struct ParsedList<T> {
    /// The text that chunk offsets refer to.
    pub(crate) source: Bytes,
    pub(super) chunks: Vec<PositionedChunk<T>>,
}

impl<T> ParsedList<T> {
    /// Returns each item with the offset of its chunk in `source`.
    pub(crate) fn iter_items(&self) -> impl Iterator<Item = (usize, &T)> {
        self.chunks.iter().flat_map(|PositionedChunk { offset, chunk }| {
            chunk.items.iter().map(|item| (*offset, item))
        })
    }

    pub(super) fn count_items(&self) -> usize {
        self.chunks.iter().map(|positioned| positioned.chunk.items.len()).sum()
    }

    /// Returns digests that together identify the text of a tool list.
    pub(crate) fn iter_chunk_digests(&self) -> impl ExactSizeIterator<Item = &Digest> {
        self.chunks.iter().map(|positioned| &positioned.chunk.digest)
    }

    /// Appends the items of `other`. Their offsets still refer to `other.source`.
    pub(super) fn append(&mut self, other: Self) {
        self.chunks.extend(other.chunks);
    }
}

impl<T> Default for ParsedList<T> {
    fn default() -> Self {
        Self { source: Bytes::new(), chunks: Vec::new() }
    }
}

#[derive(Debug)]
pub(super) struct PositionedChunk<T> {
    pub(super) offset: usize,
    pub(super) chunk: Arc<ParsedChunk<T>>,
}

#[derive(Debug)]
pub(super) struct ParsedChunk<T> {
    pub(super) items: Vec<T>,
    /// Digest of the source text. Zero in a history.
    pub(super) digest: Digest,
    pub(super) extent: Extent,
    /// `None` if the chunk is not cached.
    pub(super) origin: Option<ChunkOrigin>,
    pub(super) size_bytes: usize,
}

impl<T> ParsedChunk<T> {
    pub(super) fn new(items: Vec<T>) -> Self {
        Self {
            items,
            digest: Digest::default(),
            extent: Extent::default(),
            origin: None,
            size_bytes: 256,
        }
    }

    /// Returns whether the chunk was cached under `key` and `remaining` starts with its text.
    pub(super) fn matches(&self, key: ChunkKey, remaining: &[u8]) -> bool {
        let (Some(origin), Some(text)) = (&self.origin, remaining.get(..self.extent.byte_count))
        else {
            return false;
        };
        origin.key == key
            && match &origin.source_text {
                SourceText::Verbatim(expected) => **expected == *text,
                SourceText::Hashed(expected) => *expected == blake3::hash(text),
            }
    }
}

impl<T> HeapSize for ParsedChunk<T> {
    fn heap_size(&self) -> usize {
        self.size_bytes
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Extent {
    pub(super) byte_count: usize,
    pub(super) element_count: usize,
}

#[derive(Debug)]
pub(super) struct ChunkOrigin {
    pub(super) key: ChunkKey,
    pub(super) source_text: SourceText,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ChunkKey {
    pub(super) scope: CacheScope,
    /// In a history, the index of the first element. In a tool list, the number of earlier chunks
    /// with the same `prefix_hash`.
    pub(super) position: usize,
    pub(super) prefix_hash: u64,
}

#[derive(Debug)]
pub(super) enum SourceText {
    Verbatim(Box<[u8]>),
    Hashed(blake3::Hash),
}

/// Chunks are shared only between requests with equal scopes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CacheScope {
    pub(super) id: Digest,
    /// The `limits.depth` that the chunk was checked against.
    pub(super) max_depth: usize,
}

impl CacheScope {
    /// Refuses `value_json` if it exceeds `max_depth` inside `ancestor_count` containers.
    pub(super) fn check_depth(
        &self,
        value_json: &str,
        ancestor_count: usize,
    ) -> Result<(), Refusal> {
        if json::exceeds_depth(value_json, self.max_depth.saturating_sub(ancestor_count)) {
            let subject = "the JSON's nesting";
            return Err(Refusal::limit_exceeded(subject, self.max_depth, "depth"));
        }
        Ok(())
    }
}
