//! Parses a client's request body, and reassembles it with replaced sections.
//!
//! The tools, the history and the system prompt are large and repeat between requests, so they
//! are parsed through [`ParseCaches`]. All other members form the request's parameters.

mod budget;
mod chunk;
pub(crate) mod history_entry;
mod parse_cache;
mod parsed_request;
mod section_parser;
mod tool_parser;

pub(crate) use budget::ParseBudget;
pub(crate) use parsed_request::{ParsedRequest, ReplacedSections};
pub(crate) use section_parser::ParseCaches;
