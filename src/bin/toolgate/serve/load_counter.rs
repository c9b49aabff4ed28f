//! Counts the connections of a worker, or the streams of an HTTP client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Default)]
pub(super) struct LoadCounter(Arc<AtomicUsize>);

/// Decrements its [`LoadCounter`] when dropped.
pub(super) struct LoadGuard(Arc<AtomicUsize>);

impl LoadCounter {
    pub(super) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    #[must_use]
    pub(super) fn increment(&self) -> LoadGuard {
        self.0.fetch_add(1, Ordering::Relaxed);
        LoadGuard(self.0.clone())
    }
}

impl Drop for LoadGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
