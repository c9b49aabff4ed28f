//! The behaviour that every store must have.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tower_toolgate::store::{DEFAULT_TTL, Store};

use crate::helpers::*;

/// Two handles to one store, as two replicas would have.
pub struct StorePair {
    pub first: Arc<dyn Store>,
    pub second: Arc<dyn Store>,
    /// The directory or server, which is removed when it is dropped.
    pub _backend: Box<dyn Send>,
}

/// Opens an empty store with the given TTL.
type OpenPair = fn(Duration) -> StorePair;

/// Defines every conformance test for the store that `$open` opens, with an optional attribute.
macro_rules! conformance_tests {
    ($(#[$attribute:meta])? $open:path) => {
        conformance_tests!($(#[$attribute])? $open => batch_results_are_in_key_order);
        conformance_tests!($(#[$attribute])? $open => arbitrary_bytes_round_trip);
        conformance_tests!($(#[$attribute])? $open => clearing_the_cache_loses_no_record);
        conformance_tests!($(#[$attribute])? $open => identical_write_is_idempotent);
        conformance_tests!($(#[$attribute])? $open => conflicting_writes_cause_a_permanent_miss);
        conformance_tests!($(#[$attribute])? $open => record_expires_unless_it_is_used);
        conformance_tests!($(#[$attribute])? $open => concurrent_conflicting_writes_cause_a_miss);
    };
    ($(#[$attribute:meta])? $open:path => $case:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])?
        async fn $case() {
            crate::conformance::$case($open).await;
        }
    };
}

pub async fn clearing_the_cache_loses_no_record(open_pair: OpenPair) {
    let stores = open_pair(DEFAULT_TTL);
    stores.first.put(&[(build_key(1), build_value(1))]).await.unwrap();
    stores.first.clear_cache();
    assert_eq!(stores.first.get(&[build_key(1)]).await.unwrap(), [Some(build_value(1))]);
}

pub async fn batch_results_are_in_key_order(open_pair: OpenPair) {
    let stores = open_pair(DEFAULT_TTL);
    assert!(stores.first.get(&[]).await.unwrap().is_empty());
    stores.first.put(&[]).await.unwrap();
    let records: Vec<_> = (0..9000).step_by(7).map(|n| (build_key(n), build_value(n))).collect();
    stores.first.put(&records).await.unwrap();

    let numbers = (0..9000).rev().chain([7, 7, 8]);
    let keys: Vec<_> = numbers.clone().map(build_key).collect();
    let expected: Vec<_> = numbers.map(|n| (n % 7 == 0).then(|| build_value(n))).collect();
    assert_eq!(stores.second.get(&keys).await.unwrap(), expected);
}

pub async fn arbitrary_bytes_round_trip(open_pair: OpenPair) {
    let stores = open_pair(DEFAULT_TTL);
    let mut rng = fastrand::Rng::with_seed(1);
    for length in [0, 1, 255, 40_000, 300_000] {
        let value: Bytes = (0..length).map(|_| rng.u8(..)).collect();
        put_record(&stores.first, length, value.clone()).await;
        assert_eq!(get_record(&stores.second, length).await, Some(value));
    }
}

pub async fn identical_write_is_idempotent(open_pair: OpenPair) {
    let stores = open_pair(DEFAULT_TTL);
    let record = (build_key(1), build_value(1));
    stores.first.put(&[record.clone(), record]).await.unwrap();
    put_record(&stores.second, 1, build_value(1)).await;
    assert_eq!(get_record(&stores.first, 1).await, Some(build_value(1)));
}

pub async fn conflicting_writes_cause_a_permanent_miss(open_pair: OpenPair) {
    let stores = open_pair(DEFAULT_TTL);
    put_record(&stores.first, 1, build_value(1)).await;
    assert_eq!(get_record(&stores.first, 1).await, Some(build_value(1)));
    for version in [2, 1, 2] {
        put_record(&stores.second, 1, build_value(version)).await;
        assert_eq!(get_record(&stores.first, 1).await, None);
        assert_eq!(get_record(&stores.second, 1).await, None);
    }
    let batch = [(2, 1), (2, 2), (3, 3)].map(|(key, value)| (build_key(key), build_value(value)));
    stores.first.put(&batch).await.unwrap();
    assert_eq!(get_record(&stores.first, 2).await, None);
    assert_eq!(get_record(&stores.second, 2).await, None);
    assert_eq!(get_record(&stores.second, 3).await, Some(build_value(3)));
}

pub async fn record_expires_unless_it_is_used(open_pair: OpenPair) {
    let ttl = Duration::from_secs(2);
    let stores = open_pair(ttl);
    stores.first.put(&[1, 2].map(|n| (build_key(n), build_value(n)))).await.unwrap();
    assert_eq!(get_record(&stores.second, 2).await, Some(build_value(2)));
    for _ in 0..12 {
        tokio::time::sleep(ttl / 10).await;
        assert_eq!(get_record(&stores.second, 1).await, Some(build_value(1)));
    }
    assert_eq!(get_record(&stores.first, 2).await, None);

    // An expired record does not conflict with a new one.
    put_record(&stores.first, 2, build_value(3)).await;
    assert_eq!(get_record(&stores.second, 2).await, Some(build_value(3)));
}

pub async fn concurrent_conflicting_writes_cause_a_miss(open_pair: OpenPair) {
    let stores = open_pair(DEFAULT_TTL);
    let spawn_writer = |store: Arc<dyn Store>, writer_id: u32| {
        tokio::spawn(async move {
            for n in 0..300 {
                put_record(&store, n, build_value(writer_id)).await;
                put_record(&store, writer_id + n, build_value(writer_id + n)).await;
            }
        })
    };
    let first_writer = spawn_writer(stores.first.clone(), 1000);
    let second_writer = spawn_writer(stores.second.clone(), 2000);
    tokio::try_join!(first_writer, second_writer).unwrap();
    for n in 0..300 {
        assert_eq!(get_record(&stores.first, n).await, None);
        assert_eq!(get_record(&stores.second, n).await, None);
        assert_eq!(get_record(&stores.first, 2000 + n).await, Some(build_value(2000 + n)));
        assert_eq!(get_record(&stores.second, 1000 + n).await, Some(build_value(1000 + n)));
    }
}
