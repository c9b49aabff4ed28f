//! Encrypts records, so that read access to a store does not reveal conversation text.
//!
//! A record is encrypted under one value derived from its [`Key`] and stored under another. The
//! `Key`, a digest of the conversation, is never stored, so only a request that contains the
//! conversation can find or decrypt the record.

use bytes::Bytes;
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use super::interface::Key;

/// The first byte of a sealed record. The nonce, the ciphertext and the authentication tag follow.
const FORMAT_VERSION: u8 = 1;
const NONCE_BYTES: usize = 24;

/// One subkey for each purpose, all derived from the operator's secret, which may be empty.
#[derive(Clone)]
pub(super) struct RecordCipher {
    name_key: [u8; 32],
    nonce_key: [u8; 32],
    encryption_key: [u8; 32],
}

impl RecordCipher {
    pub(super) fn new(secret: &[u8]) -> Self {
        // These context strings are part of the stored format.
        Self {
            name_key: blake3::derive_key("tower-toolgate journal 1 name", secret),
            nonce_key: blake3::derive_key("tower-toolgate journal 1 nonce", secret),
            encryption_key: blake3::derive_key("tower-toolgate journal 1 cipher", secret),
        }
    }

    /// Derives a 64-bit storage name. Most lookups miss and cost only this hash, and SipHash is
    /// faster than BLAKE3 on 32 bytes. A collision is handled as a conflict, so it causes a miss.
    #[cfg(feature = "file-store")]
    pub(super) fn derive_short_name(&self, key: &Key) -> i64 {
        let hash_key = self.name_key.first_chunk().unwrap_or(&[0; 16]);
        siphasher::sip::SipHasher24::new_with_key(hash_key).hash(&key.0).cast_signed()
    }

    /// Derives a 256-bit storage name, for a store with an unbounded number of records.
    pub(super) fn derive_name(&self, key: &Key) -> blake3::Hash {
        blake3::keyed_hash(&self.name_key, &key.0)
    }

    /// Encrypts deterministically: the nonce is a keyed hash of `key` and `plaintext`. A store can
    /// therefore distinguish a repeated write from a conflict without decrypting.
    pub(super) fn encrypt(&self, key: &Key, plaintext: &[u8]) -> Vec<u8> {
        let mut nonce = [0; NONCE_BYTES];
        let mut hasher = blake3::Hasher::new_keyed(&self.nonce_key);
        hasher.update(&key.0).update(plaintext).finalize_xof().fill(&mut nonce);
        // Encryption fails only above 256 GiB, and an empty ciphertext then decrypts as a miss.
        let ciphertext = self.build_aead(key).encrypt(&nonce.into(), plaintext).unwrap_or_default();
        [&[FORMAT_VERSION][..], &nonce, &ciphertext].concat()
    }

    /// Returns the plaintext, or `None` if `sealed` is corrupt or empty (a conflict marker).
    pub(super) fn decrypt(&self, key: &Key, sealed: &[u8]) -> Option<Bytes> {
        let (&version, payload) = sealed.split_first()?;
        if version == FORMAT_VERSION
            && let Some((nonce, ciphertext)) = payload.split_first_chunk::<NONCE_BYTES>()
            && let Ok(plaintext) = self.build_aead(key).decrypt(nonce.into(), ciphertext)
        {
            return Some(plaintext.into());
        }
        tracing::warn!("a journal record failed authentication and is treated as a miss");
        None
    }

    fn build_aead(&self, key: &Key) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(blake3::keyed_hash(&self.encryption_key, &key.0).as_bytes().into())
    }
}
