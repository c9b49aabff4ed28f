//! `toolgate rewrite` and `toolgate explain`.

use serde_json::json;

use crate::harness::*;
use crate::support::Endpoint;

#[tokio::test]
async fn rewrite_prints_what_serve_sends() {
    let (provider, upstream) = start_simulator().await;
    let gateway = TestDirectory::new().start_gateway(&(upstream + DENY), "").await;
    for endpoint in Endpoint::EACH_API {
        let mut client = create_client(endpoint);
        client.add_user_message("sim: say hello");
        gateway.send(client.build_request()).await;
        let upstream_request = provider.last_request();

        let directory = gateway.directory.write("request.json", client.build_request().body());
        let command = "rewrite --config toolgate.toml request.json";
        let output = directory.run_ok(&format!("{command} --path {}", client.path()));
        assert_eq!(output, upstream_request.text());
        if matches!(endpoint, Endpoint::Gemini | Endpoint::Converse) {
            assert_contains(&directory.run_error(command), &["give --path"]);
        } else {
            assert_eq!(directory.run_ok(command), upstream_request.text());
        }
    }
}

#[test]
fn explain_gives_each_tool_its_fate_and_rule() {
    let mut client = create_client(Endpoint::Chat);
    client.add_user_message("hello");
    client.tools[6].name = "odd\u{1b}[31m\nname".into();
    let directory = TestDirectory::new();
    directory.write("r.json", client.build_request().body());
    directory
        .write("c.toml", format!("{DENY}[accounts.ci]\n[loading]\nimmediate = ['{GET_ISSUE}']"));

    let explanation = directory.run_json("explain --json --config c.toml --account ci r.json");
    let rewritten_body = directory.run_ok("rewrite --config c.toml --account ci r.json");
    assert_eq!(explanation["sent"], 6);
    assert_eq!(explanation["deferred"], 31);
    assert_eq!(explanation["denied"], 8);
    assert_eq!(explanation["bytes_before"], client.build_request().body().len());
    assert_eq!(explanation["bytes_after"], rewritten_body.len());

    let text = directory.run_ok("explain --config c.toml --account ci r.json");
    let find_row = |tool| text.lines().find(|line| line.starts_with(tool)).unwrap();
    assert_contains(find_row(GET_ISSUE), &["sent", "immediate"]);
    assert_contains(find_row(DELETE_ISSUE), &["denied", "*_delete_*"]);
    assert_contains(find_row(r"odd\u{1b}[31m\nname"), &["deferred"]);

    assert_contains(&directory.run_error("explain --config c.toml r.json"), &["--account", "ci"]);
    let error = directory.run_error("explain --config c.toml --account cd r.json");
    assert_contains(&error, &["no account \"cd\""]);
}

#[test]
fn explain_shows_the_rules_on_calls() {
    let directory = TestDirectory::new();
    directory.write("c.toml", "policy.shell.deny = ['rm -rf']");
    directory.write(
        "r.json",
        r#"{"messages":[],"tools":[{"name":"Bash","input_schema":{"properties":{"command":{}}}},{"name":"add"}]}"#,
    );
    let explanation = directory.run_json("explain --json --config c.toml r.json");
    assert_eq!(explanation["tools"][0]["call_rules"], true);
    assert_eq!(explanation["tools"][1]["call_rules"], false);
    assert_contains(&directory.run_ok("explain --config c.toml r.json"), &["shell.deny", "rm -rf"]);
}

#[test]
fn explain_shows_why_a_request_is_refused() {
    let directory = TestDirectory::new();
    directory.write("c.toml", "policy.deny = ['web_search']");
    directory.write("r.json", r#"{"input":[],"tools":[{"type":"web_search"}]}"#);
    let text = directory.run_ok("explain --config c.toml r.json");
    assert_contains(&text, &["policy deny web_search", "Refused  "]);
    assert_contains(&directory.run_error("rewrite --config c.toml r.json"), &["web_search"]);
}

#[test]
fn explain_warns_only_of_a_script_runtime_that_is_not_recognized() {
    let directory = TestDirectory::new();
    let explain_script_tool = |description: &str| {
        let tool = json!({"type": "custom", "name": "exec", "description": description});
        directory.write("r.json", json!({"input": [], "tools": [tool]}).to_string());
        directory.run_ok("explain r.json")
    };
    assert_contains(&explain_script_tool("Runs Lua."), &["Warning  exec runs scripts"]);
    assert!(!explain_script_tool("A V8 isolate with ALL_TOOLS.").contains("Warning"));
}

#[test]
fn invalid_request_file_is_reported_with_its_name_and_cause() {
    let directory = TestDirectory::new();
    directory.write("r.json", "{\n\"tools\": [],\n}");
    assert_contains(&directory.run_error("rewrite r.json"), &["r.json:3:"]);

    directory.write("r.json", "");
    assert_contains(&directory.run_error("explain r.json"), &["r.json:1:"]);

    directory.write("c.toml", DENY).write("r.json", r#"{"model":"m","messages":[],"tools":7}"#);
    assert_contains(&directory.run_error("explain --config c.toml r.json"), &["r.json", "tools"]);
}
