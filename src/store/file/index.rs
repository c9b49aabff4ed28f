//! The in-memory index of the database, and the cache of decrypted records.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use quick_cache::Weighter;
use quick_cache::unsync::{Cache, DefaultLifecycle};

use super::budget::Budget;
use super::row::{self, CONFLICT_FINGERPRINT, RowHeader, RowId};
use crate::store::interface::Key;

const CACHE_BYTES: u64 = 8 << 20;
const CACHE_ENTRY_OVERHEAD_BYTES: u64 = 256;

/// The index behind a mutex, which is never held during I/O.
#[derive(Clone)]
pub(super) struct SharedIndex(Arc<Mutex<Index>>);

impl SharedIndex {
    pub(super) fn new(budget: Budget) -> Self {
        let cache = create_cache();
        Self(Arc::new(Mutex::new(Index { budget, table: TableState::default(), cache })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Index> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn create_cache() -> Cache<Key, CachedValue, ByteWeighter, RandomState> {
    Cache::with(CACHE_BYTES, ByteWeighter, RandomState::default(), DefaultLifecycle::default())
}

pub(super) struct Index {
    budget: Budget,
    pub(super) table: TableState,
    /// Every request reads all records of its conversation, so each is decrypted only once.
    cache: Cache<Key, CachedValue, ByteWeighter, RandomState>,
}

/// The state of the table as of this process's last transaction.
#[derive(Default)]
pub(super) struct TableState {
    /// The inode of the database file.
    inode: Option<u64>,
    /// The latest row for each name.
    entries: HashMap<i64, Entry>,
    pub(super) oldest_id: RowId,
    pub(super) latest_id: RowId,
    /// The value that `latest_id` will have when this process's open transaction commits.
    pub(super) pending_id: Option<RowId>,
    /// The total weight of all rows ever added, including those evicted since.
    pub(super) appended_bytes: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    id: RowId,
    fingerprint: u32,
    /// The value of `appended_bytes` after this row was added.
    end_offset: u64,
}

/// The location of an unexpired record.
pub(super) struct RowLocation {
    pub(super) id: RowId,
    /// Whether a use must rewrite the row, to delay its expiry or eviction.
    pub(super) needs_renewal: bool,
    fingerprint: u32,
}

pub(super) enum Lookup {
    /// A miss, or a cached value that needs no renewal.
    Resolved(Option<Bytes>),
    NeedsRow(RowLocation),
}

struct CachedValue {
    fingerprint: u32,
    plaintext: Bytes,
}

struct ByteWeighter;

impl Weighter<Key, CachedValue> for ByteWeighter {
    fn weight(&self, _: &Key, value: &CachedValue) -> u64 {
        value.plaintext.len() as u64 + CACHE_ENTRY_OVERHEAD_BYTES
    }
}

impl Index {
    /// Returns whether the database file's `metadata` shows no write that this index lacks.
    ///
    /// A checkpoint or a coarse file system timestamp also gives `false`, which is safe.
    pub(super) fn is_current(&self, metadata: &Metadata) -> bool {
        let Ok(modified) = metadata.modified() else { return false };
        let is_last_write = |id| row::to_system_time(id) == modified;
        self.table.inode == Some(metadata.ino())
            && (is_last_write(self.table.latest_id)
                || self.table.pending_id.is_some_and(is_last_write))
    }

    pub(super) fn look_up(&self, key: &Key, name: i64, now: i64) -> Lookup {
        let Some(location) = self.locate_row(name, now) else {
            return Lookup::Resolved(None);
        };
        if location.needs_renewal {
            return Lookup::NeedsRow(location);
        }
        if location.fingerprint == CONFLICT_FINGERPRINT {
            return Lookup::Resolved(None);
        }
        match self.cache.get(key) {
            Some(cached) if cached.fingerprint == location.fingerprint => {
                Lookup::Resolved(Some(cached.plaintext.clone()))
            }
            _ => Lookup::NeedsRow(location),
        }
    }

    pub(super) fn locate_row(&self, name: i64, now: i64) -> Option<RowLocation> {
        let entry = self.table.entries.get(&name)?;
        let age = now.saturating_sub(entry.id);
        if age >= self.budget.ttl_micros {
            return None;
        }
        let distance = self.table.appended_bytes - entry.end_offset;
        let needs_renewal = age >= self.budget.renewal_age_micros()
            || distance >= self.budget.renewal_distance_bytes();
        Some(RowLocation { id: entry.id, needs_renewal, fingerprint: entry.fingerprint })
    }

    pub(super) fn clear_cache(&mut self) {
        // Clearing the existing cache would keep its tables allocated.
        self.cache = create_cache();
        self.table.entries.shrink_to_fit();
    }

    pub(super) fn is_cached(&self, key: &Key) -> bool {
        self.cache.peek(key).is_some()
    }

    /// Caches `plaintext`. It is returned only while the latest row for `key` has `fingerprint`.
    pub(super) fn cache_value(&mut self, key: Key, fingerprint: u32, plaintext: Bytes) {
        self.cache.insert(key, CachedValue { fingerprint, plaintext });
    }
}

impl TableState {
    pub(super) fn new(inode: u64) -> Self {
        Self { inode: Some(inode), ..Self::default() }
    }

    pub(super) fn record_count(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn add_rows(&mut self, headers: &[RowHeader]) {
        for header in headers {
            self.appended_bytes += header.weight;
            self.latest_id = self.latest_id.max(header.id);
            let entry = Entry {
                id: header.id,
                fingerprint: header.fingerprint,
                end_offset: self.appended_bytes,
            };
            self.entries.insert(header.name, entry);
        }
    }

    pub(super) fn remove_rows_before(&mut self, oldest_id: RowId) {
        if oldest_id != self.oldest_id {
            self.oldest_id = oldest_id;
            self.entries.retain(|_, entry| entry.id >= oldest_id);
        }
    }
}
