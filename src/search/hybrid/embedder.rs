//! Computes and caches the embeddings of documents.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Arc, Weak};

use quick_cache::sync::Cache;
use rten::ThreadPool;

use super::encoder::{Encoder, MAX_TEXT_BYTES};
use crate::search::document::{Document, Embedding};
use crate::search::names::NameParts;
use crate::search::words::{self, WordForm, truncate_text};

/// The maximum number of corpora that wait for the background thread.
pub(super) const MAX_QUEUED_CORPORA: usize = 256;
/// About 25 MB with the default model. A document keeps its embedding after eviction.
const MAX_CACHED_EMBEDDINGS: usize = 16 * 1024;

/// A corpus that the background thread has not finished.
struct PendingCorpus {
    documents: Weak<[Document]>,
    next_index: usize,
}

pub(super) struct Embedder {
    id: u64,
    encoder: Encoder,
    cache: Cache<blake3::Hash, Arc<Embedding>>,
}

impl Embedder {
    pub(super) fn new(encoder: Encoder) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            encoder,
            cache: Cache::new(MAX_CACHED_EMBEDDINGS),
        }
    }

    /// Returns the cosine similarity of `query` to each document, or `None` if one is not embedded.
    pub(super) fn compute_similarities(
        &self,
        documents: &[Document],
        query: &str,
    ) -> Option<Vec<f32>> {
        let embeddings: Vec<_> =
            documents.iter().map(|document| self.get_embedding(document)).collect::<Option<_>>()?;
        let query = self.encode_or_empty(query, None);
        let compute_cosine = |tool: &[f32]| tool.iter().zip(&query).map(|(a, b)| a * b).sum();
        Some(embeddings.iter().map(|embedding| compute_cosine(&embedding.vector)).collect())
    }

    /// Embeds queued corpora on one core until the sender is dropped. Scheduling is round-robin by
    /// document, so a large corpus does not delay a small one.
    pub(super) fn process_queue(&self, queue: &Receiver<Weak<[Document]>>) {
        let pool = Arc::new(ThreadPool::with_num_threads(1));
        let mut pending = VecDeque::<PendingCorpus>::new();
        loop {
            let received = if pending.is_empty() {
                queue.recv().map_err(TryRecvError::from)
            } else {
                queue.try_recv()
            };
            match received {
                Ok(documents) => {
                    let is_pending = pending.iter().any(|other| other.documents.ptr_eq(&documents));
                    if !is_pending && pending.len() < MAX_QUEUED_CORPORA {
                        pending.push_back(PendingCorpus { documents, next_index: 0 });
                    }
                }
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return,
            }
            let Some(corpus) = pending.pop_front() else { continue };
            let Some(documents) = corpus.documents.upgrade() else { continue };
            let mut remaining = documents.iter().enumerate().skip(corpus.next_index);
            if let Some((index, document)) =
                remaining.find(|(_, document)| self.get_embedding(document).is_none())
            {
                self.embed_document(document, Some(&pool));
                pending.push_back(PendingCorpus { next_index: index + 1, ..corpus });
            }
        }
    }

    pub(super) fn embed_document(&self, document: &Document, pool: Option<&Arc<ThreadPool>>) {
        let text = build_input_text(document);
        let key = blake3::hash(text.as_bytes());
        let embedding = self.cache.get(&key).unwrap_or_else(|| {
            let embedding = Arc::new(Embedding {
                embedder_id: self.id,
                vector: self.encode_or_empty(&text, pool),
            });
            self.cache.insert(key, Arc::clone(&embedding));
            embedding
        });
        document.embedding().store(Some(embedding));
    }

    fn get_embedding(&self, document: &Document) -> Option<Arc<Embedding>> {
        document.embedding().load_full().filter(|embedding| embedding.embedder_id == self.id)
    }

    /// Returns an empty vector if the model fails, so that only word match scores `text`.
    fn encode_or_empty(&self, text: &str, pool: Option<&Arc<ThreadPool>>) -> Vec<f32> {
        self.encoder.encode_text(text, pool).unwrap_or_else(|_| {
            // The error may quote the text, so it is not logged.
            tracing::warn!(bytes = text.len(), "the embedding model failed on a text");
            Vec::new()
        })
    }
}

/// Returns the model's input: the name split into words, as in training text, and the description.
fn build_input_text(document: &Document) -> String {
    let NameParts { server, tool } =
        NameParts::parse(truncate_text(document.name(), MAX_TEXT_BYTES));
    let mut text = String::new();
    for name in [server, tool] {
        words::split_words(name, |word, form| {
            if form != WordForm::Compound && word != "mcp" {
                text.extend([word, " "]);
            }
        });
    }
    text + ": " + truncate_text(&document.description(), MAX_TEXT_BYTES)
}
