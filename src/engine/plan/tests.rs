use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::ToolPlan;
use super::planner::{PlanRequest, Planner, ResolvedSettings};
use super::style::PlanInputs;
use crate::access::{Access, Policy};
use crate::audit::{Bypass, Style};
use crate::engine::record::ConversationSettings;
use crate::engine::request::{ParseBudget, ParseCaches, ParsedRequest};
use crate::protocol::route::Endpoint;
use crate::protocol::types::RoundSupport;
use crate::settings::{Api, Capabilities, Delivery, Mode, Search, Settings, ToolGroups};

const HOSTED: Capabilities = Capabilities { tool_search: true, binds_reasoning: false };
const BOUND: Capabilities = Capabilities { tool_search: false, binds_reasoning: true };

/// The inputs of one plan.
struct Fixture {
    planner: Planner,
    settings: Settings,
    policy: Policy,
    inputs: PlanInputs,
    tools: Vec<Value>,
    tool_groups: Option<ToolGroups>,
    stored_settings: Option<Bytes>,
}

impl Fixture {
    fn new(api: Api, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let declare = |name: &str| match api {
            Api::Messages => json!({"name": name}),
            Api::Responses => json!({"type": "function", "name": name}),
            _ => json!({"type": "function", "function": {"name": name}}),
        };
        let planner = Planner::new(None);
        planner.resize(128 << 20);
        Self {
            planner,
            settings: Settings::default(),
            policy: Policy::allow_all(),
            inputs: PlanInputs {
                api,
                round_support: RoundSupport::Multiple,
                capabilities: Capabilities::default(),
                may_search: api != Api::Chat,
                client_defers: false,
            },
            tools: names.into_iter().map(|name| declare(name.as_ref())).collect(),
            tool_groups: None,
            stored_settings: None,
        }
    }

    fn build_plan(&self) -> Arc<ToolPlan> {
        let body = Bytes::from(json!({"tools": self.tools}).to_string());
        let endpoint = Endpoint::for_api(self.inputs.api, "/");
        let limits = &self.settings.limits;
        let request = ParsedRequest::parse(
            &ParseCaches::new(),
            endpoint,
            body,
            &[0; 32],
            limits,
            &ParseBudget::without_limit(),
        );
        let plan_request = PlanRequest {
            settings: &ResolvedSettings::new(Arc::new(self.settings.clone())),
            access: &Access::new(self.policy.clone(), None).unwrap(),
            request: &request.unwrap(),
            inputs: self.inputs,
            servers: &[],
            tool_groups: self.tool_groups.as_ref(),
            encoded_settings: self.stored_settings.as_ref(),
        };
        self.planner.get_plan(&plan_request).unwrap()
    }

    fn build_listing(&self) -> String {
        let text = self.build_plan().conversation_settings.description.clone();
        text.split_once("Tools to load:\n").unwrap().1.to_owned()
    }

    fn list_sent_names(&self) -> Vec<String> {
        let plan = self.build_plan();
        let sent_tools = plan.iter_granted().filter(|(index, _)| !plan.is_deferred(*index));
        sent_tools.map(|(_, tool)| tool.name().to_owned()).collect()
    }

    /// Continues a conversation that started with prompt version 1 and other grants.
    fn resume_version_1(&mut self) {
        let conversation = ConversationSettings {
            prompt_version: 1,
            access_fingerprint: [0; 32],
            ..self.build_plan().conversation_settings.clone()
        };
        self.stored_settings = Some(conversation.encode());
    }
}

fn generate_names(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |index| format!("{prefix}{index}"))
}

