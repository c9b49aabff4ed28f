//! Summaries of history items, with digests that are stable when a client reserializes them.
//!
//! Journal records are stored under these digests, so the hashed bytes must never change.

use std::ops::Range;
use std::sync::OnceLock;

use super::parse_cache::{Boundary, ElementParser, ListKind};
use crate::digest::{Digest, chain_digest, hash_parts};
use crate::json::{self, Object, Result, write_canonical};
use crate::protocol::Protocol;
use crate::protocol::types::{
    Block, BlockContent, CACHE_MARKER_KEYS, Call, HistoryItem, ToolReference, canonicalize_content,
};

/// A call id of at least this length is provider-generated, and identifies the call without its
/// arguments.
const MIN_UNIQUE_ID_BYTES: usize = 16;
/// Heap bytes of an entry that the parse cache's fixed charge per element covers.
const SMALL_ENTRY_BYTES: usize = 512;

/// One complete model turn, or one history item of another role.
#[derive(Debug, Default)]
pub(crate) struct HistoryEntry {
    /// Byte range of the entry, relative to its parse chunk.
    pub(super) span: Range<usize>,
    pub(crate) is_from_model: bool,
    /// Excludes what clients drop or move: reasoning, cache markers and unknown fields.
    pub(crate) digest: Digest,
    /// The namespace and the name of each call.
    pub(crate) calls: Vec<(String, String)>,
    pub(crate) has_reasoning: bool,
    pub(crate) has_results: bool,
    /// The entry has a block other than a tool result.
    pub(crate) has_other_content: bool,
    pub(crate) cache_control: Option<String>,
    /// The id of the last provider-stored item that the entry refers to.
    pub(crate) item_reference: Option<String>,
    pub(crate) tool_references: Vec<ToolReference>,
    /// Digest of the turn's random call ids, if it has any. It identifies the turn without the
    /// preceding history.
    pub(crate) unique_digest: Option<Digest>,
    /// Digest of the arguments of the turn's calls, computed when a journal entry needs it.
    pub(crate) arguments_digest: OnceLock<Digest>,
    /// Memoized result of the first [`Self::chain_after`].
    first_link: OnceLock<ChainLink>,
}

#[derive(Debug)]
struct ChainLink {
    previous: Digest,
    next: Digest,
}

impl HistoryEntry {
    /// Parses `items` as the client will resend them. Returns `None` unless they form exactly one
    /// model turn.
    pub(crate) fn from_turn(
        protocol: &'static dyn Protocol,
        items: &[String],
    ) -> Result<Option<Self>> {
        let mut parser = HistoryParser::new(protocol);
        let mut entries = Vec::new();
        for item in items {
            parser.parse_element(&Object::parse(item)?, 0..0, &mut entries)?;
        }
        parser.flush(&mut entries);
        if entries.len() != 1 {
            return Ok(None);
        }
        Ok(entries.pop().filter(|entry| entry.is_from_model))
    }

    pub(super) fn from_system_prompt(content_json: &str) -> Self {
        let mut canonical = Vec::new();
        canonicalize_content(content_json, &mut canonical);
        Self { digest: hash_parts([canonical]), ..Self::default() }
    }

    /// Returns the digest of the history with digest `previous`, followed by this entry.
    pub(crate) fn chain_after(&self, previous: &Digest) -> Digest {
        let compute_next = || chain_digest(previous, &self.digest);
        let link =
            self.first_link.get_or_init(|| ChainLink { previous: *previous, next: compute_next() });
        if link.previous == *previous { link.next } else { compute_next() }
    }
}

/// Groups history items into [`HistoryEntry`] values.
pub(super) struct HistoryParser {
    protocol: &'static dyn Protocol,
    /// The model turn that the next item may continue.
    pending_entry: Option<HistoryEntry>,
    /// First digest input: the role, or the model's text without whitespace, since clients join
    /// and trim text blocks.
    canonical_text: Vec<u8>,
    /// Second digest input: all other content.
    canonical_blocks: Vec<u8>,
    reference_count: usize,
}

impl HistoryParser {
    pub(super) fn new(protocol: &'static dyn Protocol) -> Self {
        Self {
            protocol,
            pending_entry: None,
            canonical_text: Vec::new(),
            canonical_blocks: Vec::new(),
            reference_count: 0,
        }
    }

    fn add_item(&mut self, item: &HistoryItem<'_>, entry: &mut HistoryEntry) {
        if let Some(cache_control) = item.cache_control {
            entry.cache_control = Some(cache_control.to_owned());
        }
        for block in &item.blocks {
            self.add_block(block, entry);
        }
    }

