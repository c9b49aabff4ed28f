//! Word match fused with a local embedding model.

mod embedder;
mod encoder;
mod error;
mod hub;

use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::{fmt, thread};

use embedder::Embedder;
use encoder::Encoder;
pub use error::ModelError;

use super::ranking::Ranking;
use super::{Corpus, Document, Ranker};

/// The weight of cosine similarity in a fused score. Word match has the remaining weight.
const SIMILARITY_WEIGHT: f32 = 0.5;
/// Below this cosine, a tool that shares no word with the query does not match.
const MIN_SIMILARITY: f32 = 0.2;

/// A [`Ranker`] that also finds tools which share no word with the query.
///
/// One background thread embeds each tool once. Until all tools of a corpus are embedded, it is
/// ranked exactly as by [`WordMatch`](super::WordMatch). A search embeds only its query.
///
/// ```no_run
/// use tower_toolgate::search::Hybrid;
///
/// let ranker = Hybrid::load(Hybrid::DEFAULT_MODEL)?;
/// # Ok::<(), tower_toolgate::search::ModelError>(())
/// ```
pub struct Hybrid {
    embedder: Arc<Embedder>,
    queue: SyncSender<Weak<[Document]>>,
}

impl Hybrid {
    /// The ONNX export of all-MiniLM-L6-v2: English, 90 MB, Apache-2.0. Its download is pinned to
    /// a revision and verified by checksum.
    pub const DEFAULT_MODEL: &str = error::DEFAULT_MODEL;

    /// Loads a mean-pooled sentence embedding model from a directory, or from Hugging Face by
    /// `owner/name` or `owner/name@revision`. It must have `tokenizer.json` and `onnx/model.onnx`.
    ///
    /// This blocks, and the first use of a name downloads it to the user's cache directory.
    ///
    /// # Errors
    ///
    /// Returns [`ModelError`] if `model` cannot be found, downloaded, verified or run.
    pub fn load(model: impl AsRef<Path>) -> Result<Self, ModelError> {
        let directory = hub::resolve_model_directory(model.as_ref())?;
        let embedder = Arc::new(Embedder::new(Encoder::load(&directory)?));
        let (queue, receiver) = mpsc::sync_channel(embedder::MAX_QUEUED_CORPORA);
        let worker = Arc::clone(&embedder);
        thread::Builder::new()
            .name("toolgate-embed".into())
            .spawn(move || worker.process_queue(&receiver))
            .map_err(ModelError::Thread)?;
        Ok(Self { embedder, queue })
    }

    /// Embeds the corpus on all cores and returns when it is ready, for start-up and batch jobs.
    /// `progress` receives the number of tools embedded so far.
    pub fn embed(&self, corpus: &Corpus, mut progress: impl FnMut(usize)) {
        for (embedded_count, document) in (1..).zip(corpus.documents()) {
            self.embedder.embed_document(document, None);
            progress(embedded_count);
        }
    }
}

impl Ranker for Hybrid {
    fn rank(&self, corpus: &Corpus, query: &str, limit: usize) -> Vec<String> {
        let mut ranking = Ranking::from_word_match(corpus, query);
        match self.embedder.compute_similarities(corpus.documents(), query) {
            Some(similarities) => fuse_scores(&mut ranking.scores, &similarities),
            None => self.prepare(corpus),
        }
        ranking.into_names(limit)
    }

    fn prepare(&self, corpus: &Corpus) {
        // If the queue is full, the corpus is queued again at its next search.
        _ = self.queue.try_send(corpus.downgrade());
    }
}

impl fmt::Debug for Hybrid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hybrid").finish_non_exhaustive()
    }
}

/// Replaces each of `scores` by its weighted mean with the similarity, both divided by their
/// maximum. A document that lacks a `+word` keeps its score of negative infinity.
fn fuse_scores(scores: &mut [f32], similarities: &[f32]) {
    let find_max = |values: &[f32]| values.iter().copied().fold(f32::EPSILON, f32::max);
    let max_score = find_max(scores);
    let max_similarity = find_max(similarities);
    for (score, &similarity) in scores.iter_mut().zip(similarities) {
        if *score > 0.0 || similarity >= MIN_SIMILARITY {
            *score = (1.0 - SIMILARITY_WEIGHT) * *score / max_score
                + SIMILARITY_WEIGHT * similarity.max(0.0) / max_similarity;
        }
    }
}
