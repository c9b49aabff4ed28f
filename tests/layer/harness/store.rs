//! A journal store with fault injection.

use std::sync::Mutex;

use bytes::Bytes;
use tower_toolgate::store::{DEFAULT_TTL, Key, MemoryStore, Store, StoreError, StoreFuture};

/// A memory store that counts lookups and can be made to fail or hang.
pub struct TestStore {
    inner: MemoryStore,
    pub lookup_count: Mutex<usize>,
    pub state: Mutex<StoreState>,
}

#[derive(Debug, Clone, Copy)]
pub enum StoreState {
    Healthy,
    Failing,
    Hanging,
}

impl Default for TestStore {
    fn default() -> Self {
        let inner = MemoryStore::new(64 << 20, DEFAULT_TTL);
        Self { inner, lookup_count: Mutex::new(0), state: Mutex::new(StoreState::Healthy) }
    }
}

impl TestStore {
    fn with_fault<'a, T: 'a>(
        &self,
        operation: impl FnOnce() -> StoreFuture<'a, T>,
    ) -> StoreFuture<'a, T> {
        match *self.state.lock().unwrap() {
            StoreState::Healthy => operation(),
            StoreState::Failing => {
                Box::pin(async { Err(StoreError::new("injected store failure")) })
            }
            StoreState::Hanging => Box::pin(std::future::pending()),
        }
    }
}

impl Store for TestStore {
    fn get<'a>(&'a self, keys: &'a [Key]) -> StoreFuture<'a, Vec<Option<Bytes>>> {
        *self.lookup_count.lock().unwrap() += 1;
        self.with_fault(|| self.inner.get(keys))
    }

    fn put<'a>(&'a self, records: &'a [(Key, Bytes)]) -> StoreFuture<'a, ()> {
        self.with_fault(|| self.inner.put(records))
    }
}
