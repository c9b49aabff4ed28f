//! Definition filtering at every location in a request that defines, references or implicitly
//! enables a tool.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tower_toolgate::access::ArgumentRule;
use tower_toolgate::{Policy, ToolGateLayer};

use crate::harness::*;
use crate::reference::case::build_tool;
use crate::reference::request::get_tool_locations;
use crate::support::{Api, Client, Endpoint};

/// Part of the refusal for a request that the removal of provider-run tools would leave without tools.
const ONLY_PROVIDER_TOOLS: &str = "only tools that the provider runs";

/// Asserts that `secret` is removed from `body` when denied, and that `body` is forwarded unchanged
/// under an allow-all policy.
#[track_caller]
fn assert_removed(path: &str, body: &Value) -> Value {
    let exchange = post_json(&deny_secret_layer(), path, body);
    assert!(!exchange.upstream_body().contains("secret"), "{exchange:?}");
    assert_eq!(
        post_json(&build_eager_layer(Policy::allow_all()), path, body).upstream_body(),
        body.to_string()
    );
    exchange.upstream_json()
}

/// Returns whether `body` is forwarded unchanged.
fn is_forwarded(policy: Policy, path: &str, body: &Value) -> bool {
    let upstream = post_json(&build_eager_layer(policy), path, body).upstream_requests;
    upstream.first().is_some_and(|upstream| upstream.1 == *body.to_string())
}

fn build_client_with_secret(endpoint: Endpoint) -> Client {
    let mut client = Client::new(endpoint, false, vec![build_tool("ok"), build_tool("secret")]);
    client.add_user_message("Begin.");
    client
}

#[test]
fn a_denied_definition_is_removed_at_every_location() {
    for endpoint in Endpoint::EACH_API {
        let client = Client::new(endpoint, false, Vec::new());
        for insert_tool in get_tool_locations(endpoint.api()) {
            let mut body = client.build_body();
            insert_tool(&mut body, build_tool("a__b__ok").to_json(endpoint.api()));
            insert_tool(&mut body, build_tool("a__b__secret").to_json(endpoint.api()));
            let upstream = assert_removed(&client.path(), &body);
            assert!(upstream.to_string().contains("<a__b__ok>"), "{upstream}");
        }
    }
}

#[test]
fn a_namespace_is_part_of_a_name() {
    let member = json!({"type": "function", "name": "drop"});
    let build_namespace = |name| json!({"type": "namespace", "name": name, "tools": [member]});
    let body = json!({"tools": [build_namespace("db"), build_namespace("notes")]});
    let exchange =
        post_json(&build_eager_layer(Policy::allow_all().deny(["db__drop"])), RESPONSES_PATH, body);
    assert_eq!(exchange.upstream_json()["tools"], json!([build_namespace("notes")]));
    let default = json!({"tools": [build_namespace("functions")]});
    assert!(!is_forwarded(Policy::allow_all().deny(["drop"]), RESPONSES_PATH, &default));
}

#[test]
fn count_and_compaction_routes_are_rewritten() {
    for endpoint in Endpoint::ALL {
        let Some(request) = build_client_with_secret(endpoint).build_count_request() else {
            continue;
        };
        let exchange = send_request(&deny_secret_layer(), request);
        let inner = exchange.upstream_json()["input"]["invokeModel"]["body"]
            .as_str()
            .map(|text| String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap());
        let upstream = inner.as_deref().unwrap_or(exchange.upstream_body());
        assert!(upstream.contains("<ok>") && !upstream.contains("secret"), "{upstream}");
    }
    assert_removed(
        "/v1/responses/compact",
        &build_client_with_secret(Endpoint::Responses).build_body(),
    );
}

