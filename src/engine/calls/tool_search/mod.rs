//! Answers `ToolSearch` calls, and calls to tools that are unloaded or unknown.
//!
//! [`handler`] finds the tools that a call names or describes, [`loader`] decides how their
//! definitions are delivered, and [`report`] formats the result. [`history`] detects loops.

mod arguments;
mod handler;
mod history;
mod loader;
mod report;

pub use arguments::parse_selection;
pub(crate) use handler::{SearchOutcome, ToolSearchHandler};
pub(crate) use history::SearchHistory;
pub(crate) use loader::ToolLoader;
