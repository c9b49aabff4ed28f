//! The sandbox of code mode: runs a model's JavaScript and reports the tool calls that it makes.
//!
//! Each call to [`run`] uses a new engine. A script that awaits tools ends the run with
//! [`Outcome::Calls`]; the next run restarts it and replays the results. Replay is deterministic:
//! a script has no clock, randomness, timers, files, network or modules. `Date` does use the
//! process's time zone, so give all replicas the same one.
//!
//! # Hazards
//!
//! The engine is QuickJS, which is C in this process. It bounds resources, but it is not an
//! isolation boundary. Some of its built-ins, such as a search in a huge string, cannot be
//! interrupted. [`run`] still returns at the timeout, but the thread runs until the built-in
//! returns, and while four such threads exist, every script is refused. A [`Runner`] can move
//! scripts to another process, as `toolgate serve` does.
//!
//! # Example
//!
//! ```
//! use std::sync::Arc;
//! use tower_toolgate::script::{Finished, Host, Limits, Outcome, declaration, run};
//!
//! struct Weather;
//!
//! impl Host for Weather {
//!     fn tools(&self) -> Vec<(String, String)> {
//!         vec![("weather".into(), "Today's weather".into())]
//!     }
//!     fn has(&self, name: &str) -> bool {
//!         name == "weather"
//!     }
//!     fn describe(&self, name: &str) -> Option<String> {
//!         self.has(name).then(|| declaration(name, "Today's weather", r#"{"type":"object"}"#))
//!     }
//!     fn check(&self, name: &str, _arguments: &str) -> Result<(), String> {
//!         if self.has(name) { Ok(()) } else { Err(format!("{name} is not granted")) }
//!     }
//! }
//!
//! let code = "text((await tools.weather({ city: 'Oslo' })).celsius)";
//! let Outcome::Calls(calls) = run(code, Arc::new(Weather), &[], Limits::default()) else {
//!     unreachable!()
//! };
//! let results = calls
//!     .into_iter()
//!     .map(|call| Finished { call, output: r#"{"celsius":4}"#.into(), is_error: false })
//!     .collect();
//! assert_eq!(
//!     run(code, Arc::new(Weather), &[results], Limits::default()),
//!     Outcome::Done { text: "4".into(), is_error: false },
//! );
//! ```

mod bindings;
mod declaration;
mod engine;
mod error;
mod interface;
mod outcome;
mod rejections;
mod replay;
#[cfg(test)]
mod tests;
mod text;
mod watchdog;

use std::sync::Arc;

use crate::access::Access;
use crate::json;
pub use declaration::declaration;
use error::ScriptError;
pub use interface::{Call, Finished, Host, Limits, Outcome, Runner};
use outcome::OutputBuffer;
use watchdog::Watchdog;

/// The instructions that tell a model how to write a script.
pub const GUIDE: &str = "\
Runs JavaScript that finds and calls tools. Top-level await and return work.
- ALL_TOOLS is an array of {name, description}. Filter it to find tools.
- describe(name) returns a tool's TypeScript declaration. Print and read it before you first call the tool.
- await tools[name](args) calls a tool. You get the parsed value if the result is a JSON object or array, else a string. \
A refused or failed call throws. Promise.all runs calls in parallel.
- text(value) prints. You see only what you print or return, and long output is cut, so print just what you need.
Each script starts with no variables. There is no network, file system, import, timer, clock or randomness.";

/// Runs `code` from the start in a new engine.
///
/// `batches` are the earlier [`Outcome::Calls`] of this script, in order, with their results. Those
/// calls are neither checked nor issued again. If the script no longer makes exactly those calls,
/// it ends in an error that lists them.
///
/// This blocks for up to [`Limits::time`] plus 250 ms, so do not call it on an async worker.
/// The engine and `host` run on a dedicated thread.
pub fn run(code: &str, host: Arc<dyn Host>, batches: &[Vec<Finished>], limits: Limits) -> Outcome {
    static WATCHDOG: Watchdog = Watchdog::new();

    let output = OutputBuffer::new(limits.output_bytes);
    let script = engine::Script {
        code: code.to_owned(),
        host,
        batches: batches.to_vec(),
        limits,
        output: output.clone(),
    };
    match WATCHDOG.run_with_timeout(limits, move || script.run()).flatten() {
        Ok(calls) if calls.is_empty() => outcome::build_success(&output),
        Ok(calls) => Outcome::Calls(calls),
        Err(error) => outcome::build_failure(&output, &error, batches),
    }
}

/// Returns the outcome that a [`Runner`] reports when it fails. It tells the model which calls ran.
pub fn broken(batches: &[Vec<Finished>]) -> Outcome {
    let error = ScriptError::Engine("the script runner returned no result".into());
    outcome::build_failure(&OutputBuffer::new(0), &error, batches)
}

/// Returns `ALL_TOOLS` as JSON, for a host that runs scripts itself. It lists the `tools` (name and
/// description) that `access` grants. Authorize each call with [`Access::call`].
pub fn all_tools<'a>(
    access: &Access,
    tools: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let granted = tools.into_iter().filter(|(name, _)| access.tool(name).is_allowed());
    json::build_array(granted.map(|(name, description)| {
        json::build_object(&[
            ("name", &json::quote(name)),
            ("description", &json::quote(description)),
        ])
    }))
}
