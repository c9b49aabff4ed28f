//! BLAKE3 digests that identify content in caches and in the journal.

/// A BLAKE3 hash.
pub(crate) type Digest = [u8; 32];

/// Hashes a list of byte strings. Each is length-prefixed, so the boundaries affect the digest.
pub(crate) fn hash_parts<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        let part = part.as_ref();
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    hasher.finalize().into()
}

/// Extends the hash chain `previous` with `next`. This takes one compression, where [`hash_parts`]
/// would take two.
pub(crate) fn chain_digest(previous: &Digest, next: &Digest) -> Digest {
    blake3::keyed_hash(previous, next).into()
}
