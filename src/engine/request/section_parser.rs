//! Splits a request body into its tools, history, system prompt and parameters, in one pass.

use std::sync::Arc;

use bytes::Bytes;

use super::budget::ParseBudget;
use super::chunk::{CacheScope, ParsedList};
use super::history_entry::{HistoryEntry, HistoryParser};
use super::parse_cache::ParseCache;
use super::tool_parser::ToolListParser;
use crate::Refusal;
use crate::digest::Digest;
use crate::engine::cache::SharedCache;
use crate::json::{self, Cursor, Object, is_same_key};
use crate::protocol::Protocol;
use crate::protocol::types::{ProtocolSpec, Tool};

const EMPTY_ARRAY: &str = "[]";

/// The parse results that requests share. Tool lists and histories have one capacity, since a
/// gateway can have few catalogs and many conversations, or the reverse.
pub(crate) struct ParseCaches {
    chunks: Arc<SharedCache<u64>>,
    tool_lists: ParseCache<Arc<Tool>>,
    histories: ParseCache<HistoryEntry>,
}

impl ParseCaches {
    pub(crate) fn new() -> Self {
        let chunks = Arc::new(SharedCache::new(1));
        Self {
            tool_lists: ParseCache::new(Arc::clone(&chunks)),
            histories: ParseCache::new(Arc::clone(&chunks)),
            chunks,
        }
    }

    /// Takes 7/16 of `cache_bytes`.
    pub(crate) fn resize(&self, cache_bytes: usize) {
        self.chunks.resize(cache_bytes / 16 * 7);
    }

    pub(crate) fn clear_histories(&self) {
        self.histories.clear_chunks();
    }
}

/// The large members of a request, as the client sent them.
#[derive(Default)]
pub(crate) struct RawSections {
    pub(crate) tools: Option<Bytes>,
    pub(crate) history: Option<Bytes>,
    pub(crate) system: Option<Bytes>,
}

/// The output of [`SectionParser::parse`].
pub(super) struct Sections {
    pub(super) raw: RawSections,
    pub(super) tools: ParsedList<Arc<Tool>>,
    pub(super) history: ParsedList<HistoryEntry>,
    /// The scope's id, chained with the system prompt if there is one.
    pub(super) root_digest: Digest,
    /// The request object, with an empty array in place of each large member.
    pub(super) params_json: String,
}

pub(super) struct SectionParser<'a> {
    history_cache: &'a ParseCache<HistoryEntry>,
    protocol: &'static dyn Protocol,
    spec: ProtocolSpec,
    body: &'a Bytes,
    scope: CacheScope,
    budget: &'a ParseBudget,
    tool_parser: ToolListParser<'a>,
    raw: RawSections,
    history: ParsedList<HistoryEntry>,
    root_digest: Digest,
    /// The object under `spec.tools_parent_key`, with an empty array in place of its tools.
    tools_parent_json: Option<String>,
}

impl<'a> SectionParser<'a> {
    pub(super) fn new(
        caches: &'a ParseCaches,
        protocol: &'static dyn Protocol,
        body: &'a Bytes,
        scope: CacheScope,
        budget: &'a ParseBudget,
    ) -> Self {
        Self {
            history_cache: &caches.histories,
            protocol,
            spec: protocol.spec(),
            body,
            scope,
            budget,
            tool_parser: ToolListParser::new(
                &caches.tool_lists,
                protocol,
                body,
                scope.max_depth,
                budget,
            ),
            raw: RawSections::default(),
            history: ParsedList::default(),
            root_digest: scope.id,
            tools_parent_json: None,
        }
    }

    pub(super) fn parse(mut self) -> Result<Sections, Refusal> {
        let mut cursor = Cursor::new(json::decode_utf8(self.body)?);
        let request = Object::read_with(&mut cursor, |key, cursor| self.parse_member(key, cursor))?;
        let request = request.require_unique_keys()?;
        cursor.expect_end()?;
        Ok(Sections {
            params_json: self.extract_params(&request)?,
            raw: self.raw,
            tools: self.tool_parser.into_tools(),
            history: self.history,
            root_digest: self.root_digest,
        })
    }

