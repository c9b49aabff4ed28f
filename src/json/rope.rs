//! An output buffer that references long input slices instead of copying them.

use bytes::Bytes;

/// Minimum length of a shared slice. Copying a shorter one is cheaper than sending another chunk.
pub(crate) const MIN_SHARED_BYTES: usize = 4096;

/// A byte sequence stored as shared `chunks` followed by an owned `tail`.
#[derive(Debug, Default, Clone)]
pub(crate) struct Rope {
    chunks: Vec<Bytes>,
    tail: Vec<u8>,
}

impl Rope {
    pub(crate) fn push(&mut self, text: &str) {
        if self.tail.is_empty() {
            self.tail.reserve(256);
        }
        self.tail.extend_from_slice(text.as_bytes());
    }

    /// Appends `slice`, without copying it if it is long and lies within `owner`.
    pub(crate) fn push_shared(&mut self, owner: &Bytes, slice: &[u8]) {
        let inner = slice.as_ptr_range();
        let outer = owner.as_ptr_range();
        if slice.len() >= MIN_SHARED_BYTES && outer.start <= inner.start && inner.end <= outer.end {
            self.flush_tail();
            self.chunks.push(owner.slice_ref(slice));
        } else {
            self.tail.extend_from_slice(slice);
        }
    }

    pub(crate) fn append(&mut self, other: &Rope) {
        for chunk in &other.chunks {
            self.push_shared(chunk, chunk);
        }
        self.tail.extend_from_slice(&other.tail);
    }

    pub(crate) fn len(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.tail.is_empty()
    }

    /// Converts `tail` to a chunk, so that [`Self::append`] can share it without a copy.
    pub(crate) fn flush(&mut self) -> &Self {
        self.flush_tail();
        self
    }

    pub(crate) fn into_chunks(mut self) -> Vec<Bytes> {
        self.flush_tail();
        self.chunks
    }

    fn flush_tail(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push(std::mem::take(&mut self.tail).into());
        }
    }
}

impl From<String> for Rope {
    fn from(text: String) -> Self {
        Self { chunks: Vec::new(), tail: text.into_bytes() }
    }
}

impl From<Bytes> for Rope {
    fn from(bytes: Bytes) -> Self {
        Self { chunks: vec![bytes], tail: Vec::new() }
    }
}
