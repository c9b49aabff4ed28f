//! Encryption in front of a host's own store.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::cipher::RecordCipher;
use super::interface::{Key, Store, StoreError, StoreFuture, check_result_count};

/// Encrypts records and replaces their keys by one-way hashes before they reach another store.
///
/// The layer applies it to each store whose [`Store::needs_sealing`] is `true`. Construct one
/// yourself only to add a secret:
///
/// ```
/// # use tower_toolgate::store::{MemoryStore, SealedStore};
/// # let host_store = MemoryStore::default();
/// let store = SealedStore::new(host_store).with_secret(b"shared by all replicas");
/// ```
///
/// # Unencrypted records
///
/// Version 0.1 wrote plaintext under the original keys. If a lookup finds no record that was
/// encrypted from the start, its missing keys are looked up again in their original form, and the
/// hits are copied to encrypted records. The inner store sees an original key only in that second
/// lookup. Without a secret, a store that logs those keys could decrypt a record that is later
/// written under one of them.
pub struct SealedStore<S> {
    inner: S,
    cipher: RecordCipher,
}

/// How a record came to be encrypted. It is stored as the last byte of the plaintext.
#[derive(Clone, Copy)]
enum Origin {
    Written = 0,
    /// Copied from an unencrypted record. A conversation that shares this turn can have more.
    Migrated = 1,
}

impl<S: Store> SealedStore<S> {
    /// Wraps `inner`.
    pub fn new(inner: S) -> Self {
        Self { inner, cipher: RecordCipher::new(&[]) }
    }

    /// Adds `secret` to the key derivation. Without one, someone who can read the store and guess a
    /// whole conversation can decrypt its records. All replicas need the same secret.
    #[must_use]
    pub fn with_secret(self, secret: &[u8]) -> Self {
        Self { cipher: RecordCipher::new(secret), ..self }
    }

    /// Returns `store`, wrapped if it [needs sealing](Store::needs_sealing).
    pub fn wrap_if_needed(store: S) -> Arc<dyn Store> {
        if store.needs_sealing() { Arc::new(Self::new(store)) } else { Arc::new(store) }
    }

    fn derive_storage_key(&self, key: &Key) -> Key {
        Key(self.cipher.derive_name(key).into())
    }

    fn seal_record(&self, key: &Key, value: &[u8], origin: Origin) -> (Key, Bytes) {
        let plaintext = [value, &[origin as u8]].concat();
        (self.derive_storage_key(key), self.cipher.encrypt(key, &plaintext).into())
    }

    async fn get_from_inner(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>, StoreError> {
        let values = self.inner.get(keys).await?;
        check_result_count(values.len(), keys.len())?;
        Ok(values)
    }

    /// Fills each `None` in `values` for which the inner store has an unencrypted record.
    async fn migrate_unencrypted(
        &self,
        keys: &[Key],
        values: &mut [Option<Bytes>],
    ) -> Result<(), StoreError> {
        let misses: Vec<_> = keys.iter().zip(values).filter(|(_, value)| value.is_none()).collect();
        if misses.is_empty() {
            return Ok(());
        }
        let missing_keys: Vec<_> = misses.iter().map(|(key, _)| **key).collect();
        let plaintexts = self.get_from_inner(&missing_keys).await?;
        let mut migrated_records = Vec::new();
        for ((key, value), plaintext) in misses.into_iter().zip(plaintexts) {
            if let Some(plaintext) = plaintext {
                migrated_records.push(self.seal_record(key, &plaintext, Origin::Migrated));
                *value = Some(plaintext);
            }
        }
        if !migrated_records.is_empty()
            && let Err(error) = self.inner.put(&migrated_records).await
        {
            tracing::warn!(%error, "cannot write encrypted copies of unencrypted journal records");
        }
        Ok(())
    }
}

impl<S: Store> Store for SealedStore<S> {
    fn get<'a>(&'a self, keys: &'a [Key]) -> StoreFuture<'a, Vec<Option<Bytes>>> {
        Box::pin(async move {
            let storage_keys: Vec<_> =
                keys.iter().map(|key| self.derive_storage_key(key)).collect();
            let mut values = self.get_from_inner(&storage_keys).await?;
            let mut has_written_record = false;
            for (key, value) in keys.iter().zip(&mut values) {
                let plaintext = value.take().and_then(|sealed| self.cipher.decrypt(key, &sealed));
                if let Some(plaintext) = plaintext
                    && let Some((&origin, content)) = plaintext.split_last()
                {
                    has_written_record |= origin == Origin::Written as u8;
                    *value = Some(plaintext.slice_ref(content));
                }
            }
            // The request that wrote such a record had already migrated the earlier turns.
            if !has_written_record {
                self.migrate_unencrypted(keys, &mut values).await?;
            }
            Ok(values)
        })
    }

    fn put<'a>(&'a self, records: &'a [(Key, Bytes)]) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let sealed_records: Vec<_> = records
                .iter()
                .map(|(key, value)| self.seal_record(key, value, Origin::Written))
                .collect();
            self.inner.put(&sealed_records).await
        })
    }

    fn needs_sealing(&self) -> bool {
        false
    }

    fn clear_cache(&self) {
        self.inner.clear_cache();
    }
}

impl<S> fmt::Debug for SealedStore<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SealedStore").finish_non_exhaustive()
    }
}
