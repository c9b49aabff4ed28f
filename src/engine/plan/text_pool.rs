//! Stores once the text that the serialized tool lists of several plans have in common.
//!
//! Callers with different grants get lists that differ in a few tools. The pool changes only where
//! a list's bytes are stored: a shared range is used only if it equals the text that it replaces.

use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use foldhash::HashMap;

use crate::json::{MIN_SHARED_BYTES, Rope};

/// The text between two objects of a JSON array. A shared range can start there.
const ANCHOR: &[u8] = b"},{";
/// The number of bytes from an anchor by which pooled text is looked up.
const KEY_BYTES: usize = 128;
/// The granularity at which pooled text is compared.
const BLOCK_BYTES: usize = 64;

#[derive(Debug)]
pub(super) struct TextPool(Mutex<PooledText>);

#[derive(Debug)]
struct PooledText {
    /// Maps the text at an anchor to the rest of the buffer that contains it.
    suffixes_by_key: HashMap<Bytes, Bytes>,
    remaining_bytes: usize,
}

/// The result of [`TextPool::deduplicate`].
#[derive(Debug, Default)]
pub(super) struct DeduplicatedText {
    pub(super) rope: Rope,
    /// The number of bytes of `rope` that were already in the pool.
    pub(super) shared_bytes: usize,
}

impl TextPool {
    pub(super) fn new(capacity_bytes: usize) -> Self {
        let suffixes_by_key = HashMap::default();
        Self(Mutex::new(PooledText { suffixes_by_key, remaining_bytes: capacity_bytes }))
    }

    /// Returns a rope with the bytes of `text`, and adds its new parts to the pool.
    pub(super) fn deduplicate_text(&self, text: Bytes) -> DeduplicatedText {
        let mut pool = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut output = DeduplicatedText::default();
        let mut remaining = text.clone();
        while let Some((offset, shared)) = pool.find_shared_range(&remaining) {
            // Copy, because a slice would keep all of `text` allocated.
            let unshared = Bytes::copy_from_slice(&remaining.split_to(offset));
            pool.append_unshared(unshared, &mut output.rope);
            output.rope.push_shared(&shared, &shared);
            output.shared_bytes += shared.len();
            remaining = remaining.slice(shared.len()..);
        }
        if remaining.len() < text.len() {
            remaining = Bytes::copy_from_slice(&remaining);
        }
        pool.append_unshared(remaining, &mut output.rope);
        output.rope.flush();
        output
    }
}

impl PooledText {
    /// Returns the first offset in `text` at which enough pooled text starts, and that pooled text.
    fn find_shared_range(&self, text: &[u8]) -> Option<(usize, Bytes)> {
        if self.suffixes_by_key.is_empty() {
            return None;
        }
        iter_anchors(text).find_map(|offset| {
            let suffix = text.get(offset..)?;
            let pooled = self.suffixes_by_key.get(suffix.get(..KEY_BYTES)?)?;
            let blocks = suffix.as_chunks::<BLOCK_BYTES>().0.iter().zip(pooled.as_chunks().0);
            let equal_bytes =
                blocks.take_while(|(left, right)| left == right).count() * BLOCK_BYTES;
            (equal_bytes >= MIN_SHARED_BYTES).then(|| (offset, pooled.slice(..equal_bytes)))
        })
    }

    /// Appends `buffer` to `rope`, and to the pool if it fits and is long enough to be shared.
    fn append_unshared(&mut self, buffer: Bytes, rope: &mut Rope) {
        rope.push_shared(&buffer, &buffer);
        if !(MIN_SHARED_BYTES..=self.remaining_bytes).contains(&buffer.len()) {
            return;
        }
        self.remaining_bytes -= buffer.len();
        let last_offset = buffer.len() - MIN_SHARED_BYTES;
        for offset in iter_anchors(&buffer).take_while(|offset| *offset <= last_offset) {
            let suffix = buffer.slice(offset..);
            self.suffixes_by_key.entry(suffix.slice(..KEY_BYTES)).or_insert(suffix);
        }
    }
}

/// Returns 0, and the offset of each anchor that has no other within [`KEY_BYTES`] before it. That
/// distance bounds the number of lookups and of keys.
fn iter_anchors(text: &[u8]) -> impl Iterator<Item = usize> {
    let mut previous_offset = 0;
    let anchors = memchr::memmem::find_iter(text, ANCHOR).filter(move |offset| {
        offset - std::mem::replace(&mut previous_offset, *offset) >= KEY_BYTES
    });
    std::iter::once(0).chain(anchors)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_list(indexes: impl Iterator<Item = usize>) -> Bytes {
        let format_tool = |index| format!(r#"{{"name":"{}"}}"#, format!("{index} ").repeat(100));
        crate::json::build_array(indexes.map(format_tool)).into()
    }

    #[test]
    fn every_list_keeps_its_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for capacity_bytes in [0, 50_000, usize::MAX] {
            let pool = TextPool::new(capacity_bytes);
            for _ in 0..100 {
                let removal_odds = random.usize(2..100);
                let indexes = random.usize(..100)..random.usize(..300);
                let list = build_list(indexes.filter(|_| random.usize(..removal_odds) > 0));
                assert_eq!(pool.deduplicate_text(list.clone()).rope.into_chunks().concat(), list);
            }
        }
    }

    #[test]
    fn a_list_shares_the_text_of_several_earlier_lists() {
        let pool = TextPool::new(usize::MAX);
        assert_eq!(pool.deduplicate_text(build_list(100..300)).shared_bytes, 0);
        assert_eq!(pool.deduplicate_text(build_list(300..500)).shared_bytes, 0);
        let list = build_list((100..500).filter(|index| *index != 200));
        assert!(list.len() - pool.deduplicate_text(list.clone()).shared_bytes < 2000);
    }

    #[test]
    fn text_beyond_the_capacity_is_not_pooled() {
        let list = build_list(100..300);
        let pool = TextPool::new(list.len() - 1);
        pool.deduplicate_text(list.clone());
        assert_eq!(pool.deduplicate_text(list).shared_bytes, 0);
    }
}
