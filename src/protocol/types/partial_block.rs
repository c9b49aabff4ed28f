//! A content block that is assembled from stream deltas.

use super::PartKind;
use crate::json::{self, NestingScanner, Object, Result, malformed};

/// Maximum number of members of one block that can receive deltas.
const MAX_FIELDS: usize = 64;

/// A part that is still being streamed.
#[derive(Debug)]
pub(crate) struct PartialBlock {
    pub(crate) kind: PartKind,
    pub(crate) choice_index: u64,
    /// The block's JSON without the content of its deltas.
    pub(crate) base_json: String,
    pub(crate) is_complete: bool,
    /// The provider retracted the block, so it is not part of the reply.
    pub(crate) is_withdrawn: bool,
    fields: Vec<DeltaField>,
}

/// The concatenated deltas of one member.
#[derive(Debug)]
struct DeltaField {
    key: String,
    kind: FieldKind,
    /// The JSON text between the quotes or the brackets.
    content: String,
    /// The state of [`PartialBlock::has_complete_object`], and the bytes of `content` it has read.
    scanner: NestingScanner,
    scanned_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FieldKind {
    String,
    List,
}

impl PartialBlock {
    pub(super) fn new(kind: PartKind, choice_index: u64, base_json: &str) -> Self {
        Self {
            kind,
            choice_index,
            base_json: base_json.to_owned(),
            is_complete: false,
            is_withdrawn: false,
            fields: Vec::new(),
        }
    }

    /// Appends `value`, a JSON string or list, to the member `key`. Returns the field's index.
    pub(super) fn append_delta(&mut self, key: &str, value: &str) -> Result<usize> {
        let (kind, content) = match value.strip_circumfix('[', ']') {
            Some(elements) => (FieldKind::List, elements.trim_ascii()),
            None => (FieldKind::String, json::strip_quotes(value)?),
        };
        let mut fields = self.fields.iter_mut().enumerate();
        if let Some((index, field)) = fields.find(|(_, field)| field.matches(key, kind)) {
            if kind == FieldKind::List && !field.content.is_empty() && !content.is_empty() {
                field.content.push(',');
            }
            field.content.push_str(content);
            return Ok(index);
        }
        if self.fields.len() >= MAX_FIELDS {
            return malformed(format!("a block has deltas for more than {MAX_FIELDS} members"));
        }
        self.fields.push(DeltaField {
            key: key.to_owned(),
            kind,
            content: content.to_owned(),
            scanner: NestingScanner::default(),
            scanned_bytes: 0,
        });
        Ok(self.fields.len() - 1)
    }

    /// Returns the buffer of the field with the index that [`Self::append_delta`] returned.
    pub(super) fn get_field_buffer(&mut self, field_index: usize) -> Option<&mut String> {
        Some(&mut self.fields.get_mut(field_index)?.content)
    }

    /// Returns the concatenated string deltas of `key`, with JSON escapes and without quotes.
    pub(crate) fn get_escaped(&self, key: &str) -> &str {
        self.get_content(key, FieldKind::String)
    }

    /// Returns the concatenated string deltas of `key`, decoded.
    pub(crate) fn get_text(&self, key: &str) -> Result<String> {
        Ok(json::parse_string(&["\"", self.get_escaped(key), "\""].concat())?.into_owned())
    }

    /// Returns the concatenated list deltas of `key`, as a JSON array.
    pub(crate) fn get_list(&self, key: &str) -> String {
        ["[", self.get_content(key, FieldKind::List), "]"].concat()
    }

    /// Returns whether the text under `key` contains a complete JSON object. Repeated calls scan
    /// each byte once.
    pub(crate) fn has_complete_object(&mut self, key: &str) -> bool {
        let mut fields = self.fields.iter_mut();
        let Some(field) = fields.find(|field| field.matches(key, FieldKind::String)) else {
            return false;
        };
        let mut bytes = field.content.get(field.scanned_bytes..).unwrap_or_default().bytes();
        while let Some(byte) = bytes.next() {
            // The byte after a backslash is the escaped `"` or `\`, or a letter that has no effect.
            let unescaped = if byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte };
            field.scanner.push_byte(unescaped);
        }
        field.scanned_bytes = field.content.len();
        field.scanner.has_complete_object()
    }

    /// Returns `base_json` with the deltas of all members other than `excluded_key` added.
    pub(crate) fn to_json(&self, excluded_key: &str) -> Result<String> {
        let mut json = self.base_json.clone();
        for field in self.fields.iter().filter(|field| field.key != excluded_key) {
            json = json::edit_object(&json, |block| {
                let value = match field.kind {
                    FieldKind::List => format!("[{}]", field.content),
                    FieldKind::String => {
                        let prefix = block.get(&field.key).map(json::strip_quotes);
                        let prefix = prefix.and_then(Result::ok).unwrap_or_default();
                        ["\"", prefix, &field.content, "\""].concat()
                    }
                };
                Ok(block.with_member(&field.key, &value))
            })?;
        }
        Ok(json)
    }

    /// Parses `base_json`.
    pub(crate) fn parse_base(&self) -> Result<Object<'_>> {
        Object::parse(&self.base_json)
    }

    fn get_content(&self, key: &str, kind: FieldKind) -> &str {
        self.fields.iter().find(|field| field.matches(key, kind)).map_or("", |field| &field.content)
    }
}

impl DeltaField {
    fn matches(&self, key: &str, kind: FieldKind) -> bool {
        self.key == key && self.kind == kind
    }
}
