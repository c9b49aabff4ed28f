//! The `toolgate` command: a gateway built on the layer, and commands that inspect its behaviour.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod audit_log;
mod callers;
mod commands;
mod config;
mod files;
mod output;
mod sandbox;
mod serve;
mod tool_file;
mod widening;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use commands::{check, decide, explain, report, rewrite, search, verify};

/// The system allocator returns the pages of a large body to the kernel, which causes page faults
/// on the next request.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Defers tools, answers tool search and enforces grants between LLM clients and providers.
#[derive(Parser)]
#[command(name = "toolgate", version)]
enum Command {
    /// Run the gateway
    Serve(serve::Args),
    /// Print the body that a request would have upstream
    Rewrite(rewrite::Args),
    /// Show whether each tool of a request is sent, deferred or denied, and why
    Explain(rewrite::Args),
    /// Show what ToolSearch would find, or score it on labelled queries
    Search(search::Args),
    /// Validate a configuration file and run its tests
    Check(check::Args),
    /// Print the verdict on one call, and exit with 0 if it is allowed or 1 if it is denied
    Decide(decide::Args),
    /// Show who may use which tool, check it through the layer, and find what has widened
    Verify(verify::Args),
    /// Summarize an audit log: savings, searches and denials
    Report(report::Args),
    /// Run scripts for `serve`
    #[command(hide = true)]
    Sandbox,
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Rewrite(args) => rewrite::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Search(args) => search::run(args),
        Command::Check(args) => check::run(args),
        Command::Decide(args) => decide::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Report(args) => report::run(args),
        Command::Sandbox => sandbox::run_child().map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        let lines: Vec<String> =
            format!("{error:#}").lines().map(output::escape_for_terminal).collect();
        _ = writeln!(io::stderr(), "toolgate: {}", lines.join("\n"));
        // Exit status 1 is reserved for a command that ran and reports a negative result.
        ExitCode::from(2)
    })
}