#[test]
fn style_depends_on_capabilities_and_round_support() {
    use RoundSupport::{Multiple, Signed, Single};
    let none = Capabilities::default();
    for (capabilities, round_support, search, expected_style, expected_bypass) in [
        (HOSTED, Multiple, Search::Auto, Style::Hosted, None),
        (HOSTED, Single, Search::Auto, Style::Hosted, None),
        (HOSTED, Signed, Search::Auto, Style::Eager, Some(Bypass::Signed)),
        (none, Multiple, Search::Provider, Style::Hosted, None),
        (none, Multiple, Search::Auto, Style::Declare, None),
        (none, Single, Search::Auto, Style::Eager, Some(Bypass::SingleRound)),
        (BOUND, Multiple, Search::Auto, Style::Eager, Some(Bypass::BoundReasoning)),
    ] {
        let mut fixture = Fixture::new(Api::Messages, generate_names("tool", 11));
        fixture.inputs.capabilities = capabilities;
        fixture.inputs.round_support = round_support;
        fixture.settings.search = search;
        fixture.settings.delivery = Delivery::Declare;
        let plan = fixture.build_plan();
        assert_eq!((plan.style, plan.bypass), (expected_style, expected_bypass));
    }
}

#[test]
fn a_missing_feature_selects_the_fallback_style() {
    let mut fixture = Fixture::new(Api::Chat, generate_names("tool", 11));
    fixture.settings.delivery = Delivery::Inline;
    let expected = if cfg!(feature = "inline") { Style::Inline } else { Style::Declare };
    assert_eq!(fixture.build_plan().style, expected);
    fixture.settings.mode = Mode::Code;
    let expected = if cfg!(feature = "code-mode") { Style::Code } else { Style::Eager };
    assert_eq!(fixture.build_plan().style, expected);
}

#[test]
fn a_resumed_conversation_stays_below_the_threshold() {
    let stored_settings =
        Fixture::new(Api::Chat, generate_names("tool", 10)).build_plan().encoded_settings.clone();
    let mut fixture = Fixture::new(Api::Chat, generate_names("tool", 11));
    assert_eq!(fixture.build_plan().counts.deferred, 11);
    fixture.stored_settings = Some(stored_settings);
    assert_eq!(fixture.build_plan().counts.deferred, 0);
}

#[test]
fn core_names_match_the_equivalent_tools_of_other_clients() {
    let mut fixture = Fixture::new(Api::Messages, generate_names("mcp_db_query", 11));
    for (name, parameter) in [
        ("run_shell_command", "command"),
        ("read_file", "file_path"),
        ("replace", "file_path"),
        ("exec_command", "cmd"),
        ("web_fetch", "prompt"),
        ("mcp__files__write_file", "path"),
    ] {
        fixture.tools.push(json!({"name": name, "input_schema": {"properties": {parameter: {}}}}));
    }
    let expected = ["run_shell_command", "read_file", "replace", "exec_command"];
    assert_eq!(fixture.list_sent_names(), expected);
    fixture.settings.on_demand = vec!["exec_command".into()];
    assert_eq!(fixture.list_sent_names(), expected[..3]);
}

#[test]
fn the_listing_groups_every_spelling_by_server() {
    for prefix in ["mcp__tracker__", "mcp_tracker_", "tracker__", "tracker_"] {
        let names = ["get_issue", "add_label"].map(|name| format!("{prefix}{name}"));
        let mut fixture = Fixture::new(Api::Chat, names.into_iter().chain(["todowrite".into()]));
        fixture.settings.on_demand = vec!["*".into()];
        assert_eq!(fixture.build_listing(), "todowrite\ntracker: add_label,get_issue", "{prefix}");
    }
}

#[test]
fn a_denied_tool_does_not_affect_the_grouping() {
    let mut fixture = Fixture::new(Api::Chat, ["todowrite", "tracker_get_issue"]);
    fixture.settings.on_demand = vec!["*".into()];
    fixture.policy = Policy::allow_all().deny(["todowrite"]);
    assert_eq!(fixture.build_listing(), "tracker_get_issue");
}

#[test]
fn descriptions_fit_the_limit_of_the_api() {
    for (server_count, mode) in [(3, Mode::Deferred), (300, Mode::Deferred), (300, Mode::Code)] {
        let names = (0..600).map(|index| format!("mcp_server{}_get_{index}", index % server_count));
        let mut fixture = Fixture::new(Api::Chat, names);
        fixture.settings.mode = mode;
        fixture.settings.limits.chat_tools = 1000;
        for tool in fixture.build_plan().injected.iter() {
            assert!(tool.description.len() <= 1024, "{}", tool.description);
        }
    }
}

