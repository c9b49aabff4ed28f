//! `toolgate report`: summarizes savings, searches and denials from audit logs.

mod advice;
mod aggregate;
mod reader;
mod record;
mod render;
mod savings;
mod totals;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;

use crate::output::{self, OutputFormat};
use aggregate::{Aggregator, Grouping};
use reader::UnreadableLines;
use savings::Prices;

#[derive(clap::Args)]
pub struct Args {
    /// Files that `serve --audit-log` wrote, or - for standard input
    #[arg(required = true, value_name = "AUDIT_LOG")]
    logs: Vec<PathBuf>,
    /// The maximum number of rows in each ranked table
    #[arg(long, default_value_t = 10, value_name = "N")]
    top: usize,
    /// Also print the totals for each value of this field
    #[arg(long, value_enum, value_name = "FIELD")]
    by: Option<Grouping>,
    /// Skip earlier records: a duration such as 24h or 7d, or a UTC time such as 2027-01-31 or
    /// 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_start_time)]
    since: Option<String>,
    #[command(flatten)]
    format: OutputFormat,
    #[command(flatten)]
    prices: Prices,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut aggregator = Aggregator::new(args.prices, args.by);
    let mut unreadable_lines = UnreadableLines::default();
    for path in &args.logs {
        reader::read_log(path, &mut unreadable_lines, |record| {
            if args.since.as_ref().is_none_or(|since| record.time >= *since) {
                aggregator.add_record(record);
            }
        })?;
    }
    let report = aggregator.into_report(args.top, unreadable_lines);
    args.format.print_result(&report, |report| {
        output::print_text(render::render_report(report, args.since.as_deref()))
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Converts the value of `--since` to the log's timestamp format, which sorts lexicographically.
fn parse_start_time(text: &str) -> Result<String, &'static str> {
    let start_time = match humantime::parse_duration(text) {
        Ok(age) => SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH),
        Err(_) => humantime::parse_rfc3339_weak(text)
            .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00")))
            .map_err(|_| {
                "give a duration such as 24h, or a UTC time such as 2027-01-31 or \
                 2027-01-31T09:00:00Z"
            })?,
    };
    Ok(humantime::format_rfc3339_millis(start_time.max(SystemTime::UNIX_EPOCH)).to_string())
}
