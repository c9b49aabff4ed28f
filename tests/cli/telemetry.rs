//! The audit log, the metrics and the logs.

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;
use crate::support::Endpoint;

/// A change that is incompatible with this fixture requires a new version of the log.
pub const GOLDEN: &str = include_str!("../fixtures/audit-v1.jsonl");

pub fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Replaces each value that depends on the clock, or on the text of the injected tools.
fn mask_volatile_fields(value: &mut Value) {
    const VOLATILE_FIELDS: [&str; 10] = [
        "time",
        "run",
        "added_us",
        "added_bytes",
        "request_bytes",
        "deferred_bytes",
        "input",
        "cache_read",
        "cache_write",
        "output",
    ];
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_volatile_fields),
        Value::Object(members) => {
            // The fixture predates this field, which has its own test.
            members.remove("request_id");
            for (key, member) in members {
                if VOLATILE_FIELDS.contains(&key.as_str()) {
                    *member = member.is_number().into();
                } else {
                    mask_volatile_fields(member);
                }
            }
        }
        _ => {}
    }
}

#[tokio::test]
async fn a_turn_is_recorded_in_the_audit_log_metrics_and_logs_without_its_content() {
    let (_, upstream) = start_simulator().await;
    let config = format!("{upstream}[accounts.ci]\nkey_env = \"KEY\"\ndeny = [\"{DELETE_ISSUE}\"]");
    let directory = TestDirectory::new().with_env("KEY", "dummy-key").with_env("RUST_LOG", "debug");
    let mut gateway = directory.start_gateway(&config, "--audit-log - --log-json").await;
    let prompt = format!(
        r#"PRIVATE sim: search zzzqqq sim: call_unloaded {DELETE_ISSUE} {{"id":"PRIVATE"}} {}"#,
        format_call(GET_ISSUE)
    );
    create_streaming_client(Endpoint::Chat).run_turn(&gateway.base_url(), &prompt).await.unwrap();
    gateway.get("/v1/models", &[("x-api-key", "dummy-key")]).await;
    gateway.get("/v1/models", &[]).await;

    for (series, value) in [
        (r#"toolgate_requests_total{api="chat",outcome="completed"}"#, 2.0),
        (r#"toolgate_tools_total{fate="deferred"}"#, 78.0),
        (r#"toolgate_rounds_total{kind="extra"}"#, 3.0),
        (r#"toolgate_calls_total{verdict="denied"}"#, 1.0),
        ("toolgate_empty_searches_total", 1.0),
        ("toolgate_journal_misses_total", 0.0),
        ("toolgate_added_seconds_count", 2.0),
    ] {
        assert_eq!(gateway.get_metric(series).await, value, "{series}");
    }
    let metrics = get_body_text(&gateway.get("/metrics", &[]).await);
    assert!(!metrics.contains("mcp__") && !metrics.contains("gpt"));
    gateway.send_signal("TERM");
    assert!(gateway.wait_for_exit().await.success());

    let audit = directory.read("stdout");
    let log = gateway.read_log();
    let mut written = Value::from(parse_lines(&audit));
    let mut golden = Value::from(parse_lines(GOLDEN));
    mask_volatile_fields(&mut written);
    mask_volatile_fields(&mut golden);
    assert_eq!(written, golden);
    assert!(parse_lines(&log).iter().all(|line| line["level"].is_string()));
    assert_contains(&log, &["gen_ai.request.model", "mcp.tools.index.discovered"]);
    for secret in ["PRIVATE", "zzzqqq", "dummy-key"] {
        assert!(!audit.contains(secret) && !log.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn the_first_record_after_a_partial_line_starts_on_a_new_line() {
    let provider = RecordingUpstream::start().await;
    let directory = TestDirectory::new();
    directory.write("audit", r#"{"v":1,"ti"#);
    let gateway =
        directory.start_gateway(&format_upstream(&provider.url), "--audit-log audit").await;
    gateway.get("/v1/models", &[]).await;
    assert!(wait_until(async || directory.read("audit").ends_with("}\n")).await);
    let audit = directory.read("audit");
    let (partial_line, rest) = audit.split_once('\n').unwrap();
    assert_eq!(partial_line, r#"{"v":1,"ti"#);
    assert_eq!(parse_lines(rest)[0]["outcome"], "not_inspected");
}

#[tokio::test]
async fn admin_listen_moves_health_and_metrics_off_the_main_listener() {
    let provider = RecordingUpstream::start().await;
    let config = format!("admin_listen = '127.0.0.1:0'\n{}", format_upstream(&provider.url));
    let gateway = TestDirectory::new().start_gateway(&config, "").await;
    let admin = BaseUrl(gateway.wait_for_logged_url("health and metrics at ").await);
    for (path, expected) in [("/healthz", "ok"), ("/metrics", "toolgate_store_fallback 0")] {
        assert_contains(&get_body_text(&admin.clone().get(path, &[]).await), &[expected]);
        assert_eq!(gateway.get(path, &[]).await.status(), 404);
    }
    assert_eq!(admin.get("/v1/models", &[]).await.status(), 404);
    assert!(provider.take_request().is_none());
}

#[tokio::test]
async fn a_blocked_log_pipe_does_not_stall_requests() {
    let provider = RecordingUpstream::start().await;
    let directory = TestDirectory::new().with_env("RUST_LOG", "info,toolgate::request=debug");
    directory.write("toolgate.toml", format!("threads = 1\n{}", format_upstream(&provider.url)));
    let mut command = directory.build_command("serve --config toolgate.toml --listen 127.0.0.1:0");
    command.stderr(Stdio::piped());
    let mut process = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    let mut log_lines = BufReader::new(process.stderr.take().unwrap()).lines();
    let base_url = loop {
        let line = log_lines.next_line().await.unwrap().unwrap();
        if let Some((_, url)) = line.split_once("listening on ") {
            break BaseUrl(url.into());
        }
    };
    // Each request logs over 100 bytes, and a pipe holds 64 KiB.
    let send_requests = async {
        for _ in 0..1000 {
            assert_eq!(base_url.clone().get("/v1/models", &[]).await.status(), 200);
        }
    };
    tokio::time::timeout(Duration::from_secs(60), send_requests).await.unwrap();
}

#[tokio::test]
async fn each_response_has_a_unique_id_that_is_in_its_audit_records() {
    let (_, upstream) = start_simulator().await;
    let directory = TestDirectory::new().with_env("KEY", "dummy-key");
    let config = upstream + DENY + "[accounts.ci]\nkey_env = 'KEY'";
    let gateway = directory.start_gateway(&config, "--audit-log audit").await;
    let mut client = create_streaming_client(Endpoint::Chat);
    client.add_user_message(&format_unloaded_call(DELETE_ISSUE));
    client.headers.insert("x-toolgate-request-id", "chosen".parse().unwrap());
    let responses = [
        gateway.send(client.build_request()).await,
        gateway.get("/v1/batches", &[("x-api-key", "dummy-key")]).await,
        gateway.get("/v1/models", &[]).await,
    ];
    let records = gateway.wait_for_audit_records(responses.len()).await;
    let expected_types = [&["call", "request"][..], &["request"], &["request"]];
    for (response, expected) in responses.iter().zip(expected_types) {
        let id = response.headers()["x-toolgate-request-id"].to_str().unwrap();
        assert_eq!(id.len(), 32);
        let matches = records.iter().filter(|record| record["request_id"] == id);
        assert_eq!(Vec::from_iter(matches.map(|record| &record["type"])), expected);
    }
}

#[tokio::test]
async fn include_content_logs_only_denied_arguments_and_empty_queries() {
    let (_, upstream) = start_simulator().await;
    let config = upstream + DENY + "[audit]\npath = 'audit'\ninclude_content = true";
    let gateway = TestDirectory::new().start_gateway(&config, "").await;
    let prompt = format!(
        r#"PRIVATE sim: search zzzqqq sim: call_unloaded {DELETE_ISSUE} {{"id":"DENIED"}}
           sim: call {GET_ISSUE} {{"id":"PRIVATE"}}"#
    );
    create_client(Endpoint::Chat).run_turn(&gateway.base_url(), &prompt).await.unwrap();
    let records = gateway.wait_for_audit_records(2).await;
    assert_contains(&records[0]["arguments"].to_string(), &["DENIED"]);
    let request = records.iter().find(|record| record["type"] == "request").unwrap();
    assert_contains(&request["empty_queries"].to_string(), &["zzzqqq"]);
    assert!(!gateway.directory.read("audit").contains("PRIVATE"));
}
