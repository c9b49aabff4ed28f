//! The in-memory store.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::future::ready;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::interface::{DEFAULT_TTL, Key, Store, StoreFuture};

/// The approximate size of a record's map entries, so that many small records are also bounded.
const RECORD_OVERHEAD_BYTES: usize = 256;

/// Keeps records in memory and evicts the least recently used first.
///
/// The default holds 256 MiB, and a record expires [`DEFAULT_TTL`] after its last use.
pub struct MemoryStore {
    max_bytes: usize,
    ttl: Duration,
    records: Mutex<LruMap>,
}

impl MemoryStore {
    /// Creates a store of at most `max_bytes` whose records expire `ttl` after their last use.
    pub fn new(max_bytes: usize, ttl: Duration) -> Self {
        Self { max_bytes, ttl, records: Mutex::default() }
    }

    fn lock_and_expire(&self, now: Instant) -> MutexGuard<'_, LruMap> {
        let mut records = self.records.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(oldest) = records.get_oldest_use()
            && now.saturating_duration_since(oldest.time) >= self.ttl
        {
            records.remove(&oldest.key);
        }
        records
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new(256 << 20, DEFAULT_TTL)
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("max_bytes", &self.max_bytes)
            .field("ttl", &self.ttl)
            .finish_non_exhaustive()
    }
}

impl Store for MemoryStore {
    fn get<'a>(&'a self, keys: &'a [Key]) -> StoreFuture<'a, Vec<Option<Bytes>>> {
        let now = Instant::now();
        let mut records = self.lock_and_expire(now);
        let values = keys.iter().map(|key| {
            let value = records.remove(key)?.value;
            records.insert(*key, value.clone(), now);
            value
        });
        Box::pin(ready(Ok(values.collect())))
    }

    fn put<'a>(&'a self, new_records: &'a [(Key, Bytes)]) -> StoreFuture<'a, ()> {
        let now = Instant::now();
        let mut records = self.lock_and_expire(now);
        for (key, bytes) in new_records {
            let value = match records.remove(key) {
                Some(existing) => existing.value.filter(|value| value == bytes),
                // One oversized record must not evict all others.
                None if bytes.len() + RECORD_OVERHEAD_BYTES > self.max_bytes => None,
                // Copy, because a slice would retain its parent buffer outside `max_bytes`.
                None => Some(Bytes::copy_from_slice(bytes)),
            };
            records.insert(*key, value, now);
            while records.total_bytes > self.max_bytes
                && let Some(oldest) = records.get_oldest_use()
            {
                records.remove(&oldest.key);
            }
        }
        Box::pin(ready(Ok(())))
    }

    fn needs_sealing(&self) -> bool {
        false
    }
}

#[derive(Default)]
struct LruMap {
    entries: HashMap<Key, Entry>,
    uses_by_sequence: BTreeMap<u64, LastUse>,
    last_sequence: u64,
    total_bytes: usize,
}

struct Entry {
    /// `None` marks a key that must remain a miss.
    value: Option<Bytes>,
    /// The key of this entry in `uses_by_sequence`.
    sequence: u64,
}

#[derive(Clone, Copy)]
struct LastUse {
    key: Key,
    time: Instant,
}

impl LruMap {
    fn insert(&mut self, key: Key, value: Option<Bytes>, now: Instant) {
        self.last_sequence += 1;
        let entry = Entry { value, sequence: self.last_sequence };
        self.total_bytes += entry.heap_size();
        self.uses_by_sequence.insert(entry.sequence, LastUse { key, time: now });
        self.entries.insert(key, entry);
    }

    fn remove(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        self.uses_by_sequence.remove(&entry.sequence);
        self.total_bytes -= entry.heap_size();
        Some(entry)
    }

    fn get_oldest_use(&self) -> Option<LastUse> {
        self.uses_by_sequence.values().next().copied()
    }
}

impl Entry {
    fn heap_size(&self) -> usize {
        RECORD_OVERHEAD_BYTES + self.value.as_ref().map_or(0, Bytes::len)
    }
}