    fn add_block(&mut self, block: &Block<'_>, entry: &mut HistoryEntry) {
        entry.has_other_content |= !matches!(block.content, BlockContent::Result(_));
        match &block.content {
            BlockContent::Text(literal) if entry.is_from_model => {
                let text = json::parse_string(literal).unwrap_or((*literal).into());
                append_without_whitespace(&text, &mut self.canonical_text);
            }
            BlockContent::Text(literal) => {
                write_canonical(literal, &[], &mut self.canonical_blocks)
            }
            BlockContent::Call(call) => {
                self.add_call(call);
                if has_random_id(call) {
                    let previous = entry.unique_digest.unwrap_or_default();
                    entry.unique_digest = Some(hash_parts([&previous, call.id.as_bytes()]));
                }
                entry.calls.push((call.namespace.clone(), call.name.clone()));
            }
            BlockContent::Result(result) => {
                let id = self.get_stable_id(&result.id);
                self.canonical_blocks.extend(hash_parts([id]));
                canonicalize_content(result.body, &mut self.canonical_blocks);
                entry.has_results = true;
            }
            BlockContent::ItemReference(id) => {
                self.canonical_blocks.extend(hash_parts([&**id]));
                let reasoning_prefix = self.protocol.spec().reasoning_id_prefix;
                entry.has_reasoning |=
                    reasoning_prefix.is_some_and(|prefix| id.starts_with(prefix));
                entry.item_reference = Some(id.to_string());
            }
            BlockContent::Reasoning => entry.has_reasoning = true,
            BlockContent::Other if !entry.is_from_model => {
                write_canonical(block.raw, CACHE_MARKER_KEYS, &mut self.canonical_blocks);
            }
            BlockContent::Other | BlockContent::HostedSearch | BlockContent::CacheControl => {}
        }
    }

    fn add_call(&mut self, call: &Call) {
        let id = self.get_stable_id(&call.id);
        self.canonical_blocks.extend(hash_parts([id, &call.name]));
        if id.len() < MIN_UNIQUE_ID_BYTES {
            let arguments = call.arguments.trim();
            let arguments = if arguments.is_empty() { "{}" } else { arguments };
            write_canonical(arguments, &[], &mut self.canonical_blocks);
        }
    }

    /// Returns `id`, or an empty string on an API whose clients drop or generate call ids.
    fn get_stable_id<'a>(&self, id: &'a str) -> &'a str {
        if self.protocol.spec().has_optional_call_ids { "" } else { id }
    }

    fn collect_tool_references(
        &mut self,
        element: &Object<'_>,
        entry: &mut HistoryEntry,
    ) -> Result<()> {
        self.protocol.filter_item(element, &mut |reference| {
            self.reference_count += 1;
            if json::check_entry_count(self.reference_count).is_ok() {
                entry.tool_references.push(reference);
            }
            true
        })?;
        json::check_entry_count(self.reference_count)
    }
}

impl ElementParser for HistoryParser {
    type Item = HistoryEntry;
    const LIST_KIND: ListKind = ListKind::History;

    fn parse_element(
        &mut self,
        element: &Object<'_>,
        span: Range<usize>,
        entries: &mut Vec<HistoryEntry>,
    ) -> Result<Boundary> {
        let item = self.protocol.parse_item(element)?;
        if !item.is_from_model {
            self.flush(entries);
            self.canonical_text.extend(item.role.bytes());
        }
        let mut entry = self.pending_entry.take().unwrap_or_else(|| HistoryEntry {
            span: span.clone(),
            is_from_model: item.is_from_model,
            ..HistoryEntry::default()
        });
        entry.span.end = span.end;
        self.add_item(&item, &mut entry);
        if item.has_tool_references {
            self.collect_tool_references(element, &mut entry)?;
        }
        self.pending_entry = Some(entry);
        if item.is_from_model {
            return Ok(Boundary::InsideItem);
        }
        self.flush(entries);
        Ok(Boundary::AfterItem)
    }

    fn flush(&mut self, entries: &mut Vec<HistoryEntry>) {
        if let Some(entry) = self.pending_entry.take() {
            let role_tag = [u8::from(entry.is_from_model)];
            let digest = hash_parts([&role_tag[..], &self.canonical_text, &self.canonical_blocks]);
            entries.push(HistoryEntry { digest, ..entry });
        }
        self.canonical_text.clear();
        self.canonical_blocks.clear();
    }

    fn retains_text(entry: &HistoryEntry) -> bool {
        let call_sizes =
            entry.calls.iter().map(|(namespace, name)| 64 + namespace.len() + name.len());
        let string_sizes = entry.cache_control.iter().chain(&entry.item_reference).map(String::len);
        let heap_bytes: usize = call_sizes.chain(string_sizes).sum();
        !entry.tool_references.is_empty() || heap_bytes > SMALL_ENTRY_BYTES
    }
}

/// Returns whether the id of `call` is random, and not a counter such as `call_0007` or `Read_12`.
fn has_random_id(call: &Call) -> bool {
    let id = call.id.as_bytes();
    let is_token =
        id.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    if id.len() < 20 || !is_token || call.id.contains(&call.name) {
        return false;
    }
    let distinct_count = id.iter().fold(0u128, |seen, byte| seen | 1 << byte).count_ones();
    distinct_count >= 10 && !call.id.contains("00000")
}

fn append_without_whitespace(text: &str, output: &mut Vec<u8>) {
    let mut length = output.len();
    output.resize(length + text.len(), 0);
    // Every byte is written, so that the loop has no data-dependent branch.
    for byte in text.bytes() {
        if let Some(slot) = output.get_mut(length) {
            *slot = byte;
        }
        length += usize::from(byte > b' ');
    }
    output.truncate(length);
}