#[test]
fn references_to_a_denied_tool_are_removed() {
    let build_tool_change =
        |kind| json!({"type": kind, "tool": {"type": "tool_reference", "name": "secret"}});
    let reference = json!([{"type": "tool_reference", "tool_name": "secret"}]);
    let build_function =
        |name| json!({"type": "function", "name": name, "function": {"name": name}});
    let both = json!([build_function("ok"), build_function("secret")]);
    let build_user_message = |block| json!({"messages": [{"role": "user", "content": [block]}]});
    let build_update = |tools| json!({"input": [{"type": "configuration_update", "tools": tools}]});
    for (endpoint, extra_fields) in [
        (Endpoint::Messages, build_user_message(build_tool_change("tool_addition"))),
        (Endpoint::Messages, build_user_message(build_tool_change("tool_removal"))),
        (
            Endpoint::Messages,
            build_user_message(
                json!({"type": "tool_result", "tool_use_id": "1", "content": reference}),
            ),
        ),
        (
            Endpoint::Messages,
            build_user_message(
                json!({"type": "tool_search_tool_result", "content": {"tool_references": reference}}),
            ),
        ),
        (
            Endpoint::Chat,
            json!({"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": both}}}),
        ),
        (
            Endpoint::Responses,
            json!({"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": both}}),
        ),
        (
            Endpoint::Responses,
            build_update(json!({"add": [{"reference": build_function("secret")}]})),
        ),
        (Endpoint::Responses, build_update(json!({"remove": [build_function("secret")]}))),
        (
            Endpoint::Gemini,
            json!({"toolConfig": {"functionCallingConfig": {"allowedFunctionNames": ["ok", "secret"]}}}),
        ),
        (
            Endpoint::Gemini,
            json!({"tool_config": {"function_calling_config": {"allowed_function_names": ["ok", "secret"]}}}),
        ),
        (
            Endpoint::Converse,
            build_user_message(json!({"toolAddition": {"tool": {"name": "secret"}}})),
        ),
        (
            Endpoint::Converse,
            build_user_message(json!({"toolRemoval": {"tool": {"name": "secret"}}})),
        ),
    ] {
        let client = Client { extra_fields, ..build_client_with_secret(endpoint) };
        assert_removed(&client.path(), &client.build_body());
    }
}

#[test]
fn a_signed_block_that_defines_a_denied_tool_is_refused() {
    let change = json!({"type": "tool_addition", "tool": {"definition": build_tool("secret").to_json(Api::Messages)}});
    let block = json!({"type": "compaction", "tool_changes": [change]});
    let body = json!({"messages": [{"role": "assistant", "content": [block]}]});
    post_json(&deny_secret_layer(), MESSAGES_PATH, body)
        .assert_refused(403, "start a new conversation");
}

#[test]
fn provider_run_and_unknown_tools_need_a_grant_by_type() {
    let build_tools_body = |tool| json!({"tools": [tool]});
    let build_typed_tool_body = |kind| build_tools_body(json!({"type": kind}));
    for (path, name, body) in [
        (
            MESSAGES_PATH,
            "web_search",
            build_tools_body(json!({"type": "web_search_20250305", "name": "Read"})),
        ),
        (
            MESSAGES_PATH,
            "code_execution_20250825",
            build_typed_tool_body("code_execution_20250825"),
        ),
        (MESSAGES_PATH, "teleport", build_typed_tool_body("teleport_20990101")),
        (RESPONSES_PATH, "file_search", build_typed_tool_body("file_search")),
        (RESPONSES_PATH, "teleport", build_typed_tool_body("teleport")),
        (
            RESPONSES_PATH,
            "shell",
            build_tools_body(
                json!({"type": "shell", "environment": {"type": "container_auto", "skills": []}}),
            ),
        ),
        (CHAT_PATH, "openrouter:web_fetch", build_typed_tool_body("openrouter:web_fetch")),
        (CHAT_PATH, "web_search", json!({"web_search_options": {}})),
        (CHAT_PATH, "plugin:web", json!({"plugins": [{"id": "web"}]})),
        (GEMINI_PATH, "codeExecution", build_tools_body(json!({"code_execution": {}}))),
        (GEMINI_PATH, "computerUse", build_tools_body(json!({"computerUse": {}}))),
        (GEMINI_PATH, "teleport", build_tools_body(json!({"teleport": {}}))),
        (
            CONVERSE_PATH,
            "nova_grounding",
            json!({"toolConfig": build_tools_body(json!({"systemTool": {"name": "nova_grounding"}}))}),
        ),
    ] {
        let build_denying_policy = || Policy::allow_all().deny(["provider:*"]);
        let build_granting_policy = || build_denying_policy().allow([name]);
        assert!(is_forwarded(Policy::allow_all(), path, &body), "{name}");
        assert!(is_forwarded(build_granting_policy(), path, &body), "{name}");
        let layer = build_eager_layer(build_denying_policy().allow(["*", "Read"]));
        post_json(&layer, path, &body).assert_refused(403, ONLY_PROVIDER_TOOLS);
    }
}

