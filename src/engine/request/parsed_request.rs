//! A client's request in parsed form.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::budget::ParseBudget;
use super::chunk::{CacheScope, ParsedList};
use super::history_entry::HistoryEntry;
use super::section_parser::{ParseCaches, RawSections, SectionParser};
use crate::Refusal;
use crate::digest::{Digest, chain_digest, hash_parts};
use crate::json::{self, Object, Rope};
use crate::protocol::envelope::{self, Envelope};
use crate::protocol::route::{Endpoint, Operation};
use crate::protocol::types::{ProtocolSpec, RequestOptions, RoundSupport, Tool};
use crate::protocol::{self, Protocol};
use crate::settings::Limits;

pub(crate) struct ParsedRequest {
    pub(crate) endpoint: Endpoint,
    pub(crate) protocol: &'static dyn Protocol,
    pub(crate) spec: ProtocolSpec,
    pub(crate) original_body: Bytes,
    /// The request object, with empty arrays for the tools, the history and the system prompt.
    pub(crate) params_json: String,
    pub(crate) options: RequestOptions,
    pub(crate) tools: ParsedList<Arc<Tool>>,
    pub(crate) history: ParsedList<HistoryEntry>,
    pub(crate) raw_sections: RawSections,
    /// The start of the history's digest chain. It covers the principal, the API, the system
    /// prompt and the id of the previous response.
    pub(crate) root_digest: Digest,
    envelope: Option<Envelope>,
}

/// The JSON of the sections that differ from the client's.
pub(crate) struct ReplacedSections {
    pub(crate) tools: Option<Rope>,
    pub(crate) history: Option<Rope>,
}

impl ParsedRequest {
    pub(crate) fn parse(
        caches: &ParseCaches,
        mut endpoint: Endpoint,
        original_body: Bytes,
        principal: &Digest,
        limits: &Limits,
        budget: &ParseBudget,
    ) -> Result<Self, Refusal> {
        let (envelope, inner_body) = envelope::open(&mut endpoint, &original_body)?.unzip();
        let body = inner_body.as_ref().unwrap_or(&original_body);
        check_value_count(body, limits)?;

        let protocol = protocol::get_protocol(endpoint.api);
        let spec = protocol.spec();
        // The same text has different meanings on different APIs.
        let scope_id = chain_digest(principal, &[spec.journal_tag; 32]);
        let scope = CacheScope { id: scope_id, max_depth: limits.depth };
        let sections = SectionParser::new(caches, protocol, body, scope, budget).parse()?;
        let options = parse_options(protocol, &endpoint, &sections.params_json)?;
        if sections.tools.count_items() > limits.tools {
            let subject = "the number of tools";
            return Err(Refusal::limit_exceeded(subject, limits.tools, "tools"));
        }
        let root_digest = match &options.previous_response_id {
            Some(id) => chain_digest(&sections.root_digest, &hash_parts([id])),
            None => sections.root_digest,
        };
        Ok(Self {
            endpoint,
            protocol,
            spec,
            original_body,
            params_json: sections.params_json,
            options,
            tools: sections.tools,
            history: sections.history,
            raw_sections: sections.raw,
            root_digest,
            envelope,
        })
    }

    /// Records that the client signed the body, which rules out edits and hidden rounds.
    pub(crate) fn mark_signed(&mut self) {
        self.options.round_support = RoundSupport::Signed;
    }

    /// Returns each history entry with its byte range in `history.source`.
    pub(crate) fn iter_history(&self) -> impl Iterator<Item = (Range<usize>, &HistoryEntry)> {
        self.history
            .iter_items()
            .map(|(offset, entry)| (offset + entry.span.start..offset + entry.span.end, entry))
    }

    /// Returns the JSON of each item in `span`, the range of one history entry.
    pub(crate) fn split_history_items(&self, span: Range<usize>) -> json::Result<Vec<&str>> {
        let text = json::decode_utf8(self.history.source.get(span).unwrap_or_default())?;
        let mut cursor = json::Cursor::new(text);
        let mut items = Vec::new();
        while !cursor.peek_remaining().is_empty() && cursor.has_next(b']')? {
            items.push(cursor.read_value()?);
        }
        Ok(items)
    }

    /// Builds a request body from `params_json`, `replaced` and the client's other sections.
    pub(crate) fn assemble_body(
        &self,
        params_json: &str,
        replaced: ReplacedSections,
    ) -> json::Result<Rope> {
        let params = Object::parse(params_json)?;
        let history = replaced.history.or_else(|| to_rope(&self.raw_sections.history));
        let system = to_rope(&self.raw_sections.system);
        let members = [
            self.build_tools_member(&params, replaced.tools)?,
            (self.spec.history_key, history),
            (self.spec.system_key, system),
        ];
        let body = set_members(&params, members);
        Ok(match &self.envelope {
            Some(envelope) => {
                envelope.wrap_request(&self.original_body, body.into_chunks().concat()).into()
            }
            None => body,
        })
    }

    /// Returns the top-level member that holds the tool list. The client's list is restored only
    /// if `params` still has its placeholder.
    fn build_tools_member(&self, params: &Object<'_>, tools: Option<Rope>) -> json::Result<Member> {
        let tools_key = self.spec.tools_key;
        let select_tools = |parent: &Object<'_>| match tools {
            None if parent.has(tools_key) => to_rope(&self.raw_sections.tools),
            tools => tools,
        };
        let Some(parent_key) = self.spec.tools_parent_key else {
            return Ok((tools_key, select_tools(params)));
        };
        let parent = params.get_object(parent_key)?;
        let parent_json =
            select_tools(&parent).map(|tools| set_members(&parent, [(tools_key, Some(tools))]));
        Ok((parent_key, parent_json))
    }
}

/// The memory needed to parse a body depends on its number of values more than on its size.
fn check_value_count(body: &[u8], limits: &Limits) -> Result<(), Refusal> {
    let max_values = (limits.request_bytes / 64).max(1_000_000);
    if json::exceeds_value_count(body, max_values) {
        let subject = "the number of JSON values";
        return Err(Refusal::limit_exceeded(subject, max_values, "request_bytes"));
    }
    Ok(())
}

fn parse_options(
    protocol: &dyn Protocol,
    endpoint: &Endpoint,
    params_json: &str,
) -> json::Result<RequestOptions> {
    let spec = protocol.spec();
    let params = Object::parse(params_json)?;
    let mut options = protocol.parse_options(&params)?;
    let body_model = params.get_string(spec.model_key)?;
    options.model = endpoint.model.clone().unwrap_or_else(|| body_model.into());
    options.is_streaming = endpoint.is_streaming || params.is_true(spec.stream_key);
    options.shape = protocol::classify_request(&params, &spec, endpoint);
    options.is_stored &= endpoint.operation != Operation::Compact;
    // A request that uses the cache cannot add tools, so nothing in the cache can be deferred.
    if endpoint.operation == Operation::Cache {
        options.round_support = RoundSupport::Detached;
    }
    Ok(options)
}

/// A key and its new value. `None` leaves the member unchanged.
type Member = (&'static str, Option<Rope>);

fn set_members<const N: usize>(object: &Object<'_>, members: [Member; N]) -> Rope {
    let edits: smallvec::SmallVec<_, 3> =
        members.into_iter().filter(|(_, value)| value.is_some()).collect();
    let mut output = Rope::default();
    object.write_edited(&edits, &mut output, Rope::push, Rope::append);
    output
}

fn to_rope(section: &Option<Bytes>) -> Option<Rope> {
    section.clone().map(Rope::from)
}
