//! Reads the `--tools` file of `check`, `search` and `verify`.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde_json::value::RawValue;
use tower_toolgate::tools::{ToolDefinition, parse_tools};

use crate::config::get_line_number;
use crate::files::{describe_json_error, read_text};

/// Reads a sequence of JSON values that contain tools. Different clients can define the same name
/// differently, so a name may occur more than once in the result.
pub fn read_tools(path: &Path) -> Result<Vec<ToolDefinition>> {
    let text = read_text(path)?;
    ensure!(!text.trim().is_empty(), "{} is empty; give a JSON array of tools", path.display());
    let mut tools = Vec::new();
    let mut values = serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>();
    while let Some(value) = values.next() {
        let json = value.map_err(|error| describe_json_error(path, 0, &error))?.get();
        let value_offset = values.byte_offset() - json.len();
        tools.extend(parse_tools(json).map_err(|error| {
            let line = get_line_number(&text, value_offset + error.offset);
            anyhow!("{}:{line}: {}", path.display(), error.message)
        })?);
    }
    Ok(tools)
}

/// Keeps the first client-defined tool and the first provider-defined tool of each name.
pub fn remove_duplicate_names(tools: &mut Vec<ToolDefinition>) {
    let mut seen = HashSet::new();
    tools.retain(|tool| seen.insert((tool.name().to_owned(), tool.is_builtin(), tool.is_script())));
}
