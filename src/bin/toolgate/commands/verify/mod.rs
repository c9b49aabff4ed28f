//! `toolgate verify`: prints who may use which tool, checks that through the layer, and compares
//! it with an older configuration.

mod exchange;
mod probe;
mod rotation;
mod route;
mod samples;
mod table;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::callers::{CallerDirectory, list_call_rules};
use crate::output::{self, OutputFormat};
use crate::widening::{Widening, find_widenings};
use crate::{files, tool_file};
use probe::{Breach, Probe};
use rotation::MAX_UNROTATED_TOOL_COUNT;
use table::{AccessCell, RuleRow};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The tools that clients send
    #[arg(long, value_name = "FILE")]
    tools: PathBuf,
    /// Also report what is allowed now and was not under this older configuration
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(Default, Serialize)]
struct Findings {
    /// The label of each column of the access table.
    #[serde(skip)]
    callers: Vec<Option<String>>,
    /// Some granted tools were called on only some of the routes.
    #[serde(skip)]
    has_rotated_tools: bool,
    access: Vec<AccessCell>,
    rules: Vec<RuleRow>,
    #[serde(rename = "exchanges")]
    exchange_count: usize,
    breaches: Vec<Breach>,
    widened: Vec<Widening>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config = files::read_config(Some(&args.config))?;
    let old_config =
        args.against.as_deref().map(|path| files::read_config(Some(path))).transpose()?;
    let mut tools = tool_file::read_tools(&args.tools)?;
    tool_file::remove_duplicate_names(&mut tools);
    ensure!(
        !tools.is_empty(),
        "{} has no tool, so there is nothing to verify",
        args.tools.display()
    );

    let mut findings = Findings::default();
    let directory = CallerDirectory::new(&config);
    for caller in directory.list_callers() {
        let Some(access) = directory.get_access(&caller) else { continue };
        let result = Probe::new(&directory, &caller, &access, &tools)?.run_all_routes()?;
        findings.exchange_count += result.exchange_count;
        findings.has_rotated_tools |= result.has_rotated_tools;
        findings.breaches.extend(result.breaches);
        findings.access.extend(tools.iter().map(|tool| AccessCell::new(&caller, &access, tool)));
        for rule in list_call_rules(&access) {
            findings.rules.push(RuleRow { account: caller.format_label(), rule });
        }
        findings.callers.push(caller.format_label());
    }
    if let Some(old_config) = &old_config {
        findings.widened = find_widenings(old_config, &config, &tools)?;
    }
    args.format.print_result(&findings, |findings| {
        print_findings(findings)?;
        if old_config.is_some() && findings.widened.is_empty() {
            output::print_text("Nothing has widened.")?;
        }
        Ok(())
    })?;
    let has_passed = findings.breaches.is_empty() && findings.widened.is_empty();
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_findings(findings: &Findings) -> Result<()> {
    output::print_text(render_access_table(findings) + "\n")?;
    if !findings.rules.is_empty() {
        let rows = (findings.rules.iter())
            .map(|row| [get_display_name(&row.account).to_owned(), row.rule.clone()]);
        output::print_text(output::format_table(&["CALLER", "RULE ON CALLS"], rows) + "\n")?;
    }
    for cell in findings.access.iter().filter(|cell| cell.is_unchecked_script && cell.is_allowed) {
        output::print_escaped(&format!(
            "warning: {} may use {}, a script tool that can call denied tools unseen",
            get_display_name(&cell.account),
            cell.tool
        ))?;
    }
    for Breach { promise, account, tool, description, route } in &findings.breaches {
        let account = get_display_name(account);
        output::print_escaped(&format!(
            "breach of {promise} for {account}: {tool} {description} ({route})"
        ))?;
    }
    for widening in &findings.widened {
        output::print_escaped(&widening.to_string())?;
    }
    if findings.has_rotated_tools {
        output::print_text(format!(
            "Over {MAX_UNROTATED_TOOL_COUNT} tools are granted without restriction, so each was \
             called on only some routes. All others were called on every route."
        ))?;
    }
    if findings.breaches.is_empty() {
        output::print_text(format!(
            "P1 to P4 hold in {} exchanges through the layer, on five APIs, streamed and not.",
            findings.exchange_count
        ))?;
    }
    Ok(())
}

fn render_access_table(findings: &Findings) -> String {
    let mut header = vec!["TOOL"];
    header.extend(findings.callers.iter().map(get_display_name));
    // `access` has one run of cells per caller, each with the tools in the same order.
    let tool_count = findings.access.len() / findings.callers.len().max(1);
    let mut rows = BTreeMap::new();
    for (index, cell) in findings.access.iter().enumerate() {
        let key = (&cell.tool, index % tool_count);
        rows.entry(key).or_insert_with(|| vec![cell.tool.clone()]).push(cell.format_verdict());
    }
    output::format_table(&header, rows.into_values())
}

fn get_display_name(label: &Option<String>) -> &str {
    label.as_deref().unwrap_or("everyone")
}
