//! Builds tool plans and their search indexes, and caches them by the content of their inputs.

use std::sync::Arc;

use bytes::Bytes;

use super::builder::{ConversationState, PlanBuilder};
use super::catalog::Catalog;
use super::events::PlanLogger;
use super::grouping::Grouping;
use super::prompt::PromptVersion;
use super::search_index::{CachedCorpus, NameIndex};
use super::shared_tools::SharedTools;
use super::style::PlanInputs;
use super::tool_plan::ToolPlan;
use crate::Refusal;
use crate::access::{Access, Verdict};
use crate::audit::Style;
use crate::digest::{Digest, hash_parts};
use crate::engine::cache::{Cache, HeapSize, SharedCache};
use crate::engine::record::{ConversationSettings, DeferralSettings};
use crate::engine::request::ParsedRequest;
use crate::protocol::types::Tool;
use crate::search::{Ranker, WordMatch};
use crate::settings::{Settings, ToolGroups};

pub(crate) struct Planner {
    /// The host's ranker, or `None` for [`WordMatch`].
    custom_ranker: Option<Arc<dyn Ranker>>,
    cache: Arc<SharedCache>,
    /// Apart from the plans, because one list can be many times as large as its plan.
    denial_lists: Cache<Digest, DenialList>,
    logger: PlanLogger,
}

/// The name and the verdict of each denied tool, as in an audit record.
pub(crate) type DenialList = [(String, Verdict)];

impl HeapSize for DenialList {
    fn heap_size(&self) -> usize {
        let name_bytes: usize = self.iter().map(|(name, _)| name.len()).sum();
        size_of_val(self) + name_bytes + 128
    }
}

impl Planner {
    pub(crate) fn new(custom_ranker: Option<Arc<dyn Ranker>>) -> Self {
        Self {
            custom_ranker,
            cache: Arc::new(SharedCache::new(1)),
            denial_lists: Cache::new(1),
            logger: PlanLogger::new(),
        }
    }

    /// Takes 8/16 of `cache_bytes`.
    pub(crate) fn resize(&self, cache_bytes: usize) {
        self.cache.resize(cache_bytes / 16 * 7);
        self.denial_lists.resize(cache_bytes / 16);
    }

    pub(crate) fn get_plan(&self, request: &PlanRequest<'_>) -> Result<Arc<ToolPlan>, Refusal> {
        let key = request.compute_key();
        let new_plan = match self.find_plan(&key) {
            Some(plan) => Ok(plan),
            None => {
                self.build_plan(request, key, request.start_conversation(), ConversationState::New)
            }
        };
        let Some(encoded_settings) = request.encoded_settings else {
            return new_plan;
        };
        // Most conversations started under the current settings, and share a new one's plan.
        if new_plan.as_ref().is_ok_and(|plan| plan.encoded_settings == *encoded_settings) {
            return new_plan;
        }
        let resumed_key = hash_parts([&key[..], encoded_settings]);
        if let Some(plan) = self.find_plan(&resumed_key) {
            return Ok(plan);
        }
        match request.resume_conversation(encoded_settings) {
            Some(conversation) => {
                self.build_plan(request, resumed_key, conversation, ConversationState::Resumed)
            }
            None => new_plan,
        }
    }

    fn find_plan(&self, key: &Digest) -> Option<Arc<ToolPlan>> {
        let plan: Arc<ToolPlan> = self.cache.get(key)?;
        if plan.is_undercharged() {
            self.cache.insert(*key, Arc::clone(&plan));
        }
        Some(plan)
    }

    fn build_plan(
        &self,
        request: &PlanRequest<'_>,
        key: Digest,
        conversation: ConversationSettings,
        state: ConversationState,
    ) -> Result<Arc<ToolPlan>, Refusal> {
        let limits = &request.settings.values.limits;
        let tool_list = &request.request.tools;
        let shared_tools = SharedTools::get_or_build(&self.cache, request.request)?;
        let declarations = Arc::clone(&shared_tools.declarations);
        let catalog = Catalog::new(declarations, request.servers, request.access, limits)?;
        let builder = PlanBuilder {
            grouping: Grouping::new(&catalog, request.tool_groups.cloned()),
            key,
            shared_tools,
            catalog,
            catalog_digest: hash_parts(
                tool_list.iter_chunk_digests().chain([request.get_groups_digest()]),
            ),
            conversation,
            state,
            inputs: request.inputs,
            limits,
        };
        let plan = Arc::new(builder.build()?);
        self.logger.log_plan(&plan);
        if let Some(ranker) = &self.custom_ranker
            && plan.injected.search.is_some()
            && plan.style != Style::Hosted
        {
            ranker.prepare(&CachedCorpus::get_or_build(&self.cache, &plan).corpus);
        }
        self.cache.insert(key, Arc::clone(&plan));
        Ok(plan)
    }

