//! `toolgate report`.

use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::*;
use crate::support::{Endpoint, catalog};
use crate::telemetry::{GOLDEN, parse_lines};

/// Returns the fixture's first record of `record_type` as a log line, with `overrides` applied.
fn format_record(record_type: &str, overrides: Value) -> String {
    let mut record =
        parse_lines(GOLDEN).into_iter().find(|record| record["type"] == record_type).unwrap();
    record.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    format!("{record}\n")
}

#[derive(Default)]
struct Round {
    request_bytes: u64,
    input: u64,
    cache_read: u64,
    cache_write: u64,
    output: u64,
}

impl Round {
    fn to_json(&self) -> Value {
        json!({"request_bytes": self.request_bytes, "status": 200, "input": self.input,
            "cache_read": self.cache_read, "cache_write": self.cache_write, "output": self.output,
            "reasoning": 0})
    }
}

#[test]
fn rounds_after_denials_are_not_attributed_to_deferral() {
    let round = Round { request_bytes: 4000, input: 1000, ..Round::default() }.to_json();
    let format_request = |deferred_tools: u64| {
        let overrides = json!({"deferred_tools": deferred_tools, "deferred_bytes": 0,
            "rounds": [round, round]});
        format_record("request", overrides)
    };
    let directory = TestDirectory::new();
    directory.write("eager", format_request(0));
    directory.write("deferred", format_request(1));
    assert!(!directory.run_ok("report eager").contains("cost more than it saved"));
    assert!(directory.run_ok("report deferred").contains("cost more than it saved"));
}

#[test]
fn saving_is_net_of_hidden_rounds_and_cache_misses() {
    let format_request = |rounds: [Round; 2]| {
        let declared = rounds[1].cache_write > 0;
        let rounds = rounds.each_ref().map(Round::to_json);
        let overrides = json!({"style": "mixed", "request_bytes": 60_000, "deferred_bytes": 46_000,
            "added_bytes": 1000, "rounds": rounds, "declared": declared});
        format_record("request", overrides)
    };
    let directory = TestDirectory::new();
    // No cache: 10,000 tokens are omitted at full price. The hidden round costs 3,000 + 5 * 20.
    let uncached_rounds = [
        Round { request_bytes: 15_000, input: 2500, output: 20, ..Round::default() },
        Round { request_bytes: 16_000, input: 3000, output: 70, ..Round::default() },
    ];
    directory.write("uncached", format_request(uncached_rounds));
    // Earlier loads use 1,000 of those tokens, and the other 9,000 would have been cache reads.
    // The load rewrites the cache for 4,000 * 1.25, where a cache hit would have cost 400.
    let cached_rounds = [
        Round { request_bytes: 19_500, input: 3500, cache_read: 3500, cache_write: 0, output: 20 },
        Round { request_bytes: 21_000, input: 4000, cache_read: 0, cache_write: 4000, output: 70 },
    ];
    directory.write("cached", format_request(cached_rounds));
    for (logs, expected) in [
        ("uncached", [10_000.0, 3100.0, 0.0, 6900.0]),
        ("cached", [900.0, 500.0, 4600.0, -4200.0]),
        ("uncached cached", [10_900.0, 3600.0, 4600.0, 2700.0]),
    ] {
        let savings = &directory.run_json(&format!("report --json {logs}"))["savings"];
        let actual = ["saved", "hidden_rounds", "cache_misses", "net"]
            .map(|key| savings[key].as_f64().unwrap().round());
        assert_eq!(actual, expected, "{logs}");
    }
    assert_contains(
        &directory.run_ok("report cached"),
        &["-4,200", "cost more than it saved", "delivery = \"inline\""],
    );
}

#[test]
fn report_ranks_tools_gives_advice_and_escapes_names() {
    let overrides = json!({"loaded": ["\u{1b}[2Jevil\nname"], "journal_miss": false});
    let control_character_line = format_record("request", overrides);
    let truncated_line = r#"{"v":1,"time":"2"#;
    let crlf_lines = GOLDEN.repeat(6).replace('\n', "\r\n");
    let directory = TestDirectory::new();
    directory
        .write("audit", format!("\u{feff}{crlf_lines}{control_character_line}{truncated_line}"));

    let report = directory.run_json("report --json audit");
    let rule = format!("account deny {DELETE_ISSUE}");
    assert_eq!(report["most_loaded"][0], json!({"tool": GET_ISSUE, "loads": 6, "calls": 6}));
    assert_eq!(
        report["denials"],
        json!([{"account": "ci", "tool": DELETE_ISSUE, "rule": rule, "calls": 6, "definitions": 13}])
    );
    assert_eq!(report["empty_searches"], 7);
    assert_eq!(report["unreadable_lines"], 1);

    let text = directory.run_ok("report audit");
    let advice = format!("Add \"{GET_ISSUE}\" to loading.immediate");
    assert_contains(&text, &[&advice, r"\u{1b}[2Jevil\nname", "found nothing", "audit:38:"]);
    assert!(!text.contains('\u{1b}'));
}

