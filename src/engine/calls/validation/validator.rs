//! Compiles and applies a tool's schema within a cost budget.

use serde_json::Value;

use super::cost::{PatternTotals, is_within_budget};
use super::openapi::convert_to_json_schema;
use crate::digest::hash_parts;
use crate::engine::cache::{HeapSize, SharedCache};
use crate::json::Object;

const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_ARGUMENT_BYTES: usize = 256 << 10;
/// Limit on a compiled pattern, and separately on its lazy DFA.
const MAX_REGEX_BYTES: usize = 256 << 10;
/// Estimated size of the parsed and the compiled schema, per byte of its text.
const HEAP_BYTES_PER_SCHEMA_BYTE: usize = 48;
const MAX_REPORTED_ERRORS: usize = 5;
const MAX_MESSAGE_CHARS: usize = 240;

pub(super) fn validate_against_schema(
    cache: &SharedCache,
    schema: &str,
    arguments: &str,
) -> Result<(), String> {
    if Object::parse_allowing_duplicates(arguments).is_err() {
        return Err("its arguments are not a JSON object".into());
    }
    if schema.len() > MAX_SCHEMA_BYTES || arguments.len() > MAX_ARGUMENT_BYTES {
        return Ok(());
    }
    let validator = cache.get_or_insert_with(hash_parts([schema]), || compile_schema(schema));
    let (Some(validator), Ok(arguments)) = (&*validator, serde_json::from_str(arguments)) else {
        return Ok(());
    };
    let errors = validator.list_errors(&arguments);
    if errors.is_empty() {
        return Ok(());
    }
    Err(format!("its arguments do not fit its schema: {}", errors.join("; ")))
}

struct SchemaValidator {
    schema: Value,
    compiled: jsonschema::Validator,
    size_bytes: usize,
}

impl SchemaValidator {
    fn list_errors(&self, arguments: &Value) -> Vec<String> {
        if !is_within_budget(&self.schema, arguments) {
            return Vec::new();
        }
        self.compiled.iter_errors(arguments).take(MAX_REPORTED_ERRORS).map(format_error).collect()
    }
}

/// A failed compilation is cached as `None`, so that it is not repeated.
impl HeapSize for Option<SchemaValidator> {
    fn heap_size(&self) -> usize {
        size_of::<Self>() + 1024 + self.as_ref().map_or(0, |validator| validator.size_bytes)
    }
}

fn compile_schema(schema_json: &str) -> Option<SchemaValidator> {
    let mut schema = serde_json::from_str(schema_json).ok()?;
    convert_to_json_schema(&mut schema);
    let patterns = PatternTotals::measure_schema(&schema)?;
    // The cost estimate assumes this engine, which does not backtrack.
    let pattern_options = jsonschema::PatternOptions::regex()
        .size_limit(MAX_REGEX_BYTES)
        .dfa_size_limit(MAX_REGEX_BYTES);
    let compiled = jsonschema::options()
        .with_pattern_options(pattern_options)
        .should_validate_formats(false)
        .build(&schema)
        .ok()?;
    let size_bytes = schema_json.len() * HEAP_BYTES_PER_SCHEMA_BYTE
        + patterns.pattern_count * 2 * MAX_REGEX_BYTES;
    Some(SchemaValidator { schema, compiled, size_bytes })
}

fn format_error(error: jsonschema::ValidationError<'_>) -> String {
    let message = to_single_line(&error.masked().to_string());
    let path = to_single_line(error.instance_path().as_str());
    format!("{message} (at arguments{path})")
}

/// Truncates `text` and escapes line breaks. Quotes and backslashes are already JSON-encoded.
fn to_single_line(text: &str) -> String {
    let mut line = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if index == MAX_MESSAGE_CHARS => return line + "…",
            '"' | '\'' | '\\' => line.push(character),
            '`' | '<' | '>' => line.extend(character.escape_unicode()),
            _ => line.extend(character.escape_debug()),
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Validates `{"field": value}` against an object schema in which `field` has `field_schema`.
    fn validate_field(field_schema: &Value, value: Value) -> Result<(), String> {
        let definitions = json!({"Name": {"type": "STRING"}});
        let schema =
            json!({"type": "OBJECT", "properties": {"field": field_schema}, "defs": definitions});
        let arguments = json!({"field": value});
        validate_against_schema(
            &SharedCache::new(1 << 24),
            &schema.to_string(),
            &arguments.to_string(),
        )
    }

    #[test]
    fn gemini_dialect_is_enforced() {
        let cases = [
            (json!({"type": "INTEGER", "enum": ["101", "201"]}), json!(101), json!(102)),
            (json!({"type": "ARRAY", "maxItems": "2"}), json!([1, 2]), json!([1, 2, 3])),
            (json!({"type": "STRING", "min_length": "2"}), json!("ab"), json!("a")),
            (json!({"any_of": [{"type": "STRING"}, {"type": "NULL"}]}), json!("a"), json!(1)),
            (json!({"ref": "#/defs/Name"}), json!("a"), json!(1)),
            (json!({"type": "TYPE_UNSPECIFIED", "minimum": 1}), json!("a"), json!(0)),
        ];
        for (schema, valid, invalid) in cases {
            assert_eq!(validate_field(&schema, valid), Ok(()), "{schema}");
            assert!(validate_field(&schema, invalid).is_err(), "{schema}");
        }
    }

    #[test]
    fn nullable_adds_only_null() {
        for mut schema in [
            json!({"type": "string"}),
            json!({"type": ["string", "boolean"]}),
            json!({"type": "STRING", "enum": ["open", "closed"]}),
            json!({"anyOf": [{"type": "STRING"}]}),
            json!({"oneOf": [{"type": "string"}]}),
            json!({"allOf": [{"$ref": "#/defs/Name"}]}),
            json!({"$ref": "#/defs/Name"}),
        ] {
            assert!(validate_field(&schema, Value::Null).is_err(), "{schema}");
            schema["nullable"] = true.into();
            assert_eq!(validate_field(&schema, Value::Null), Ok(()), "{schema}");
            assert_eq!(validate_field(&schema, json!("open")), Ok(()), "{schema}");
            assert!(validate_field(&schema, json!(1)).is_err(), "{schema}");
        }
    }

    #[test]
    fn error_messages_are_escaped_once() {
        let error = validate_field(&json!({"required": ["id"]}), json!({})).unwrap_err();
        assert!(
            error.ends_with(r#": "id" is a required property (at arguments/field)"#),
            "{error}"
        );
        let closed_schema = json!({"properties": {"a": {}}, "additionalProperties": false});
        let error = validate_field(&closed_schema, json!({"x\ny": 1})).unwrap_err();
        assert!(error.contains(r"x\ny"), "{error}");
    }

    #[test]
    fn over_budget_validation_is_skipped() {
        let schema = json!({"pattern": "[ab]*a[ab]{300}c"});
        assert!(validate_field(&schema, json!("ab")).is_err());
        assert_eq!(validate_field(&schema, json!("ab".repeat(25_000))), Ok(()));
    }

    #[test]
    fn validators_are_charged_to_the_cache() {
        let cache = SharedCache::new(1 << 24);
        validate_against_schema(&cache, r#"{"propertyNames":{"pattern":"^a"}}"#, "{}").unwrap();
        assert!(cache.get_used_bytes() > MAX_REGEX_BYTES);
    }
}
