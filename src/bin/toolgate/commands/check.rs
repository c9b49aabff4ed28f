//! `toolgate check`: validates a configuration, runs its tests, and finds rules that match no tool.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use tower_toolgate::Policy;
use tower_toolgate::access::{Access, ArgumentRule, Pattern, Verdict};
use tower_toolgate::config::{RuleKind, ToolRule};
use tower_toolgate::search::split_plugin;
use tower_toolgate::tools::ToolDefinition;

use crate::config::KeyLocator;
use crate::output::{self, OutputFormat};
use crate::{files, tool_file};

/// The deny entry that removes every provider-run tool. It is a keyword, not a tool's name.
const PROVIDER_KEYWORD: &str = "provider:*";

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Also report the rules and pointers that match none of these tools
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

/// The field names are the keys of `check --json`.
#[derive(Serialize)]
struct Findings {
    valid: bool,
    upstreams: usize,
    accounts: usize,
    groups: usize,
    rules: usize,
    tests: usize,
    unmatched: Vec<UnmatchedRule>,
    unmatched_pointers: Vec<UnmatchedPointer>,
}

#[derive(Serialize)]
struct UnmatchedRule {
    line: usize,
    key: String,
    rule: String,
    nearest: Option<String>,
}

#[derive(Serialize)]
struct UnmatchedPointer {
    line: usize,
    key: String,
    tool: String,
    pointer: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let text = files::read_text(&args.config)?;
    let config = files::parse_config(&args.config, &text)?;
    let mut findings = Findings {
        valid: true,
        upstreams: config.upstreams.len(),
        accounts: config.accounts.len(),
        groups: config.policy.group_names().count(),
        rules: config.rules.len(),
        tests: config.tests.len(),
        unmatched: Vec::new(),
        unmatched_pointers: Vec::new(),
    };
    if let Some(path) = &args.tools {
        let tools = tool_file::read_tools(path)?;
        let locator = KeyLocator::new(&text);
        for rule in &config.rules {
            findings.check_rule(rule, &tools, &locator)?;
        }
        findings.unmatched.sort_by_key(|unmatched| unmatched.line);
        findings.unmatched_pointers.sort_by_key(|unmatched| unmatched.line);
    }
    args.format.print_result(&findings, |findings| print_findings(findings, &args.config))?;
    Ok(ExitCode::SUCCESS)
}

impl Findings {
    fn check_rule(
        &mut self,
        rule: &ToolRule,
        tools: &[ToolDefinition],
        locator: &KeyLocator<'_>,
    ) -> Result<()> {
        let matching_tools = find_matching_tools(rule, tools)?;
        if matching_tools.is_empty() && rule.text != PROVIDER_KEYWORD {
            self.unmatched.push(UnmatchedRule {
                line: locator.find_line(&rule.path),
                key: rule.key.clone(),
                rule: rule.text.clone(),
                nearest: find_nearest_name(&rule.text, tools),
            });
        }
        let RuleKind::Argument { pointers } = &rule.kind else {
            return Ok(());
        };
        // A provider-defined tool has no schema to compare with.
        if matching_tools.iter().all(|tool| tool.is_builtin()) {
            return Ok(());
        }
        for pointer in pointers {
            let argument_rule = ArgumentRule::deny(&rule.text, pointer, "")?;
            let is_declared_by =
                |tool: &&ToolDefinition| argument_rule.is_declared_by(tool.name(), tool.schema());
            if !matching_tools.iter().any(is_declared_by) {
                self.unmatched_pointers.push(UnmatchedPointer {
                    line: locator.find_line(&rule.path),
                    key: rule.key.clone(),
                    tool: rule.text.clone(),
                    pointer: pointer.clone(),
                });
            }
        }
        Ok(())
    }
}

fn find_matching_tools<'a>(
    rule: &ToolRule,
    tools: &'a [ToolDefinition],
) -> Result<Vec<&'a ToolDefinition>> {
    let pattern = Pattern::new(&rule.text);
    let policy = match rule.kind {
        RuleKind::Loading => {
            let is_match = |tool: &&ToolDefinition| {
                let plugin = split_plugin(tool.name()).map(|(plugin, _)| plugin);
                pattern.matches(tool.name()) || plugin == Some(&rule.text)
            };
            return Ok(tools.iter().filter(is_match).collect());
        }
        RuleKind::Allow => {
            return Ok(tools.iter().filter(|tool| tool.is_named_by(&pattern)).collect());
        }
        RuleKind::Server => Policy::allow_all().disable_server(&rule.text),
        _ => Policy::allow_all().deny([&rule.text]),
    };
    let access = Access::new(policy, None)?;
    let is_denied_by_rule = |tool: &&ToolDefinition| {
        matches!(tool.authorize(&access), Verdict::PolicyDeny(_) | Verdict::ServerOff(_))
    };
    Ok(tools.iter().filter(is_denied_by_rule).collect())
}

/// Returns the name of the tool that `text` is most likely a misspelling of.
fn find_nearest_name(text: &str, tools: &[ToolDefinition]) -> Option<String> {
    const MAX_EDIT_DISTANCE: usize = 2;

    let text = text.to_lowercase();
    let (distance, name) = (tools.iter().map(ToolDefinition::name))
        .filter(|name| name.len().abs_diff(text.len()) <= MAX_EDIT_DISTANCE)
        .map(|name| (strsim::osa_distance(&text, &name.to_lowercase()), name))
        .min()?;
    (distance <= MAX_EDIT_DISTANCE).then(|| name.to_owned())
}

fn print_findings(findings: &Findings, path: &Path) -> Result<()> {
    let file_name = path.display();
    let Findings { upstreams, accounts, groups, rules, tests, .. } = findings;
    output::print_escaped(&format!(
        "{file_name} is valid (upstreams: {upstreams}, accounts: {accounts}, groups: {groups}, \
         rules on tool names: {rules}, tests passed: {tests})"
    ))?;
    for UnmatchedRule { line, key, rule, nearest } in &findings.unmatched {
        let hint = nearest.as_ref().map_or_default(|name| format!("; did you mean {name:?}?"));
        output::print_escaped(&format!(
            "{file_name}:{line}: {key} {rule:?} matches no tool{hint}"
        ))?;
    }
    for UnmatchedPointer { line, key, tool, pointer } in &findings.unmatched_pointers {
        output::print_escaped(&format!(
            "{file_name}:{line}: {key} pointer {pointer:?} is in no schema of {tool:?}; \
             give one of the tool's parameters"
        ))?;
    }
    Ok(())
}
