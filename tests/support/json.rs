//! Accessors for `Value`, raw member access and serialization with a chosen key order.

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::{Value, value::RawValue};

/// Member accessors. A getter returns the default value if `key` is absent or has another type.
pub trait Json {
    fn get_str(&self, key: &str) -> &str;
    fn get_array(&self, key: &str) -> &[Value];
    fn get_u64(&self, key: &str) -> u64;
    /// Returns whether `key` is present and not `null`.
    fn has_key(&self, key: &str) -> bool;
    fn get_type(&self) -> &str {
        self.get_str("type")
    }
    fn remove(&mut self, key: &str) -> Option<Value>;
    /// Returns a copy that contains only `keys`.
    fn select_keys(&self, keys: &[&str]) -> Value;
    /// Appends `suffix` to the string at `key`, which is created if absent.
    fn append_str(&mut self, key: &str, suffix: &str);
    /// Appends `item` to the array at `key`, which is created if absent.
    fn push_item(&mut self, key: &str, item: Value);
}

impl Json for Value {
    fn get_str(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn get_array(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn get_u64(&self, key: &str) -> u64 {
        self[key].as_u64().unwrap_or_default()
    }

    fn has_key(&self, key: &str) -> bool {
        !self[key].is_null()
    }

    fn remove(&mut self, key: &str) -> Option<Value> {
        self.as_object_mut()?.remove(key)
    }

    fn select_keys(&self, keys: &[&str]) -> Value {
        let kept = keys.iter().filter(|key| self.has_key(key));
        Value::Object(kept.map(|key| (key.to_string(), self[key].clone())).collect())
    }

    fn append_str(&mut self, key: &str, suffix: &str) {
        self[key] = format!("{}{suffix}", self.get_str(key)).into();
    }

    fn push_item(&mut self, key: &str, item: Value) {
        match &mut self[key] {
            Value::Array(list) => list.push(item),
            other => *other = Value::Array(vec![item]),
        }
    }
}

/// The order in which an object's keys are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyOrder {
    /// `type` and `role` first, like providers. The order is not sorted, so a round trip through
    /// `Value` is detectable.
    TypeFirst,
    Reversed,
}

pub fn serialize_json(value: &Value, order: KeyOrder) -> String {
    let mut output = String::with_capacity(256);
    write_value(&mut output, value, order);
    output
}

/// A `Serialize` implementation is several times slower in an unoptimised build, where serde's
/// generic code is compiled with this crate.
fn write_value(output: &mut String, value: &Value, order: KeyOrder) {
    match value {
        Value::Array(items) => {
            output.push('[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    output.push(',');
                }
                write_value(output, item, order);
            }
            output.push(']');
        }
        Value::Object(object) => {
            let mut members: Vec<_> = object.iter().collect();
            match order {
                KeyOrder::TypeFirst => {
                    members.sort_by_key(|(key, _)| !matches!(key.as_str(), "type" | "role"))
                }
                KeyOrder::Reversed => members.reverse(),
            }
            output.push('{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                if index > 0 {
                    output.push(',');
                }
                write!(output, "{}:", Value::String(key.clone())).unwrap();
                write_value(output, member, order);
            }
            output.push('}');
        }
        scalar => write!(output, "{scalar}").unwrap(),
    }
}

/// Returns the unmodified JSON text of the member `key`.
pub fn get_raw_member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    let members: HashMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    members.get(key).map(|raw| raw.get())
}

/// Returns the unmodified JSON text of each element of the array `list`.
pub fn get_raw_items(list: &str) -> Vec<&str> {
    let items: Vec<&RawValue> = serde_json::from_str(list).unwrap_or_default();
    items.into_iter().map(RawValue::get).collect()
}

/// Returns the text of `content`, which is a string or an array of parts.
pub fn get_content_text(content: &Value) -> String {
    match content {
        Value::Array(parts) => {
            let texts: Vec<_> = parts.iter().filter_map(|part| part["text"].as_str()).collect();
            texts.join("\n")
        }
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

/// Returns the hash of `hash` followed by `bytes`.
pub fn extend_hash(hash: u64, bytes: impl AsRef<[u8]>) -> u64 {
    let digest =
        blake3::Hasher::new().update(&hash.to_le_bytes()).update(bytes.as_ref()).finalize();
    u64::from_le_bytes(digest.as_bytes()[..8].try_into().unwrap())
}