#[test]
fn a_long_client_description_lifts_the_limit() {
    let mut fixture = Fixture::new(Api::Chat, generate_names("mcp_tracker_get_issue_", 120));
    assert!(fixture.build_listing().starts_with("tracker (120): get_issue_0,get_issue_1,"));
    let function = json!({"name": "Bash", "description": "x".repeat(1025)});
    fixture.tools.push(json!({"type": "function", "function": function}));
    assert!(fixture.build_listing().ends_with(",get_issue_99"));
}

#[test]
fn host_groups_apply_to_listing_placement_and_search() {
    let mut fixture = Fixture::new(Api::Chat, ["find_contact", "send_invoice"]);
    fixture.settings.on_demand = vec!["crm".into()];
    assert_eq!(fixture.build_plan().style, Style::Eager);
    fixture.tool_groups = Some(ToolGroups::default().with_group("crm", ["find_contact"]));
    assert_eq!(fixture.list_sent_names(), ["send_invoice"]);
    assert_eq!(fixture.build_listing(), "crm: find_contact");
    assert_eq!(fixture.planner.rank_tools(&fixture.build_plan(), "crm", 8), ["find_contact"]);
}

#[test]
fn the_search_index_is_charged_to_the_cache() {
    let mut fixture = Fixture::new(Api::Messages, generate_names("tool", 100));
    for (index, tool) in fixture.tools.iter_mut().enumerate() {
        let words: Vec<_> = generate_names(&format!("w{index}x"), 100).collect();
        tool["description"] = words.join(" ").into();
    }
    let plan = fixture.build_plan();
    let cache = fixture.planner.get_cache();
    let plan_bytes = cache.get_used_bytes();
    fixture.planner.find_similar_names(&plan, "tool", 1);
    let corpus_bytes = cache.get_used_bytes();
    assert!(corpus_bytes > plan_bytes + plan.counts.deferred_bytes);
    fixture.planner.rank_tools(&plan, "tool", 1);
    assert!(cache.get_used_bytes() > corpus_bytes + plan.counts.deferred_bytes);
}

#[test]
fn a_search_index_is_not_shared_with_other_grants() {
    let mut fixture = Fixture::new(Api::Chat, ["read_secret", "read_page"]);
    assert_eq!(fixture.planner.rank_tools(&fixture.build_plan(), "secret", 8), ["read_secret"]);
    assert_eq!(
        fixture.planner.get_name_index(&fixture.build_plan()).find_by_alias("readSecret"),
        [0]
    );
    fixture.policy = Policy::allow_all().deny(["*secret"]);
    assert!(fixture.planner.rank_tools(&fixture.build_plan(), "secret", 8).is_empty());
    assert!(
        fixture
            .planner
            .get_name_index(&fixture.build_plan())
            .find_by_alias("readSecret")
            .is_empty()
    );
}

