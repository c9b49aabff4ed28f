//! `toolgate decide`: prints the verdict on one call.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::IgnoredAny;
use tower_toolgate::Account;
use tower_toolgate::access::Access;

use super::rewrite::check_account;
use crate::config::Config;
use crate::files;
use crate::output::{self, OutputFormat};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file [default: every tool allowed]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The account that makes the call
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// A group that the caller's token or a header names; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    #[command(flatten)]
    format: OutputFormat,
    /// The tool's name, as the client sends it
    tool: String,
    /// The call's arguments as JSON, or - for standard input. The input of a free-form tool is
    /// one JSON string
    #[arg(value_name = "ARGUMENTS_JSON", default_value = "{}")]
    arguments: String,
}

#[derive(Serialize)]
struct CallDecision {
    tool: String,
    #[serde(rename = "allowed")]
    is_allowed: bool,
    rule: String,
    would_deny: Option<String>,
    /// The tool result that the model gets for a denied call.
    message: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config = files::read_config(args.config.as_deref())?;
    let caller = args.build_caller(&config)?;
    let arguments = args.read_arguments()?;
    let decision = Access::for_account(config.policy, &caller)?.decide(&args.tool, &arguments);
    let decision = CallDecision {
        tool: args.tool,
        is_allowed: decision.verdict.is_allowed(),
        rule: decision.verdict.to_string(),
        would_deny: decision.would_deny.map(|verdict| verdict.to_string()),
        message: decision.explanation,
    };
    args.format.print_result(&decision, print_decision)?;
    Ok(if decision.is_allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Args {
    fn build_caller(&self, config: &Config) -> Result<Account> {
        let mut defined_groups: Vec<&str> = config.policy.group_names().collect();
        defined_groups.sort_unstable();
        for group in &self.groups {
            ensure!(
                defined_groups.contains(&group.as_str()),
                "there is no group {group:?}; the configuration defines: {}",
                defined_groups.join(", ")
            );
        }
        let name = self.account.as_deref();
        if self.groups.is_empty() {
            if !config.accepts_external_callers() {
                check_account(config, name)?;
            } else if name.is_none_or(|name| !config.accounts.contains_key(name)) {
                output::print_note("the caller is not in [accounts], so no account's rules apply");
            }
        }
        Ok(Account::external(name.unwrap_or_default()).with_groups(self.groups.clone()))
    }

    fn read_arguments(&self) -> Result<String> {
        let arguments = match self.arguments.as_str() {
            "-" => files::read_text(Path::new("-"))?,
            json => json.to_owned(),
        };
        serde_json::from_str::<IgnoredAny>(&arguments)
            .map_err(|error| files::describe_json_error(Path::new("ARGUMENTS_JSON"), 0, &error))?;
        Ok(arguments)
    }
}

fn print_decision(decision: &CallDecision) -> Result<()> {
    let verdict = if decision.is_allowed { "allowed" } else { "denied" };
    output::print_escaped(&format!("{verdict}: {}", decision.rule))?;
    if let Some(rule) = &decision.would_deny {
        output::print_escaped(&format!("would deny (not enforced): {rule}"))?;
    }
    if let Some(message) = &decision.message {
        output::print_escaped(&format!("message to the model: {message}"))?;
    }
    Ok(())
}
