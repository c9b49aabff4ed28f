//! Any script is either denied with an explanation, or wrapped with only allowed calls.
#![no_main]

use std::sync::LazyLock;

use serde_json::value::RawValue;
use tower_toolgate::access::{Access, ArgumentRule, Policy, ScriptRuntime, WebRules};

static ACCESS: LazyLock<Access> = LazyLock::new(|| {
    let policy = Policy::allow_all()
        .deny(["*delete*"])
        .web(WebRules::new().allow(["docs.example"]).unwrap())
        .argument_rule(ArgumentRule::deny("*read*", "/page", "private").unwrap());
    Access::new(policy, None).unwrap()
});

libfuzzer_sys::fuzz_target!(|source: &str| {
    check_script(ScriptRuntime::Codex, source);
    check_script(ScriptRuntime::Opencode, source);
});

fn check_script(runtime: ScriptRuntime, source: &str) {
    let script = ACCESS.decide_script(runtime, source);
    let is_allowed = script.decision.verdict.is_allowed();
    assert_eq!(script.wrapped_source.is_some(), is_allowed);
    assert_eq!(script.decision.explanation.is_none(), is_allowed);
    for call in &script.calls {
        let is_call_allowed = call.decision.verdict.is_allowed();
        assert!(is_call_allowed || !is_allowed, "{call:?} is denied, and the script is not");
        assert!(!is_call_allowed || !call.tool.contains("delete"), "{call:?} is allowed");
        match &call.arguments {
            Some(arguments) => {
                serde_json::from_str::<&RawValue>(arguments).unwrap();
                assert_eq!(ACCESS.call(&call.tool, arguments).is_allowed(), is_call_allowed);
            }
            None => assert!(!is_call_allowed || !call.tool.contains("read"), "{call:?} is allowed"),
        }
    }
}
