//! Reads a request body into memory, within the size limits.

use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;

use super::guard::RequestGuard;
use crate::engine::check_request_size;
use crate::escape::escape_truncated;
use crate::settings::Limits;
use crate::{Body, ErrorCode, Refusal};

/// The buffer grows by at most this factor at once, so that a large `Content-Length` alone cannot
/// take much memory. It is large because each growth copies the buffer on the async worker.
const MAX_GROWTH_FACTOR: usize = 8;
/// Up to this size, the buffer of a body of unknown length only doubles.
const MAX_DOUBLED_BYTES: usize = 2 << 20;
/// Other tasks run after this many bytes, even if more are ready.
const BYTES_PER_YIELD: usize = 2 << 20;

pub(super) async fn read_body(
    body: &mut Body,
    guard: &mut RequestGuard,
    limits: &Limits,
) -> Result<Bytes, Refusal> {
    check_request_size(get_remaining_size(body), limits)?;
    // A body that arrives in one chunk is not copied.
    let mut first_chunk = Bytes::new();
    let mut buffer = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            let cause = escape_truncated(&error.to_string());
            Refusal::new(
                ErrorCode::UnreadBody,
                format!("the request body is cut off or corrupt: {cause}"),
            )
        })?;
        let Ok(chunk) = frame.into_data() else {
            continue;
        };
        let byte_count = first_chunk.len() + buffer.len() + chunk.len();
        check_request_size(byte_count, limits)?;
        guard.reserve_bytes(byte_count)?;
        if byte_count == chunk.len() {
            first_chunk = chunk;
            continue;
        }
        if byte_count > buffer.capacity() {
            let expected_size = match body.size_hint().upper() {
                Some(_) => byte_count.saturating_add(get_remaining_size(body)),
                None if byte_count < MAX_DOUBLED_BYTES => byte_count,
                None => limits.request_bytes,
            };
            buffer.reserve(expected_size.min(byte_count * MAX_GROWTH_FACTOR) - buffer.len());
        }
        let previous_size = buffer.len();
        buffer.extend_from_slice(&std::mem::take(&mut first_chunk));
        buffer.extend_from_slice(&chunk);
        if byte_count / BYTES_PER_YIELD > previous_size / BYTES_PER_YIELD {
            tokio::task::yield_now().await;
        }
    }
    Ok(if buffer.is_empty() { first_chunk } else { buffer.into() })
}

fn get_remaining_size(body: &Body) -> usize {
    usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX)
}
