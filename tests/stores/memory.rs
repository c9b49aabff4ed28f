//! Tests of `MemoryStore`.

use std::sync::Arc;
use std::time::Duration;

use tower_toolgate::store::{DEFAULT_TTL, MemoryStore};

use crate::conformance::StorePair;
use crate::helpers::assert_lru_eviction;

fn open_pair(ttl: Duration) -> StorePair {
    let store = Arc::new(MemoryStore::new(64 << 20, ttl));
    StorePair { first: store.clone(), second: store, _backend: Box::new(()) }
}

conformance_tests!(open_pair);

#[tokio::test]
async fn least_recently_used_records_are_evicted() {
    assert_lru_eviction(&MemoryStore::new(64 << 10, DEFAULT_TTL), 64 << 10, || ()).await;
}
