//! Generates TypeScript declarations from JSON Schemas.

use std::collections::HashSet;

use serde_json::Value;

use super::text::{truncate_text, truncate_with_ellipsis};

/// A larger schema is not parsed.
const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// The approximate output size after which the remaining members are omitted.
const MAX_OUTPUT_BYTES: usize = 24 << 10;
/// The maximum length of one description, name or literal.
const MAX_TEXT_BYTES: usize = 4 << 10;
const MAX_ALIAS_BYTES: usize = 40;
const MAX_DEPTH: usize = 16;
const OMITTED_TYPE: &str = "unknown /* not shown */";
/// Keywords that TypeScript types cannot express, which are rendered as doc comment tags.
const ANNOTATION_KEYWORDS: [&str; 13] = [
    "default",
    "deprecated",
    "format",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
];

/// Returns a compact TypeScript declaration of one tool, from its JSON Schema as JSON text.
///
/// `schema` may be untrusted. Each local `$ref` becomes one type alias, so cycles are harmless, and
/// no other reference is followed. What is unreadable, over 1 MiB, more than 16 levels deep or past
/// about 24 KiB of output is declared `unknown`.
///
/// ```
/// let schema = r#"{"properties": {"path": {"type": "string"}}, "required": ["path"]}"#;
/// assert_eq!(
///     tower_toolgate::script::declaration("read", "Reads a file", schema),
///     "/** Reads a file */\ndeclare const tools: { read(args: {\n path: string;\n}): Promise<any> };",
/// );
/// ```
pub fn declaration(name: &str, description: &str, schema: &str) -> String {
    let mut root = Value::Null;
    if schema.len() <= MAX_SCHEMA_BYTES {
        root = serde_json::from_str(schema).unwrap_or_default();
    }
    let mut renderer = TypeRenderer { root: &root, aliases: Vec::new(), output_bytes: 0 };
    let mut text = format!(
        "{}declare const tools: {{ {}(args: {}): Promise<any> }};",
        format_doc_comment(description, ""),
        format_key(name),
        renderer.render_type(&root, 0),
    );
    // Rendering one alias can append others.
    let mut alias_index = 0;
    while let Some(alias) = renderer.aliases.get(alias_index).cloned() {
        text += &format!("\ntype {} = {};", alias.name, renderer.render_type(alias.schema, 0));
        alias_index += 1;
    }
    text
}

struct TypeRenderer<'a> {
    root: &'a Value,
    aliases: Vec<Alias<'a>>,
    /// The approximate output size. Every step increases it, so its limit also bounds the time.
    output_bytes: usize,
}

/// The type alias for the target of a `$ref`.
#[derive(Clone)]
struct Alias<'a> {
    name: String,
    schema: &'a Value,
}

struct Property<'a> {
    name: &'a str,
    schema: &'a Value,
    is_optional: bool,
}

impl<'a> TypeRenderer<'a> {
    fn render_type(&mut self, schema: &'a Value, depth: usize) -> String {
        if depth > MAX_DEPTH || self.output_bytes > MAX_OUTPUT_BYTES {
            return OMITTED_TYPE.into();
        }
        self.output_bytes += 8;
        if schema == false {
            return "never".into();
        }
        // Each of these keywords narrows the type, so together they are an intersection.
        let mut parts = vec![self.render_base_types(schema, depth)];
        if let Some(reference) = schema.get("$ref").and_then(Value::as_str) {
            parts.extend(self.resolve_alias(reference).map(|alias| vec![alias]));
        }
        for keyword in ["anyOf", "oneOf"] {
            parts.push(self.render_types(get_array(schema, keyword), depth));
        }
        parts.extend(
            self.render_types(get_array(schema, "allOf"), depth)
                .into_iter()
                .map(|part| vec![format!("({part})")]),
        );
        parts.retain(|union| union.iter().any(|member| member != "unknown"));

        let format_union = |union: &Vec<String>| {
            let text = union.join(" | ");
            if parts.len() == 1 || union.len() == 1 { text } else { format!("({text})") }
        };
        let text = parts.iter().map(format_union).collect::<Vec<_>>().join(" & ");
        if text.is_empty() {
            return "unknown".into();
        }
        let is_nullable = schema.get("nullable") == Some(&Value::Bool(true));
        if is_nullable { text + " | null" } else { text }
    }

    fn render_types(&mut self, schemas: &'a [Value], depth: usize) -> Vec<String> {
        self.render_items(schemas, OMITTED_TYPE, |renderer, schema| {
            renderer.render_type(schema, depth + 1)
        })
    }

    /// Returns the members of the union that `const`, `enum` or `type` allows.
    fn render_base_types(&mut self, schema: &'a Value, depth: usize) -> Vec<String> {
        let literals = schema.get("const").map_or(get_array(schema, "enum"), std::slice::from_ref);
        if !literals.is_empty() {
            return self.render_items(literals, OMITTED_TYPE, |renderer, value| {
                renderer.count_output(format_literal(value))
            });
        }
        let type_names = match schema.get("type") {
            Some(Value::String(type_name)) => vec![type_name.as_str()],
            Some(Value::Array(type_names)) => type_names.iter().filter_map(Value::as_str).collect(),
            _ if schema.get("properties").is_some() => vec!["object"],
            _ if schema.get("items").is_some() => vec!["array"],
            _ => Vec::new(),
        };
        // Gemini writes type names in uppercase.
        self.render_items(type_names, OMITTED_TYPE, |renderer, type_name| {
            match type_name.to_ascii_lowercase().as_str() {
                "object" => renderer.render_object(schema, depth),
                "array" => renderer.render_array(schema, depth),
                "integer" => "number /* integer */".into(),
                type_name @ ("string" | "number" | "boolean" | "null") => type_name.into(),
                _ => "unknown".into(),
            }
        })
    }

