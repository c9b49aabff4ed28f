//! A borrowed view of the top level of a JSON object.

use std::borrow::Cow;
use std::collections::HashSet;

use smallvec::SmallVec;

use super::{
    Cursor, MalformedJson, Result, check_entry_count, get_span, malformed, parse_array,
    parse_string,
};
use crate::escape::quote_escaped;

/// The members of an object, as slices of its text.
///
/// Servers differ in which of two duplicate keys they read, and some ignore case or underscores. So
/// keys are looked up under that folding, and an object with two keys that are equal after
/// folding is an error.
#[derive(Debug, Clone)]
pub(crate) struct Object<'a> {
    raw: &'a str,
    members: SmallVec<Member<'a>, 8>,
}

#[derive(Debug, Clone)]
struct Member<'a> {
    key: Cow<'a, str>,
    literal: &'a str,
    value: &'a str,
    /// `value` as an object, if [`Object::read_nested`] parsed it.
    parsed_value: Option<Box<Object<'a>>>,
}

impl<'a> Object<'a> {
    /// Returns `{}`, from which [`Self::edit_members`] builds objects with escaped keys.
    pub(crate) fn empty() -> Self {
        Self { raw: "{}", members: SmallVec::new() }
    }

    /// Parses an object, and rejects duplicate keys.
    pub(crate) fn parse(raw: &'a str) -> Result<Self> {
        Self::parse_allowing_duplicates(raw)?.require_unique_keys()
    }

    /// Reads the object at `cursor`, and rejects duplicate keys.
    pub(crate) fn read_next(cursor: &mut Cursor<'a>) -> Result<Self> {
        Self::read_with(cursor, |_, cursor| cursor.read_value().map(drop))?.require_unique_keys()
    }

    /// As [`Self::read_next`], and parses the objects nested under the path `wrapper_keys` in the
    /// same pass.
    pub(crate) fn read_nested(cursor: &mut Cursor<'a>, wrapper_keys: &[&str]) -> Result<Self> {
        let Some((wrapper_key, nested_keys)) = wrapper_keys.split_first() else {
            return Self::read_next(cursor);
        };
        let mut nested = None;
        let object = Self::read_with::<MalformedJson>(cursor, |key, cursor| {
            if key == *wrapper_key && cursor.peek_remaining().starts_with('{') {
                nested = Some(Box::new(Self::read_nested(cursor, nested_keys)?));
            } else {
                cursor.read_value()?;
            }
            Ok(())
        });
        let mut object = object?.require_unique_keys()?;
        if let Some(member) = object.members.iter_mut().find(|member| member.key == *wrapper_key) {
            member.parsed_value = nested;
        }
        Ok(object)
    }

    /// Parses a list of objects. A single object counts as a list of one.
    pub(crate) fn parse_list(raw: &'a str) -> Result<Vec<Self>> {
        if raw.starts_with('{') {
            return Ok(vec![Self::parse(raw)?]);
        }
        let mut cursor = Cursor::new(raw);
        let mut objects = Vec::new();
        cursor.enter_container(b'[')?;
        while cursor.has_next(b']')? {
            objects.push(Self::read_next(&mut cursor)?);
            check_entry_count(objects.len())?;
        }
        cursor.expect_end().map(|()| objects)
    }

    /// Parses an object whose keys are user data, and may repeat.
    pub(crate) fn parse_allowing_duplicates(raw: &'a str) -> Result<Self> {
        let mut cursor = Cursor::new(raw);
        let object = Self::read_with(&mut cursor, |_, cursor| cursor.read_value().map(drop))?;
        cursor.expect_end().map(|()| object)
    }

    /// Reads an object. `read_value` must advance the cursor past each member's value.
    pub(crate) fn read_with<E: From<MalformedJson>>(
        cursor: &mut Cursor<'a>,
        mut read_value: impl FnMut(&str, &mut Cursor<'a>) -> std::result::Result<(), E>,
    ) -> std::result::Result<Self, E> {
        cursor.peek_remaining();
        let start = cursor.offset();
        cursor.enter_container(b'{')?;
        let mut members = SmallVec::<Member<'a>, 8>::new();
        while cursor.has_next(b'}')? {
            let literal = cursor.read_key()?;
            let mut key = parse_string(literal).unwrap_or(Cow::Borrowed(literal));
            if !key.is_ascii() {
                // Go's decoder folds these two non-ASCII letters to ASCII.
                key = key.replace('\u{17f}', "s").replace('\u{212a}', "k").into();
            }
            cursor.peek_remaining();
            let value_start = cursor.offset();
            read_value(&key, cursor)?;
            members.push(Member {
                key,
                literal,
                value: cursor.slice_from(value_start),
                parsed_value: None,
            });
            check_entry_count(members.len())?;
        }
        Ok(Self { raw: cursor.slice_from(start), members })
    }

    /// Fails if two keys are equal after folding.
    pub(crate) fn require_unique_keys(self) -> Result<Self> {
        let mut seen_keys = HashSet::new();
        let duplicate = self.keys().enumerate().find(|&(index, key)| match self.members.len() {
            ..=32 => self.keys().take(index).any(|previous| is_same_key(previous, key)),
            _ => !seen_keys.insert(fold_key(key).collect::<Vec<_>>()),
        });
        match duplicate {
            Some((_, key)) => malformed(format!(
                "the key {} appears twice, or in two spellings; send it once",
                quote_escaped(key)
            )),
            None => Ok(self),
        }
    }

    /// Fails if one of `keys` is present in another spelling, which a server may ignore as unknown.
    pub(crate) fn require_exact_keys(&self, keys: &[&str]) -> Result<()> {
        for actual in self.keys() {
            let expected = keys.iter().find(|key| is_same_key(actual, key) && actual != **key);
            if let Some(expected) = expected {
                let actual = quote_escaped(actual);
                return malformed(format!("the key {actual} must be spelled `{expected}`"));
            }
        }
        Ok(())
    }

    pub(crate) fn raw(&self) -> &'a str {
        self.raw
    }

