//! Renders the report as text.

use super::aggregate::{AccountRow, DenialRow, LoadedToolRow, Report};
use super::savings::Savings;
use super::totals::Totals;
use crate::output::{escape_for_terminal, format_table};

pub(super) fn render_report(report: &Report, start_time: Option<&str>) -> String {
    let totals = &report.totals;
    let (Some(from), Some(to)) = (&totals.from, &totals.to) else {
        return match start_time {
            Some(start_time) => format!("The log has no records since {start_time}."),
            None => "The log has no records yet.".into(),
        };
    };
    let mut sections = vec![
        escape_for_terminal(&format!("From {from} to {to}")),
        render_requests(totals),
        render_savings(&totals.savings),
    ];
    if totals.dry_runs > 0 {
        sections.push(
            "In a dry run, savings and denials are hypothetical, and no hidden round is counted."
                .into(),
        );
    }
    if totals.rounds_without_usage > 0 {
        sections.push(format!(
            "Rounds without usage from the provider: {}. Their tokens are missing from the totals.",
            totals.rounds_without_usage
        ));
    }
    if let Some(rows) = &report.by_account {
        sections.push(render_accounts(rows));
    }
    if !report.most_loaded.is_empty() {
        sections.push(render_loaded_tools(&report.most_loaded));
    }
    if !report.denials.is_empty() {
        sections.push(render_denials("DENIED", &report.denials));
    }
    if !report.would_deny.is_empty() {
        sections.push(render_denials("WOULD DENY", &report.would_deny));
    }
    if !report.advice.is_empty() {
        sections.push(format_table(&["ADVICE"], report.advice.iter().map(|line| [line.clone()])));
    }
    if let Some(error) = &report.unreadable_lines.first_error {
        let count = report.unreadable_lines.count;
        let note = format!("Unreadable lines skipped: {count}. The first is {error}");
        sections.push(escape_for_terminal(&note));
    }
    sections.join("\n\n")
}

fn render_requests(totals: &Totals) -> String {
    let mut rows = vec![["all".to_owned(), format_integer(totals.requests)]];
    for (label, counts) in
        [("outcome", &totals.outcomes), ("refusal", &totals.refusals), ("bypass", &totals.bypasses)]
    {
        for (name, count) in counts {
            rows.push([format!("{label}: {name}"), format_integer(count)]);
        }
    }
    for (label, count) in [
        ("with deferred tools", totals.deferring),
        ("hidden rounds", totals.hidden_rounds),
        ("searches", totals.searches),
        ("empty searches", totals.empty_searches),
        ("denied calls", totals.denied_calls),
        ("journal misses", totals.journal_misses),
    ] {
        rows.push([label.to_owned(), format_integer(count)]);
    }
    format_table(&["REQUESTS", "COUNT"], rows)
}

fn render_savings(savings: &Savings) -> String {
    let omitted_label =
        format!("about {} tokens kept out of prompts", format_rounded(savings.tokens_kept_out));
    let rows = [
        (omitted_label.as_str(), savings.saved),
        ("hidden rounds", -savings.hidden_rounds),
        ("cache misses", -savings.cache_misses),
        ("net saving", savings.net),
        ("total spent", savings.spent),
    ];
    let rows = rows.map(|(label, cost)| [label.to_owned(), format_rounded(cost)]);
    format_table(&["ESTIMATED SAVING", "IN FULL-PRICE INPUT TOKENS"], rows)
}

fn render_accounts(rows: &[AccountRow]) -> String {
    let header = [
        "ACCOUNT",
        "REQUESTS",
        "CALLS",
        "DENIED",
        "WOULD DENY",
        "INPUT TOKENS",
        "OUTPUT TOKENS",
        "NET SAVING",
    ];
    let rows = rows.iter().map(|AccountRow { account, totals }| {
        [
            account.clone().unwrap_or_else(|| "(none)".into()),
            format_integer(totals.requests),
            format_integer(totals.calls),
            format_integer(totals.denied_calls),
            format_integer(totals.would_deny_calls),
            format_integer(totals.input_tokens),
            format_integer(totals.output_tokens),
            format_rounded(totals.savings.net),
        ]
    });
    format_table(&header, rows)
}

fn render_loaded_tools(rows: &[LoadedToolRow]) -> String {
    let rows = rows
        .iter()
        .map(|row| [row.tool.clone(), format_integer(row.loads), format_integer(row.calls)]);
    format_table(&["MOST LOADED", "LOADS", "CALLS"], rows)
}

fn render_denials(title: &str, rows: &[DenialRow]) -> String {
    let rows = rows.iter().map(|DenialRow { key, counts }| {
        [
            key.tool.clone(),
            key.account.clone().unwrap_or_default(),
            format_integer(counts.calls),
            format_integer(counts.definitions),
            key.rule.clone(),
        ]
    });
    format_table(&[title, "ACCOUNT", "CALLS", "DEFINITIONS", "RULE"], rows)
}

fn format_rounded(number: f64) -> String {
    format_integer(number.round() as i64)
}

/// Formats `integer` with commas as thousands separators.
fn format_integer(integer: impl ToString) -> String {
    let mut text = integer.to_string();
    let sign_length = usize::from(text.starts_with('-'));
    for index in (sign_length + 1..=text.len()).rev().step_by(3).skip(1) {
        text.insert(index, ',');
    }
    text
}
