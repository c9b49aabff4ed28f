//! Numbered keys and values, and single-record access to a store.

use bytes::Bytes;
use tower_toolgate::store::{Key, Store};

pub fn build_key(number: u32) -> Key {
    Key(blake3::hash(&number.to_le_bytes()).into())
}

pub fn build_value(number: u32) -> Bytes {
    format!("the hidden round of conversation {number}").into()
}

pub async fn put_record(store: &dyn Store, number: u32, value: Bytes) {
    store.put(&[(build_key(number), value)]).await.unwrap();
}

pub async fn get_record(store: &dyn Store, number: u32) -> Option<Bytes> {
    let [value] = store.get(&[build_key(number)]).await.unwrap().try_into().unwrap();
    value
}

/// Asserts that `stored_bytes` contain no 8-byte part of the value or the key of record `number`.
#[track_caller]
pub fn assert_no_plaintext(stored_bytes: &[u8], number: u32) {
    for part in build_value(number).windows(8).chain(build_key(number).0.windows(8)) {
        assert!(!stored_bytes.windows(8).any(|window| window == part));
    }
}

/// Writes ten times `max_bytes` while it keeps using record 0, and calls `check` after each write.
pub async fn assert_lru_eviction(store: &dyn Store, max_bytes: usize, mut check: impl FnMut()) {
    let value_bytes = max_bytes / 32;
    let record_count = 320;
    put_record(store, 0, build_value(0)).await;
    for number in 1..=record_count {
        put_record(store, number, vec![0; value_bytes].into()).await;
        assert_eq!(get_record(store, 0).await, Some(build_value(0)), "a used record was evicted");
        check();
    }
    put_record(store, u32::MAX, vec![0; max_bytes + 1].into()).await;
    check();
    assert_eq!(get_record(store, u32::MAX).await, None);
    assert_eq!(get_record(store, 1).await, None);
    assert!(get_record(store, record_count).await.is_some(), "an oversized write evicted a record");
}

#[cfg(feature = "file-store")]
pub use journal_directory::JournalDirectory;

#[cfg(feature = "file-store")]
mod journal_directory {
    use std::fs;
    use std::path::PathBuf;

    use tempfile::TempDir;
    use tower_toolgate::store::{DEFAULT_TTL, FileStore};

    /// A journal path in a temporary directory. Its parent directory does not exist at first.
    pub struct JournalDirectory {
        pub directory: PathBuf,
        pub path: PathBuf,
        _root: TempDir,
    }

    impl JournalDirectory {
        pub fn new() -> Self {
            let root = TempDir::new().unwrap();
            let directory = root.path().join("state");
            Self { path: directory.join("journal"), directory, _root: root }
        }

        pub fn open_store(&self) -> FileStore {
            self.open_bounded_store(64 << 20)
        }

        pub fn open_bounded_store(&self, max_bytes: usize) -> FileStore {
            FileStore::open(&self.path, max_bytes, DEFAULT_TTL).unwrap()
        }

        pub fn write_file(&self, name: &str, content: &[u8]) {
            fs::create_dir_all(&self.directory).unwrap();
            fs::write(self.directory.join(name), content).unwrap();
        }

        /// Returns the paths of all files, sorted.
        pub fn list_files(&self) -> Vec<PathBuf> {
            let entries = fs::read_dir(&self.directory).unwrap();
            let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
            paths.sort();
            paths
        }

        pub fn get_total_bytes(&self) -> usize {
            self.list_files().iter().map(|path| path.metadata().unwrap().len() as usize).sum()
        }

        /// Opens the database directly, after moving all its content to the main file.
        pub fn open_checkpointed_database(&self) -> rusqlite::Connection {
            let connection = rusqlite::Connection::open(&self.path).unwrap();
            let config = rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
            connection.set_db_config(config, true).unwrap();
            connection.pragma_update(None, "wal_checkpoint", "TRUNCATE").unwrap();
            connection
        }
    }
}