/// The fixture holds the tool lists that release 0.1.0 sent. It is never edited.
#[cfg(feature = "code-mode")]
#[test]
fn version_1_conversations_keep_their_tool_lists() {
    let defaults = Settings::default;
    let cases = [
        ("names", Api::Chat, defaults()),
        ("counts", Api::Chat, Settings { listing_bytes: 20, ..defaults() }),
        ("hosted", Api::Messages, defaults()),
        ("namespaces", Api::Responses, defaults()),
        ("native", Api::Responses, Settings { search: Search::Gateway, ..defaults() }),
        ("script", Api::Messages, Settings { mode: Mode::Code, ..defaults() }),
    ];
    let lines: Vec<_> =
        include_str!("../../../tests/fixtures/tool-lists-v1.jsonl").lines().collect();
    assert_eq!(lines.len(), cases.len());
    for ((case, api, settings), line) in cases.into_iter().zip(lines) {
        let names =
            "Bash,run_shell_command,list_mcp_resources,Create File,mcp_db_query,crm__find,ToolCall";
        let names = names.split(',').map(String::from);
        let names = names.chain(generate_names("mcp__tracker__get_", 11));
        let mut fixture =
            Fixture::new(api, names.chain(["mcp__a.b__x".into(), "mcp__a-b__x".into()]));
        fixture.settings = settings;
        fixture.inputs.capabilities = HOSTED;
        fixture.resume_version_1();
        let plan = fixture.build_plan();
        let tool_list = plan.get_tool_list(&[], fixture.planner.get_cache()).unwrap().unwrap();
        let tool_list = String::from_utf8(tool_list.into_chunks().concat()).unwrap();
        assert_eq!(format!(r#"{{"case":"{case}","tools":{tool_list}}}"#), line);
    }
}

#[test]
fn version_1_conversations_keep_their_inline_definitions() {
    use super::prompt::{format_inline_definition, format_inline_header};

    let mut fixture = Fixture::new(Api::Messages, [""; 0]);
    fixture.tools.push(json!({"name": "run", "input_schema": {"$schema": "x"}}));
    let format_result = |plan: Arc<ToolPlan>| {
        let version = plan.get_prompt_version();
        let definition = format_inline_definition(version, plan.catalog.get(0).unwrap().tool);
        format_inline_header(version, "ToolCall") + &definition
    };
    assert!(format_result(fixture.build_plan()).ends_with(r#":{"name":"run","parameters":{}}"#));
    fixture.resume_version_1();
    let expected = r#"Call these through ToolCall:{"name":"run","parameters":{"$schema":"x"}}"#;
    assert_eq!(format_result(fixture.build_plan()), expected);
}

/// Returns a fixture with 500 tools of about 1 KB under hosted search, and their names.
fn build_large_fixture() -> (Fixture, Vec<String>) {
    let names: Vec<_> = generate_names("mcp__tracker__get_", 500).collect();
    let mut fixture = Fixture::new(Api::Messages, &names);
    fixture.inputs.capabilities = HOSTED;
    for (tool, name) in fixture.tools.iter_mut().zip(&names) {
        tool["description"] = name.repeat(50).into();
    }
    (fixture, names)
}

#[test]
fn a_tool_list_with_declared_tools_is_charged_to_the_cache() {
    let (fixture, _) = build_large_fixture();
    let plan = fixture.build_plan();
    let cache = fixture.planner.get_cache();
    let initial_bytes = cache.get_used_bytes();
    let tool_list = plan.get_tool_list(&[0], cache).unwrap().unwrap();
    assert!(cache.get_used_bytes() >= initial_bytes + tool_list.len());
}

#[test]
fn the_last_plan_for_a_tool_list_is_charged_for_all_of_it() {
    let (mut fixture, names) = build_large_fixture();
    let mut plans = Vec::new();
    for name in &names[..20] {
        fixture.policy = Policy::allow_all().deny([name]);
        plans.push(fixture.build_plan());
    }
    let last_plan = plans.pop().unwrap();
    let cache = fixture.planner.get_cache();
    cache.resize(0);
    cache.resize(128 << 20);
    cache.insert(last_plan.key, Arc::clone(&last_plan));
    let catalog_bytes = json!(fixture.tools).to_string().len();
    assert!(cache.get_used_bytes() < catalog_bytes);
    drop(plans);
    assert!(Arc::ptr_eq(&fixture.build_plan(), &last_plan));
    assert!(cache.get_used_bytes() > catalog_bytes);
}

#[test]
fn plans_for_different_grants_share_their_tools() {
    let (mut fixture, names) = build_large_fixture();
    let mut plans = Vec::new();
    for name in names.iter().step_by(5) {
        fixture.policy = Policy::allow_all().deny([name]);
        let plan = fixture.build_plan();
        let tool_list = plan
            .get_tool_list(&[], fixture.planner.get_cache())
            .unwrap()
            .unwrap()
            .into_chunks()
            .concat();
        let tool_list: Vec<Value> = serde_json::from_slice(&tool_list).unwrap();
        let sent_names = tool_list.iter().take(499).map(|tool| tool["name"].as_str().unwrap());
        assert!(sent_names.eq(names.iter().filter(|other| *other != name)));
        plans.push(plan);
    }
    let catalog_bytes = json!(fixture.tools).to_string().len();
    assert!(fixture.planner.get_cache().get_used_bytes() < plans.len() * catalog_bytes / 5);
}
