//! Converts the OpenAPI schema dialect, which Gemini uses, to JSON Schema.
//!
//! The dialect has upper-case types, `nullable`, snake-case keywords, 64-bit integers encoded as
//! strings, and numeric enums written as strings. Standard JSON Schema is left unchanged.

use serde_json::{Map, Value, json};

/// Dialect keywords with their JSON Schema names.
const KEYWORD_ALIASES: [(&str, &str); 10] = [
    ("any_of", "anyOf"),
    ("additional_properties", "additionalProperties"),
    ("min_items", "minItems"),
    ("max_items", "maxItems"),
    ("min_length", "minLength"),
    ("max_length", "maxLength"),
    ("min_properties", "minProperties"),
    ("max_properties", "maxProperties"),
    ("ref", "$ref"),
    ("prefix_items", "prefixItems"),
];

const COUNT_KEYWORDS: [&str; 6] =
    ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];

/// Keywords that can reject `null` and cannot be extended to accept it.
const NON_NULLABLE_KEYWORDS: [&str; 4] = ["$ref", "allOf", "oneOf", "const"];

pub(super) fn convert_to_json_schema(schema: &mut Value) {
    let Value::Object(keywords) = schema else {
        return;
    };
    for (alias, keyword) in KEYWORD_ALIASES {
        if let Some(operand) = keywords.remove(alias) {
            keywords.entry(keyword).or_insert(operand);
        }
    }
    for (keyword, operand) in keywords.iter_mut() {
        convert_operand(keyword, operand);
    }
    match keywords.get("type").and_then(Value::as_str) {
        Some("type_unspecified") => {
            keywords.remove("type");
        }
        Some("integer" | "number") => {
            let variants = keywords.get_mut("enum").and_then(Value::as_array_mut);
            variants.into_iter().flatten().for_each(convert_numeric_string);
        }
        _ => {}
    }
    if keywords.get("nullable") == Some(&Value::Bool(true)) {
        allow_null(keywords);
    }
}

fn convert_operand(keyword: &str, operand: &mut Value) {
    match (keyword, operand) {
        ("type", Value::String(name)) => name.make_ascii_lowercase(),
        ("properties" | "$defs" | "defs" | "definitions", Value::Object(schemas)) => {
            schemas.values_mut().for_each(convert_to_json_schema);
        }
        ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(schemas)) => {
            schemas.iter_mut().for_each(convert_to_json_schema);
        }
        ("items" | "additionalProperties", schema) => convert_to_json_schema(schema),
        (_, count) if COUNT_KEYWORDS.contains(&keyword) => convert_numeric_string(count),
        _ => {}
    }
}

fn convert_numeric_string(value: &mut Value) {
    if let Some(number) = value.as_str().and_then(|text| text.parse().ok()) {
        *value = Value::Number(number);
    }
}

fn allow_null(keywords: &mut Map<String, Value>) {
    match keywords.get_mut("type") {
        Some(name @ Value::String(_)) if name != "null" => *name = json!([name, "null"]),
        Some(Value::Array(names)) => push_unique(names, json!("null")),
        _ => {}
    }
    if let Some(Value::Array(variants)) = keywords.get_mut("enum") {
        push_unique(variants, Value::Null);
    }
    if let Some(Value::Array(schemas)) = keywords.get_mut("anyOf") {
        push_unique(schemas, json!({"type": "null"}));
    }
    if keywords.contains_key("if") {
        return;
    }
    let constraints: Map<_, _> =
        NON_NULLABLE_KEYWORDS.iter().filter_map(|key| keywords.remove_entry(*key)).collect();
    if !constraints.is_empty() {
        keywords.insert("if".into(), json!({"type": "null"}));
        keywords.insert("else".into(), constraints.into());
    }
}

fn push_unique(values: &mut Vec<Value>, value: Value) {
    if !values.contains(&value) {
        values.push(value);
    }
}
