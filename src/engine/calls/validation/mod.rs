//! Validates arguments that the provider has not checked against the tool's schema.
//!
//! Validation only helps the model correct a call, and access never depends on it. So any JSON
//! object is accepted if the schema is invalid or the check would exceed its cost budget.

#[cfg(feature = "inline")]
mod cost;
#[cfg(feature = "inline")]
mod openapi;
#[cfg(feature = "inline")]
mod validator;

use crate::engine::cache::SharedCache;
use crate::protocol::types::Tool;

/// On failure, returns a clause for the model that says why `arguments` are invalid.
#[cfg(feature = "inline")]
pub(crate) fn validate_arguments(
    cache: &SharedCache,
    tool: &Tool,
    arguments: &str,
) -> Result<(), String> {
    validator::validate_against_schema(cache, tool.schema(), arguments)
}

#[cfg(not(feature = "inline"))]
pub(crate) fn validate_arguments(
    _cache: &SharedCache,
    _tool: &Tool,
    _arguments: &str,
) -> Result<(), String> {
    Err("this build lacks the `inline` feature, so it cannot validate arguments".into())
}
