//! Runs the binary in a temporary directory, against loopback servers.

mod directory;
mod gateway;
mod servers;

use std::time::Duration;

use bytes::Bytes;
use http::Response;

pub use directory::TestDirectory;
pub use gateway::{BaseUrl, Gateway};
pub use servers::*;

use crate::support::{Client, Endpoint, catalog};

pub const GET_ISSUE: &str = "mcp__tracker__get_issue";
pub const DELETE_ISSUE: &str = "mcp__tracker__delete_issue";
pub const DENY: &str = "[policy]\ndeny = [\"*_delete_*\"]\n";

/// Returns a non-streaming client with 45 tools, for a model without hosted search.
pub fn create_client(endpoint: Endpoint) -> Client {
    let client = Client::new(endpoint, false, catalog::with_core(40));
    Client { model: endpoint.legacy_model().into(), ..client }
}

pub fn create_streaming_client(endpoint: Endpoint) -> Client {
    Client { stream: true, ..create_client(endpoint) }
}

/// Returns a prompt that makes the simulated model load `tool` and call it.
pub fn format_call(tool: &str) -> String {
    format!(r#"sim: call {tool} {{"id":"7"}}"#)
}

/// Returns a prompt that makes the simulated model call `tool` without loading it.
pub fn format_unloaded_call(tool: &str) -> String {
    format!(r#"sim: call_unloaded {tool} {{"id":"7"}}"#)
}

pub fn get_body_text(response: &Response<Bytes>) -> String {
    String::from_utf8_lossy(response.body()).into()
}

/// Polls `condition` for about 30 seconds, and returns whether it became true.
pub async fn wait_until(mut condition: impl AsyncFnMut() -> bool) -> bool {
    for _ in 0..3000 {
        if condition().await {
            return true;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    false
}

#[track_caller]
pub fn assert_contains(text: &str, substrings: &[&str]) {
    for substring in substrings {
        assert!(text.contains(substring), "no {substring:?} in:\n{text}");
    }
}
