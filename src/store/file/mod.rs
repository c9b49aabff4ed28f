//! The SQLite store, which persists across restarts.
//!
//! The database has one append-only table. A row's ID is its write time in microseconds, and a
//! later row with the same name supersedes an earlier one. Eviction deletes the lowest IDs.
//!
//! Each process keeps an index of all rows in memory. A writer sets the modification time of the
//! database file to its last row ID, so one `stat` call shows whether that index is current. All
//! other I/O runs on a dedicated thread.

mod budget;
mod database;
mod error;
mod files;
mod format_v1;
mod index;
mod row;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io};

use bytes::Bytes;

use super::cipher::RecordCipher;
use super::interface::{Key, Store, StoreFuture};
use budget::Budget;
use database::Database;
use files::DatabaseFiles;
use index::{Lookup, SharedIndex};
use worker::Worker;

/// Looking up more keys than this takes over about a millisecond, even in memory.
const MAX_INLINE_KEY_COUNT: usize = 8192;

/// Keeps sealed records in a private SQLite database on a local disk, on Unix.
///
/// A record survives `kill -9` once its `put` has returned. A power failure can lose the most
/// recent records. Several processes can use one database at once, and see each other's records.
///
/// A lookup of absent or recently used keys is answered from memory after one `stat` call. Other
/// operations run on a dedicated thread, so a caller's timeout applies even if the disk stalls.
pub struct FileStore {
    path: PathBuf,
    cipher: Arc<RecordCipher>,
    index: SharedIndex,
    worker: Worker,
}

impl FileStore {
    /// Opens or creates the database at `path`. This blocks while it reads the index.
    ///
    /// `path`, `PATH-wal` and `PATH-shm` together stay within `max_bytes`, which is raised to at
    /// least 64 KiB. Records expire `ttl` after their last use, with a resolution of `ttl / 16`.
    /// A journal in the version 1 format, including `PATH.old`, is imported and replaced.
    ///
    /// # Errors
    ///
    /// Returns [`io::ErrorKind::InvalidData`] if `path` exists and is not a journal, and leaves
    /// that file unmodified. Other kinds report an I/O failure.
    pub fn open(path: impl AsRef<Path>, max_bytes: usize, ttl: Duration) -> io::Result<Self> {
        // SQLite puts `-wal` and `-shm` beside the target of a symbolic link.
        let path = fs::canonicalize(&path).or_else(|_| std::path::absolute(&path))?;
        let budget = Budget::new(max_bytes as u64, ttl);
        let index = SharedIndex::new(budget);
        let database = Database::open(DatabaseFiles::new(&path, budget), budget, index.clone())?;
        let worker = Worker::spawn(database, index.clone())?;
        Ok(Self { path, cipher: Arc::new(RecordCipher::new(&[])), index, worker })
    }

    /// Adds `secret` to the key derivation. Without one, someone who can read the file and guess a
    /// whole conversation can decrypt its records.
    #[must_use]
    pub fn with_secret(self, secret: &[u8]) -> Self {
        Self { cipher: Arc::new(RecordCipher::new(secret)), ..self }
    }

    /// Returns the values of `keys`, or `None` if that requires the database's thread.
    fn get_from_memory(&self, keys: &[Key]) -> Option<Vec<Option<Bytes>>> {
        if keys.len() > MAX_INLINE_KEY_COUNT {
            return None;
        }
        let metadata = fs::metadata(&self.path).ok()?;
        let now = row::get_current_micros();
        let index = self.index.lock();
        if !index.is_current(&metadata) {
            return None;
        }
        let mut values = Vec::with_capacity(keys.len());
        for key in keys {
            match index.look_up(key, self.cipher.derive_short_name(key), now) {
                Lookup::Resolved(value) => values.push(value),
                Lookup::NeedsRow(_) => return None,
            }
        }
        Some(values)
    }

    /// Returns whether writing `records` would change nothing. A new key costs no `stat` call.
    fn is_already_stored(&self, records: &[(Key, Bytes)]) -> bool {
        records.iter().all(|(key, value)| {
            self.index.lock().is_cached(key)
                && self.get_from_memory(&[*key]).is_some_and(|found| found == [Some(value.clone())])
        })
    }
}

impl fmt::Debug for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileStore").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Store for FileStore {
    fn get<'a>(&'a self, keys: &'a [Key]) -> StoreFuture<'a, Vec<Option<Bytes>>> {
        Box::pin(async move {
            match self.get_from_memory(keys) {
                Some(values) => Ok(values),
                None => self.worker.read(Arc::clone(&self.cipher), keys.to_vec()).await,
            }
        })
    }

    fn put<'a>(&'a self, records: &'a [(Key, Bytes)]) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            if self.is_already_stored(records) {
                return Ok(());
            }
            self.worker.write(Arc::clone(&self.cipher), records.to_vec()).await
        })
    }

    fn needs_sealing(&self) -> bool {
        false
    }

    fn clear_cache(&self) {
        self.index.lock().clear_cache();
    }
}
