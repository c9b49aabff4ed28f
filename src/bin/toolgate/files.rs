//! Reads the input files of a command.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::config::{Config, get_line_number};

/// Larger than the request limit of any provider.
const MAX_FILE_BYTES: u64 = 1 << 30;

/// Opens the file at `path`, or standard input if `path` is `-`.
pub fn open_input(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
}

/// Reads a text file as UTF-8, or in the encoding of its byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    open_input(path)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {name}"))?;
    ensure!((bytes.len() as u64) < MAX_FILE_BYTES, "{name} is larger than 1 GiB");
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    let invalid_offset = if has_errors { text.find(['\0', '\u{fffd}']) } else { text.find('\0') };
    if let Some(offset) = invalid_offset {
        let line = get_line_number(&text, offset);
        bail!("{name}:{line}: this is not UTF-8 text; save the file as UTF-8");
    }
    Ok(text.into_owned())
}

/// Reads the configuration file at `path`, or returns the defaults if `path` is `None`.
pub fn read_config(path: Option<&Path>) -> Result<Config> {
    match path {
        Some(path) => parse_config(path, &read_text(path)?),
        None => Ok(Config::parse("")?),
    }
}

/// Parses `text` as a configuration file. Errors are prefixed with `path`.
pub fn parse_config(path: &Path, text: &str) -> Result<Config> {
    Config::parse(text)
        .map_err(|error| anyhow!("{}:{}: {}", path.display(), error.line, error.message))
}

/// Formats a JSON error as `file:line: cause`. `line_offset` is the number of lines in the file
/// before the parsed text.
pub fn describe_json_error(
    path: &Path,
    line_offset: usize,
    error: &serde_json::Error,
) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let hint = match cause {
        "expected value" | "key must be a string" => {
            "; JSON has no comments, code fences, single quotes, NaN or trailing commas"
        }
        _ => "",
    };
    let line = line_offset + error.line();
    let column = error.column();
    anyhow!("{}:{line}: cannot read the JSON at column {column}: {cause}{hint}", path.display())
}
