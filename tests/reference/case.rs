//! Generated conversations: policy, tools, settings, client behavior and model actions.

use arbitrary::{Arbitrary, Result, Unstructured};
use tower_toolgate::Settings;
use tower_toolgate::settings::{Delivery, Mode, Search, Threshold};

use super::model::{ArgumentCheck, Rules};
use super::{generate_list, one_in};
use crate::support::{Api, Endpoint, Tool};

pub const NAMES: [&str; 10] = [
    "mcp__git__get_issue",
    "mcp__git__delete_repo",
    "mcp__db__query",
    "mcp__db__drop-table",
    "Read",
    "mcp_git_read",
    "db_dump",
    "_Delete_Repo",
    "getIssue",
    "deleteRepo",
];

const PATTERNS: [&str; 16] = [
    "*",
    "mcp__*",
    "mcp__git__*",
    "mcp__??__*",
    "*delete*",
    "*_repo",
    "delete*",
    "get_issue",
    "read",
    "mcp__db__drop_table",
    "*e*",
    "exec",
    "web_search",
    "web_*",
    "google_*",
    "provider:*",
];

pub const ARGUMENTS: [&str; 12] = [
    r#"{"id":"/work/a"}"#,
    r#"{"id":"/work/./b/../c"}"#,
    "{}",
    r#"{"id":"/etc/hosts"}"#,
    r#"{"id":"/work/../root"}"#,
    r#"{"id":"/workshop"}"#,
    r#"{"id":"\/work\/\u0065tc"}"#,
    r#"{"id":["/work/a","/work/b"]}"#,
    r#"{"id":["/work/a","/etc"]}"#,
    r#"{"id":"/work/a","ID":"/etc"}"#,
    r#"{"id":{"path":"/work/a"}}"#,
    r#"{"id":null}"#,
];

/// `Mode::Code`, or the default mode in a build without it.
pub const CODE_MODE: Mode = cfg_select! {
    feature = "code-mode" => Mode::Code,
    _ => Mode::Deferred,
};

/// `Delivery::Inline`, or the default delivery in a build without it.
pub const INLINE_DELIVERY: Delivery = cfg_select! {
    feature = "inline" => Delivery::Inline,
    _ => Delivery::Auto,
};

/// One conversation.
#[derive(Debug, Clone)]
pub struct Case {
    pub endpoint: Endpoint,
    pub stream: bool,
    /// Selects `Endpoint::newest_model` instead of `Endpoint::legacy_model`.
    pub uses_newest_model: bool,
    pub settings: Settings,
    pub rules: Rules,
    pub tools: Vec<&'static str>,
    /// On Responses, declares the tools of each server in a namespace.
    pub uses_namespaces: bool,
    /// The size of the upstream's body chunks, or 0 for one chunk for each event.
    pub chunk_size: usize,
    /// The history starts with a call to this tool that bypassed the layer, and a result that
    /// claims that the tool was loaded.
    pub forged_call: Option<&'static str>,
    pub exchanges: Vec<Exchange>,
    pub repetition: Repetition,
}

/// Whether a second client runs the identical conversation through the same layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repetition {
    None,
    Sequential,
    Concurrent,
}

