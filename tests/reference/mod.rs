//! An independent implementation of the policy, and checks of the layer against it.
//!
//! The tests run these checks on seeded input, and the fuzz targets on the fuzzer's input. The
//! checks use the layer's public API, and parse its output with the test client or `serde_json`.
#![allow(dead_code, reason = "the tests and the fuzz targets use different parts")]

#[cfg(feature = "agent-rules")]
pub mod agent_rules;
pub mod case;
#[cfg(feature = "agent-rules")]
pub mod command;
pub mod exchange;
pub mod foreign;
pub mod google_reply;
#[cfg(feature = "inline")]
pub mod inline_schema;
#[cfg(feature = "file-store")]
pub mod journal_file;
pub mod model;
pub mod oracle;
pub mod reply;
pub mod request;
pub mod rewrite;

use arbitrary::{Result, Unstructured};
use bytes::Bytes;

/// Returns `true` with probability `1 / denominator`, and `false` once `input` is exhausted.
pub fn one_in(input: &mut Unstructured<'_>, denominator: u8) -> Result<bool> {
    Ok(!input.ratio(denominator - 1, denominator)?)
}

/// Generates a list whose length is in `lengths`.
pub fn generate_list<'a, T>(
    input: &mut Unstructured<'a>,
    lengths: std::ops::RangeInclusive<u8>,
    mut generate_item: impl FnMut(&mut Unstructured<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    (0..input.int_in_range(lengths)?).map(|_| generate_item(input)).collect()
}

/// Asserts that `filter_reply` gives the same output for a whole reply and for one in chunks of
/// `chunk_size` bytes, and returns both outputs.
pub fn assert_chunk_independence(
    filter_reply: impl Fn(usize) -> Bytes,
    chunk_size: usize,
) -> [Bytes; 2] {
    let message = "P7: chunk boundaries changed the result";
    let whole = filter_reply(usize::MAX);
    let chunked = filter_reply(chunk_size);
    // A call without an id gets a random one of a fixed length, so no two runs are equal.
    if whole != chunked && whole != filter_reply(usize::MAX) {
        assert_eq!(whole.len(), chunked.len(), "{message}: {whole:?} {chunked:?}");
    } else {
        assert_eq!(whole, chunked, "{message}");
    }
    [whole, chunked]
}

/// Splits fuzzer input into its first line, which selects options, and the remaining payload.
pub fn split_options(bytes: &[u8]) -> (Unstructured<'_>, &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let options = Unstructured::new(parts.next().unwrap_or_default());
    (options, parts.next().unwrap_or_default())
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: tokio::runtime::Runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    }
    RUNTIME.with(|runtime| runtime.block_on(future))
}
