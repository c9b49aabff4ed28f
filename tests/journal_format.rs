//! Journal records of each format version, which every later release must find and replay.
//!
//! A fixture is never edited. For a new version, write another with
//! `cargo test --features cli --test journal_format -- --ignored`.
#![cfg(feature = "code-mode")]

mod support;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};
use support::client::Transport;
use support::{Client, Endpoint, HistoryMode, Simulator, Tool};
use tower::Layer;
use tower_toolgate::settings::{Delivery, Mode, Search};
use tower_toolgate::store::{Key, MemoryStore, Store, StoreFuture};
use tower_toolgate::{Policy, Settings, ToolGateLayer};

const LATEST_FIXTURE_PATH: &str = "tests/fixtures/journal-records-v2.jsonl";

fn build_layer() -> ToolGateLayer {
    ToolGateLayer::new(Policy::allow_all().deny(["tool_9"]))
}

/// The layer has default settings here, so the deferral style can come only from a record.
#[rstest::rstest]
#[case::version_1("tests/fixtures/journal-records-v1.jsonl")]
#[case::version_2(LATEST_FIXTURE_PATH)]
#[tokio::test]
async fn stored_records_restore_their_conversations(#[case] fixture_path: &str) {
    let cases = std::fs::read_to_string(fixture_path).unwrap();
    assert_eq!(cases.lines().count(), 6);
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let decode = |text: &Value| BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap();
        let record =
            |pair: &Value| (Key(decode(&pair[0]).try_into().unwrap()), decode(&pair[1]).into());
        let records: Vec<_> = case["records"].as_array().unwrap().iter().map(record).collect();
        let get_upstream_request = async |records: &[(Key, Bytes)]| {
            let store = MemoryStore::new(1 << 20, Duration::MAX);
            let provider = Simulator::new();
            store.put(records).await.unwrap();
            let request = build_request(case["path"].as_str().unwrap(), &case["request"]);
            build_layer()
                .with_store(store)
                .layer(provider.clone())
                .round_trip(request)
                .await
                .unwrap();
            get_history(&provider.requests()[0].json())
        };
        assert_eq!(get_upstream_request(&records).await, case["upstream"], "{}", case["name"]);
        assert_ne!(get_upstream_request(&[]).await, case["upstream"], "{}", case["name"]);
    }
}

#[tokio::test]
#[ignore = "writes a fixture"]
async fn write_the_newest_fixture() {
    assert!(!std::path::Path::new(LATEST_FIXTURE_PATH).exists(), "name a new file");
    let build_settings =
        |delivery| Settings { search: Search::Gateway, delivery, ..Settings::default() };
    let mixed = "sim: call tool_1 {} sim: call Read {} sim+ search select:tool_2 sim+ call_unloaded tool_9 {}";
    let script = "sim: script await tools.tool_1({}); text(await tools.tool_2({}))";
    let mut lines = String::new();
    for (name, endpoint, settings, prompt) in [
        ("hosted", Endpoint::Messages, Settings::default(), "sim: call tool_1 {}"),
        ("native", Endpoint::Messages, build_settings(Delivery::Auto), mixed),
        ("declare", Endpoint::Chat, build_settings(Delivery::Declare), mixed),
        ("inline", Endpoint::Gemini, build_settings(Delivery::Inline), mixed),
        ("stored response", Endpoint::Responses, build_settings(Delivery::Auto), mixed),
        (
            "script",
            Endpoint::Converse,
            Settings { mode: Mode::Code, ..Settings::default() },
            script,
        ),
    ] {
        let store = Arc::new(RecordingStore::default());
        let provider = Simulator::new();
        let service =
            build_layer().with_settings(settings).with_store(store.clone()).layer(provider.clone());
        let names = (0..12).map(|number| format!("tool_{number}")).chain(["Read".into()]);
        let mut client = Client::new(
            endpoint,
            endpoint == Endpoint::Responses,
            names.map(|name| Tool::new(&name, "A tool.")).collect(),
        );
        if endpoint == Endpoint::Responses {
            client.behavior.history_mode = HistoryMode::PreviousId;
            client.add_user_message(prompt);
            for _ in 0..2 {
                let reply = client.send(&service).await.unwrap();
                client.add_tool_results(&reply, |_| "ran".into());
            }
        } else {
            client.run_turn(&service, prompt).await.unwrap();
            client.add_user_message("Thanks.");
        }
        let request = client.build_body();
        let records = store.written.lock().unwrap().clone();
        provider.take_requests();
        let response = service.round_trip(build_request(&client.path(), &request)).await.unwrap();
        assert!(response.status().is_success(), "{name}: {response:?}");
        let upstream = get_history(&provider.requests()[0].json());
        lines += &json!({"name": name, "path": client.path(), "records": records, "request": request, "upstream": upstream}).to_string();
        lines.push('\n');
    }
    std::fs::write(LATEST_FIXTURE_PATH, lines).unwrap();
}

/// Builds a request with the test client's credential, which is part of every journal key.
fn build_request(path: &str, body: &Value) -> http::Request<Bytes> {
    Client::new(Endpoint::Messages, false, Vec::new()).build_post(path, body)
}

/// Returns the members of an upstream request that depend on journal records.
fn get_history(body: &Value) -> Value {
    ["messages", "contents", "input", "previous_response_id"]
        .iter()
        .filter_map(|key| body.get(key).cloned())
        .collect()
}

#[derive(Default)]
struct RecordingStore {
    store: MemoryStore,
    written: Mutex<Vec<[String; 2]>>,
}

impl Store for RecordingStore {
    fn get<'a>(&'a self, keys: &'a [Key]) -> StoreFuture<'a, Vec<Option<Bytes>>> {
        self.store.get(keys)
    }

    fn put<'a>(&'a self, records: &'a [(Key, Bytes)]) -> StoreFuture<'a, ()> {
        let encoded = records
            .iter()
            .map(|(key, record)| [&key.0[..], record].map(|bytes| BASE64_STANDARD.encode(bytes)));
        self.written.lock().unwrap().extend(encoded);
        self.store.put(records)
    }

    fn needs_sealing(&self) -> bool {
        false
    }
}