    /// Returns the names of the granted tools that match `query`, best first. A custom ranker can
    /// return any names, so the caller must check them.
    pub(crate) fn rank_tools(&self, plan: &ToolPlan, query: &str, limit: usize) -> Vec<String> {
        let cached = CachedCorpus::get_or_build(&self.cache, plan);
        let ranker = self.custom_ranker.as_deref().unwrap_or(&WordMatch);
        let names = ranker.rank(&cached.corpus, query, limit);
        cached.charge_index(&self.cache);
        names
    }

    /// Returns up to `limit` names of granted tools that are similar to `name`, best first.
    pub(crate) fn find_similar_names(
        &self,
        plan: &ToolPlan,
        name: &str,
        limit: usize,
    ) -> Vec<String> {
        let cached = CachedCorpus::get_or_build(&self.cache, plan);
        cached.corpus.near(name, limit).into_iter().map(str::to_owned).collect()
    }

    pub(crate) fn has_custom_ranker(&self) -> bool {
        self.custom_ranker.is_some()
    }

    pub(crate) fn has_search_index(&self, plan: &ToolPlan) -> bool {
        CachedCorpus::is_indexed(&self.cache, plan)
    }

    pub(crate) fn has_name_index(&self, plan: &ToolPlan) -> bool {
        NameIndex::is_cached(&self.cache, plan)
    }

    pub(crate) fn get_denial_list(&self, plan: &ToolPlan) -> Arc<DenialList> {
        self.denial_lists.get(&plan.key).unwrap_or_else(|| {
            let denials: Arc<DenialList> = plan.catalog.iter_named_denials().collect();
            self.denial_lists.insert(plan.key, Arc::clone(&denials));
            denials
        })
    }

    /// Returns the cache that compiled schemas and tool lists with declared tools are charged to.
    pub(crate) fn get_cache(&self) -> &Arc<SharedCache> {
        &self.cache
    }

    pub(crate) fn get_name_index(&self, plan: &ToolPlan) -> Arc<NameIndex> {
        NameIndex::get_or_build(&self.cache, plan)
    }
}

/// Settings, with the digest of the values that a plan depends on.
#[derive(Debug)]
pub(crate) struct ResolvedSettings {
    pub(crate) values: Arc<Settings>,
    plan_digest: Digest,
}

impl ResolvedSettings {
    pub(crate) fn new(values: Arc<Settings>) -> Self {
        let limits = &values.limits;
        let tool_limits = [limits.name_bytes, limits.chat_tools, limits.gemini_tools];
        let plan_digest = hash_parts([
            &*start_conversation(&values, Digest::default()).encode(),
            tool_limits.map(usize::to_le_bytes).as_flattened(),
        ]);
        Self { values, plan_digest }
    }
}

/// Everything that a plan is built from.
pub(crate) struct PlanRequest<'a> {
    pub(crate) settings: &'a ResolvedSettings,
    pub(crate) access: &'a Access,
    pub(crate) request: &'a ParsedRequest,
    pub(crate) inputs: PlanInputs,
    /// The remote MCP servers that the request declares outside its tool list.
    pub(crate) servers: &'a [Arc<Tool>],
    pub(crate) tool_groups: Option<&'a ToolGroups>,
    /// The encoded [`ConversationSettings`] of a running conversation.
    pub(crate) encoded_settings: Option<&'a Bytes>,
}

impl PlanRequest<'_> {
    /// Returns the cache key of a new conversation's plan. It covers the caller's grants, so no
    /// caller gets verdicts that were computed for other grants.
    fn compute_key(&self) -> Digest {
        let chunk_digests = self.request.tools.iter_chunk_digests();
        let server_names =
            self.servers.iter().flat_map(|server| [server.name(), &server.wire_name]);
        let mut key_bytes = Vec::with_capacity(size_of::<Digest>() * (chunk_digests.len() + 5));
        key_bytes.extend(self.inputs.to_key_bytes());
        key_bytes.extend(self.settings.plan_digest);
        key_bytes.extend(self.access.fingerprint());
        key_bytes.extend(hash_parts(server_names));
        key_bytes.extend(self.get_groups_digest());
        chunk_digests.for_each(|digest| key_bytes.extend(digest));
        hash_parts([key_bytes])
    }

    fn get_groups_digest(&self) -> &Digest {
        self.tool_groups.map_or(&[0; 32], ToolGroups::get_digest)
    }

    fn start_conversation(&self) -> ConversationSettings {
        start_conversation(&self.settings.values, self.access.fingerprint())
    }

    fn resume_conversation(&self, encoded_settings: &Bytes) -> Option<ConversationSettings> {
        let mut conversation = ConversationSettings::decode(encoded_settings)?;
        let access_fingerprint = self.access.fingerprint();
        if conversation.access_fingerprint != access_fingerprint {
            // The stored description can name or count tools that have since been revoked.
            conversation.description.clear();
            conversation.access_fingerprint = access_fingerprint;
        }
        Some(conversation)
    }
}

fn start_conversation(settings: &Settings, access_fingerprint: Digest) -> ConversationSettings {
    ConversationSettings {
        deferral: DeferralSettings::from(settings),
        is_over_threshold: false,
        description: String::new(),
        access_fingerprint,
        prompt_version: PromptVersion::LATEST as u8,
    }
}
