//! Reads secrets from environment variables.

use anyhow::{Context, Result, ensure};
use http::HeaderValue;

use crate::config::Variable;

/// Returns the variable's value, trimmed, since a value read from a file often ends in a newline.
pub(super) fn read_secret(Variable(name): &Variable) -> Result<String> {
    let value = std::env::var(name).unwrap_or_default();
    ensure!(!value.trim().is_empty(), "the environment variable {name} is empty or not set");
    Ok(value.trim().to_owned())
}

/// Returns `prefix` followed by the secret, as a header value that `Debug` output redacts.
pub(super) fn read_secret_header(prefix: &str, variable: &Variable) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(prefix.to_owned() + &read_secret(variable)?)
        .with_context(|| format!("the key in {} is not a valid header value", variable.0))?;
    value.set_sensitive(true);
    Ok(value)
}
