//! Truncates text at character boundaries.

/// Returns the longest prefix of `text` that has at most `max_bytes` bytes.
pub(super) fn truncate_text(text: &str, max_bytes: usize) -> &str {
    text.split_at(text.floor_char_boundary(max_bytes)).0
}

/// Truncates `text` to `max_bytes`, and appends an ellipsis if anything was removed.
pub(super) fn truncate_with_ellipsis(text: &str, max_bytes: usize) -> String {
    let ellipsis = if text.len() > max_bytes { "…" } else { "" };
    format!("{}{ellipsis}", truncate_text(text, max_bytes))
}
