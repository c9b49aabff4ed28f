//! The id that joins a response to its audit records and its authorizer requests.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderName, HeaderValue};

const REQUEST_ID_HEADER: HeaderName = HeaderName::from_static("x-toolgate-request-id");
const HEX_DIGIT_COUNT: usize = 32;

/// A request extension. The gateway always generates it, so a caller cannot choose it.
#[derive(Clone, Copy)]
pub(super) struct RequestId([u8; HEX_DIGIT_COUNT]);

/// Hashes a counter with a random key, which needs no system call and reveals no request rate.
pub(super) struct RequestIdGenerator {
    key: [u8; blake3::KEY_LEN],
    counter: AtomicU64,
}

impl RequestId {
    pub(super) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    pub(super) fn insert_into(self, headers: &mut HeaderMap) {
        if let Ok(value) = HeaderValue::from_bytes(&self.0) {
            headers.insert(REQUEST_ID_HEADER, value);
        }
    }
}

impl RequestIdGenerator {
    pub(super) fn new() -> Result<Self> {
        let mut key = [0; blake3::KEY_LEN];
        getrandom::fill(&mut key).context("cannot read random bytes from the operating system")?;
        Ok(Self { key, counter: AtomicU64::new(0) })
    }

    pub(super) fn count_ids(&self) -> u64 {
        self.counter.load(Ordering::Relaxed)
    }

    pub(super) fn generate_id(&self) -> RequestId {
        let index = self.counter.fetch_add(1, Ordering::Relaxed);
        let hex = blake3::keyed_hash(&self.key, &index.to_le_bytes()).to_hex();
        RequestId(hex.as_bytes().first_chunk().copied().unwrap_or_default())
    }
}
