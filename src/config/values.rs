//! Values that are validated during deserialization.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;
use serde::de::{self, Deserializer, IntoDeserializer, SeqAccess, Visitor};
use serde_json::Value;

/// An integer from 1 to `MAX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Count<const MAX: usize = 1_000_000>(usize);

/// A size from `MIN` bytes to 1 TiB, written as an integer or as a string such as `"64 MiB"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Size<const MIN: usize = 1>(pub usize);

/// A duration from 1 millisecond to 365 days, written as a string such as `"90s"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Time(pub Duration);

/// A name or a pattern.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Name(pub(super) String);

/// A [`Name`] in a deny list.
#[derive(Debug)]
pub(super) struct DeniedName(pub(super) Name);

/// A path pattern or a shell command in a list. Unlike a [`Name`], it may contain `,` and `|`.
#[derive(Debug)]
pub(super) struct ListEntry(String);

/// A string, or a list of at least one string.
#[derive(Debug)]
pub(super) struct OneOrMany<T> {
    pub(super) first: T,
    pub(super) rest: Vec<T>,
}

/// Validates a string inside the visitor, because TOML would report a `try_from` error at the start
/// of the enclosing list.
struct StringVisitor<T>(fn(&str) -> Result<T, String>);

struct OneOrManyVisitor<T>(PhantomData<T>);

impl<const MAX: usize> TryFrom<Value> for Count<MAX> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_u64().map(usize::try_from) {
            Some(Ok(count)) if (1..=MAX).contains(&count) => Ok(Self(count)),
            _ => Err(format!("invalid value {value}; give an integer from 1 to {MAX}")),
        }
    }
}

impl<const MIN: usize> TryFrom<Value> for Size<MIN> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let valid_sizes = ByteSize(MIN as u64)..=ByteSize::tib(1);
        let size = match &value {
            Value::String(text) => text.parse().ok(),
            other => other.as_u64().map(ByteSize),
        };
        match size.filter(|size| valid_sizes.contains(size)).map(|size| size.0.try_into()) {
            Some(Ok(bytes)) => Ok(Self(bytes)),
            _ => Err(format!(
                "{value} is not a size from {} to 1 TiB; give bytes, or a string such as \"64 MiB\"",
                valid_sizes.start()
            )),
        }
    }
}

impl TryFrom<Value> for Time {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        const VALID_DURATIONS: RangeInclusive<Duration> =
            Duration::from_millis(1)..=Duration::from_hours(365 * 24);
        match value.as_str().map(humantime::parse_duration) {
            Some(Ok(duration)) if VALID_DURATIONS.contains(&duration) => Ok(Self(duration)),
            _ => Err(format!(
                "{value} is not a duration from 1ms to 365d; \
                 give a string such as \"500ms\", \"90s\" or \"7d\""
            )),
        }
    }
}

impl<const MAX: usize> From<Count<MAX>> for usize {
    fn from(count: Count<MAX>) -> Self {
        count.0
    }
}

impl<const MIN: usize> From<Size<MIN>> for usize {
    fn from(size: Size<MIN>) -> Self {
        size.0
    }
}

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        time.0
    }
}

impl Name {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        check_list_entry(text, &[",", "|"])?;
        Ok(Self(text.to_owned()))
    }
}

impl DeniedName {
    fn parse(text: &str) -> Result<Self, String> {
        if text.contains('(') && text.ends_with(')') {
            return Err(format!(
                "{text:?} matches no tool name; give the name alone, or put the command, path or \
                 host in `shell.deny`, `files.deny` or `web.deny`"
            ));
        }
        Name::parse(text).map(Self)
    }
}

impl ListEntry {
    fn parse(text: &str) -> Result<Self, String> {
        check_list_entry(text, &[", "])?;
        // Word processors substitute these for the hyphens of a command's option.
        if text.split(' ').any(|word| word.len() > '–'.len_utf8() && word.starts_with(['–', '—']))
        {
            return Err(format!("{text:?} has a typographic dash; retype it as - or --"));
        }
        Ok(Self(text.to_owned()))
    }
}

/// Rejects likely typing errors in `text`, because a denial that matches nothing fails open.
fn check_list_entry(text: &str, separators: &[&str]) -> Result<(), String> {
    let is_invisible = |c: char| c.is_control() || "\u{a0}\u{200b}\u{feff}".contains(c);
    if text.is_empty() || text.trim() != text || text.contains(is_invisible) {
        return Err(format!(
            "{text:?} is empty, or has outer spaces or an invisible character; retype it"
        ));
    }
    if separators.iter().any(|separator| text.contains(separator)) {
        return Err(format!(
            "{text:?} looks like several entries; give each its own quotes, as in [\"a\", \"b\"]"
        ));
    }
    Ok(())
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for ListEntry {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(StringVisitor(Self::parse))
    }
}

impl<'de> Deserialize<'de> for DeniedName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(StringVisitor(Self::parse))
    }
}

impl<'de> Deserialize<'de> for ListEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(StringVisitor(Self::parse))
    }
}

impl<T> Visitor<'_> for StringVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

impl<T> OneOrMany<T> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::once(&self.first).chain(&self.rest)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrManyVisitor(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrManyVisitor<T> {
    type Value = OneOrMany<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, or a list of at least one string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let first = T::deserialize(IntoDeserializer::<E>::into_deserializer(text))?;
        Ok(OneOrMany { first, rest: Vec::new() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        let first = elements.next_element()?.ok_or_else(|| de::Error::invalid_length(0, &self))?;
        let mut rest = Vec::new();
        while let Some(element) = elements.next_element()? {
            rest.push(element);
        }
        Ok(OneOrMany { first, rest })
    }
}

pub(super) fn to_strings(names: &[Name]) -> Vec<String> {
    names.iter().map(|name| name.0.clone()).collect()
}
