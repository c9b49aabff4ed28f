//! Reads and writes the journal store. A failure or a timeout is logged, and counts as a miss.

use std::time::Duration;

use bytes::Bytes;

use super::runtime::with_timeout;
use crate::engine::JournalWrite;
use crate::store::{Key, Store, StoreFuture};

/// Returns the records under `keys`, or `None` if the store failed.
pub(super) async fn read_records(
    store: &dyn Store,
    keys: &[Key],
    timeout: Duration,
) -> Option<Vec<Option<Bytes>>> {
    if keys.is_empty() {
        return Some(Vec::new());
    }
    await_store(store.get(keys), timeout).await
}

/// Stores `write`, or returns `None` if the store failed.
pub(super) async fn write_records(
    store: &dyn Store,
    mut write: JournalWrite,
    timeout: Duration,
) -> Option<()> {
    let existing_records =
        read_records(store, write.shared_keys(), timeout).await.unwrap_or_default();
    write.skip_equivalent_records(&existing_records);
    if write.records().is_empty() {
        return Some(());
    }
    await_store(store.put(write.records()), timeout).await
}

async fn await_store<T>(operation: StoreFuture<'_, T>, timeout: Duration) -> Option<T> {
    match with_timeout(timeout, operation).await {
        Some(Ok(output)) => return Some(output),
        Some(Err(error)) => {
            tracing::warn!(%error, "the journal store failed; continuing without it")
        }
        None => tracing::warn!(?timeout, "the journal store timed out; continuing without it"),
    }
    None
}
