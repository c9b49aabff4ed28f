//! Formats tool definitions as text in a search result.

use std::ops::Range;

use super::PromptVersion;
use crate::json::{self, Cursor, build_object, quote};
use crate::protocol::types::Tool;

/// Subschemas below this depth are copied unchanged, which bounds the recursion.
const MAX_DEPTH: usize = 32;

/// Returns the line that precedes the definitions in a result.
pub(crate) fn format_inline_header(version: PromptVersion, wrapper_name: &str) -> String {
    match version {
        PromptVersion::V1 => format!("Call these through {wrapper_name}:"),
        PromptVersion::V2 => {
            format!(r#"Call these through {wrapper_name}, as {{"name":"…","arguments":{{…}}}}:"#)
        }
    }
}

/// Returns the definition of `tool` as one line of JSON.
pub(crate) fn format_inline_definition(version: PromptVersion, tool: &Tool) -> String {
    let compact_schema = match version {
        PromptVersion::V1 => None,
        PromptVersion::V2 => remove_redundant_keywords(tool.schema()),
    };
    let name = quote(tool.name());
    let mut members = vec![
        ("name", &*name),
        ("description", tool.description()),
        ("parameters", compact_schema.as_deref().unwrap_or(tool.schema())),
    ];
    members.retain(|(_, value)| !value.is_empty());
    let definition = build_object(&members);
    if memchr::memchr2(b'\n', b'\r', definition.as_bytes()).is_none() {
        return definition;
    }
    definition.split(['\n', '\r']).map(str::trim_ascii).collect()
}

/// Removes keywords that tell the model nothing, and preserves all other bytes.
fn remove_redundant_keywords(schema: &str) -> Option<String> {
    let mut scanner = SchemaScanner { cursor: Cursor::new(schema), removed_ranges: Vec::new() };
    scanner.scan_schema(None, 0).ok()?;
    let mut output = String::with_capacity(schema.len());
    let mut offset = 0;
    for range in scanner.removed_ranges {
        output += schema.get(offset..range.start)?;
        offset = range.end;
    }
    Some(output + schema.get(offset..)?)
}

/// Finds the byte ranges of redundant keywords, in one pass and in ascending order.
struct SchemaScanner<'a> {
    cursor: Cursor<'a>,
    removed_ranges: Vec<Range<usize>>,
}

impl<'a> SchemaScanner<'a> {
    /// `name` is the key under which the schema is declared, or `None` if it has none.
    fn scan_schema(&mut self, name: Option<&str>, depth: usize) -> json::Result<()> {
        if depth > MAX_DEPTH || !self.cursor.peek_remaining().starts_with(['{', '[']) {
            self.cursor.read_value()?;
            return Ok(());
        }
        if self.cursor.peek_remaining().starts_with('[') {
            return self.scan_array(depth);
        }
        self.cursor.enter_container(b'{')?;
        let mut previous_end = self.cursor.offset();
        let mut is_first = true;
        let mut has_kept_member = false;
        while self.cursor.has_next(b'}')? {
            self.cursor.peek_remaining();
            if !has_kept_member && !is_first {
                // Every earlier member was removed, so this one must not start with a comma.
                self.removed_ranges.push(previous_end..self.cursor.offset());
                previous_end = self.cursor.offset();
            }
            let keyword = json::strip_quotes(self.cursor.read_key()?)?;
            match self.scan_operand(keyword, depth + 1)? {
                Some(operand) if is_redundant(keyword, operand, name) => {
                    self.removed_ranges.push(previous_end..self.cursor.offset());
                }
                _ => has_kept_member = true,
            }
            previous_end = self.cursor.offset();
            is_first = false;
        }
        Ok(())
    }

    /// Scans the subschemas of `keyword`, or returns its operand if it has none.
    fn scan_operand(&mut self, keyword: &str, depth: usize) -> json::Result<Option<&'a str>> {
        match keyword {
            "properties" | "$defs" | "definitions"
                if self.cursor.peek_remaining().starts_with('{') =>
            {
                self.scan_named_schemas(depth)?;
            }
            "items" | "prefixItems" | "additionalProperties" | "allOf" | "anyOf" | "oneOf" => {
                self.scan_schema(None, depth)?;
            }
            _ => return self.cursor.read_value().map(Some),
        }
        Ok(None)
    }

    fn scan_array(&mut self, depth: usize) -> json::Result<()> {
        self.cursor.enter_container(b'[')?;
        while self.cursor.has_next(b']')? {
            self.scan_schema(None, depth + 1)?;
        }
        Ok(())
    }

    fn scan_named_schemas(&mut self, depth: usize) -> json::Result<()> {
        self.cursor.enter_container(b'{')?;
        while self.cursor.has_next(b'}')? {
            let name = self.cursor.read_key()?;
            self.scan_schema(Some(name), depth)?;
        }
        Ok(())
    }
}

fn is_redundant(keyword: &str, operand: &str, schema_name: Option<&str>) -> bool {
    let repeats_name = || schema_name.is_some_and(|name| fold_text(name).eq(fold_text(operand)));
    match keyword {
        // Draft 4 gives `exclusiveMinimum` and `exclusiveMaximum` a different meaning.
        "$schema" => !operand.contains("draft-04"),
        "title" if schema_name.is_none() => is_generated_model_name(operand),
        "title" | "description" => operand == r#""""# || repeats_name(),
        "required" => operand == "[]",
        // Zod adds JavaScript's safe integer range to every integer.
        "minimum" => operand == "-9007199254740991",
        "maximum" => operand == "9007199254740991",
        _ => false,
    }
}

/// Returns whether `title` is a class name such as `get_issueArguments`, as Pydantic generates.
fn is_generated_model_name(title: &str) -> bool {
    let suffixes =
        ["Arguments\"", "Args\"", "Input\"", "Params\"", "Request\"", "Schema\"", "_args\""];
    !title.contains(' ') && suffixes.iter().any(|suffix| title.ends_with(suffix))
}

/// Drops case and separators, so that `Repo Name` equals `repo_name`.
fn fold_text(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redundant_keywords_are_removed_at_any_position() {
        for (schema, expected) in [
            (r#"{"$schema":"x"}"#, "{}"),
            (r#"{"$schema": "x", "required": [], "type": "object"}"#, r#"{"type": "object"}"#),
            (
                r#"{"type":"object","title":"runArguments","a":1,"$schema":"x" }"#,
                r#"{"type":"object","a":1 }"#,
            ),
            (
                r#"{"properties":{"repo_id":{"title":"Repo Id","anyOf":[{"maximum":9007199254740991}]}}}"#,
                r#"{"properties":{"repo_id":{"anyOf":[{}]}}}"#,
            ),
        ] {
            assert_eq!(remove_redundant_keywords(schema).unwrap(), expected);
        }
    }

    #[test]
    fn informative_text_is_preserved() {
        for schema in [
            r#"{"$schema": "http://json-schema.org/draft-04/schema#"}"#,
            r#"{"properties":{"q":{"title":"Search terms"},"title":{"type":"string"},"$schema":true}}"#,
            r#"{"properties":{"page":{"default":{"title":"page","required":[]}}}}"#,
            r#"{"oneOf":[{"const":1,"title":"Urgent"}],"maximum":1e999}"#,
        ] {
            assert_eq!(remove_redundant_keywords(schema).unwrap(), schema);
        }
    }
}
