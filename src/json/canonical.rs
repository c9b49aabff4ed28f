//! Canonical encoding of JSON values, for hashing. Stored journal keys depend on this encoding.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Appends bytes that are equal for equal values, whatever their key order, spacing and escapes.
///
/// Members that are `null` or named in `ignored` are omitted. Text that `serde_json` cannot
/// decode (a lone surrogate, very deep nesting, invalid JSON) is appended verbatim.
pub(crate) fn write_canonical(raw: &str, ignored: &[&str], output: &mut Vec<u8>) {
    let start = output.len();
    let mut deserializer = serde_json::Deserializer::from_str(raw);
    if (CanonicalWriter { output, ignored })
        .deserialize(&mut deserializer)
        .and_then(|()| deserializer.end())
        .is_err()
    {
        output.truncate(start);
        write_tagged(output, b'?', raw.as_bytes());
    }
}

fn write_tagged(output: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    output.push(tag);
    output.extend((bytes.len() as u64).to_le_bytes());
    output.extend_from_slice(bytes);
}

struct CanonicalWriter<'a> {
    output: &'a mut Vec<u8>,
    ignored: &'a [&'a str],
}

impl<'de> DeserializeSeed<'de> for CanonicalWriter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for CanonicalWriter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.output.push(b'n');
        Ok(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.output.push(if value { b't' } else { b'f' });
        Ok(())
    }

    // JavaScript clients represent every number as a double.
    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        write_tagged(self.output, b'd', &value.to_le_bytes());
        Ok(())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        write_tagged(self.output, b's', value.as_bytes());
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.output.push(b'[');
        while list
            .next_element_seed(CanonicalWriter { output: self.output, ignored: self.ignored })?
            .is_some()
        {}
        self.output.push(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut members = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            if self.ignored.contains(&key.as_str()) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let mut value = Vec::new();
            map.next_value_seed(CanonicalWriter { output: &mut value, ignored: self.ignored })?;
            if value.len() > 4096 {
                // Replace a long value with its digest, so that it is not copied once per level.
                value = [b"#", blake3::hash(&value).as_slice()].concat();
            }
            if value != b"n" {
                members.push((key, value));
            }
        }
        members.sort_unstable();
        self.output.push(b'{');
        for (key, value) in members {
            write_tagged(self.output, b'k', key.as_bytes());
            self.output.extend(value);
        }
        self.output.push(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    fn canonicalize(raw: &str) -> Vec<u8> {
        let mut output = Vec::new();
        super::write_canonical(raw, &["x"], &mut output);
        output
    }

    #[test]
    fn encoding_ignores_key_order_spacing_and_escapes() {
        assert_eq!(
            canonicalize(r#"{"a":1.0,"b":["\u00e9"],"x":1,"z":null}"#),
            canonicalize(r#"{ "b":["é"], "a":1 }"#)
        );
        assert_ne!(canonicalize(r#"["ab","c"]"#), canonicalize(r#"["a","bc"]"#));
        assert_ne!(canonicalize(r#""\ud800""#), canonicalize(r#""\ud801""#));
    }
}