    fn render_object(&mut self, schema: &'a Value, depth: usize) -> String {
        let required: HashSet<_> =
            get_array(schema, "required").iter().filter_map(Value::as_str).collect();
        let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        let mut properties: Vec<_> = properties
            .map(|(name, schema)| Property {
                name,
                schema,
                is_optional: !required.contains(&**name),
            })
            .collect();
        // Required properties come first, so that truncation omits optional ones. Sorting by name
        // makes the order independent of the features of `serde_json`.
        properties.sort_unstable_by_key(|property| (property.is_optional, property.name));

        let additional_properties = schema.get("additionalProperties");
        if properties.is_empty() {
            let value_type = additional_properties
                .map_or("unknown".into(), |additional_properties| {
                    self.render_type(additional_properties, depth + 1)
                });
            return format!("Record<string, {value_type}>");
        }
        let indent = " ".repeat(depth + 1);
        let placeholder = format!("{indent}/* more not shown */");
        let mut lines = self.render_items(properties, &placeholder, |renderer, property| {
            let doc_comment = format_doc_comment(&format_annotations(property.schema), &indent);
            let key = format_key(property.name);
            let modifier = if property.is_optional { "?" } else { "" };
            let prefix = renderer.count_output(format!("{doc_comment}{indent}{key}{modifier}"));
            format!("{prefix}: {};", renderer.render_type(property.schema, depth + 1))
        });
        if let Some(additional_properties) =
            additional_properties.filter(|additional_properties| *additional_properties != false)
        {
            lines.push(format!(
                "{indent}[key: string]: {};",
                self.render_type(additional_properties, depth + 1)
            ));
        }
        format!("{{\n{}\n{}}}", lines.join("\n"), " ".repeat(depth))
    }

    fn render_array(&mut self, schema: &'a Value, depth: usize) -> String {
        match schema.get("prefixItems").or(schema.get("items")) {
            Some(Value::Array(tuple)) => {
                format!("[{}]", self.render_types(tuple, depth).join(", "))
            }
            Some(items) => match self.render_type(items, depth + 1) {
                item if is_identifier(&item) => item + "[]",
                item => format!("Array<{item}>"),
            },
            None => "unknown[]".into(),
        }
    }

    fn resolve_alias(&mut self, reference: &str) -> Option<String> {
        let pointer =
            percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy();
        let target = self.root.pointer(&pointer)?;
        if let Some(alias) = self.aliases.iter().find(|alias| std::ptr::eq(alias.schema, target)) {
            return Some(self.count_output(alias.name.clone()));
        }
        let last_segment = pointer.rsplit('/').next().unwrap_or_default();
        let last_segment = truncate_text(last_segment, MAX_ALIAS_BYTES);
        let base_name = if is_identifier(last_segment) { last_segment } else { "Type" };
        // The numeric suffix prevents collisions with other aliases and with built-in types.
        let name = format!("{base_name}_{}", self.aliases.len() + 1);
        self.output_bytes += name.len() + OMITTED_TYPE.len();
        self.aliases.push(Alias { name: name.clone(), schema: target });
        Some(self.count_output(name))
    }

    /// Renders `items`, with one `placeholder` for all those after [`MAX_OUTPUT_BYTES`].
    fn render_items<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        placeholder: &str,
        mut render_item: impl FnMut(&mut Self, T) -> String,
    ) -> Vec<String> {
        let mut rendered = Vec::new();
        for item in items {
            if self.output_bytes > MAX_OUTPUT_BYTES {
                rendered.push(placeholder.into());
                break;
            }
            self.output_bytes += 3;
            rendered.push(render_item(self, item));
        }
        rendered
    }

    fn count_output(&mut self, text: String) -> String {
        self.output_bytes += text.len();
        text
    }
}

fn get_array<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema.get(keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn format_annotations(schema: &Value) -> String {
    let description = schema.get("description").and_then(Value::as_str).map(str::to_owned);
    let tags = ANNOTATION_KEYWORDS
        .iter()
        .filter_map(|keyword| Some(format!("@{keyword} {}", format_literal(schema.get(keyword)?))));
    description.into_iter().chain(tags).collect::<Vec<_>>().join(" ")
}

/// Returns a one-line doc comment. It escapes `*/`, so that `text` cannot end the comment.
fn format_doc_comment(text: &str, indent: &str) -> String {
    let text = truncate_with_ellipsis(text, MAX_TEXT_BYTES)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    if text.is_empty() {
        return text;
    }
    format!("{indent}/** {} */\n", text.replace("*/", "*\\/"))
}

fn format_literal(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    let text = value.to_string();
    if text.len() <= MAX_TEXT_BYTES { text } else { OMITTED_TYPE.into() }
}

fn format_key(name: &str) -> String {
    let name = truncate_with_ellipsis(name, MAX_TEXT_BYTES);
    if is_identifier(&name) { name } else { Value::from(name).to_string() }
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$')
}
