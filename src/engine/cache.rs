//! Concurrent caches with a capacity in bytes.

use std::any::{Any, TypeId};
use std::hash::Hash;
use std::sync::Arc;

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};

use crate::digest::Digest;

type Hasher = foldhash::fast::RandomState;

const ESTIMATED_ENTRY_COUNT: usize = 1024;

/// The size that a value is charged in a cache.
pub(crate) trait HeapSize {
    /// Returns the approximate number of bytes that the value keeps allocated.
    fn heap_size(&self) -> usize;
}

/// A set member is charged for its key and table slot.
impl HeapSize for () {
    fn heap_size(&self) -> usize {
        128
    }
}

/// A cache of values of one type.
pub(crate) struct Cache<K, V: ?Sized>(quick_cache::sync::Cache<K, Entry<V>, ByteWeighter, Hasher>);

impl<K: Hash + Eq, V: ?Sized> Cache<K, V> {
    pub(crate) fn new(capacity_bytes: usize) -> Self {
        let capacity = capacity_bytes as u64;
        // With several shards, each would be too small for a large catalog. Reads share the lock.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(ESTIMATED_ENTRY_COUNT)
            .weight_capacity(capacity)
            .build();
        let hasher = Hasher::default();
        let lifecycle = DefaultLifecycle::default();
        Self(match options {
            Ok(options) => {
                quick_cache::sync::Cache::with_options(options, ByteWeighter, hasher, lifecycle)
            }
            Err(_) => quick_cache::sync::Cache::with(
                ESTIMATED_ENTRY_COUNT,
                capacity,
                ByteWeighter,
                hasher,
                lifecycle,
            ),
        })
    }

    pub(crate) fn resize(&self, capacity_bytes: usize) {
        self.0.set_capacity(capacity_bytes as u64);
    }

    pub(crate) fn clear(&self) {
        self.0.clear();
    }

    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(key).map(|entry| entry.value)
    }

    /// Inserts `value` at its current size. Insert it again after it has grown.
    pub(crate) fn insert(&self, key: K, value: Arc<V>)
    where
        V: HeapSize,
    {
        let size_bytes = value.heap_size();
        self.0.insert(key, Entry { value, size_bytes });
    }
}

/// A cache in which values of different types share one capacity.
///
/// It suits values whose proportions depend on the traffic, such as plans and search indexes.
pub(crate) struct SharedCache<K = Digest>(Cache<(TypeId, K), dyn Any + Send + Sync>);

impl<K: Hash + Eq + Copy> SharedCache<K> {
    pub(crate) fn new(capacity_bytes: usize) -> Self {
        Self(Cache::new(capacity_bytes))
    }

    pub(crate) fn resize(&self, capacity_bytes: usize) {
        self.0.resize(capacity_bytes);
    }

    /// Returns whether a value of `size_bytes` would take less than half of the capacity.
    pub(crate) fn can_admit(&self, size_bytes: usize) -> bool {
        (size_bytes as u64) < self.0.0.capacity() / 2
    }

    pub(crate) fn remove_all<V: Any>(&self) {
        self.0.0.retain(|(type_id, _), _| *type_id != TypeId::of::<V>());
    }

    pub(crate) fn get<V: Any + Send + Sync>(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(&(TypeId::of::<V>(), *key))?.downcast().ok()
    }

    /// Inserts `value` at its current size. Insert it again after it has grown.
    pub(crate) fn insert<V: HeapSize + Any + Send + Sync>(&self, key: K, value: Arc<V>) {
        let size_bytes = value.heap_size();
        self.0.0.insert((TypeId::of::<V>(), key), Entry { value, size_bytes });
    }

    /// Returns the value under `key`, and calls `build` on a miss. Concurrent misses each build.
    pub(crate) fn get_or_insert_with<V: HeapSize + Any + Send + Sync>(
        &self,
        key: K,
        build: impl FnOnce() -> V,
    ) -> Arc<V> {
        self.get(&key).unwrap_or_else(|| {
            let value = Arc::new(build());
            self.insert(key, Arc::clone(&value));
            value
        })
    }

    #[cfg(test)]
    pub(crate) fn get_used_bytes(&self) -> usize {
        self.0.0.weight() as usize
    }
}

/// A value with its size at insertion, since `quick_cache` requires a constant weight.
struct Entry<V: ?Sized> {
    value: Arc<V>,
    size_bytes: usize,
}

impl<V: ?Sized> Clone for Entry<V> {
    fn clone(&self) -> Self {
        Self { value: Arc::clone(&self.value), size_bytes: self.size_bytes }
    }
}

#[derive(Clone)]
struct ByteWeighter;

impl<K, V: ?Sized> Weighter<K, Entry<V>> for ByteWeighter {
    fn weight(&self, _key: &K, entry: &Entry<V>) -> u64 {
        entry.size_bytes as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct SizedValue(usize);

    impl HeapSize for SizedValue {
        fn heap_size(&self) -> usize {
            self.0
        }
    }

    #[test]
    fn types_have_separate_keys_and_one_capacity() {
        let cache = SharedCache::new(1000);
        cache.insert([0; 32], Arc::new(()));
        assert!(cache.get::<SizedValue>(&[0; 32]).is_none());
        cache.insert([0; 32], Arc::new(SizedValue(300)));
        assert_eq!(cache.get_used_bytes(), 428);
        for index in 1..10 {
            cache.insert([index; 32], Arc::new(SizedValue(300)));
        }
        assert!(cache.get_used_bytes() <= 1000);
    }
}