    /// Returns an owned copy of the object's text.
    pub(crate) fn to_json(&self) -> String {
        self.raw.to_owned()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|member| &*member.key)
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.members.iter().map(|member| (&*member.key, member.value))
    }

    /// Returns the JSON text of the member `key`. `null` counts as absent.
    pub(crate) fn get(&self, key: &str) -> Option<&'a str> {
        let member = self.members.iter().find(|member| is_same_key(&member.key, key))?;
        Some(member.value).filter(|value| *value != "null")
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub(crate) fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    pub(crate) fn get_u64(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    /// Decodes the string member `key`. Returns the empty string if it is absent.
    pub(crate) fn get_string(&self, key: &str) -> Result<Cow<'a, str>> {
        self.parse_member(key, parse_string).map(Option::unwrap_or_default)
    }

    /// Returns the elements of the array member `key`, or none if it is absent.
    pub(crate) fn get_array(&self, key: &str) -> Result<Vec<&'a str>> {
        self.parse_member(key, parse_array).map(Option::unwrap_or_default)
    }

    /// Parses the member `key` as a list of objects, which is empty if the member is absent.
    pub(crate) fn get_objects(&self, key: &str) -> Result<Vec<Object<'a>>> {
        self.parse_member(key, Self::parse_list).map(Option::unwrap_or_default)
    }

    /// Decodes the member `key` as a list of strings, which is empty if the member is absent.
    pub(crate) fn get_strings(&self, key: &str) -> Result<Vec<String>> {
        self.get_array(key)?.into_iter().map(|raw| parse_string(raw).map(Cow::into_owned)).collect()
    }

    /// Returns the unsigned integer member `key`, or 0.
    pub(crate) fn get_count(&self, key: &str) -> u64 {
        self.get_u64(key).unwrap_or(0)
    }

    /// Parses the member `key` as an object. Returns an empty object if it is absent.
    pub(crate) fn get_object(&self, key: &str) -> Result<Object<'a>> {
        let member = self.members.iter().find(|member| member.key == key);
        if let Some(parsed) = member.and_then(|member| member.parsed_value.as_deref()) {
            return Ok(parsed.clone());
        }
        Ok(self.parse_member(key, Self::parse)?.unwrap_or_else(Self::empty))
    }

    /// Decodes the string member `key`, and fails if it is absent or empty.
    pub(crate) fn require_string(&self, key: &str) -> Result<Cow<'a, str>> {
        let text = self.get_string(key)?;
        if text.is_empty() {
            let problem = if self.has(key) { "empty" } else { "missing" };
            return malformed(format!("`{key}` is {problem}; it must be a non-empty string"));
        }
        Ok(text)
    }

    fn parse_member<T>(&self, key: &str, parse: fn(&'a str) -> Result<T>) -> Result<Option<T>> {
        let add_key = |MalformedJson(message)| MalformedJson(format!("`{key}`: {message}"));
        self.get(key).map(parse).transpose().map_err(add_key)
    }
}

/// Edits. Each returns the new JSON text, in which all other bytes are preserved.
impl<'a> Object<'a> {
    /// Sets the member `key` to the serialized `value`.
    pub(crate) fn with_member(&self, key: &str, value: &str) -> String {
        self.edit_members(&[(key, Some(value))])
    }

    /// Removes the member `key`.
    pub(crate) fn without_member(&self, key: &str) -> String {
        self.edit_members(&[(key, None)])
    }

