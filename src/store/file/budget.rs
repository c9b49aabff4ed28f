//! The size and age limits of the store, derived from `max_bytes` and `ttl`.

use std::time::Duration;

const MIN_TOTAL_BYTES: u64 = 64 << 10;
/// The size of the `-shm` file for a write-ahead log (WAL) of up to about 4,000 pages.
const SHM_BYTES: u64 = 32 << 10;
/// The minimum weight of a row, which bounds the in-memory index to about 4% of `max_bytes`.
const MIN_ROW_WEIGHT: u64 = 1200;

#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// The maximum size of the main file. The remainder is reserved for `-wal` and `-shm`.
    pub(super) database_bytes: u64,
    /// The maximum total weight of the rows in one transaction, and so the maximum record size.
    pub(super) transaction_bytes: u64,
    /// The WAL size above which a writer must truncate the WAL before it writes.
    pub(super) wal_truncation_bytes: u64,
    pub(super) max_record_count: usize,
    /// The page size for a new database.
    pub(super) page_bytes: u32,
    pub(super) ttl_micros: i64,
}

impl Budget {
    pub(super) fn new(max_bytes: u64, ttl: Duration) -> Self {
        let total_bytes = max_bytes.max(MIN_TOTAL_BYTES);
        let available_bytes = total_bytes - SHM_BYTES;
        // The WAL holds `wal_truncation_bytes` plus one transaction, whose pages can be half empty.
        let wal_bytes = (available_bytes / 4).clamp(16 << 10, 64 << 20);
        Self {
            database_bytes: available_bytes - wal_bytes,
            transaction_bytes: wal_bytes / 4,
            wal_truncation_bytes: (wal_bytes / 4).min(8 << 20),
            max_record_count: usize::try_from(total_bytes / MIN_ROW_WEIGHT).unwrap_or(usize::MAX),
            page_bytes: if total_bytes < 2 << 20 { 512 } else { 4096 },
            ttl_micros: i64::try_from(ttl.as_micros()).unwrap_or(i64::MAX),
        }
    }

    /// Returns the age at which a use of a row rewrites it to renew its expiry.
    pub(super) fn renewal_age_micros(&self) -> i64 {
        self.ttl_micros / 16
    }

    /// Returns the weight of later rows at which a use of a row rewrites it to prevent its
    /// eviction.
    pub(super) fn renewal_distance_bytes(&self) -> u64 {
        self.database_bytes / 4
    }
}

/// Returns the number of bytes that a row with `sealed_bytes` of content counts as.
pub(super) fn compute_weight(sealed_bytes: usize) -> u64 {
    (sealed_bytes as u64).max(MIN_ROW_WEIGHT)
}