#[test]
fn a_provider_run_tool_with_an_argument_rule_is_removed() {
    let rule = ArgumentRule::allow("web_fetch", "/url", "^https:").unwrap();
    let policy = Policy::allow_all().allow(["web_*"]).argument_rule(rule);
    let build_body = |kind| json!({"tools": [{"type": kind}]});
    assert!(!is_forwarded(policy.clone(), MESSAGES_PATH, &build_body("web_fetch_20250910")));
    assert!(is_forwarded(policy, MESSAGES_PATH, &build_body("web_search_20250305")));
}

const SERVER_URL: &str = "https://mcp.example/wiki";

fn build_mcp_request(extra_fields: Value) -> Value {
    let mut server = json!({"type": "mcp", "server_label": "wiki", "server_url": SERVER_URL});
    server.as_object_mut().unwrap().extend(extra_fields.as_object().unwrap().clone());
    json!({"tools": [server]})
}

fn build_toolset_request(default: Value) -> Value {
    json!({
        "mcp_servers": [{"type": "url", "name": "wiki", "url": SERVER_URL}],
        "tools": [{"type": "mcp_toolset", "mcp_server_name": "wiki", "default_config": default, "configs": {"read": {}}}],
    })
}

#[test]
fn a_remote_server_needs_a_grant_by_url() {
    let gemini =
        json!({"mcpServers": [{"name": "wiki", "streamableHttpTransport": {"url": SERVER_URL}}]});
    let build_granting_policy = || Policy::allow_all().allow([SERVER_URL]);
    for (path, body) in [
        (RESPONSES_PATH, build_mcp_request(json!({}))),
        (MESSAGES_PATH, build_toolset_request(json!({}))),
        (MESSAGES_PATH, json!({"mcp_servers": [{"name": "wiki", "url": SERVER_URL}]})),
        (GEMINI_PATH, json!({"tools": [gemini]})),
    ] {
        assert!(is_forwarded(build_granting_policy(), path, &body));
        assert!(is_forwarded(
            build_granting_policy().deny(["mcp__git__*", "mcp__wik"]),
            path,
            &body
        ));
        for policy in [
            Policy::allow_all().allow(["wiki", "mcp*", "https://mcp.example/other"]),
            build_granting_policy().disable_server("wiki"),
            // The server's tools are not listed, so any of them could be the denied tool.
            build_granting_policy().deny(["mcp__wiki__erase"]),
            build_granting_policy().deny(["*_erase"]),
        ] {
            post_json(&build_eager_layer(policy), path, &body)
                .assert_refused(403, ONLY_PROVIDER_TOOLS);
        }
    }
}

#[test]
fn a_remote_server_with_a_tool_list_is_checked_by_that_list() {
    let build_policy = |denied| Policy::allow_all().allow([SERVER_URL]).deny([denied]);
    for (path, body) in [
        (RESPONSES_PATH, build_mcp_request(json!({"allowed_tools": ["read"]}))),
        (RESPONSES_PATH, build_mcp_request(json!({"allowed_tools": {"tool_names": ["read"]}}))),
        (MESSAGES_PATH, build_toolset_request(json!({"enabled": false}))),
    ] {
        assert!(is_forwarded(build_policy("mcp__wiki__erase"), path, &body));
        assert!(!is_forwarded(build_policy("mcp__wiki__read"), path, &body));
    }
}