    /// Replaces the object under `key` with the result of `edit`.
    pub(crate) fn map_member(
        &self,
        key: &str,
        edit: impl FnOnce(Object<'a>) -> Result<String>,
    ) -> Result<String> {
        Ok(self.with_member(key, &edit(self.get_object(key)?)?))
    }

    /// Adds each of `amounts` to the integer member of the same key, if that member is present.
    pub(crate) fn add_to_counters(&self, amounts: &[(&str, u64)]) -> String {
        let sums = amounts.iter().filter_map(|&(key, amount)| {
            Some((key, self.get_u64(key)?.saturating_add(amount).to_string()))
        });
        let sums: Vec<_> = sums.collect();
        self.edit_members(&sums.iter().map(|(key, sum)| (*key, Some(&**sum))).collect::<Vec<_>>())
    }

    /// Sets (`Some`) or removes (`None`) members. New members are appended.
    pub(crate) fn edit_members(&self, edits: &[(&str, Option<&str>)]) -> String {
        let added_bytes =
            edits.iter().map(|(key, value)| value.map_or(0, |value| key.len() + value.len() + 4));
        let mut output = String::with_capacity(self.raw.len() + added_bytes.sum::<usize>());
        self.write_edited(edits, &mut output, String::push_str, |output, text| {
            output.push_str(text)
        });
        output
    }

    /// As [`Self::edit_members`], for any `output` type. `write_text` receives delimiters and
    /// preserved bytes, and `write_value` the new values.
    pub(crate) fn write_edited<O, V>(
        &self,
        edits: &[(&str, Option<V>)],
        output: &mut O,
        write_text: impl Fn(&mut O, &str),
        write_value: impl Fn(&mut O, &V),
    ) {
        let get_slice = |start: usize, end: usize| self.raw.get(start..end).unwrap_or_default();
        let mut end =
            self.members.first().map_or(1, |first| get_span(self.raw, first.literal).start);
        write_text(output, get_slice(0, end));
        let mut needs_comma = false;
        for member in &self.members {
            let value_span = get_span(self.raw, member.value);
            // Starting at the end of the previous member copies the comma between the two.
            let start = if needs_comma { end } else { get_span(self.raw, member.literal).start };
            end = value_span.end;
            match edits.iter().find(|(key, _)| is_same_key(&member.key, key)) {
                Some((_, None)) => continue,
                Some((_, Some(value))) => {
                    write_text(output, get_slice(start, value_span.start));
                    write_value(output, value);
                }
                None => write_text(output, get_slice(start, end)),
            }
            needs_comma = true;
        }
        for (key, value) in edits {
            if let Some(value) = value
                && !self.keys().any(|existing| is_same_key(existing, key))
            {
                for text in [if needs_comma { "," } else { "" }, &super::quote(key), ":"] {
                    write_text(output, text);
                }
                write_value(output, value);
                needs_comma = true;
            }
        }
        write_text(output, get_slice(end, self.raw.len()));
    }
}

/// Returns whether `left` and `right` are equal when case and underscores are ignored.
pub(crate) fn is_same_key(left: &str, right: &str) -> bool {
    // Different keys nearly always differ in their first byte.
    let fold_first_byte = |key: &str| key.as_bytes().first().map(|byte| byte | 0x20);
    let may_match = fold_first_byte(left) == fold_first_byte(right)
        || left.starts_with('_')
        || right.starts_with('_');
    may_match && (left == right || fold_key(left).eq(fold_key(right)))
}

fn fold_key(key: &str) -> impl Iterator<Item = u8> {
    key.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_preserve_all_other_bytes() {
        let object = Object::parse("{ \"a\" : 1e999,\n \"b\": [ 2 ], \"c\":3 }").unwrap();
        assert_eq!(object.edit_members(&[]), object.raw());
        assert_eq!(object.with_member("b", "0"), "{ \"a\" : 1e999,\n \"b\": 0, \"c\":3 }");
        assert_eq!(object.without_member("a"), "{ \"b\": [ 2 ], \"c\":3 }");
        assert_eq!(object.without_member("c"), "{ \"a\" : 1e999,\n \"b\": [ 2 ] }");
        let edits = [("a", None), ("b", None), ("c", None), ("d", Some("4"))];
        assert_eq!(object.edit_members(&edits), "{ \"d\":4 }");
        assert_eq!(Object::parse("{ }").unwrap().with_member("a", "1"), "{\"a\":1 }");
    }

    #[test]
    fn keys_equal_after_folding_are_rejected() {
        for second in ["tools", "Tools", r"\u0074ools", "tool\u{17f}", "too_ls"] {
            assert!(Object::parse(&format!(r#"{{"tools":1,"{second}":2}}"#)).is_err(), "{second}");
        }
        let members: String = (0..40).map(|n| format!(r#""k{n}":0,"#)).collect();
        assert!(Object::parse(&format!(r#"{{{members}"K7":0}}"#)).is_err());
        assert!(Object::parse(&format!(r#"{{{members}"k40":0}}"#)).is_ok());
    }
}
