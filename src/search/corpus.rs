//! The set of tools that one search ranks.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::index::Index;
use super::{Document, names};

/// The tools that a search may return.
///
/// The index is built at the first search, so a conversation without a search never builds one.
/// All term statistics come from these documents, so no other tool can affect a ranking.
pub struct Corpus {
    documents: Arc<[Document]>,
    index: OnceLock<Index>,
}

impl Corpus {
    /// Wraps `documents` without parsing them.
    pub fn new(documents: Vec<Document>) -> Self {
        Self { documents: documents.into(), index: OnceLock::new() }
    }

    /// Returns the documents in their original order.
    pub fn documents(&self) -> &[Document] {
        &self.documents
    }

    /// Returns up to `limit` names that are similar to a mistyped or unprefixed `name`, best first.
    pub fn near(&self, name: &str, limit: usize) -> Vec<&str> {
        names::find_similar_names(self.documents.iter().map(Document::name), name, limit)
    }

    /// Builds the index now, if no search has built it. This blocks the calling thread.
    pub fn build_index(&self) {
        self.get_or_build_index();
    }

    /// Returns whether the index has been built.
    pub fn is_indexed(&self) -> bool {
        self.index.get().is_some()
    }

    /// Returns the approximate heap size in bytes of the document list and, once built, the index.
    ///
    /// Corpora share their documents, so [`Document::heap_size`] is not included.
    pub fn heap_size(&self) -> usize {
        size_of_val(&*self.documents) + self.index.get().map_or(0, Index::heap_size)
    }

    /// Returns a weak reference, so that background work ends when the corpus is dropped.
    #[cfg(feature = "semantic")]
    pub(super) fn downgrade(&self) -> std::sync::Weak<[Document]> {
        Arc::downgrade(&self.documents)
    }

    pub(super) fn get_or_build_index(&self) -> &Index {
        self.index.get_or_init(|| Index::new(&self.documents))
    }
}

impl fmt::Debug for Corpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Corpus").field("documents", &self.documents.len()).finish_non_exhaustive()
    }
}
