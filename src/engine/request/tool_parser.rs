//! Parses a request's tool list through the parse cache.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::budget::ParseBudget;
use super::chunk::{CacheScope, ParsedList};
use super::parse_cache::{Boundary, ElementParser, ListKind, ParseCache};
use crate::Refusal;
use crate::json::{self, Cursor, Object, is_same_key};
use crate::protocol::Protocol;
use crate::protocol::types::Tool;

/// Collects the tools of one request.
pub(super) struct ToolListParser<'a> {
    cache: &'a ParseCache<Arc<Tool>>,
    protocol: &'static dyn Protocol,
    body: &'a Bytes,
    max_depth: usize,
    budget: &'a ParseBudget,
    tools: ParsedList<Arc<Tool>>,
    /// Number of tools that were not found in `cache`.
    parsed_count: usize,
}

/// What the elements of an array are.
#[derive(Clone, Copy)]
enum ElementKind {
    ToolEntry,
    /// A function under [`ProtocolSpec::function_list_key`](crate::protocol::types::ProtocolSpec).
    Function,
}

impl<'a> ToolListParser<'a> {
    pub(super) fn new(
        cache: &'a ParseCache<Arc<Tool>>,
        protocol: &'static dyn Protocol,
        body: &'a Bytes,
        max_depth: usize,
        budget: &'a ParseBudget,
    ) -> Self {
        Self {
            cache,
            protocol,
            body,
            max_depth,
            budget,
            tools: ParsedList::default(),
            parsed_count: 0,
        }
    }

    /// Parses the tool list at `cursor`, which must be a cursor over `body`.
    pub(super) fn parse(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Refusal> {
        let Some(function_list_key) = self.protocol.spec().function_list_key else {
            return self.parse_array(self.body, cursor, ElementKind::ToolEntry);
        };
        if cursor.peek_remaining().starts_with('{') {
            return self.parse_grouped_entry(cursor, function_list_key);
        }
        cursor.enter_container(b'[')?;
        while cursor.has_next(b']')? {
            self.parse_grouped_entry(cursor, function_list_key)?;
        }
        Ok(())
    }

    pub(super) fn into_tools(self) -> ParsedList<Arc<Tool>> {
        self.tools
    }

    /// Parses an entry that lists functions under `function_list_key`. One entry can hold the
    /// whole catalog, so the inner array is what gets cached in chunks.
    fn parse_grouped_entry(
        &mut self,
        cursor: &mut Cursor<'_>,
        function_list_key: &str,
    ) -> Result<(), Refusal> {
        let entry = Object::read_with(cursor, |key, cursor| {
            let remaining = cursor.peek_remaining();
            if !is_same_key(key, function_list_key) || remaining.starts_with('n') {
                cursor.read_value()?;
                Ok(())
            } else if remaining.starts_with('{') {
                self.parse_single_element(cursor.read_value()?, ElementKind::Function)
            } else {
                self.parse_array(self.body, cursor, ElementKind::Function)
            }
        })?;
        let entry = entry.require_unique_keys()?;
        if entry.keys().any(|key| !is_same_key(key, function_list_key)) {
            let other_members = entry.without_member(function_list_key);
            self.parse_single_element(&other_members, ElementKind::ToolEntry)?;
        }
        Ok(())
    }

    fn parse_single_element(&mut self, element: &str, kind: ElementKind) -> Result<(), Refusal> {
        let array = Bytes::from(json::build_array([element]));
        self.parse_array(&array, &mut Cursor::new(json::decode_utf8(&array)?), kind)
    }

    fn parse_array(
        &mut self,
        source: &Bytes,
        cursor: &mut Cursor<'_>,
        kind: ElementKind,
    ) -> Result<(), Refusal> {
        // A definition parses the same for every caller, so the scope excludes the principal.
        let mut id = [self.protocol.spec().journal_tag; 32];
        id[0] = kind as u8;
        let scope = CacheScope { id, max_depth: self.max_depth };
        let parser = ToolParser {
            protocol: self.protocol,
            kind,
            buffer: Vec::new(),
            parsed_count: &mut self.parsed_count,
        };
        self.tools.append(self.cache.parse_list(source, cursor, scope, self.budget, parser)?);
        Ok(())
    }
}

struct ToolParser<'a> {
    protocol: &'static dyn Protocol,
    kind: ElementKind,
    buffer: Vec<Tool>,
    parsed_count: &'a mut usize,
}

impl ElementParser for ToolParser<'_> {
    type Item = Arc<Tool>;
    const LIST_KIND: ListKind = ListKind::Tools;

    fn parse_element(
        &mut self,
        element: &Object<'_>,
        _span: Range<usize>,
        tools: &mut Vec<Arc<Tool>>,
    ) -> json::Result<Boundary> {
        match self.kind {
            ElementKind::Function => self.protocol.parse_function(element, &mut self.buffer)?,
            ElementKind::ToolEntry => self.protocol.parse_tool_entry(element, &mut self.buffer)?,
        }
        *self.parsed_count += self.buffer.len();
        json::check_entry_count(*self.parsed_count)?;
        tools.extend(self.buffer.drain(..).map(Arc::new));
        Ok(Boundary::AfterItem)
    }

    fn retains_text(_tool: &Arc<Tool>) -> bool {
        true
    }

    fn get_wrapper_keys(&self) -> &'static [&'static str] {
        self.protocol.spec().tool_wrapper_keys
    }
}