/// A server that ignores the misspelled key would offer every tool.
#[test]
fn a_misspelled_remote_tool_list_is_refused() {
    let build_server_config = |key: &str, inner: &str| json!({"mcp_servers": [{"name": "wiki", "url": SERVER_URL, key: {inner: ["read"]}}]});
    let build_policy = || Policy::allow_all().allow([SERVER_URL]).deny(["mcp__wiki__erase"]);
    assert!(is_forwarded(
        build_policy(),
        MESSAGES_PATH,
        &build_server_config("tool_configuration", "allowed_tools")
    ));
    for (path, body) in [
        (RESPONSES_PATH, build_mcp_request(json!({"allowedTools": ["read"]}))),
        (RESPONSES_PATH, build_mcp_request(json!({"allowed_tools": {"Tool_Names": ["read"]}}))),
        (MESSAGES_PATH, build_toolset_request(json!({"Enabled": false}))),
        (MESSAGES_PATH, build_server_config("toolConfiguration", "allowed_tools")),
        (MESSAGES_PATH, build_server_config("tool_configuration", "allowedTools")),
    ] {
        post_json(&build_eager_layer(build_policy()), path, &body)
            .assert_refused(400, "must be spelled");
    }
}

#[test]
fn the_listing_of_a_denied_server_is_removed() {
    let listing = json!([{"name": "secret"}]);
    let mut responses = build_mcp_request(json!({}));
    responses["input"] =
        json!([{"type": "mcp_list_tools", "server_label": "wiki", "tools": listing}]);
    responses["tools"].as_array_mut().unwrap().push(json!({"type": "function", "name": "ok"}));
    assert_removed(RESPONSES_PATH, &responses);
    let mut messages = build_toolset_request(json!({}));
    messages["tools"].as_array_mut().unwrap().push(json!({"name": "ok"}));
    let block = json!({"type": "mcp_tool_listing", "mcp_server_name": "wiki", "tools": listing});
    messages["messages"] = json!([{"role": "assistant", "content": [block]}]);
    assert_removed(MESSAGES_PATH, &messages);
}

#[test]
fn denied_tools_are_removed_from_the_listings_of_a_granted_server() {
    let layer =
        build_eager_layer(Policy::allow_all().allow([SERVER_URL]).deny(["mcp__wiki__secret"]));
    let listing = json!([{"name": "read", "description": "<read>"}, {"name": "secret"}]);
    let mut responses = build_mcp_request(json!({"allowed_tools": ["read"]}));
    responses["input"] =
        json!([{"type": "mcp_list_tools", "server_label": "wiki", "tools": listing}]);
    let mut messages = build_toolset_request(json!({"enabled": false}));
    let added = json!({"type": "mcp_tool_reference", "server_name": "wiki", "name": "secret"});
    let blocks = json!([
                {"type": "mcp_tool_listing", "mcp_server_name": "wiki", "tools": listing},
                {"type": "tool_addition", "tool": added},
    ]);
    messages["messages"] = json!([{"role": "assistant", "content": blocks}]);
    for (path, body) in [(RESPONSES_PATH, responses), (MESSAGES_PATH, messages)] {
        let exchange = post_json(&layer, path, body);
        assert!(
            exchange.upstream_body().contains("<read>")
                && !exchange.upstream_body().contains("secret"),
            "{exchange:?}"
        );
    }
    let mut pinned = build_toolset_request(json!({"enabled": false}));
    pinned["tools"][0]["tools"] = listing;
    post_json(&layer, MESSAGES_PATH, pinned).assert_refused(403, ONLY_PROVIDER_TOOLS);
}

#[test]
fn tool_options_are_removed_with_the_last_history_tool_and_a_legacy_choice_is_checked() {
    let added =
        json!({"type": "additional_tools", "tools": [{"type": "function", "name": "secret"}]});
    let body = json!({"input": [added], "tool_choice": "auto", "parallel_tool_calls": true});
    assert_eq!(assert_removed(RESPONSES_PATH, &body), json!({"input": []}));
    let both = json!({"tool_choice": "auto", "function_call": {"name": "secret"}});
    post_json(&deny_secret_layer(), CHAT_PATH, both).assert_refused(403, "tool_denied");
}

