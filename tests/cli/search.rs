//! `toolgate search`.

use std::process::Output;

use rstest::rstest;
use serde_json::{Value, json};

use crate::harness::{TestDirectory, assert_contains};

const TOOLS: &str = r#"{"tools": [
    {"name": "create_issue", "description": "File a report"},
    {"name": "close_issue", "description": "Finish the work"},
    {"name": "weather\u001b[2J", "description": "Rain or sun"}]}"#;
const EVALUATE: &[&str] = &["--queries", "q.jsonl", "--json"];

/// Runs `search` on [`TOOLS`], with `queries` in the file `q.jsonl`.
fn run_search(arguments: &[&str], queries: &str) -> Output {
    let directory = TestDirectory::new();
    directory.write("tools.json", TOOLS).write("q.jsonl", queries);
    directory.build_command("search --tools tools.json").args(arguments).output().unwrap()
}

#[rstest]
#[case(&["new", "issue"], "create_issue\nclose_issue\n")]
#[case(&["--limit", "1", "new issue"], "create_issue\n")]
#[case(&["--limit", "1", "select:close_issue, gone,create_issue"], "close_issue\ncreate_issue\n")]
#[case(&["--limit", "1", "Select: close_issue,create_issue"], "close_issue\ncreate_issue\n")]
#[case(&["rain"], "weather\\u{1b}[2J\n")]
#[case(&["--json", "report"], "{\"query\":\"report\",\"tools\":[\"create_issue\"]}\n")]
fn names_are_printed_in_rank_order_and_escaped(#[case] arguments: &[&str], #[case] expected: &str) {
    assert_eq!(String::from_utf8_lossy(&run_search(arguments, "").stdout), expected);
}

#[test]
fn labelled_queries_are_scored() {
    let queries = [
        r#"{"query": "report", "relevant": ["create_issue", "create_issue"]}"#,
        r#"{"query": "new issue", "relevant": ["close_issue", "gone"]}"#,
        "",
        r#"{"query": "finish", "relevant": ["close_issue"], "note": 1}"#,
        r#"{"query": "rain", "relevant": ["close_issue"]}"#,
    ];
    let output = run_search(EVALUATE, &format!("\u{feff}{}", queries.join("\r\n")));
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap(),
        json!({"queries": 4, "limit": 8, "hit": 0.75, "recall": 0.625, "mrr": 0.625})
    );
    let notes = String::from_utf8_lossy(&output.stderr);
    assert_contains(&notes, &[r#"q.jsonl:2: no tool is named "gone""#]);
}

#[rstest]
#[case(EVALUATE, "", "q.jsonl is empty")]
#[case(EVALUATE, "\n{\"query\": \"a\"}", "q.jsonl:2: cannot read the JSON")]
#[case(EVALUATE, r#"{"query": "a", "relevant": []}"#, "name at least one tool")]
#[case(&[" "], "", "the query is empty")]
#[case(&["--limit", "0", "a"], "", "1..=500")]
#[case(&["--model", "m", "a"], "", "needs --ranker hybrid")]
fn invalid_input_is_reported_with_its_cause(
    #[case] arguments: &[&str],
    #[case] queries: &str,
    #[case] expected_cause: &str,
) {
    let output = run_search(arguments, queries);
    assert_eq!(output.status.code(), Some(2));
    assert_contains(&String::from_utf8_lossy(&output.stderr), &[expected_cause]);
}
