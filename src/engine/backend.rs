//! Remembers for a limited time what a server supports.
//!
//! A model's name is only a hint: another gateway or a local server can answer under any name.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::{Cache, HeapSize};
use crate::digest::Digest;

/// How long an observation is used. A server can be upgraded or replaced at any time.
const OBSERVATION_TTL: Duration = Duration::from_secs(60 * 60);
const CAPACITY_BYTES: usize = 1 << 20;

/// Observations, keyed by the digest of a caller, an upstream host and a model.
pub(super) struct BackendCache<T>(Cache<Digest, Observation<T>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SearchSupport {
    Supported,
    Unsupported,
}

/// How a server that does not report usage in every stream can be made to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum UsageReporting {
    OnRequest,
    /// The server rejects the option that asks for usage.
    Unavailable,
}

struct Observation<T> {
    support: T,
    observed_at: Instant,
}

impl<T: Copy + Send + Sync> BackendCache<T> {
    pub(super) fn new() -> Self {
        Self(Cache::new(CAPACITY_BYTES))
    }

    pub(super) fn get(&self, backend: &Digest, now: Instant) -> Option<T> {
        let observation = self.0.get(backend)?;
        let age = now.saturating_duration_since(observation.observed_at);
        (age < OBSERVATION_TTL).then_some(observation.support)
    }

    pub(super) fn insert(&self, backend: Digest, support: T, now: Instant) {
        self.0.insert(backend, Arc::new(Observation { support, observed_at: now }));
    }
}

impl<T> HeapSize for Observation<T> {
    fn heap_size(&self) -> usize {
        128
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn observation_expires_after_its_ttl() {
        let cache = BackendCache::new();
        let backend = Digest::default();
        let start = Instant::now();
        cache.insert(backend, SearchSupport::Unsupported, start);
        let before_expiry = start + OBSERVATION_TTL - Duration::from_secs(1);
        assert_eq!(cache.get(&backend, before_expiry), Some(SearchSupport::Unsupported));
        assert_eq!(cache.get(&backend, start + OBSERVATION_TTL), None);
    }
}
