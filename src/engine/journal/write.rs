//! A batch of records to write to the journal store.

use bytes::Bytes;

use crate::engine::record::JournalEntry;
use crate::protocol::types::PartKind;
use crate::store::Key;

/// The records of one reply.
///
/// Two runs of the same job can produce the same turn without a random call id, and so the same
/// key. Their records differ in the ids of hidden calls, and a store answers a key with different
/// records as a miss. So such a key is read first, and keeps an equivalent record that it has.
#[derive(Debug, Default)]
pub(crate) struct JournalWrite {
    records: Vec<(Key, Bytes)>,
    shared_keys: Vec<Key>,
}

impl JournalWrite {
    pub(crate) fn push(&mut self, key: Key, record: Bytes) {
        self.records.push((key, record));
    }

    /// Adds a record under a `key` that an identical run can have written before.
    pub(in crate::engine) fn push_shared(&mut self, key: Key, record: Bytes) {
        self.shared_keys.push(key);
        self.push(key, record);
    }

    /// The keys whose current records [`Self::skip_equivalent_records`] needs.
    pub(crate) fn shared_keys(&self) -> &[Key] {
        &self.shared_keys
    }

    /// Drops each record whose key already has an equivalent one in `existing_records`.
    pub(crate) fn skip_equivalent_records(&mut self, existing_records: &[Option<Bytes>]) {
        for (shared_key, existing) in self.shared_keys.iter().zip(existing_records) {
            if let Some(existing) = existing {
                self.records
                    .retain(|(key, new)| key != shared_key || !is_equivalent(existing, new));
            }
        }
    }

    pub(crate) fn records(&self) -> &[(Key, Bytes)] {
        &self.records
    }
}

/// Whether the conversation of the record `new` can continue with the record `existing`.
fn is_equivalent(existing: &Bytes, new: &Bytes) -> bool {
    let (Some(mut existing), Some(new)) =
        (JournalEntry::decode(existing), JournalEntry::decode(new))
    else {
        return false;
    };
    // `rounds_digest` does not cover reasoning or the provider's searches. Losing such a turn
    // costs a cache miss, but losing a script's turn would interrupt the script.
    let mut parts = existing.rounds.iter().chain(&new.rounds).flat_map(|round| &round.parts);
    let has_uncompared_parts =
        parts.any(|part| matches!(part.kind, PartKind::Reasoning | PartKind::HostedSearch));
    if has_uncompared_parts && new.script_calls.is_empty() && existing.rounds != new.rounds {
        return false;
    }
    // A repeated run finds the settings that the first run stored, so its record omits them.
    if new.encoded_settings.is_none() {
        existing.encoded_settings = None;
    }
    let without_ids =
        |entry| JournalEntry { rounds: Vec::new(), script_calls: Vec::new(), ..entry };
    without_ids(existing) == without_ids(new)
}