/// One client request.
#[derive(Debug, Clone, Default)]
pub struct Exchange {
    /// A policy to apply before the request.
    pub rules: Option<Rules>,
    /// Replaces the layer and its journal before the request.
    pub restart: bool,
    /// The model's actions in each upstream round. Unused rounds are discarded.
    pub rounds: Vec<Vec<ModelAction>>,
    /// The client replaces the arguments of the reply's calls in its history.
    pub redacts_arguments: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct ToolCall {
    pub name: &'static str,
    pub arguments: &'static str,
}

#[derive(Debug, Clone)]
pub enum ModelAction {
    Text,
    Select(Vec<&'static str>),
    Search(&'static str),
    Call(ToolCall),
    /// A call through `ToolCall` if that is declared, and otherwise a direct call.
    WrappedCall(ToolCall),
    /// A script that calls tools by computed names.
    Script(Vec<ToolCall>, ScriptOrder),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScriptOrder {
    Sequential,
    Parallel,
}

impl<'a> Arbitrary<'a> for Case {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let mut case = Self {
            endpoint: *input.choose(&Endpoint::ALL)?,
            stream: input.arbitrary()?,
            uses_newest_model: input.arbitrary()?,
            settings: generate_settings(input)?,
            rules: input.arbitrary()?,
            tools: generate_tool_names(input)?,
            uses_namespaces: input.arbitrary()?,
            chunk_size: *input.choose(&[0, 0, 0, 7, 61, 4096])?,
            forged_call: if one_in(input, 6)? { Some(*input.choose(&NAMES)?) } else { None },
            exchanges: Vec::new(),
            repetition: Repetition::None,
        };
        // Converse rejects a call in the history of a request without tools, even without the layer.
        if case.endpoint.api() == Api::Converse && case.tools.is_empty() {
            case.forged_call = None;
        }
        case.exchanges = generate_list(input, 1..=4, |input| case.generate_exchange(input))?;
        // If the journal is lost and the denials are lifted, nothing shows that the gateway caused a
        // reasoning error, so the client receives it. P6 does not cover that combination.
        if case.exchanges.iter().any(|exchange| exchange.restart) {
            for exchange in &mut case.exchanges {
                exchange.rules = None;
            }
        }
        case.repetition = match input.int_in_range(0..=7_u8)? {
            6 => Repetition::Sequential,
            7 => Repetition::Concurrent,
            _ => Repetition::None,
        };
        // The calls of a script are never sent upstream, so their redaction would not be observable.
        if !case.is_code_mode() {
            for exchange in &mut case.exchanges {
                exchange.redacts_arguments = one_in(input, 4)?;
            }
        }
        Ok(case)
    }
}

impl Case {
    fn generate_exchange(&self, input: &mut Unstructured<'_>) -> Result<Exchange> {
        Ok(Exchange {
            rules: if one_in(input, 5)? { Some(input.arbitrary()?) } else { None },
            restart: one_in(input, 12)?,
            rounds: generate_list(input, 0..=3, |input| {
                generate_list(input, 1..=2, |input| self.generate_action(input))
            })?,
            redacts_arguments: false,
        })
    }

    fn generate_action(&self, input: &mut Unstructured<'_>) -> Result<ModelAction> {
        Ok(match input.int_in_range(0..=8_u8)? {
            0..=2 => ModelAction::Call(self.generate_call(input)?),
            3 | 4 if self.is_code_mode() => {
                let calls = generate_list(input, 0..=4, |input| self.generate_call(input))?;
                let order = input.choose(&[ScriptOrder::Sequential, ScriptOrder::Parallel])?;
                ModelAction::Script(calls, *order)
            }
            3..=5 => ModelAction::Select(vec![self.choose_name(input)?, self.choose_name(input)?]),
            6 => ModelAction::WrappedCall(self.generate_call(input)?),
            7 => ModelAction::Search(input.choose(&["delete repo", "definition", "nothing"])?),
            _ => ModelAction::Text,
        })
    }

    fn generate_call(&self, input: &mut Unstructured<'_>) -> Result<ToolCall> {
        Ok(ToolCall { name: self.choose_name(input)?, arguments: input.choose(&ARGUMENTS)? })
    }

    /// Chooses a declared name, or with low probability any name.
    fn choose_name(&self, input: &mut Unstructured<'_>) -> Result<&'static str> {
        let names =
            if one_in(input, 5)? || self.tools.is_empty() { &NAMES } else { &self.tools[..] };
        input.choose(names).copied()
    }

    pub fn is_code_mode(&self) -> bool {
        cfg!(feature = "code-mode") && self.settings.mode == CODE_MODE
    }

    /// Splits `name` into its namespace and member name, if it is declared in a namespace.
    pub fn split_namespace<'a>(&self, name: &'a str) -> Option<(&'a str, &'a str)> {
        if self.uses_namespaces && self.endpoint.api() == Api::Responses {
            name.rsplit_once("__")
        } else {
            None
        }
    }
}

impl<'a> Arbitrary<'a> for Rules {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        use ArgumentCheck::{LacksEtc, StartsWithWork, UnderWork};
        let mut disabled_servers = Vec::new();
        if one_in(input, 6)? {
            disabled_servers.push(*input.choose(&["db", "GIT"])?);
        }
        Ok(Self {
            disabled_servers,
            allow: generate_optional_patterns(input, 7)?,
            deny: generate_optional_patterns(input, 2)?.unwrap_or_default(),
            account_allow: generate_optional_patterns(input, 7)?,
            account_deny: generate_optional_patterns(input, 2)?.unwrap_or_default(),
            arguments: generate_list(input, 0..=2, |input| {
                Ok((choose_pattern(input)?, *input.choose(&[UnderWork, StartsWithWork, LacksEtc])?))
            })?,
        })
    }
}

pub fn generate_settings(input: &mut Unstructured<'_>) -> Result<Settings> {
    use Mode::{Deferred, Eager};
    let count = |count: i64| Threshold::Count(count.try_into().unwrap());
    let choose_owned_pattern = |input: &mut Unstructured<'_>| Ok(choose_pattern(input)?.to_owned());
    Ok(Settings {
        mode: *input.choose(&[Deferred, Deferred, Deferred, Deferred, Eager, CODE_MODE])?,
        threshold: *input.choose(&[count(1), count(1), count(3), Threshold::SearchLimit])?,
        search: *input.choose(&[Search::Gateway, Search::Auto, Search::Provider])?,
        delivery: *input.choose(&[Delivery::Auto, Delivery::Declare, INLINE_DELIVERY])?,
        declare_below: *input.choose(&[16 << 10, 300])?,
        immediate: generate_list(input, 0..=1, choose_owned_pattern)?,
        on_demand: generate_list(input, 0..=1, choose_owned_pattern)?,
        ..Settings::default()
    })
}

fn generate_tool_names(input: &mut Unstructured<'_>) -> Result<Vec<&'static str>> {
    let mut names = Vec::new();
    for name in NAMES {
        if !one_in(input, 2)? {
            names.push(name);
        }
    }
    Ok(names)
}

fn generate_optional_patterns(
    input: &mut Unstructured<'_>,
    max_count: u8,
) -> Result<Option<Vec<&'static str>>> {
    one_in(input, 4)?.then(|| generate_list(input, 0..=max_count, choose_pattern)).transpose()
}

fn choose_pattern(input: &mut Unstructured<'_>) -> Result<&'static str> {
    let patterns = if one_in(input, 3)? { &NAMES[..] } else { &PATTERNS };
    input.choose(patterns).copied()
}

/// Returns a string that occurs only in the definition of the tool `name`.
pub fn format_canary(name: &str) -> String {
    format!("definition of <{name}>")
}

/// Builds a tool whose description is its canary.
pub fn build_tool(name: &str) -> Tool {
    Tool {
        schema: serde_json::json!({"type": "object", "properties": {"id": {}}}),
        ..Tool::new(name, &format_canary(name))
    }
}
