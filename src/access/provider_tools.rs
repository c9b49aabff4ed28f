//! Decides whether a rule could apply to a tool that the provider runs.
//!
//! The layer sees such a tool's calls only after they have run, so the tool is closed if a rule
//! could apply to it. Otherwise it is treated like a client's tool.

use super::Access;
use super::client_tools::{self, ClientToolKind};
use super::grants::Grants;
use super::identity::{ExecutionClass, ToolIdentity};
use super::pattern::{FoldedName, Pattern};
use super::policy::Policy;
use super::rule_sets::RuleSets;

/// The known provider-run tools, each with the kind of client tool that it can replace.
const PROVIDER_TOOLS: [(&str, ClientToolKind); 25] = [
    ("code_execution", ClientToolKind::Shell),
    ("code_interpreter", ClientToolKind::Shell),
    ("codeExecution", ClientToolKind::Shell),
    ("nova_code_interpreter", ClientToolKind::Shell),
    ("shell", ClientToolKind::Shell),
    ("web_fetch", ClientToolKind::Fetch),
    ("urlContext", ClientToolKind::Fetch),
    ("web_search", ClientToolKind::WebSearch),
    ("web_search_preview", ClientToolKind::WebSearch),
    ("googleSearch", ClientToolKind::WebSearch),
    ("googleSearchRetrieval", ClientToolKind::WebSearch),
    ("enterpriseWebSearch", ClientToolKind::WebSearch),
    ("parallelAiSearch", ClientToolKind::WebSearch),
    ("exaAiSearch", ClientToolKind::WebSearch),
    ("nova_grounding", ClientToolKind::WebSearch),
    ("plugin:web", ClientToolKind::WebSearch),
    ("googleMaps", ClientToolKind::Other),
    ("file_search", ClientToolKind::Other),
    ("fileSearch", ClientToolKind::Other),
    ("retrieval", ClientToolKind::Other),
    ("image_generation", ClientToolKind::Other),
    ("advisor", ClientToolKind::Other),
    ("clock", ClientToolKind::Other),
    ("plugin:file-parser", ClientToolKind::Other),
    ("plugin:response-healing", ClientToolKind::Other),
];

/// The name of the provider-held state that Gemini's cache routes manage.
const CACHED_CONTENT: &str = "cachedContent";

/// Provider-held state that is created outside the gateway and can enable remote MCP servers.
const STORED_PROMPTS: [&str; 2] = ["prompt", "preset"];

impl Access {
    /// Returns whether the caller may use a prefix that the provider has cached, with its tools.
    pub(crate) fn allows_cached_content(&self) -> bool {
        let identity =
            ToolIdentity { class: ExecutionClass::Provider, ..ToolIdentity::new(CACHED_CONTENT) };
        self.authorize_tool(&identity, ()).0.is_allowed()
    }
}

/// Returns whether the provider-run tool or provider-held state `identity` needs an allow pattern
/// of its own. Remote MCP servers and unknown names always do.
pub(super) fn is_closed(policy: &Policy, rule_sets: &RuleSets, identity: &ToolIdentity) -> bool {
    let is_remote_server = identity.aliases.iter().any(|alias| alias == "mcp");
    if is_remote_server || rule_sets.iter().any(|set| set.grants.closes_provider_tools) {
        return true;
    }
    let name = identity.name.as_str();
    if let Some((_, kind)) = PROVIDER_TOOLS.iter().find(|(known, _)| *known == name) {
        return is_kind_restricted(policy, rule_sets, *kind);
    }
    if STORED_PROMPTS.contains(&name) {
        return is_any_tool_restricted(policy, rule_sets) || may_restrict_mcp(policy, rule_sets);
    }
    name != CACHED_CONTENT || is_any_tool_restricted(policy, rule_sets)
}

/// Returns whether a rule applies to the clients' tools of `kind`.
fn is_kind_restricted(policy: &Policy, rule_sets: &RuleSets, kind: ClientToolKind) -> bool {
    if kind == ClientToolKind::Other {
        return false;
    }
    let custom_tools = policy.client_tools.iter().filter(|tool| tool.row.kind == kind);
    let mut names: Vec<_> = client_tools::iter_builtin_names(kind).map(FoldedName::new).collect();
    names.extend(custom_tools.map(|tool| FoldedName::new(tool.pattern.as_str())));
    rule_sets.iter().any(|set| has_kind_rules(&set.grants, kind))
        || iter_patterns(rule_sets)
            .any(|pattern| names.iter().any(|name| pattern.covers_name(name)))
}

#[cfg(feature = "agent-rules")]
fn has_kind_rules(grants: &Grants, kind: ClientToolKind) -> bool {
    match kind {
        ClientToolKind::Shell => grants.shell.has_rules() || grants.files.has_rules(),
        _ => grants.web.has_rules(),
    }
}

#[cfg(not(feature = "agent-rules"))]
fn has_kind_rules(_: &Grants, _: ClientToolKind) -> bool {
    false
}

/// Returns whether a rule could apply to any known provider-run tool, by name or by kind.
fn is_any_tool_restricted(policy: &Policy, rule_sets: &RuleSets) -> bool {
    let kinds = [ClientToolKind::Shell, ClientToolKind::Fetch, ClientToolKind::WebSearch];
    let names = PROVIDER_TOOLS.map(|(name, _)| FoldedName::new(name));
    let server_patterns = policy.disabled_servers.iter().flat_map(|server| &server.patterns);
    let mut patterns = iter_patterns(rule_sets).chain(server_patterns);
    let allows_everything =
        |grants: &Grants| grants.allow.as_ref().map(|_| grants.get_summary().allows_everything);
    patterns.any(|pattern| names.iter().any(|name| pattern.covers_name(name)))
        || kinds.into_iter().any(|kind| is_kind_restricted(policy, rule_sets, kind))
        || rule_sets.find_rejecting_set(allows_everything).is_some()
}

/// Returns whether a rule could apply to a remote MCP server or to one of its tools.
fn may_restrict_mcp(policy: &Policy, rule_sets: &RuleSets) -> bool {
    let prefixes = ["mcp__", "https://"].map(FoldedName::new);
    let type_name = FoldedName::new("mcp");
    !policy.disabled_servers.is_empty()
        || iter_patterns(rule_sets).any(|pattern| {
            pattern.covers_name(&type_name)
                || prefixes.iter().any(|each| pattern.may_cover_prefix(each))
        })
}

/// Iterates over the tool patterns of the denials and the argument rules.
fn iter_patterns(rule_sets: &RuleSets) -> impl Iterator<Item = &Pattern> {
    rule_sets.iter().flat_map(|set| {
        set.grants.deny.iter().chain(set.grants.arguments.iter().flat_map(|rule| &rule.tools))
    })
}
