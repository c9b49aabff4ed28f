//! The canonical form of message content, for history digests.
//!
//! Journal records are stored under those digests, so the output must never change.

use crate::json::{Object, write_canonical};

/// Members that hold a cache marker. Clients move them between requests.
pub(crate) const CACHE_MARKER_KEYS: &[&str] = &["cache_control"];

/// Appends the canonical form of a JSON string or block list to `output`. A string and a single
/// text block have the same form, and cache markers are omitted.
pub(crate) fn canonicalize_content(content_json: &str, output: &mut Vec<u8>) {
    if content_json.starts_with('[')
        && let Ok(blocks) = Object::parse_list(content_json)
    {
        for block in blocks.iter().filter(|block| !block.has("cachePoint")) {
            write_canonical(block.get("text").unwrap_or(block.raw()), CACHE_MARKER_KEYS, output);
        }
    } else {
        write_canonical(content_json, &[], output);
    }
}
