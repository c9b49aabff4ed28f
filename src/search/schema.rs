//! Extracts the searchable text of an untrusted JSON Schema in one pass, without building a tree.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::words::truncate_text;

const MAX_SCHEMA_BYTES: usize = 64 * 1024;
/// The maximum JSON nesting depth. Each nested parameter adds two levels.
const MAX_DEPTH: u8 = 24;

/// The role of a string in a schema.
#[derive(Clone, Copy)]
pub(super) enum TextKind {
    ParameterName,
    /// An `enum` or `const` value.
    EnumValue,
    Description,
}

/// Calls `on_text` with each searchable string. `$defs` are visited directly and `$ref` is never
/// resolved, so reference cycles have no effect.
pub(super) fn extract_text(schema: &str, on_text: &mut dyn FnMut(TextKind, &str)) {
    let mut deserializer =
        serde_json::Deserializer::from_str(truncate_text(schema, MAX_SCHEMA_BYTES));
    // For an invalid or truncated schema, the text before the syntax error is still indexed.
    _ = SchemaVisitor { context: Context::Schema, depth: 0, on_text }
        .deserialize(&mut deserializer);
}

/// The position of a JSON value within a schema.
#[derive(Clone, Copy)]
enum Context {
    Schema,
    Properties,
    Definitions,
    Text(TextKind),
    Ignored,
}

impl Context {
    /// Returns the context of the value of `key` in an object that has this context.
    fn get_member_context(self, key: &str) -> Self {
        match (self, key) {
            (Self::Properties | Self::Definitions, _) => Self::Schema,
            (Self::Schema, "properties") => Self::Properties,
            (Self::Schema, "$defs" | "definitions" | "patternProperties") => Self::Definitions,
            (Self::Schema, "description") => Self::Text(TextKind::Description),
            (Self::Schema, "enum" | "const") => Self::Text(TextKind::EnumValue),
            (
                Self::Schema,
                "items"
                | "prefixItems"
                | "additionalProperties"
                | "anyOf"
                | "oneOf"
                | "allOf"
                | "then"
                | "else",
            ) => Self::Schema,
            _ => Self::Ignored,
        }
    }
}

struct SchemaVisitor<'a> {
    context: Context,
    depth: u8,
    on_text: &'a mut dyn FnMut(TextKind, &str),
}

impl SchemaVisitor<'_> {
    fn create_child(&mut self, context: Context) -> SchemaVisitor<'_> {
        SchemaVisitor { context, depth: self.depth + 1, on_text: self.on_text }
    }
}

impl<'de> DeserializeSeed<'de> for SchemaVisitor<'_> {
    /// For an object key, the context of its value.
    type Value = Context;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Context, D::Error> {
        if self.depth > MAX_DEPTH || matches!(self.context, Context::Ignored) {
            return deserializer.deserialize_ignored_any(IgnoredAny).map(|_| Context::Ignored);
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for SchemaVisitor<'_> {
    type Value = Context;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Context, A::Error> {
        while let Some(context) = map.next_key_seed(self.create_child(self.context))? {
            map.next_value_seed(self.create_child(context))?;
        }
        Ok(Context::Ignored)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Context, A::Error> {
        while items.next_element_seed(self.create_child(self.context))?.is_some() {}
        Ok(Context::Ignored)
    }

    fn visit_str<E>(self, text: &str) -> Result<Context, E> {
        match self.context {
            Context::Properties => (self.on_text)(TextKind::ParameterName, text),
            Context::Text(kind) => (self.on_text)(kind, text),
            _ => {}
        }
        Ok(self.context.get_member_context(text))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Context, E> {
        Ok(Context::Ignored)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Context, E> {
        Ok(Context::Ignored)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Context, E> {
        Ok(Context::Ignored)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Context, E> {
        Ok(Context::Ignored)
    }

    fn visit_unit<E>(self) -> Result<Context, E> {
        Ok(Context::Ignored)
    }
}
