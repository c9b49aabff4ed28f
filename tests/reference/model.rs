//! A minimal implementation of the policy. Only [`Rules::to_policy`] uses the library.

use serde_json::Value;
use tower_toolgate::access::{ArgumentRule, Grants, Policy};

pub const ACCOUNT: &str = "caller";

type Patterns = Vec<&'static str>;

#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub disabled_servers: Patterns,
    pub allow: Option<Patterns>,
    pub deny: Patterns,
    pub account_allow: Option<Patterns>,
    pub account_deny: Patterns,
    /// Each entry is a tool pattern and a check of the argument `id`.
    pub arguments: Vec<(&'static str, ArgumentCheck)>,
}

#[derive(Debug, Clone, Copy)]
pub enum ArgumentCheck {
    UnderWork,
    StartsWithWork,
    LacksEtc,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ToolKind {
    Ordinary,
    Script,
    Provider,
}

impl Rules {
    pub fn grants_tool(&self, name: &str, kind: ToolKind) -> bool {
        let allow_lists = || self.allow.iter().chain(&self.account_allow);
        let iter_denials = || self.deny.iter().chain(&self.account_deny);
        if self.disabled_servers.len() + iter_denials().count() + self.arguments.len() == 0
            && allow_lists().all(|list| list.contains(&"*"))
        {
            return true;
        }
        let mut matching = allow_lists().flatten().filter(|pattern| matches_glob(pattern, name));
        !self.denies_name(name)
            && allow_lists().all(|list| list.iter().any(|pattern| matches_glob(pattern, name)))
            && match kind {
                ToolKind::Ordinary => true,
                ToolKind::Script => matching.any(|pattern| *pattern == name),
                ToolKind::Provider => {
                    (!self.closes_provider_tool(name) || matching.any(|pattern| *pattern != "*"))
                        && self.get_argument_checks(name).count() == 0
                }
            }
    }

    /// Returns whether a deny pattern or a disabled server matches `name`.
    pub fn denies_name(&self, name: &str) -> bool {
        let is_on_server = |server| {
            covers_name(&format!("mcp__{server}__*"), name)
                || covers_name(&format!("{server}_*"), name)
        };
        self.disabled_servers.iter().any(is_on_server)
            || self.deny.iter().chain(&self.account_deny).any(|pattern| covers_name(pattern, name))
    }

    /// Returns whether a provider-run tool needs an allow pattern of its own.
    fn closes_provider_tool(&self, name: &str) -> bool {
        let client_equivalents: &[&str] = match name {
            "web_search" | "googleSearch" => &["WebSearch", "websearch", "google_web_search"],
            _ => return true,
        };
        let argument_patterns = self.arguments.iter().map(|(tool, _)| tool);
        let mut denials = self.deny.iter().chain(&self.account_deny);
        let mut patterns = denials.clone().chain(argument_patterns);
        denials.any(|pattern| *pattern == "provider:*")
            || patterns
                .any(|pattern| client_equivalents.iter().any(|tool| matches_folded(pattern, tool)))
    }

    pub fn allows_call(&self, name: &str, arguments: &Value) -> bool {
        self.grants_tool(name, ToolKind::Ordinary)
            && self.get_argument_checks(name).all(|check| check.accepts(arguments))
    }

    fn get_argument_checks(&self, name: &str) -> impl Iterator<Item = ArgumentCheck> {
        let rules = self.arguments.iter();
        rules.filter_map(move |(tool, check)| covers_name(tool, name).then_some(*check))
    }

    /// Returns the equivalent `Policy`, with a second account that has no grants of its own.
    pub fn to_policy(&self) -> Policy {
        let grants = self.account_allow.clone();
        let grants = grants.map_or_else(Grants::all, Grants::allow);
        let mut policy = Policy::allow_all()
            .deny(self.deny.clone())
            .account(ACCOUNT, grants.deny(self.account_deny.clone()))
            .account("other", Grants::all());
        if let Some(allow) = &self.allow {
            policy = policy.allow(allow.clone());
        }
        for server in &self.disabled_servers {
            policy = policy.disable_server(*server);
        }
        for (tool, check) in &self.arguments {
            let rule = match check {
                ArgumentCheck::UnderWork => ArgumentRule::under(tool, "/id", "/work"),
                ArgumentCheck::StartsWithWork => ArgumentRule::allow(tool, "/id", "^/work"),
                ArgumentCheck::LacksEtc => ArgumentRule::deny(tool, "/id", "etc"),
            };
            policy = policy.argument_rule(rule.unwrap());
        }
        policy
    }
}

impl ArgumentCheck {
    fn accepts(self, arguments: &Value) -> bool {
        let values = match &arguments["id"] {
            _ if !arguments.is_object() || arguments.get("ID").is_some() => return false,
            Value::Null => return matches!(self, Self::LacksEtc),
            Value::Array(list) => list.as_slice(),
            value => std::slice::from_ref(value),
        };
        let is_accepted = |text: &str| match self {
            Self::UnderWork => text.starts_with('/') && resolve_path(text).first() == Some(&"work"),
            Self::StartsWithWork => text.starts_with("/work"),
            Self::LacksEtc => !text.contains("etc"),
        };
        values.iter().all(|value| value.as_str().is_some_and(is_accepted))
    }
}

fn resolve_path(path: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments
}

/// Matches like a deny pattern. `mcp__S__T` also covers `mcp_S_T` and `S_T`.
fn covers_name(pattern: &str, name: &str) -> bool {
    let flat_pattern = pattern.strip_prefix("mcp__").map(|rest| rest.replacen("__", "_", 1));
    let covers_flat_name = |flat: String| {
        matches_folded(&format!("mcp_{flat}"), name)
            || (flat.contains(char::is_alphanumeric) && matches_folded(&flat, name))
    };
    matches_folded(pattern, name)
        || (!name.starts_with("mcp__") && flat_pattern.is_some_and(covers_flat_name))
}

/// Matches with case and separators folded.
fn matches_folded(pattern: &str, name: &str) -> bool {
    let fold = |text: &str| text.to_lowercase().replace(['-', '.', '/', ':', ' '], "_");
    let pattern = fold(pattern);
    let name = fold(name);
    matches_glob(&pattern, &name)
        || matches_glob(&pattern, name.trim_matches('_'))
        || pattern.replace('_', "") == name.replace('_', "")
}

/// Matches `*` and `?` wildcards. Both arguments must be ASCII.
fn matches_glob(pattern: &str, name: &str) -> bool {
    match (pattern.split_at_checked(1), name.split_at_checked(1)) {
        (Some(("*", pattern_rest)), _) => {
            (0..=name.len()).any(|skip| matches_glob(pattern_rest, &name[skip..]))
        }
        (Some((expected, pattern_rest)), Some((actual, name_rest))) => {
            (expected == "?" || expected == actual) && matches_glob(pattern_rest, name_rest)
        }
        (expected, actual) => expected.is_none() && actual.is_none(),
    }
}
