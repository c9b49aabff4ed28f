//! Tests of `FileStore`: limits, privacy, several processes and failures.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;
use tower_toolgate::store::{DEFAULT_TTL, FileStore, Store};

use crate::conformance::StorePair;
use crate::helpers::*;

fn open_pair(ttl: Duration) -> StorePair {
    let journal = JournalDirectory::new();
    let open_store = || Arc::new(FileStore::open(&journal.path, 64 << 20, ttl).unwrap());
    StorePair { first: open_store(), second: open_store(), _backend: Box::new(journal) }
}

conformance_tests!(open_pair);

#[tokio::test]
async fn files_stay_within_max_bytes() {
    for max_bytes in [64 << 10, 300 << 10, 2 << 20] {
        let journal = JournalDirectory::new();
        let store = journal.open_bounded_store(max_bytes);
        let assert_bounded = || assert!(journal.get_total_bytes() <= max_bytes, "{max_bytes}");
        assert_lru_eviction(&store, max_bytes, assert_bounded).await;

        let mut rng = fastrand::Rng::with_seed(1);
        for batch_index in 1..40 {
            let max_length = rng.usize(1..max_bytes / 12);
            let records: Vec<_> = (0..rng.u32(1..30))
                .map(|n| {
                    (build_key(batch_index * 1000 + n), vec![0; rng.usize(..max_length)].into())
                })
                .collect();
            store.put(&records).await.unwrap();
            assert_bounded();
        }
    }
}

#[tokio::test]
async fn lower_max_bytes_shrinks_the_files_at_the_next_write() {
    let journal = JournalDirectory::new();
    let records: Vec<_> = (0..2000).map(|n| (build_key(n), vec![0; 2000].into())).collect();
    journal.open_store().put(&records).await.unwrap();
    let max_bytes = 2 << 20;
    assert!(journal.get_total_bytes() > max_bytes);

    let store = journal.open_bounded_store(max_bytes);
    put_record(&store, 2000, build_value(0)).await;
    assert!(journal.get_total_bytes() <= max_bytes);
    assert!(get_record(&store, 1900).await.is_some());
}

#[tokio::test]
async fn expired_rows_are_deleted_by_a_later_write() {
    let journal = JournalDirectory::new();
    let ttl = Duration::from_millis(200);
    let store = FileStore::open(&journal.path, 64 << 20, ttl).unwrap();
    store.put(&[1, 2, 3].map(|n| (build_key(n), build_value(n)))).await.unwrap();
    tokio::time::sleep(2 * ttl).await;
    put_record(&store, 4, build_value(4)).await;
    put_record(&store, 5, build_value(5)).await;
    let database = journal.open_checkpointed_database();
    let row_count: u32 =
        database.query_row("SELECT count(*) FROM records", [], |row| row.get(0)).unwrap();
    assert_eq!(row_count, 2);
}

#[tokio::test]
async fn files_are_private_and_contain_no_plaintext() {
    let journal = JournalDirectory::new();
    let store = journal.open_store().with_secret(b"one");
    assert!(!store.needs_sealing());
    put_record(&store, 1, build_value(1)).await;

    let get_mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(get_mode(&journal.directory), 0o700);
    let expected_names = ["journal", "journal-shm", "journal-wal"];
    assert_eq!(journal.list_files(), expected_names.map(|name| journal.directory.join(name)));
    for path in journal.list_files() {
        assert_eq!(get_mode(&path), 0o600, "{path:?}");
        assert_no_plaintext(&fs::read(path).unwrap(), 1);
    }
    let value = get_record(&journal.open_store().with_secret(b"one"), 1).await;
    assert_eq!(value, Some(build_value(1)));
    assert_eq!(get_record(&journal.open_store().with_secret(b"two"), 1).await, None);
}

#[tokio::test]
async fn two_handles_stay_consistent_through_eviction() {
    let journal = JournalDirectory::new();
    let stores = [(); 2].map(|()| journal.open_bounded_store(64 << 10));
    put_record(&stores[0], 0, build_value(0)).await;
    put_record(&stores[1], 0, build_value(1)).await;
    for n in 1..400 {
        let writer = &stores[n as usize % 2];
        let reader = &stores[(n as usize + 1) % 2];
        put_record(writer, n, build_value(n)).await;
        assert_eq!(get_record(reader, n).await, Some(build_value(n)));
        put_record(reader, 0, build_value(0)).await;
        assert_eq!(get_record(reader, 0).await, None, "a conflict marker in use was evicted");
    }
    assert_eq!(get_record(&stores[0], 1).await, None, "nothing was evicted");
    assert_eq!(
        get_record(&journal.open_bounded_store(64 << 10), 390).await,
        Some(build_value(390))
    );
}

#[tokio::test]
async fn concurrent_writers_succeed_while_they_checkpoint_and_evict() {
    let journal = JournalDirectory::new();
    let max_bytes = 200 << 10;
    let write_records = async |first_number: u32| {
        let store = journal.open_bounded_store(max_bytes);
        for number in first_number..first_number + 200 {
            put_record(&store, number, vec![0; 2000].into()).await;
            assert!(journal.get_total_bytes() <= max_bytes);
        }
    };
    tokio::join!(write_records(0), write_records(1000), write_records(2000));
}

