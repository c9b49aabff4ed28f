//! Tests of `SealedStore` in front of a host's own store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tower_toolgate::store::{Key, MemoryStore, SealedStore, Store, StoreFuture};

use crate::conformance::StorePair;
use crate::helpers::*;

/// A host's store that records everything that it receives.
#[derive(Default)]
struct HostStore {
    records: MemoryStore,
    received_bytes: Mutex<Vec<u8>>,
    lookup_count: Mutex<usize>,
}

impl Store for HostStore {
    fn get<'a>(&'a self, keys: &'a [Key]) -> StoreFuture<'a, Vec<Option<Bytes>>> {
        *self.lookup_count.lock().unwrap() += 1;
        self.received_bytes.lock().unwrap().extend(keys.iter().flat_map(|key| key.0));
        self.records.get(keys)
    }

    fn put<'a>(&'a self, records: &'a [(Key, Bytes)]) -> StoreFuture<'a, ()> {
        for (key, value) in records {
            self.received_bytes.lock().unwrap().extend(key.0.iter().chain(value));
        }
        self.records.put(records)
    }
}

fn open_pair(ttl: Duration) -> StorePair {
    let host_store = Arc::new(MemoryStore::new(64 << 20, ttl));
    let first = Arc::new(SealedStore::new(host_store.clone()));
    StorePair { first, second: Arc::new(SealedStore::new(host_store)), _backend: Box::new(()) }
}

conformance_tests!(open_pair);

#[tokio::test]
async fn host_store_receives_no_plaintext_and_no_original_key() {
    let host_store = Arc::new(HostStore::default());
    let store = SealedStore::wrap_if_needed(host_store.clone());
    put_record(&store, 1, build_value(1)).await;
    let values = store.get(&[0, 1, 2].map(build_key)).await.unwrap();
    assert_eq!(values, [None, Some(build_value(1)), None]);
    assert_eq!(*host_store.lookup_count.lock().unwrap(), 1);
    for number in 0..3 {
        assert_no_plaintext(&host_store.received_bytes.lock().unwrap(), number);
    }
}

#[tokio::test]
async fn built_in_store_is_not_wrapped_behind_a_trait_object() {
    let memory_store: Arc<dyn Store> = Arc::new(MemoryStore::default());
    put_record(&SealedStore::wrap_if_needed(memory_store.clone()), 1, build_value(1)).await;
    assert_eq!(get_record(&memory_store, 1).await, Some(build_value(1)));
    assert!(!SealedStore::wrap_if_needed(HostStore::default()).needs_sealing());
}

#[tokio::test]
async fn record_is_readable_only_with_its_secret() {
    let host_store = Arc::new(HostStore::default());
    let open_store = |secret: &[u8]| SealedStore::new(host_store.clone()).with_secret(secret);
    put_record(&open_store(b"one"), 1, build_value(1)).await;
    assert_eq!(get_record(&open_store(b"one"), 1).await, Some(build_value(1)));
    assert_eq!(get_record(&open_store(b"two"), 1).await, None);
}

#[tokio::test]
async fn unencrypted_records_are_found_and_migrated() {
    let host_store = Arc::new(HostStore::default());
    for number in [1, 2, 12] {
        put_record(&host_store, number, build_value(number)).await;
    }
    let store = SealedStore::wrap_if_needed(host_store.clone());
    let assert_found = async |numbers: &[u32]| {
        let keys: Vec<_> = numbers.iter().copied().chain([99]).map(build_key).collect();
        let expected: Vec<_> =
            numbers.iter().map(|&n| Some(build_value(n))).chain([None]).collect();
        assert_eq!(store.get(&keys).await.unwrap(), expected);
    };
    assert_found(&[1, 2]).await;

    put_record(&store, 3, build_value(3)).await;
    *host_store.lookup_count.lock().unwrap() = 0;
    assert_found(&[1, 2, 3]).await;
    assert_eq!(*host_store.lookup_count.lock().unwrap(), 1);

    // This conversation shares its first turn, which is already migrated.
    assert_found(&[1, 12]).await;
}

/// Hosts have stored records in this format, so a change requires a migration.
#[tokio::test]
async fn stored_format_is_stable() {
    let host_store = Arc::new(HostStore::default());
    put_record(&SealedStore::new(host_store.clone()), 1, build_value(1)).await;
    let digest = blake3::hash(&host_store.received_bytes.lock().unwrap());
    assert_eq!(
        digest.to_string(),
        "a3108b08ba6bb411b4c35c19cca616a77a0017afb11be80f19676f2b22b437a5"
    );
}