    fn parse_member(&mut self, key: &str, cursor: &mut Cursor<'_>) -> Result<(), Refusal> {
        let start = cursor.offset();
        if cursor.peek_remaining().starts_with('n') {
            cursor.read_value()?;
        } else if is_same_key(key, self.spec.history_key) {
            self.history = self.parse_history(cursor).map_err(|error| error.in_member(key))?;
            self.raw.history = Some(self.slice_body(cursor, start));
        } else if is_same_key(key, self.spec.system_key) {
            self.parse_system_prompt(cursor)?;
            self.raw.system = Some(self.slice_body(cursor, start));
        } else if let Some(parent_key) = self.spec.tools_parent_key {
            if is_same_key(key, parent_key) {
                self.parse_tools_parent(cursor)?;
            } else {
                cursor.read_value()?;
            }
        } else {
            self.parse_tools_or_skip(key, cursor)?;
        }
        Ok(())
    }

    fn parse_history(&self, cursor: &mut Cursor<'_>) -> Result<ParsedList<HistoryEntry>, Refusal> {
        let parser = HistoryParser::new(self.protocol);
        if !self.protocol.is_single_item(cursor.peek_remaining()) {
            return self.history_cache.parse_list(
                self.body,
                cursor,
                self.scope,
                self.budget,
                parser,
            );
        }
        let item = self.protocol.wrap_single_item(cursor.read_value()?)?;
        let array = Bytes::from(json::build_array([item]));
        let mut array_cursor = Cursor::new(json::decode_utf8(&array)?);
        self.history_cache.parse_list(&array, &mut array_cursor, self.scope, self.budget, parser)
    }

    fn parse_system_prompt(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Refusal> {
        let chunk = self.history_cache.parse_value(
            cursor,
            self.scope,
            self.budget,
            HistoryEntry::from_system_prompt,
        )?;
        for entry in &chunk.items {
            self.root_digest = entry.chain_after(&self.root_digest);
        }
        Ok(())
    }

    fn parse_tools_parent(&mut self, cursor: &mut Cursor<'_>) -> Result<(), Refusal> {
        let parent =
            Object::read_with(cursor, |key, cursor| self.parse_tools_or_skip(key, cursor))?;
        let parent = parent.require_unique_keys()?;
        let placeholder = parent.has(self.spec.tools_key).then_some(EMPTY_ARRAY);
        self.tools_parent_json = Some(parent.edit_members(&[(self.spec.tools_key, placeholder)]));
        Ok(())
    }

    fn parse_tools_or_skip(&mut self, key: &str, cursor: &mut Cursor<'_>) -> Result<(), Refusal> {
        if !is_same_key(key, self.spec.tools_key) || cursor.peek_remaining().starts_with('n') {
            cursor.read_value()?;
            return Ok(());
        }
        let start = cursor.offset();
        self.tool_parser.parse(cursor).map_err(|error| error.in_member(self.spec.tools_key))?;
        self.raw.tools = Some(self.slice_body(cursor, start));
        Ok(())
    }

    fn slice_body(&self, cursor: &Cursor<'_>, start: usize) -> Bytes {
        self.body.slice_ref(cursor.slice_from(start).as_bytes())
    }

    fn extract_params(&self, request: &Object<'_>) -> Result<String, Refusal> {
        let ProtocolSpec { history_key, system_key, model_key, stream_key, .. } = self.spec;
        let tools_key = self.spec.tools_parent_key.unwrap_or(self.spec.tools_key);
        if !self.spec.accepts_snake_case {
            request.require_exact_keys(&[
                tools_key,
                history_key,
                system_key,
                model_key,
                stream_key,
            ])?;
            request.require_exact_keys(self.spec.option_keys)?;
        }
        let placeholders = [
            (tools_key, Some(self.tools_parent_json.as_deref().unwrap_or(EMPTY_ARRAY))),
            (history_key, Some(EMPTY_ARRAY)),
            (system_key, Some(EMPTY_ARRAY)),
        ];
        let edits: smallvec::SmallVec<_, 3> =
            placeholders.into_iter().filter(|(key, _)| request.has(key)).collect();
        let params_json = request.edit_members(&edits);
        // Each round reads the parameters several times.
        self.budget.charge_bytes(4 * params_json.len())?;
        self.scope.check_depth(&params_json, 0)?;
        Ok(params_json)
    }
}
