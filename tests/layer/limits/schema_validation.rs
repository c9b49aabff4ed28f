//! Validation of `ToolCall` arguments against schemas that could exhaust CPU time or the stack.

use serde_json::{Map, Value, json};
use tower_toolgate::settings::Delivery;
use tower_toolgate::{Policy, Settings, ToolGateLayer};

use super::build_call_reply;
use crate::harness::*;
use crate::support::run_with_resource_limits;

/// Replies with a `ToolCall` of a tool with `schema`. Returns the next upstream request if the call
/// gets a corrective result, or `None` if it is released.
fn validate_call(schema: Value, arguments: Value) -> Option<String> {
    let settings = Settings {
        delivery: Delivery::Inline,
        on_demand: vec!["later".into()],
        ..Settings::default()
    };
    let layer = ToolGateLayer::new(Policy::allow_all()).with_settings(settings);
    let body = json!({"tools": [{"name": "later"}, {"name": "ok", "input_schema": schema}]});
    let reply = build_call_reply("ToolCall", json!({"name": "ok", "arguments": arguments}));
    let mut exchange = send_with_replies(&layer, build_request(MESSAGES_PATH, body), &[&reply]);
    assert_eq!(exchange.status, 200);
    let is_released = exchange.body.contains(r#""name":"ok""#);
    assert_eq!(exchange.upstream_requests.len(), if is_released { 1 } else { 2 });
    (!is_released).then(|| exchange.upstream_requests.pop().unwrap().1)
}

/// Asserts that the call is released. The layer skips validation that could be expensive.
#[track_caller]
fn assert_released(schema: Value, arguments: Value) {
    assert_eq!(validate_call(schema, arguments), None);
}

/// Builds `length` definitions that each reference the next `width` times under `keyword`. The last
/// requires a property that no test passes.
fn build_reference_chain(keyword: &str, length: usize, width: usize) -> Value {
    let build_definition = |index| {
        (
            format!("d{index}"),
            json!({keyword: vec![json!({"$ref": format!("#/$defs/d{}", index + 1)}); width]}),
        )
    };
    let mut definitions: Map<_, _> = (0..length).map(build_definition).collect();
    definitions.insert(format!("d{length}"), json!({"required": ["missing"]}));
    json!({"$ref": "#/$defs/d0", "$defs": definitions})
}

#[test]
fn self_referencing_schemas_skip_validation() {
    run_with_resource_limits(|| {
        for schema in [
            json!({"$ref": "#"}),
            json!({"allOf": [{"$ref": "#"}, {"not": {"$ref": "#"}}], "unevaluatedProperties": false}),
            json!({"$dynamicAnchor": "a", "anyOf": [{"$dynamicRef": "#a"}]}),
            json!({"$ref": "#/$defs/missing"}),
        ] {
            assert_released(schema, json!({}));
        }
    });
}

#[test]
fn a_long_chain_of_references_does_not_overflow_the_stack() {
    run_with_resource_limits(|| {
        for length in [1400, 20_000] {
            let mut schema = build_reference_chain("allOf", length, 1);
            assert_released(schema.clone(), json!({}));
            // The chain is now compiled but not applied, since the property `a` is absent.
            schema["properties"]["a"]["$ref"] =
                schema.as_object_mut().unwrap().remove("$ref").unwrap();
            assert_released(schema, json!({}));
        }
    });
}

#[test]
fn exponential_references_skip_validation() {
    run_with_resource_limits(|| {
        for keyword in ["allOf", "anyOf", "oneOf"] {
            assert_released(build_reference_chain(keyword, 60, 2), json!({}));
        }
    });
}

#[test]
fn references_that_are_exponential_in_the_arguments_skip_validation() {
    run_with_resource_limits(|| {
        let branch = json!({"properties": {"a": {"$ref": "#"}}, "type": "object"});
        let arguments = (0..60).fold(json!(1), |inner, _| json!({"a": inner}));
        assert_released(json!({"anyOf": [branch, branch]}), arguments);
    });
}

#[test]
fn patterns_do_not_backtrack() {
    run_with_resource_limits(|| {
        let schema = json!({"properties": {"a": {"pattern": "^(a+)+$"}}});
        assert!(validate_call(schema, json!({"a": "a".repeat(100) + "b"})).is_some());
        let large = |index| {
            (format!("p{index}"), json!({"pattern": format!("(.{{90}}){{{}}}{index}", 90)}))
        };
        assert_released(
            json!({"properties": (0..1500).map(large).collect::<Map<_, _>>()}),
            json!({}),
        );
    });
}

#[test]
fn ordinary_references_are_still_checked() {
    let node = json!({"properties": {"name": {"type": "string"}, "children": {"items": {"$ref": "#/$defs/node"}}}});
    let tree = json!({"$ref": "#/$defs/node", "$defs": {"node": node}});
    let leaf = |name: Value| json!({"children": [{"children": [{"name": name}]}]});
    assert_eq!(validate_call(tree.clone(), leaf("a".into())), None);
    assert!(validate_call(tree, leaf(1.into())).unwrap().contains("/children/0/children/0/name"));
    assert!(validate_call(build_reference_chain("anyOf", 4, 2), json!({})).is_some());
}
