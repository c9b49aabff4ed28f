//! JSON pointers into a call's arguments.

use std::borrow::Cow;

use super::error::InvalidRule;
use crate::escape::quote_escaped;
use crate::json::{self, Object, is_same_key};

const WILDCARD_STEP: &str = "*";

/// A JSON pointer in which the step `*` selects every element or member.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Pointer {
    text: String,
    steps: Vec<String>,
}

/// The values that a [`Pointer`] selects.
#[derive(Debug, Default)]
pub(super) struct Selection<'a> {
    pub(super) values: Vec<SelectedValue<'a>>,
    /// At least one branch ended at an absent member, `null` or an empty list.
    pub(super) has_missing_value: bool,
}

/// A selected value. Strings are unescaped, and other scalars keep their JSON text.
#[derive(Debug)]
pub(super) enum SelectedValue<'a> {
    Scalar(Cow<'a, str>),
    List(Vec<Cow<'a, str>>),
}

impl Pointer {
    pub(super) fn parse(text: &str) -> Result<Self, InvalidRule> {
        if !text.is_empty() && !text.starts_with('/') {
            return Err(InvalidRule::Pointer(text.to_owned()));
        }
        Ok(Self::new(text))
    }

    /// Creates a pointer from `text` that is known to be empty or to start with `/`.
    pub(super) fn new(text: &str) -> Self {
        let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
        Self { text: text.to_owned(), steps: text.split('/').skip(1).map(unescape).collect() }
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the top-level parameter, or `None` for the whole input of a free-form tool.
    pub(super) fn get_parameter(&self) -> Option<&str> {
        self.steps.first().map(String::as_str)
    }

    /// Returns this pointer with `parameter` as its first step.
    pub(super) fn with_parameter(&self, parameter: &str) -> Self {
        let remainder = self.text.split('/').skip(2).flat_map(|step| ["/", step]);
        Self::new(&["/", parameter].into_iter().chain(remainder).collect::<String>())
    }

    /// Returns the argument's name for a message to the model.
    pub(super) fn format_description(&self) -> String {
        match self.text.strip_prefix('/') {
            Some(path) => format!("the argument {}", quote_escaped(path)),
            None => "the input".to_owned(),
        }
    }

    /// Selects scalars and lists of scalars. An object or a nested list is an error.
    pub(super) fn select_values<'a>(&self, arguments: &'a str) -> json::Result<Selection<'a>> {
        let mut selection = Selection::default();
        for raw in self.select_raw(arguments)? {
            match raw {
                None => selection.has_missing_value = true,
                Some(list) if list.starts_with('[') => {
                    let elements = json::parse_array(list)?.into_iter().map(parse_scalar);
                    let elements: Vec<_> = elements.collect::<json::Result<_>>()?;
                    selection.has_missing_value |= elements.is_empty();
                    selection.values.push(SelectedValue::List(elements));
                }
                Some(scalar) => selection.values.push(SelectedValue::Scalar(parse_scalar(scalar)?)),
            }
        }
        Ok(selection)
    }

    /// Returns the JSON text at the end of each branch, or `None` for a branch without a value.
    pub(super) fn select_raw<'a>(&self, arguments: &'a str) -> json::Result<Vec<Option<&'a str>>> {
        let mut branches = vec![Some(json::parse_value(arguments)?)];
        for step in &self.steps {
            let mut children = Vec::new();
            for branch in branches {
                let found = match branch {
                    Some(parent) => get_children(parent, step)?,
                    None => Vec::new(),
                };
                if found.is_empty() {
                    children.push(None);
                }
                children.extend(found.into_iter().map(|raw| (raw != "null").then_some(raw)));
            }
            branches = children;
        }
        Ok(branches)
    }

    /// Returns whether a value that fits the JSON Schema `schema` can have this pointer's target.
    pub(super) fn is_declared_by(&self, schema: &serde_json::Value) -> bool {
        let mut current = schema;
        for step in &self.steps {
            let is_index = step == WILDCARD_STEP || step.parse::<usize>().is_ok();
            current = match (current.get("items"), current.get("properties")) {
                (Some(items), _) if is_index => items,
                (Some(_), _) => return false,
                (None, Some(properties)) if step != WILDCARD_STEP => match properties.get(step) {
                    Some(property) => property,
                    None => return false,
                },
                // References, unions and free-form objects can hold any member.
                _ => return true,
            };
        }
        true
    }
}

impl<'a> Selection<'a> {
    /// Iterates over every scalar, including the elements of lists.
    pub(super) fn iter_scalars(&self) -> impl Iterator<Item = &Cow<'a, str>> {
        self.values.iter().flat_map(|value| match value {
            SelectedValue::Scalar(text) => std::slice::from_ref(text),
            SelectedValue::List(elements) => elements,
        })
    }
}

fn get_children<'a>(parent: &'a str, step: &str) -> json::Result<Vec<&'a str>> {
    if parent.starts_with('[') {
        let elements = json::parse_array(parent)?;
        return match step.parse::<usize>() {
            Ok(index) => Ok(elements.get(index).copied().into_iter().collect()),
            Err(_) if step == WILDCARD_STEP => Ok(elements),
            Err(_) => json::malformed("expected an object, found a list"),
        };
    }
    let object = Object::parse_allowing_duplicates(parent)?;
    if step == WILDCARD_STEP {
        return Ok(object.members().map(|(_, value)| value).collect());
    }
    let mut candidates = object.members().filter(|(key, _)| is_same_key(key, step));
    match (candidates.next(), candidates.next()) {
        (None, _) => Ok(Vec::new()),
        (Some((key, value)), None) if key == step => Ok(vec![value]),
        _ => json::malformed("the key is repeated or has a different spelling"),
    }
}

fn parse_scalar(raw: &str) -> json::Result<Cow<'_, str>> {
    match raw.as_bytes().first() {
        Some(b'{' | b'[') => json::malformed("expected a string or a list of strings"),
        Some(b'"') => json::parse_string(raw),
        _ => Ok(raw.into()),
    }
}
