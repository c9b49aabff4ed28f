//! The search indexes over a plan's granted tools, built on first use and charged to the cache.
//!
//! An index is keyed by the tool list and the set of granted tools, so a denied tool cannot affect
//! a result, and callers with the same granted tools share one index.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::prompt::{format_name, split_first_word};
use super::tool_plan::ToolPlan;
use crate::digest::{Digest, hash_parts};
use crate::engine::cache::{HeapSize, SharedCache};
use crate::escape::escape_list_item;
use crate::json;
use crate::protocol::types::{Tool, ToolKind};
use crate::search::{Corpus, Document};

/// The corpus for ranked search.
pub(super) struct CachedCorpus {
    pub(super) corpus: Corpus,
    key: Digest,
    documents: Vec<(Digest, Arc<CachedDocument>)>,
    /// The cache entry's size includes the inverted index, which the first search builds.
    is_index_charged: AtomicBool,
}

impl CachedCorpus {
    pub(super) fn get_or_build(cache: &SharedCache, plan: &ToolPlan) -> Arc<Self> {
        let key = plan.index_key;
        cache.get_or_insert_with(key, || {
            let documents: Vec<_> = iter_searchable(plan)
                .map(|(_, tool)| {
                    CachedDocument::get_or_build(
                        cache,
                        tool,
                        plan.grouping.get_host_group(tool.name()),
                    )
                })
                .collect();
            let corpus =
                Corpus::new(documents.iter().map(|(_, cached)| cached.document.clone()).collect());
            Self { corpus, key, documents, is_index_charged: AtomicBool::new(false) }
        })
    }

    pub(super) fn is_indexed(cache: &SharedCache, plan: &ToolPlan) -> bool {
        cache.get::<Self>(&plan.index_key).is_some_and(|cached| cached.corpus.is_indexed())
    }

    /// Updates the cache with the sizes that the corpus and its documents have after a search.
    pub(super) fn charge_index(self: &Arc<Self>, cache: &SharedCache) {
        if !self.corpus.is_indexed() || self.is_index_charged.swap(true, Ordering::Relaxed) {
            return;
        }
        for (key, document) in &self.documents {
            cache.insert(*key, Arc::clone(document));
        }
        cache.insert(self.key, Arc::clone(self));
    }
}

impl HeapSize for CachedCorpus {
    /// Includes the documents, which the corpus keeps allocated after their own eviction.
    fn heap_size(&self) -> usize {
        let document_sizes = self.documents.iter().map(|(_, document)| document.heap_size());
        self.corpus.heap_size() + document_sizes.sum::<usize>()
    }
}

/// A document that corpora share, so that a tool is analyzed and embedded once.
struct CachedDocument {
    document: Document,
    text_bytes: usize,
}

impl CachedDocument {
    /// Allocation overhead, the cache slot, and an embedding that is computed later.
    const OVERHEAD_BYTES: usize = if cfg!(feature = "semantic") { 2048 } else { 384 };

    /// `host_group` is not part of the tool's name, so it is made searchable in the description.
    fn get_or_build(
        cache: &SharedCache,
        tool: &Tool,
        host_group: Option<&str>,
    ) -> (Digest, Arc<Self>) {
        let grouped_description = host_group.map(|group| {
            let text = json::parse_string(tool.description()).unwrap_or_default();
            json::quote(&format!("{group}: {text}"))
        });
        let description = grouped_description.as_deref().unwrap_or(tool.description());
        let parts = [tool.name(), description, tool.schema()];
        let key = hash_parts(parts);
        let document = cache.get_or_insert_with(key, || {
            let [name, description, schema] = parts;
            Self {
                document: Document::from_json(name.into(), description.into(), schema.into()),
                text_bytes: parts.map(str::len).iter().sum(),
            }
        });
        (key, document)
    }
}

impl HeapSize for CachedDocument {
    fn heap_size(&self) -> usize {
        self.document.heap_size() + self.text_bytes + Self::OVERHEAD_BYTES
    }
}

/// Maps the forms in which a model can write a tool's name to catalog indexes.
#[derive(Default)]
pub(crate) struct NameIndex {
    indexes_by_alias: HashMap<String, Vec<usize>>,
}

impl NameIndex {
    pub(super) fn get_or_build(cache: &SharedCache, plan: &ToolPlan) -> Arc<Self> {
        cache.get_or_insert_with(plan.index_key, || {
            let mut name_index = Self::default();
            for (index, tool) in iter_searchable(plan) {
                name_index.add_tool(plan, index, tool.name());
            }
            name_index
        })
    }

    pub(super) fn is_cached(cache: &SharedCache, plan: &ToolPlan) -> bool {
        cache.get::<Self>(&plan.index_key).is_some()
    }

    /// Returns the granted tools for which `alias` is the full or the listed name, with or without
    /// its server, ignoring case and separators.
    pub(crate) fn find_by_alias(&self, alias: &str) -> &[usize] {
        self.indexes_by_alias.get(&fold_alias(alias)).map_or(&[], Vec::as_slice)
    }

    fn add_tool(&mut self, plan: &ToolPlan, index: usize, name: &str) {
        let grouped = plan.grouping.split_name(name);
        let server = grouped.server.unwrap_or_default();
        let short_name = grouped.short_name;
        let mut aliases =
            vec![name.to_owned(), short_name.to_owned(), [server, short_name].concat()];
        if grouped.server.is_none() {
            aliases.extend(split_first_word(name).map(|(_, rest)| rest.to_owned()));
        }
        // Listings escape unusual characters.
        for unescaped in [name, short_name] {
            aliases.extend([format_name(unescaped), escape_list_item(unescaped)]);
        }
        for alias in aliases.iter().map(|alias| fold_alias(alias)).filter(|alias| !alias.is_empty())
        {
            let indexes = self.indexes_by_alias.entry(alias).or_default();
            if indexes.last() != Some(&index) {
                indexes.push(index);
            }
        }
    }
}

impl HeapSize for NameIndex {
    fn heap_size(&self) -> usize {
        let entries = self.indexes_by_alias.iter();
        entries.map(|(alias, indexes)| 128 + alias.len() + size_of_val(&**indexes)).sum()
    }
}

fn fold_alias(alias: &str) -> String {
    alias
        .chars()
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

fn iter_searchable(plan: &ToolPlan) -> impl Iterator<Item = (usize, &Tool)> {
    let tools = plan.iter_granted().map(|(index, tool)| (index, &***tool));
    tools.filter(|(_, tool)| {
        matches!(tool.kind, ToolKind::Function | ToolKind::Freeform) && !tool.is_indirect_only
    })
}
