//! Tests of the file formats that `FileStore` opens, imports and refuses.
//!
//! Each fixture holds records 1 and 2 and a conflict on record 3, sealed with the secret "golden".

use std::io::ErrorKind;
use std::ops::Range;
use std::time::Duration;
use std::{fs, thread};

use bytes::Bytes;
use tower_toolgate::store::{DEFAULT_TTL, FileStore, Store};

use crate::helpers::*;

const FIXTURE_V1: &[u8] = include_bytes!("../fixtures/journal-v1");
const FIXTURE_V2: &[u8] = include_bytes!("../fixtures/journal-v2");
const V1_SIGNATURE: &[u8] = b"toolgate journal 1\n";

async fn read_fixture_records(journal: &JournalDirectory) -> Vec<Option<Bytes>> {
    let store = FileStore::open(&journal.path, 1 << 20, Duration::MAX).unwrap();
    store.with_secret(b"golden").get(&[1, 2, 3].map(build_key)).await.unwrap()
}

fn get_expected_fixture_records() -> [Option<Bytes>; 3] {
    [Some(build_value(1)), Some(build_value(2)), None]
}

/// Returns the version 1 frames of the records in `numbers`, written `age` ago.
async fn encode_v1_frames(numbers: Range<u32>, age: Duration) -> Vec<Vec<u8>> {
    let journal = JournalDirectory::new();
    let records: Vec<_> = numbers.map(|n| (build_key(n), build_value(n))).collect();
    journal.open_store().put(&records).await.unwrap();
    let database = journal.open_checkpointed_database();
    let mut statement = database.prepare("SELECT id, name, sealed FROM records").unwrap();
    let frames = statement.query_map([], |row| {
        let time_millis = row.get::<_, i64>("id")? / 1000 - age.as_millis() as i64;
        let name: i64 = row.get("name")?;
        let sealed: Vec<u8> = row.get("sealed")?;
        let length = (sealed.len() as u32).to_le_bytes();
        let body = [&length[..], &name.to_le_bytes(), &time_millis.to_le_bytes(), &sealed].concat();
        Ok([&b"\xf7tg\x01"[..], &crc32fast::hash(&body).to_le_bytes(), &body].concat())
    });
    frames.unwrap().map(Result::unwrap).collect()
}

async fn encode_v1_file(numbers: Range<u32>) -> Vec<u8> {
    [V1_SIGNATURE, &encode_v1_frames(numbers, Duration::ZERO).await.concat()].concat()
}

async fn assert_has_records(store: &FileStore, numbers: Range<u32>) {
    let keys: Vec<_> = numbers.clone().map(build_key).collect();
    let expected: Vec<_> = numbers.map(|n| Some(build_value(n))).collect();
    assert_eq!(store.get(&keys).await.unwrap(), expected);
}

#[tokio::test]
async fn fixtures_of_every_version_open() {
    for (name, content) in
        [("journal", FIXTURE_V1), ("journal.old", FIXTURE_V1), ("journal", FIXTURE_V2)]
    {
        let journal = JournalDirectory::new();
        journal.write_file(name, content);
        // The second iteration opens the result of the import.
        for _ in 0..2 {
            assert_eq!(read_fixture_records(&journal).await, get_expected_fixture_records());
        }
    }
}

#[tokio::test]
async fn concurrent_opens_import_both_v1_files_once() {
    let journal = JournalDirectory::new();
    journal.write_file("journal.old", &encode_v1_file(0..600).await);
    journal.write_file("journal", &encode_v1_file(500..1000).await);
    let stores = thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| journal.open_store()));
        threads.map(|thread| thread.join().unwrap())
    });
    for (number, store) in (1000..).zip(&stores) {
        put_record(store, number, build_value(number)).await;
    }
    for store in &stores {
        assert_has_records(store, 0..1004).await;
    }
    assert_eq!(journal.list_files().len(), 3, "{:?}", journal.list_files());
}

#[tokio::test]
async fn interrupted_import_completes_at_the_next_open() {
    let journal = JournalDirectory::new();
    let old_content = encode_v1_file(0..5).await;

    // The state after a crash before the rename.
    journal.write_file("journal.old", &old_content);
    journal.write_file("journal", &encode_v1_file(5..10).await);
    journal.write_file("journal-import", &FIXTURE_V2[..700]);
    assert_has_records(&journal.open_store(), 0..10).await;

    // The state after a crash between the rename and the removal of `journal.old`.
    journal.write_file("journal.old", &old_content);
    assert_has_records(&journal.open_store(), 0..10).await;
    assert_eq!(journal.list_files().len(), 3, "{:?}", journal.list_files());
}

#[tokio::test]
async fn import_preserves_record_age() {
    let journal = JournalDirectory::new();
    let expired_frames = encode_v1_frames(0..1, DEFAULT_TTL * 2).await.concat();
    let live_frames = encode_v1_frames(1..2, DEFAULT_TTL / 2).await.concat();
    journal.write_file("journal", &[V1_SIGNATURE, &expired_frames, &live_frames].concat());
    let values = journal.open_store().get(&[0, 1].map(build_key)).await.unwrap();
    assert_eq!(values, [None, Some(build_value(1))]);
}

#[tokio::test]
async fn import_skips_only_the_corrupt_frame() {
    let [first, second, third] = encode_v1_frames(0..3, Duration::ZERO).await.try_into().unwrap();
    for offset in 0..second.len() {
        let mut flipped = second.clone();
        flipped[offset] ^= 0x10;
        let truncated = &second[..offset];
        for parts in [
            [V1_SIGNATURE, &first, &flipped, &third],
            [V1_SIGNATURE, &first, truncated, &third],
            [V1_SIGNATURE, &first, &third, truncated],
        ] {
            // The next frame's first byte can complete a frame that lacks only its last byte.
            if parts[2..].concat().starts_with(&second) {
                continue;
            }
            let journal = JournalDirectory::new();
            journal.write_file("journal", &parts.concat());
            let values = journal.open_store().get(&[0, 1, 2].map(build_key)).await.unwrap();
            assert_eq!(values, [Some(build_value(0)), None, Some(build_value(2))], "at {offset}");
        }
    }
}

#[test]
fn unrecognized_file_is_refused_and_unmodified() {
    let mut newer_version = FIXTURE_V2.to_vec();
    newer_version[63] += 1;
    let mut other_application = FIXTURE_V2.to_vec();
    other_application[68..72].fill(0);
    for content in [b"notes".to_vec(), newer_version, other_application] {
        let journal = JournalDirectory::new();
        journal.write_file("journal", &content);
        let error = FileStore::open(&journal.path, 1 << 20, DEFAULT_TTL).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        assert_eq!(fs::read(&journal.path).unwrap(), content);
        assert_eq!(journal.list_files().len(), 1);
    }
}

#[test]
fn unrelated_old_file_is_unmodified() {
    let journal = JournalDirectory::new();
    journal.write_file("journal.old", b"notes");
    journal.open_store();
    assert_eq!(fs::read(journal.directory.join("journal.old")).unwrap(), b"notes");
}
