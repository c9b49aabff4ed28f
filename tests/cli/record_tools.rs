//! `serve --record-tools`.

use http::Request;
use serde_json::{Value, json};

use crate::harness::*;
use crate::support::Endpoint;

const FLAGS: &str = "--record-tools tools.jsonl";

async fn post_json(gateway: &Gateway, path: &str, body: Value) {
    gateway.send(Request::post(path).body(body.to_string().into()).unwrap()).await;
}

/// Sends a request with the tool `name`, and waits until it and all earlier ones are recorded.
async fn record_tool(gateway: &Gateway, name: &str) -> String {
    post_json(gateway, "/v1/messages", json!({"messages": [], "tools": [{"name": name}]})).await;
    let is_recorded = async || gateway.directory.read("tools.jsonl").contains(name);
    assert!(wait_until(is_recorded).await);
    gateway.directory.read("tools.jsonl")
}

#[tokio::test]
async fn check_reads_the_tools_recorded_from_each_api() {
    let provider = RecordingUpstream::start().await;
    let config = format_upstream(&provider.url) + "[policy]\ndeny = ['*_delete_*', 'misspelled']";
    for endpoint in Endpoint::EACH_API {
        let gateway = TestDirectory::new().start_gateway(&config, FLAGS).await;
        let mut client = create_client(endpoint);
        client.add_user_message("PRIVATE");
        gateway.send(client.build_request()).await;
        assert!(!record_tool(&gateway, "last_tool").await.contains("PRIVATE"));
        let findings =
            gateway.directory.run_json("check --config toolgate.toml --tools tools.jsonl --json");
        let unmatched = findings["unmatched"].as_array().unwrap();
        assert_eq!(Vec::from_iter(unmatched.iter().map(|row| &row["rule"])), ["misspelled"]);
    }
}

#[tokio::test]
async fn definitions_are_recorded_once_across_restarts_without_secrets_or_malformed_entries() {
    let provider = RecordingUpstream::start().await;
    let directory = TestDirectory::new();
    let function = json!({"type": "function", "name": "run", "parameters": {}});
    let namespace = json!({"type": "namespace", "name": "mcp__db", "tools": [function]});
    let server = json!({"type": "mcp", "server_label": "remote", "authorization": "SECRET",
        "server_url": "https://me:SECRET@mcp.example/sse?key=SECRET", "headers": {"x-key": "SECRET"}});
    let responses_body = json!({
        "input": [{"type": "additional_tools", "role": "developer", "tools": [namespace]}],
        "tools": [server, 1, {"description": "no name"}],
    });
    let messages_body = json!({
        "mcp_servers": [{"type": "url", "name": "other", "url": "https://other.example/?SECRET",
             "authorization_token": "SECRET"}],
        "tools": [{"name": "Read"}, {"name": "Read", "cache_control": {"type": "ephemeral"}}],
    });
    for (last_tool, expected_line_count) in [("first_run", 5), ("second_run", 6)] {
        let gateway = directory.start_gateway(&format_upstream(&provider.url), FLAGS).await;
        post_json(&gateway, "/v1/responses", responses_body.clone()).await;
        post_json(&gateway, "/v1/messages", messages_body.clone()).await;
        let text = record_tool(&gateway, last_tool).await;
        assert_eq!(text.lines().count(), expected_line_count, "{text}");
        assert_contains(&text, &["mcp__db", "https://mcp.example/sse", "https://other.example/"]);
        assert!(!text.contains("SECRET"));
    }
    assert_contains(
        &directory.run_ok("verify --config toolgate.toml --tools tools.jsonl"),
        &["mcp__db__run"],
    );
}
