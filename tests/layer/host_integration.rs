//! Host integration: `GrantSource`, `Account` and `Observer`.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use serde_json::json;
use tower_toolgate::access::Verdict;
use tower_toolgate::audit::Outcome;
use tower_toolgate::settings::Limits;
use tower_toolgate::{Account, GrantSource, Grants, GrantsFuture, Policy, Settings, ToolGateLayer};

use crate::call_filtering::build_tool_use;
use crate::harness::*;

const TOOLS: &str = r#"{"tools":[{"name":"a"},{"name":"b"},{"name":"secret"}]}"#;

/// A `GrantSource` that fails, hangs or grants one tool, depending on the query string.
struct QueryGrantSource;

impl GrantSource for QueryGrantSource {
    fn grants<'a>(&'a self, request: &'a Parts) -> GrantsFuture<'a> {
        Box::pin(async {
            match request.uri.query().unwrap() {
                "fail" => Err("password=hunter2 was rejected".into()),
                "hang" => std::future::pending().await,
                name => Ok(Grants::allow([name, "secret"]).into()),
            }
        })
    }
}

fn build_layer_with_grant_source() -> ToolGateLayer {
    let limits = Limits { grants_timeout: Duration::from_millis(10), ..Limits::default() };
    let layer = ToolGateLayer::new(deny_secret_policy()).with_grants(QueryGrantSource);
    layer.with_settings(Settings { limits, ..Settings::default() })
}

#[test]
fn host_grants_apply_per_request_and_the_policy_still_applies() {
    let layer = build_layer_with_grant_source();
    for name in ["a", "b", "a"] {
        let exchange = post_json(&layer, &format!("{MESSAGES_PATH}?{name}"), TOOLS);
        assert_eq!(exchange.upstream_json(), json!({"tools": [{"name": name}]}));
    }
}

#[test]
fn a_grant_source_error_or_timeout_refuses_the_request() {
    for path in ["/v1/messages?fail", "/v1/messages?hang", "/v1/batches?fail"] {
        let exchange = post_json(&build_layer_with_grant_source(), path, TOOLS);
        exchange.assert_refused(503, "could not look up your grants");
        assert!(!exchange.body.contains("hunter2"));
    }
}

#[test]
fn a_request_without_a_known_account_gets_401() {
    let layer = build_eager_layer(Policy::allow_all().account("ci", Grants::all()));
    post_json(&layer, MESSAGES_PATH, TOOLS).assert_refused(401, "account");
    let mut unknown_account = build_request(MESSAGES_PATH, TOOLS);
    unknown_account.extensions_mut().insert(Account::new("cd"));
    send_request(&layer, unknown_account).assert_refused(401, "account");
}

#[test]
fn narrowing_a_used_policy_invalidates_cached_verdicts() {
    let policy = Arc::new(deny_secret_policy());
    let grants = Arc::new(Grants::all());
    struct FixedGrantSource(Arc<Grants>);
    impl GrantSource for FixedGrantSource {
        fn grants<'a>(&'a self, _: &'a Parts) -> GrantsFuture<'a> {
            Box::pin(async { Ok(Arc::clone(&self.0)) })
        }
    }
    let layer = ToolGateLayer::new(Arc::clone(&policy));
    post_json(
        &layer.clone().with_grants(FixedGrantSource(Arc::clone(&grants))),
        MESSAGES_PATH,
        TOOLS,
    );
    let narrowed = Grants::clone(&grants).deny(["a"]);
    let exchange =
        post_json(&layer.with_grants(FixedGrantSource(narrowed.into())), MESSAGES_PATH, TOOLS);
    assert_eq!(exchange.upstream_json(), json!({"tools": [{"name": "b"}]}));

    // The tool listing of a running conversation is regenerated.
    let settings = Settings { on_demand: vec!["*".into()], ..Settings::default() };
    let layer = ToolGateLayer::new(Arc::clone(&policy)).with_settings(settings);
    let user_message = json!({"role": "user", "content": "a"});
    let assistant_message =
        json!({"role": "assistant", "content": [{"type": "text", "text": "b"}]});
    let body =
        |messages| json!({"tools": [{"name": "kept"}, {"name": "revoked"}], "messages": messages});
    let first = send_with_replies(
        &layer,
        build_request(MESSAGES_PATH, body(json!([user_message]))),
        &[&assistant_message.to_string()],
    );
    assert!(first.upstream_body().contains("revoked"));
    layer.handle().set_policy(Policy::clone(&policy).deny(["revoked"]));
    let second = post_json(
        &layer,
        MESSAGES_PATH,
        body(json!([user_message, assistant_message, user_message])),
    );
    assert!(second.upstream_body().contains("kept") && !second.upstream_body().contains("revoked"));
}

#[test]
fn the_audit_distinguishes_allowed_denied_and_not_inspected() {
    let observer = Arc::new(RecordingObserver::default());
    let policy =
        deny_secret_policy().account("ci", Grants::allow(["*"])).exempt_routes(["*/batches"]);
    let layer = build_eager_layer(policy).with_observer(Arc::clone(&observer));
    let build_reply = |name| {
        let usage = json!({"input_tokens": 5, "output_tokens": 2});
        json!({"content": [build_tool_use(name, json!({"key": "hunter2"}))], "usage": usage})
            .to_string()
    };
    for path in [MESSAGES_PATH, "/v1/batches", "/api/chat"] {
        let mut request = build_request(path, TOOLS);
        request.extensions_mut().insert(Account::new("ci"));
        send_with_replies(&layer, request, &[&build_reply("secret"), &build_reply("a")]);
    }
    let calls = observer.calls.lock().unwrap();
    let requests = observer.requests.lock().unwrap();
    let denial = Verdict::PolicyDeny("*secret*".into());
    let verdicts: Vec<_> =
        calls.iter().map(|call| (&*call.tool, &call.verdict, call.released)).collect();
    assert_eq!(verdicts, [("secret", &denial, false), ("a", &Verdict::Allow("*".into()), true)]);
    assert!(
        calls
            .iter()
            .all(|call| call.request == requests[0].id && call.account.as_deref() == Some("ci"))
    );
    let outcomes: Vec<_> = requests.iter().map(|request| request.outcome).collect();
    assert_eq!(
        outcomes,
        [Outcome::Completed, Outcome::NotInspected, Outcome::Refused(403, "route_not_inspected")]
    );
    assert_eq!(*requests[0].denied, [("secret".into(), denial.clone())]);
    let usage: Vec<_> =
        requests[0].rounds.iter().map(|round| (round.usage.input, round.usage.output)).collect();
    assert_eq!(usage, [(5, 2); 2]);
    assert!(!format!("{calls:?}{requests:?}").contains("hunter2"));
}
