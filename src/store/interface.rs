//! The [`Store`] trait and the types in its signatures.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

/// The default time from a record's last use to its expiry.
pub const DEFAULT_TTL: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// A key-value store for journal records.
///
/// The layer wraps a host's implementation in a [`SealedStore`](super::SealedStore), so it receives
/// encrypted records.
pub trait Store: Send + Sync + 'static {
    /// Looks up `keys` and returns one result per key, in order.
    ///
    /// A request has keys for each assistant turn, often hundreds, and most are absent. A hit
    /// renews the record's expiry.
    fn get<'a>(&'a self, keys: &'a [Key]) -> StoreFuture<'a, Vec<Option<Bytes>>>;

    /// Writes `records`.
    ///
    /// Records are immutable. Writing the same bytes again is allowed. Different bytes under one
    /// key make that key a miss from then on, because a later request could continue either
    /// version.
    fn put<'a>(&'a self, records: &'a [(Key, Bytes)]) -> StoreFuture<'a, ()>;

    /// Returns whether the layer must encrypt records before it passes them to this store.
    ///
    /// The built-in stores return `false`, because they encrypt records themselves or keep them in
    /// process memory. A wrapper around another store can forward this method.
    fn needs_sealing(&self) -> bool {
        true
    }

    /// Frees any copies of records that the store keeps only for speed. No record may be lost.
    fn clear_cache(&self) {}
}

impl<S: Store + ?Sized> Store for Arc<S> {
    fn get<'a>(&'a self, keys: &'a [Key]) -> StoreFuture<'a, Vec<Option<Bytes>>> {
        S::get(self, keys)
    }

    fn put<'a>(&'a self, records: &'a [(Key, Bytes)]) -> StoreFuture<'a, ()> {
        S::put(self, records)
    }

    fn needs_sealing(&self) -> bool {
        S::needs_sealing(self)
    }

    fn clear_cache(&self) {
        S::clear_cache(self);
    }
}

/// A digest of an account and a conversation up to one reply.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Key(pub [u8; 32]);

/// The future that a [`Store`] method returns.
pub type StoreFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send + 'a>>;

/// A store could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StoreError(Box<dyn Error + Send + Sync>);

impl StoreError {
    /// Wraps an error or a message. `cause` is logged, so it must contain no record or password.
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

/// Checks that a backend returned one result per key.
pub(super) fn check_result_count(result_count: usize, key_count: usize) -> Result<(), StoreError> {
    if result_count != key_count {
        let message = format!("the store returned {result_count} results for {key_count} keys");
        return Err(StoreError::new(message));
    }
    Ok(())
}
