//! The result of planning.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::catalog::Catalog;
use super::grouping::Grouping;
use super::injected_tools::InjectedTools;
use super::placement::Placement;
use super::prompt::PromptVersion;
use super::shared_tools::SharedTools;
use super::text_pool::DeduplicatedText;
use super::tool_list::ToolListBuilder;
use crate::access::Granted;
use crate::audit::{Bypass, Style, ToolCounts};
use crate::digest::Digest;
use crate::engine::cache::{HeapSize, SharedCache};
use crate::engine::record::ConversationSettings;
use crate::json::{self, Rope};
use crate::protocol::get_protocol;
use crate::protocol::types::{Namespace, Tool};
use crate::settings::Api;

/// How one catalog is offered to one caller. Requests with the same inputs share a plan.
#[derive(Debug)]
pub(crate) struct ToolPlan {
    /// The digest of the inputs.
    pub(super) key: Digest,
    pub(super) shared_tools: Arc<SharedTools>,
    pub(crate) catalog: Catalog,
    /// One for each catalog entry.
    pub(crate) placements: Vec<Placement>,
    /// The namespace that the layer added for each catalog entry. Empty if the style needs none.
    pub(super) namespaces: Vec<Option<Arc<Namespace>>>,
    pub(crate) grouping: Grouping,
    pub(crate) conversation_settings: ConversationSettings,
    /// `conversation_settings` in the journal's format.
    pub(crate) encoded_settings: Bytes,
    pub(crate) style: Style,
    pub(crate) bypass: Option<Bypass>,
    pub(crate) injected: InjectedTools,
    pub(crate) counts: ToolCounts,
    /// Number of deferred tools that can be declared within the API's tool limit.
    pub(crate) remaining_tool_capacity: usize,
    /// A granted tool lets the model call functions that no declaration names.
    pub(crate) has_open_ended_tools: bool,
    /// Identifies the client's tool list, the host's groups and the set of granted tools.
    pub(super) index_key: Digest,
    pub(super) api: Api,
    /// The upstream list with no declared tools, or `None` if it equals the client's list.
    pub(super) base_tool_list: Option<DeduplicatedText>,
    /// The number of plans that shared `shared_tools` when the cache last weighed this one.
    pub(super) charged_plan_count: AtomicUsize,
}

/// A plan's most recent tool list with declared tools. It is cached under the plan's key.
struct DeclaredToolList {
    declared: Vec<usize>,
    json: Bytes,
}

impl HeapSize for DeclaredToolList {
    fn heap_size(&self) -> usize {
        self.json.len() + size_of_val(&*self.declared) + 128
    }
}

impl ToolPlan {
    /// Returns the upstream tool list in which the deferred tools at the indexes `declared` are
    /// sent in full, or `None` if it equals the client's list.
    pub(crate) fn get_tool_list(
        &self,
        declared: &[usize],
        cache: &SharedCache,
    ) -> json::Result<Option<Rope>> {
        if declared.is_empty() {
            return Ok(self.base_tool_list.as_ref().map(|list| list.rope.clone()));
        }
        if let Some(list) = cache.get::<DeclaredToolList>(&self.key)
            && list.declared == declared
        {
            return Ok(Some(list.json.clone().into()));
        }
        let json = self.serialize_tool_list(declared)?;
        let list = DeclaredToolList { declared: declared.to_vec(), json: json.clone() };
        cache.insert(self.key, Arc::new(list));
        Ok(Some(json.into()))
    }

    /// Returns the size of the upstream tool list with no declared tools, or 0 if it is the client's.
    pub(crate) fn count_tool_list_bytes(&self) -> usize {
        self.base_tool_list.as_ref().map_or(0, |list| list.rope.len())
    }

    /// Returns whether so many of the plans that share its tools are gone that the cache must
    /// weigh this one again.
    pub(super) fn is_undercharged(&self) -> bool {
        2 * Arc::strong_count(&self.shared_tools) <= self.charged_plan_count.load(Ordering::Relaxed)
    }

    pub(crate) fn is_deferred(&self, index: usize) -> bool {
        self.placements.get(index).is_some_and(|placement| placement.deferred)
    }

    /// Returns the granted tools with their catalog indexes.
    pub(crate) fn iter_granted(&self) -> impl Iterator<Item = (usize, &Granted<Arc<Tool>>)> {
        self.catalog.iter_granted()
    }

    pub(crate) fn get_prompt_version(&self) -> PromptVersion {
        PromptVersion::from_settings(&self.conversation_settings)
    }

    pub(super) fn serialize_tool_list(&self, declared: &[usize]) -> json::Result<Bytes> {
        let builder = ToolListBuilder {
            protocol: get_protocol(self.api),
            style: self.style,
            catalog: &self.catalog,
            placements: &self.placements,
            namespaces: &self.namespaces,
            injected: &self.injected,
        };
        builder.serialize(declared)
    }
}

impl HeapSize for ToolPlan {
    fn heap_size(&self) -> usize {
        /// A namespace's allocation and name, and its JSON with a few tool names.
        const NAMESPACE_BYTES: usize = 320;

        let (list_bytes, shared_list_bytes) = self
            .base_tool_list
            .as_ref()
            .map_or((0, 0), |list| (list.rope.len(), list.shared_bytes));
        let namespace_shares = self.namespaces.iter().flatten().map(Arc::strong_count);
        let own_bytes = self.catalog.heap_size()
            + size_of_val(&*self.placements)
            + size_of_val(&*self.namespaces)
            + namespace_shares.map(|member_count| NAMESPACE_BYTES / member_count).sum::<usize>()
            + (list_bytes - shared_list_bytes)
            // The listing is also in `conversation_settings` and `injected`.
            + 3 * self.encoded_settings.len()
            + 1024;
        // Each plan is charged its proportion of what the plans for one tool list share.
        let plan_count = Arc::strong_count(&self.shared_tools);
        self.charged_plan_count.store(plan_count, Ordering::Relaxed);
        own_bytes + (self.shared_tools.size_bytes + shared_list_bytes) / plan_count
    }
}