#[test]
fn by_account_splits_the_totals() {
    let round = Round { input: 100, output: 7, ..Round::default() }.to_json();
    let lines = [
        format_record("request", json!({"account": "alice", "rounds": [round, round]})),
        format_record("request", json!({"account": "bob", "rounds": [round]})),
        format_record("call", json!({"account": "bob", "allowed": false})),
        format_record("call", json!({"account": "alice", "allowed": true, "would_deny": "trial"})),
    ];
    let directory = TestDirectory::new();
    directory.write("audit", lines.concat());

    let report = directory.run_json("report --json --by account audit");
    let keys = ["account", "input_tokens", "denied_calls", "would_deny_calls"];
    let get_row = |index: usize| json!(keys.map(|key| &report["by_account"][index][key]));
    assert_eq!(get_row(0), json!(["alice", 200, 0, 1]));
    assert_eq!(get_row(1), json!(["bob", 100, 1, 0]));
    assert_eq!(report["would_deny"][0]["rule"], "trial");
    assert_contains(&directory.run_ok("report --by account audit"), &["INPUT TOKENS", "trial"]);
}

#[test]
fn round_without_usage_is_reported() {
    let mut round = Round::default().to_json();
    round["usage_unknown"] = true.into();
    let directory = TestDirectory::new();
    directory.write("audit", format_record("request", json!({"rounds": [round]})));
    assert_contains(&directory.run_ok("report audit"), &["without usage from the provider: 1"]);
}

#[tokio::test]
async fn long_list_of_denials_is_summarized_and_still_counted() {
    let (_, upstream) = start_simulator().await;
    let config = format!("{upstream}{DENY}allow = ['Read']");
    let gateway = TestDirectory::new().start_gateway(&config, "--audit-log audit").await;
    let mut client = create_client(Endpoint::Chat);
    client.tools = catalog::with_core(1500);
    client.add_user_message("sim: say hello");
    gateway.send(client.build_request()).await;
    gateway.wait_for_audit_records(1).await;

    let log = gateway.directory.read("audit");
    assert!(log.len() < 5000, "{log}");
    let report = gateway.directory.run_json("report --json --top 100 audit");
    let rows = report["denials"].as_array().unwrap();
    let denied_count: u64 = rows.iter().map(|row| row["definitions"].as_u64().unwrap()).sum();
    assert_eq!(denied_count, client.tools.len() as u64 - 1);
    assert_eq!(rows.iter().filter(|row| row["tool"] == "*").count(), 2);
}

#[rstest]
#[case("2020-03-01", 2)]
#[case("2020-03-01T12:00:00Z", 2)]
#[case("2020-03-01T12:00:01Z", 1)]
#[case("24h", 1)]
#[case("1000y", 3)]
fn since_skips_earlier_records(#[case] since: &str, #[case] expected_count: u64) {
    let times =
        ["2020-02-29T23:59:59.999Z", "2020-03-01T12:00:00.000Z", "9999-01-01T00:00:00.000Z"];
    let directory = TestDirectory::new();
    directory
        .write("audit", times.map(|time| format_record("request", json!({"time": time}))).concat());
    let report = directory.run_json(&format!("report --json --since {since} audit"));
    assert_eq!(report["requests"], expected_count);
}

#[rstest]
#[case("\nINFO listening\n", "", &["log:2:", "no audit record"])]
#[case("{\"v\":2}", "", &["log:1:", "version 2"])]
#[case("", "--since yesterday", &["give a duration such as 24h"])]
fn invalid_input_is_an_error(#[case] log: &str, #[case] options: &str, #[case] expected: &[&str]) {
    let error = TestDirectory::new().write("log", log).run_error(&format!("report {options} log"));
    assert_contains(&error, expected);
}

#[test]
fn empty_log_is_not_an_error() {
    assert_contains(&TestDirectory::new().write("log", "").run_ok("report log"), &["no records"]);
}