#[tokio::test]
async fn blocked_database_delays_neither_the_runtime_nor_cached_lookups() {
    let journal = JournalDirectory::new();
    let store = journal.open_store();
    put_record(&store, 1, build_value(1)).await;
    let blocker = rusqlite::Connection::open(&journal.path).unwrap();
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();

    let records = [(build_key(2), build_value(2))];
    assert!(timeout(Duration::from_millis(50), store.put(&records)).await.is_err());
    let keys = [1, 3].map(build_key);
    let values = store.get(&keys).now_or_never().expect("the lookup needed the I/O thread");
    assert_eq!(values.unwrap(), [Some(build_value(1)), None]);

    blocker.execute_batch("ROLLBACK").unwrap();
    put_record(&store, 3, build_value(3)).await;
    assert_eq!(get_record(&store, 3).await, Some(build_value(3)));
}

#[tokio::test]
async fn store_recovers_when_its_files_are_emptied_or_deleted() {
    let removals: [fn(&JournalDirectory) -> std::io::Result<()>; 3] = [
        |journal| fs::write(&journal.path, ""),
        |journal| fs::remove_file(&journal.path),
        |journal| fs::remove_dir_all(&journal.directory),
    ];
    let journal = JournalDirectory::new();
    let stores = [journal.open_store(), journal.open_store()];
    for (number, remove_files) in (0..).zip(removals) {
        put_record(&stores[0], 7, build_value(7)).await;
        remove_files(&journal).unwrap();
        assert_eq!(get_record(&stores[0], 7).await, None);
        put_record(&stores[1], number, build_value(8)).await;
        assert_eq!(get_record(&stores[0], number).await, Some(build_value(8)));
        assert_eq!(get_record(&journal.open_store(), number).await, Some(build_value(8)));
    }
}

#[tokio::test]
async fn deleting_the_wal_or_shm_of_an_open_store_loses_nothing() {
    for name in ["journal-wal", "journal-shm"] {
        let journal = JournalDirectory::new();
        let stores = [journal.open_store(), journal.open_store()];
        put_record(&stores[0], 1, build_value(1)).await;
        fs::remove_file(journal.directory.join(name)).unwrap();
        put_record(&stores[0], 2, build_value(2)).await;
        for store in [&stores[1], &journal.open_store()] {
            let values = store.get(&[1, 2].map(build_key)).await.unwrap();
            assert_eq!(values, [Some(build_value(1)), Some(build_value(2))], "{name}");
        }
    }
}

#[tokio::test]
async fn corrupt_page_loses_only_its_own_records() {
    let page_bytes = 4096;
    let source = JournalDirectory::new();
    let records: Vec<_> = (0..400).map(|n| (build_key(n), build_value(n))).collect();
    source.open_store().put(&records).await.unwrap();
    source.open_checkpointed_database();
    let clean_content = fs::read(&source.path).unwrap();
    let keys: Vec<_> = records.iter().map(|(key, _)| *key).collect();

    for page_index in 0..clean_content.len() / page_bytes {
        let mut content = clean_content.clone();
        // The first 100 bytes are the header that identifies the file as a journal.
        content[(page_index * page_bytes).max(100)..(page_index + 1) * page_bytes].fill(0xff);
        let journal = JournalDirectory::new();
        journal.write_file("journal", &content);
        let store = journal.open_store();
        let values = store.get(&keys).await.unwrap();
        for (value, (_, expected)) in values.iter().zip(&records) {
            assert!(value.as_ref().is_none_or(|value| value == expected));
        }
        // Pages 0 and 1 are the schema and the root of the table, which every row depends on.
        let hit_count = values.iter().flatten().count();
        assert!(page_index < 2 || hit_count >= 350, "page {page_index}: {hit_count} hits");
        put_record(&store, 1000, build_value(1000)).await;
        assert_eq!(get_record(&journal.open_store(), 1000).await, Some(build_value(1000)));
    }
}

/// The test runs itself as the writer, which prints each record's number after its write.
#[tokio::test]
async fn completed_writes_survive_sigkill() {
    const WRITER_PATH_VARIABLE: &str = "TOOLGATE_TEST_WRITER";
    if let Some(path) = std::env::var_os(WRITER_PATH_VARIABLE) {
        let store = FileStore::open(path, 64 << 20, DEFAULT_TTL).unwrap();
        for n in 0..20_000 {
            put_record(&store, n, build_value(n)).await;
            eprintln!("{n}");
        }
        // Stay alive, so that the process ends by the signal even if the reader is slow.
        tokio::time::sleep(Duration::from_secs(60)).await;
        return;
    }
    let journal = JournalDirectory::new();
    let reader = journal.open_store();
    let mut writer = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "file::completed_writes_survive_sigkill", "--nocapture"])
        .env(WRITER_PATH_VARIABLE, &journal.path)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(writer.stderr.take().unwrap()).lines();
    let mut last_number = 0;
    for n in lines.filter_map(|line| line.ok()?.parse().ok()) {
        assert_eq!(get_record(&reader, n).await, Some(build_value(n)));
        if n == 200 {
            writer.kill().unwrap();
        }
        last_number = n;
    }
    assert!(!writer.wait().unwrap().success());
    assert!(last_number >= 200);
    let keys: Vec<_> = (0..=last_number).map(build_key).collect();
    let expected: Vec<_> = (0..=last_number).map(|n| Some(build_value(n))).collect();
    assert_eq!(journal.open_store().get(&keys).await.unwrap(), expected);
}