#[test]
fn provider_state_that_can_contain_tools_needs_a_grant_by_name() {
    let arn = "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aprompt%2FP/converse";
    for (path, name, body) in [
        (GEMINI_PATH, "cachedContent", json!({"cached_content": "cachedContents/1"})),
        (RESPONSES_PATH, "prompt", json!({"prompt": {"id": "pmpt_1"}})),
        (MESSAGES_PATH, "resumption", json!({"resumption": {"token": "t"}})),
        (RESPONSES_PATH, "multi_agent", json!({"multi_agent": {}})),
        (CHAT_PATH, "preset", json!({"model": "@preset/mine"})),
        (CHAT_PATH, "preset", json!({"preset": "mine"})),
        (CHAT_PATH, "web_search", json!({"models": ["m:online"]})),
        (CHAT_PATH, "web_search", json!({"model": "gpt-4o-search-preview"})),
        (CHAT_PATH, "cachedContent", json!({"extra_body": {"google": {"cached_content": "1"}}})),
        (
            CHAT_PATH,
            "chat_template_kwargs",
            json!({"chat_template_kwargs": {"tools": [{"name": "ok"}]}}),
        ),
        (
            CONVERSE_PATH,
            "additionalModelRequestFields",
            json!({"additionalModelRequestFields": {"tools": []}}),
        ),
        (
            CONVERSE_PATH,
            "additionalModelResponseFieldPaths",
            json!({"additionalModelResponseFieldPaths": ["/content"]}),
        ),
        (arn, "prompt", json!({})),
    ] {
        let build_denying_policy = || Policy::allow_all().deny(["provider:*"]);
        post_json(&build_eager_layer(build_denying_policy()), path, &body)
            .assert_refused(403, name);
        assert!(is_forwarded(build_denying_policy().allow([name]), path, &body), "{name}");
        assert!(is_forwarded(Policy::allow_all(), path, &body), "{name}");
    }
}

#[test]
fn a_thread_is_refused_under_a_restrictive_policy() {
    let body = json!({"thread": {"type": "continue"}, "messages": []});
    post_json(&deny_secret_layer(), MESSAGES_PATH, &body)
        .assert_refused(400, "thread_unsupported_request");
    let allow_all_layer = ToolGateLayer::new(Policy::allow_all());
    assert_eq!(post_json(&allow_all_layer, MESSAGES_PATH, &body).upstream_body(), body.to_string());
}

#[test]
fn a_script_tool_needs_a_grant_by_exact_name() {
    let body = json!({"tools": [{"type": "custom", "name": "exec"}]});
    for (allow, granted) in [("exec", true), ("*", false), ("exe?", false)] {
        assert_eq!(
            is_forwarded(deny_secret_policy().allow([allow]), RESPONSES_PATH, &body),
            granted
        );
    }
}

#[test]
fn search_tools_need_no_grant_but_can_be_denied() {
    let body = json!({"tools": [{"name": "ToolSearch"}]});
    assert!(is_forwarded(Policy::allow_all().allow(["Read"]), MESSAGES_PATH, &body));
    assert!(!is_forwarded(Policy::allow_all().deny(["ToolSearch"]), MESSAGES_PATH, &body));
    for name in ["tool_search_tool_bm25", "tool_search_tool_regex"] {
        let body = json!({"tools": [{"type": format!("{name}_20251119"), "name": name}]});
        assert!(is_forwarded(Policy::allow_all().allow(["Read"]), MESSAGES_PATH, &body), "{name}");
    }
}

#[test]
fn toolsets_and_client_run_builtins_are_granted_by_name_and_denied_by_name_or_type() {
    for (name, tool) in [
        ("browser", json!({"type": "browser_toolset_20260801"})),
        (
            "str_replace_based_edit_tool",
            json!({"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}),
        ),
    ] {
        let body = json!({"tools": [tool]});
        let build_granting_policy = || Policy::allow_all().allow([name]);
        assert!(is_forwarded(build_granting_policy(), MESSAGES_PATH, &body));
        assert!(!is_forwarded(
            build_granting_policy().deny(["*_toolset_*", "text_editor*"]),
            MESSAGES_PATH,
            &body
        ));
    }
}
