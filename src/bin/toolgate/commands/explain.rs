//! `toolgate explain`: shows whether each tool of a request is sent, deferred or denied, and why.

use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use tower_toolgate::access::Access;
use tower_toolgate::audit::{Bypass, Style};
use tower_toolgate::tools::{ToolDefinition, parse_tools};
use tower_toolgate::{Fate, Rewrite, ToolFate};

use super::rewrite::{Args, LoadedRequest};
use crate::callers::list_call_rules;
use crate::output;

#[derive(Serialize)]
struct Explanation {
    path: String,
    /// The error that the client would get. Nothing is then sent upstream.
    refusal: Option<String>,
    style: Style,
    bypass: Option<&'static str>,
    bytes_before: usize,
    bytes_after: usize,
    sent: usize,
    deferred: usize,
    denied: usize,
    deferred_bytes: usize,
    tools: Vec<ToolRow>,
    /// The rules that a fate does not show.
    rules: Vec<String>,
}

#[derive(Serialize)]
struct ToolRow {
    name: String,
    fate: &'static str,
    bytes: usize,
    rule: String,
    #[serde(rename = "call_rules")]
    has_call_rules: bool,
    #[serde(rename = "script")]
    is_script: bool,
    #[serde(rename = "unchecked_script")]
    is_unchecked_script: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let explanation = explain_request(args.load_request()?, args.account.as_deref())
        .with_context(|| args.get_file_name())?;
    args.format.print_result(&explanation, print_explanation)?;
    Ok(ExitCode::SUCCESS)
}

fn explain_request(request: LoadedRequest, account: Option<&str>) -> Result<Explanation> {
    let LoadedRequest { layer, access, path, body } = request;
    let tools = layer.explain(&path, account, body.clone())?;
    let rewrite = layer.rewrite(&path, account, body.clone());
    // The body of a route without tools has no definitions.
    let definitions = parse_tools(&String::from_utf8_lossy(&body)).unwrap_or_default();
    let definitions: HashMap<_, _> = definitions.iter().map(|tool| (tool.name(), tool)).collect();
    let build_row =
        |tool: &ToolFate| ToolRow::new(tool, definitions.get(tool.name.as_str()).copied(), &access);
    let filter_by_fate = |fate| tools.iter().filter(move |tool| tool.fate == fate);
    Ok(Explanation {
        path,
        refusal: rewrite.as_ref().err().map(ToString::to_string),
        style: rewrite.as_ref().map_or(Style::Eager, Rewrite::style),
        bypass: rewrite.as_ref().ok().and_then(Rewrite::bypass).map(Bypass::as_str),
        bytes_before: body.len(),
        bytes_after: rewrite.map_or(0, |rewrite| rewrite.body().len()),
        sent: filter_by_fate(Fate::Sent).count(),
        deferred: filter_by_fate(Fate::Deferred).count(),
        denied: filter_by_fate(Fate::Denied).count(),
        deferred_bytes: filter_by_fate(Fate::Deferred).map(|tool| tool.bytes).sum(),
        tools: tools.iter().map(build_row).collect(),
        rules: list_call_rules(&access),
    })
}

impl ToolRow {
    fn new(tool: &ToolFate, definition: Option<&ToolDefinition>, access: &Access) -> Self {
        let is_granted = tool.fate != Fate::Denied;
        Self {
            fate: match tool.fate {
                Fate::Sent => "sent",
                Fate::Deferred => "deferred",
                _ => "denied",
            },
            bytes: tool.bytes,
            rule: tool.rule.clone(),
            has_call_rules: is_granted
                && definition.is_some_and(|tool| tool.has_call_rules(access)),
            is_script: tool.is_script,
            is_unchecked_script: is_granted
                && definition.map_or(tool.is_script, ToolDefinition::is_unchecked_script),
            name: tool.name.clone(),
        }
    }

    fn format_cells(&self) -> [String; 4] {
        let suffix = if self.has_call_rules { "; rules apply to its calls" } else { "" };
        let rule = format!("{}{suffix}", self.rule);
        [self.name.clone(), self.fate.into(), self.bytes.to_string(), rule]
    }
}

fn print_explanation(explanation: &Explanation) -> Result<()> {
    let Explanation { path, bytes_before, bytes_after, tools, .. } = explanation;
    let Explanation { sent, deferred, denied, deferred_bytes, .. } = explanation;
    let rows = tools.iter().map(ToolRow::format_cells);
    output::print_text(output::format_table(&["TOOL", "FATE", "BYTES", "RULE"], rows) + "\n")?;

    let mut lines = vec![
        format!("Read as  {path}"),
        format!(
            "Tools    {sent} sent, {deferred} deferred ({deferred_bytes} bytes), {denied} denied"
        ),
    ];
    if let Some(refusal) = &explanation.refusal {
        lines.push(format!("Refused  {refusal}"));
    } else {
        lines.push(format!("Request  {bytes_before} bytes before, {bytes_after} after"));
        lines.push(format!("Loading  {}", describe_style(explanation.style)));
    }
    if let Some(reason) = explanation.bypass {
        lines.push(format!("Bypass   {reason}"));
    }
    lines.extend(explanation.rules.iter().map(|rule| format!("Rule     {rule}")));
    for tool in tools.iter().filter(|tool| tool.is_unchecked_script) {
        let name = &tool.name;
        lines.push(format!(
            "Warning  {name} runs scripts, which can call tools that the gateway never sees"
        ));
    }
    lines.iter().try_for_each(|line| output::print_escaped(line))
}

fn describe_style(style: Style) -> &'static str {
    match style {
        Style::Eager => "eager: every granted tool is in the prompt",
        Style::Hosted => {
            "hosted: the provider searches; deferred tools are in the request, not the prompt"
        }
        Style::Native => {
            "native: the gateway searches; deferred tools may be in the request, not the prompt"
        }
        Style::Declare => "declare: the gateway searches, and adds what it finds to `tools`",
        Style::Inline => "inline: the gateway searches, and the model calls through ToolCall",
        Style::Mixed => {
            "mixed: the gateway searches; declare while the conversation is short, then inline"
        }
        Style::Code => "code: the model calls deferred tools from a script",
        _ => "another style",
    }
}
