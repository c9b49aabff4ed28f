//! Reads an audit log line by line, because a log can be larger than memory.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::audit_log::VERSION;
use crate::files;

/// Version 1 allows a line that lists every tool of a request as denied, which takes about 10 MB.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// The lines that were skipped because they could not be parsed.
#[derive(Default, Serialize)]
pub(super) struct UnreadableLines {
    #[serde(rename = "unreadable_lines")]
    pub(super) count: u64,
    #[serde(rename = "first_unreadable")]
    pub(super) first_error: Option<String>,
}

#[derive(Deserialize)]
struct VersionField {
    #[serde(rename = "v")]
    version: u32,
}

/// Passes each record of the log at `path` to `handle_record`. A crash or a full disk can truncate
/// a line, so invalid lines are counted in `unreadable_lines` unless no line is valid.
pub(super) fn read_log(
    path: &Path,
    unreadable_lines: &mut UnreadableLines,
    mut handle_record: impl FnMut(Record),
) -> Result<()> {
    let file_name = path.display();
    let mut reader = BufReader::with_capacity(1 << 16, files::open_input(path)?);
    let mut buffer = Vec::new();
    let mut has_records = false;
    let mut first_error = None;
    for line_number in 1.. {
        buffer.clear();
        let length = (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut buffer)
            .with_context(|| format!("cannot read {file_name}"))?;
        if length == 0 {
            break;
        }
        ensure!(
            (length as u64) < MAX_LINE_BYTES,
            "{file_name}:{line_number}: the line is longer than 64 MiB, so this is not an audit log"
        );
        let line = buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&buffer).trim_ascii();
        if line.is_empty() {
            continue;
        }
        let parsed = serde_json::from_slice::<Record>(line);
        let version = match &parsed {
            Ok(record) => record.version,
            Err(_) => {
                serde_json::from_slice(line).map_or(VERSION, |line: VersionField| line.version)
            }
        };
        if version != VERSION {
            bail!(
                "{file_name}:{line_number}: this record has version {version}, \
                 and this toolgate reads {VERSION}"
            );
        }
        match parsed {
            Ok(record) => {
                has_records = true;
                handle_record(record);
            }
            Err(error) => {
                unreadable_lines.count += 1;
                first_error.get_or_insert_with(|| {
                    files::describe_json_error(path, line_number - 1, &error)
                });
            }
        }
    }
    if let Some(error) = first_error {
        if !has_records {
            let hint = "no audit record was found; give the UTF-8 JSON Lines that `serve` wrote";
            return Err(error.context(hint));
        }
        unreadable_lines.first_error.get_or_insert_with(|| error.to_string());
    }
    Ok(())
}
