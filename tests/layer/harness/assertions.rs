//! Assertions on upstream requests and client results.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use crate::support::json::{get_raw_items, get_raw_member};
use crate::support::{ClientError, RecordedRequest, Reply};

static CACHE_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    let member = r#""cache_control":\{[^{}]*\}"#;
    let cache_point = r#"\{"cachePoint":\{[^{}]*\}\}"#;
    Regex::new(&format!(",{member}|{member},|,{cache_point}")).unwrap()
});

/// Asserts that each request extends the previous one byte for byte, ignoring cache markers.
pub fn assert_append_only(requests: &[Arc<RecordedRequest>]) {
    for pair in requests.windows(2) {
        let [before, after] = [0, 1].map(|index| CACHE_MARKER.replace_all(pair[index].text(), ""));
        let request_index = pair[1].index;
        for key in ["tools", "toolConfig", "system", "instructions", "systemInstruction"] {
            let before = get_raw_member(&before, key);
            let after = get_raw_member(&after, key);
            assert_eq!(before, after, "request {request_index} changed `{key}`");
        }
        let before = get_raw_history(&before);
        let after = get_raw_history(&after);
        assert!(
            !before.is_empty() && after.len() > before.len(),
            "request {request_index} added nothing"
        );
        for (index, (before, after)) in before.iter().zip(&after).enumerate() {
            assert_eq!(before, after, "request {request_index} changed message {index}");
        }
    }
    assert_cache_kept(requests);
}

/// Asserts that each request reads everything that the previous one cached, and that the provider
/// drops no reasoning.
pub fn assert_cache_kept(requests: &[Arc<RecordedRequest>]) {
    assert!(requests.len() > 1, "expected at least two requests");
    for pair in requests.windows(2) {
        let before = &pair[0];
        let after = &pair[1];
        let (cached, _) = before.cached_tokens;
        let (_, read) = after.cached_tokens;
        assert_eq!(after.rejection, None);
        assert_eq!(after.dropped_reasoning, 0, "request {} lost reasoning", after.index);
        assert!(read >= cached, "request {} missed the cache", after.index);
    }
}

fn get_raw_history(body: &str) -> Vec<&str> {
    let list =
        ["messages", "input", "contents"].into_iter().find_map(|key| get_raw_member(body, key));
    get_raw_items(list.unwrap())
}

/// Returns a system prompt that exceeds the minimum cacheable length.
pub fn build_long_system_prompt() -> String {
    "Work in small steps, and check each. ".repeat(120)
}

pub fn assert_never_sent(requests: &[Arc<RecordedRequest>], text: &str) {
    for request in requests {
        assert!(!request.text().contains(text), "'{text}' was sent upstream in {}", request.text());
    }
}

/// Asserts that `result` is an error that a real client reports, unlike `ClientError::Truncated`.
/// Returns its text.
#[track_caller]
pub fn assert_error(result: Result<Reply, ClientError>) -> String {
    match result {
        Err(
            ClientError::Http(_, text) | ClientError::Stream(text) | ClientError::Transport(text),
        ) => text,
        other => panic!("expected an error, got {other:?}"),
    }
}
