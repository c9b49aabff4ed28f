//! Identity from a gateway in front: `account_header` and `groups_header`.

use crate::harness::*;
use crate::support::{ClientError, Endpoint};

const GET_EVENT: &str = "mcp__calendar__get_event";
const ACCOUNTS: &str = r#"
[groups.interns]
deny = ["mcp__tracker__get_*"]
[accounts.front]
key_env = "FRONT_KEY"
account_header = "x-user"
groups_header = "x-groups"
deny = ["*_delete_*"]
[accounts.ci]
key_env = "CI_KEY"
deny = ["mcp__tracker__*"]
[accounts.alice]
deny = ["mcp__calendar__*"]
"#;

fn create_directory() -> TestDirectory {
    TestDirectory::new().with_env("FRONT_KEY", "front-key").with_env("CI_KEY", "ci-key")
}

/// Returns those of three tools whose calls reach a client that sends `headers`.
async fn get_usable_tools(
    gateway: &Gateway,
    headers: &[(&'static str, &str)],
) -> Result<Vec<&'static str>, ClientError> {
    let mut usable_tools = Vec::new();
    for tool in [GET_ISSUE, GET_EVENT, DELETE_ISSUE] {
        let mut client = create_client(Endpoint::Chat);
        for (name, value) in headers {
            client.headers.append(*name, value.parse().unwrap());
        }
        let turn = client.run_turn(&gateway.base_url(), &format_unloaded_call(tool)).await?;
        if turn.call_names() == [tool] {
            usable_tools.push(tool);
        }
    }
    Ok(usable_tools)
}

#[tokio::test]
async fn a_forwarded_caller_is_bound_by_its_account_its_groups_and_the_forwarder() {
    let (provider, upstream) = start_simulator().await;
    let gateway =
        create_directory().start_gateway(&(upstream + ACCOUNTS), "--audit-log audit").await;
    let key = ("x-toolgate-key", "front-key");
    for (headers, expected) in [
        (vec![key, ("x-user", "bob")], vec![GET_ISSUE, GET_EVENT]),
        (vec![key, ("x-user", "alice")], vec![GET_ISSUE]),
        (vec![key, ("x-user", "bob"), ("x-groups", "undefined, interns")], vec![GET_EVENT]),
        (vec![key, ("x-user", "alice"), ("x-groups", "a"), ("x-groups", "interns")], vec![]),
    ] {
        assert_eq!(get_usable_tools(&gateway, &headers).await, Ok(expected), "{headers:?}");
    }
    for request in provider.requests() {
        assert!(
            !request.headers.contains_key("x-user") && !request.headers.contains_key("x-groups")
        );
    }
    assert_eq!(gateway.wait_for_audit_records(1).await[0]["account"], "bob");
}

#[tokio::test]
async fn another_key_cannot_name_the_caller() {
    let (provider, upstream) = start_simulator().await;
    let gateway =
        create_directory().start_gateway(&(upstream + ACCOUNTS), "--audit-log audit").await;
    let headers = [("x-toolgate-key", "ci-key"), ("x-user", "bob")];
    assert_eq!(get_usable_tools(&gateway, &headers).await, Ok(vec![GET_EVENT]));
    assert!(!provider.last_request().headers.contains_key("x-user"));
    assert_eq!(gateway.wait_for_audit_records(1).await[0]["account"], "ci");
    assert_eq!(gateway.get("/v1/models", &[("x-user", "alice")]).await.status(), 401);
}

#[tokio::test]
async fn a_missing_or_ambiguous_caller_is_refused() {
    let provider = RecordingUpstream::start().await;
    let config = format_upstream(&provider.url) + ACCOUNTS;
    let gateway = create_directory().start_gateway(&config, "").await;
    let key = ("x-api-key", "front-key");
    for headers in [
        vec![key],
        vec![key, ("x-user", "")],
        vec![key, ("x-user", "bob"), ("x-user", "alice")],
        vec![key, ("x-user", "bob, alice")],
    ] {
        let response = gateway.get("/v1/models", &headers).await;
        assert_eq!(response.status(), 401, "{headers:?}");
        assert_contains(&get_body_text(&response), &["account_header"]);
        assert!(provider.take_request().is_none());
    }
}
