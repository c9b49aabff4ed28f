//! Writes results to standard output and notes to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};

/// Writes `bytes` to standard output. A pipe that a reader such as `head` has closed is not an
/// error, so the command still exits with the status of its result.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints `text` and a newline.
pub fn print_text(text: impl Display) -> Result<()> {
    print_bytes(format!("{text}\n").as_bytes())
}

/// Prints `line` with its control characters escaped.
pub fn print_escaped(line: &str) -> Result<()> {
    print_text(escape_for_terminal(line))
}

/// Prints `value` as one line of JSON.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_text(serde_json::to_string(value)?)
}

/// Writes `note` to standard error with its control characters escaped.
pub fn print_note(note: &str) {
    _ = writeln!(io::stderr(), "toolgate: {}", escape_for_terminal(note));
}

/// Escapes line breaks, terminal control sequences and invisible characters in untrusted `text`.
pub fn escape_for_terminal(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

/// Formats `rows` in columns under `header`. Cells are escaped, and numbers are right-aligned.
pub fn format_table<Row: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(header.iter().map(|title| escape_for_terminal(title)));
    let mut numeric_columns = vec![true; header.len()];
    for row in rows {
        let cells: Vec<String> = row.into_iter().map(|cell| escape_for_terminal(&cell)).collect();
        for (cell, is_numeric) in cells.iter().zip(&mut numeric_columns) {
            *is_numeric &= cell.chars().all(|c| c.is_ascii_digit() || "-.,%".contains(c));
        }
        table.add_row(cells);
    }
    for (column, is_numeric) in table.column_iter_mut().zip(numeric_columns) {
        column.set_padding((0, 2));
        if is_numeric {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// The `--json` option.
#[derive(Clone, Copy, clap::Args)]
pub struct OutputFormat {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl OutputFormat {
    /// Prints `result` as JSON if `--json` was given, and otherwise passes it to `print_as_text`.
    pub fn print_result<T: serde::Serialize>(
        self,
        result: &T,
        print_as_text: impl FnOnce(&T) -> Result<()>,
    ) -> Result<()> {
        if self.json { print_json(result) } else { print_as_text(result) }
    }
}
