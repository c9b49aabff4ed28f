//! Decodes the records that the store returned, and matches them to the request's turns.

use std::ops::{Deref, Range};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwapOption;
use bytes::Bytes;

use super::keys::JournalKeys;
use crate::digest::{Digest, hash_parts};
use crate::engine::cache::{Cache, HeapSize};
use crate::engine::plan::ToolPlan;
use crate::engine::record::{JournalEntry, LoadMethod, ResultSource, RetryOverrides};
use crate::engine::request::ParsedRequest;
use crate::engine::request::history_entry::HistoryEntry;
use crate::json::{self, Object};
use crate::protocol::Protocol;
use crate::protocol::types::BlockContent;
use crate::store::Key;

/// Decoded entries. One is reused only while the store returns the same bytes for its key.
pub(in crate::engine) type EntryCache = Cache<Key, CachedEntry>;

/// What the journal holds for one request.
#[derive(Debug, Default)]
pub(in crate::engine) struct JournalState {
    /// The entry of the response that the request continues by id.
    pub(in crate::engine) previous_response: Option<Arc<CachedEntry>>,
    /// One element for each assistant turn of the history.
    pub(in crate::engine) turns: Vec<Option<TurnRecord>>,
    adoption: Option<Arc<CachedEntry>>,
}

/// The entry that was found for an assistant turn.
#[derive(Debug)]
pub(in crate::engine) struct TurnRecord {
    pub(in crate::engine) entry: Arc<CachedEntry>,
    /// Whether the client's turn is the one that the entry's rounds and script calls belong to.
    /// If it is not, only the entry's settings apply.
    pub(in crate::engine) is_exact_match: bool,
}

/// A decoded record.
#[derive(Debug)]
pub(in crate::engine) struct CachedEntry {
    record: Bytes,
    entry: JournalEntry,
    pub(in crate::engine) serialized_rounds: ArcSwapOption<SerializedRounds>,
}

/// An entry's rounds as history items, which are valid under one plan.
#[derive(Debug)]
pub(in crate::engine) struct SerializedRounds {
    pub(in crate::engine) plan: Weak<ToolPlan>,
    /// The items, separated by commas.
    pub(in crate::engine) items: Bytes,
    /// The catalog index of each tool that the rounds load.
    pub(in crate::engine) loads: Vec<(usize, LoadMethod)>,
}

impl JournalState {
    /// `records` are the store's answers for `keys`, in order. A missing answer is a miss.
    pub(in crate::engine) fn new(
        cache: &EntryCache,
        request: &ParsedRequest,
        keys: &JournalKeys,
        records: &[Option<Bytes>],
    ) -> Self {
        let find_entry = |candidates: &Range<usize>| {
            candidates.clone().find_map(|index| {
                decode_record(cache, keys.as_slice().get(index)?, records.get(index)?.as_ref()?)
            })
        };
        let assistant_turns = request.iter_history().filter(|(_, entry)| entry.is_from_model);
        let turns = assistant_turns.enumerate().map(|(turn_index, (span, turn))| {
            let entry = find_entry(keys.turns.get(turn_index)?)?;
            let is_exact_match = matches_origin(&entry, request, span, turn);
            Some(TurnRecord { entry, is_exact_match })
        });
        Self {
            previous_response: find_entry(&keys.previous_response),
            turns: turns.collect(),
            adoption: find_entry(&keys.adoption),
        }
    }

    /// The retry overrides of the newest entry.
    pub(in crate::engine) fn get_overrides(&self) -> RetryOverrides {
        self.iter_entries().next().map_or_default(|entry| entry.overrides)
    }

    /// The newest encoded conversation settings.
    pub(in crate::engine) fn get_encoded_settings(&self) -> Option<&Bytes> {
        self.iter_entries().find_map(|entry| entry.encoded_settings.as_ref())
    }

    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.iter_entries().next().is_none()
    }

    /// The entries, from the newest to the oldest.
    pub(in crate::engine) fn iter_entries(&self) -> impl Iterator<Item = &JournalEntry> {
        let turns = self.turns.iter().rev().flatten().map(|record| &record.entry);
        turns.chain(&self.previous_response).chain(&self.adoption).map(|cached| &cached.entry)
    }
}

fn decode_record(cache: &EntryCache, key: &Key, record: &Bytes) -> Option<Arc<CachedEntry>> {
    if let Some(cached) = cache.get(key)
        && cached.record == record
    {
        return Some(cached);
    }
    // The store's answer can be a slice of a larger buffer, which the cache must not keep alive.
    let record = Bytes::copy_from_slice(record);
    let entry = JournalEntry::decode(&record)?;
    let cached = Arc::new(CachedEntry { record, entry, serialized_rounds: ArcSwapOption::empty() });
    cache.insert(*key, Arc::clone(&cached));
    Some(cached)
}

/// Whether `turn`, at `span` of the request's history, is the turn that `entry` was written for.
fn matches_origin(
    entry: &JournalEntry,
    request: &ParsedRequest,
    span: Range<usize>,
    turn: &HistoryEntry,
) -> bool {
    let Some(origin) = &entry.origin else {
        return true;
    };
    // Without an id, an equal turn for another model can belong to another conversation.
    let has_unique_id = turn.unique_digest.is_some() || turn.item_reference.is_some();
    if !has_unique_id && origin.model != request.options.model {
        return false;
    }
    if turn.calls.is_empty() {
        return true;
    }
    let arguments_digest = turn.arguments_digest.get_or_init(|| {
        let items = request.split_history_items(span);
        items
            .and_then(|items| compute_arguments_digest(request.protocol, &items))
            .unwrap_or_default()
    });
    *arguments_digest == origin.arguments_digest
}

/// The digest of the arguments of the calls in the history `items`. It does not depend on key
/// order, white space or escapes, which clients change when they serialize a call again.
pub(in crate::engine) fn compute_arguments_digest(
    protocol: &dyn Protocol,
    items: &[impl AsRef<str>],
) -> json::Result<Digest> {
    let mut canonical = Vec::new();
    for item in items {
        for block in protocol.parse_item(&Object::parse(item.as_ref())?)?.blocks {
            if let BlockContent::Call(call) = block.content {
                let arguments = call.arguments.trim();
                let arguments = if arguments.is_empty() { "{}" } else { arguments };
                json::write_canonical(arguments, &[], &mut canonical);
            }
        }
    }
    Ok(hash_parts([canonical]))
}

impl Deref for CachedEntry {
    type Target = JournalEntry;

    fn deref(&self) -> &JournalEntry {
        &self.entry
    }
}

impl HeapSize for CachedEntry {
    fn heap_size(&self) -> usize {
        const TYPICAL_DEFINITION_BYTES: usize = 1024;
        let slots = self.rounds.iter().flat_map(|round| &round.slots);
        let loads = slots.flat_map(|slot| match &slot.source {
            ResultSource::Gateway(result) => result.loads.as_slice(),
            ResultSource::Client(_) | ResultSource::Script(_) => &[],
        });
        let inline_count = loads.filter(|(_, method)| *method == LoadMethod::Inline).count();
        // The text is held as a record, as an entry and as serialized rounds.
        3 * self.record.len() + TYPICAL_DEFINITION_BYTES * (1 + inline_count)
    }
}
