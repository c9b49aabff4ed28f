//! The searchable representation of one tool.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytestring::ByteString;
use serde::Deserializer as _;
use serde::de::Visitor;

use super::terms::{Analysis, Analyzer};

/// The name, description and schema of one tool.
///
/// Clones share their analysis, so a tool that is in many corpora is parsed only once.
#[derive(Clone)]
pub struct Document(Arc<Inner>);

struct Inner {
    name: ByteString,
    description: ByteString,
    schema: ByteString,
    analysis: OnceLock<Analysis>,
    #[cfg(feature = "semantic")]
    embedding: EmbeddingSlot,
}

#[cfg(feature = "semantic")]
type EmbeddingSlot = arc_swap::ArcSwapOption<Embedding>;

/// The vector that an embedding model computed for a document.
#[cfg(feature = "semantic")]
pub(super) struct Embedding {
    /// Identifies the model, because a document can outlive a change of ranker.
    pub(super) embedder_id: u64,
    pub(super) vector: Vec<f32>,
}

impl Document {
    /// Wraps the parts of a declaration without parsing them.
    ///
    /// `description` is a JSON string literal with its quotes, and `schema` is JSON text. Either
    /// may be empty or of another JSON type, and then adds nothing to the search.
    pub fn from_json(name: ByteString, description: ByteString, schema: ByteString) -> Self {
        Self(Arc::new(Inner {
            name,
            description,
            schema,
            analysis: OnceLock::new(),
            #[cfg(feature = "semantic")]
            embedding: EmbeddingSlot::empty(),
        }))
    }

    /// Returns the name that a [`Ranker`](super::Ranker) returns for this tool.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Returns the decoded description, which is empty if there is none.
    pub fn description(&self) -> Cow<'_, str> {
        // Decode as bytes: a description truncated inside a surrogate pair is not a valid string.
        let mut json = serde_json::Deserializer::from_str(&self.0.description);
        json.deserialize_bytes(LossyStringVisitor).unwrap_or_default()
    }

    /// Returns the JSON Schema of the parameters, unmodified.
    pub fn schema(&self) -> &str {
        &self.0.schema
    }

    /// Returns the approximate heap size in bytes, which grows when the document is first indexed.
    ///
    /// The text passed to [`Self::from_json`] is shared with the caller, and is not included.
    pub fn heap_size(&self) -> usize {
        let term_bytes = self.0.analysis.get().map_or(0, |analysis| size_of_val(&*analysis.terms));
        let size = size_of::<Inner>() + term_bytes;
        #[cfg(feature = "semantic")]
        if let Some(embedding) = &*self.0.embedding.load() {
            return size + size_of_val(&*embedding.vector);
        }
        size
    }

    #[cfg(feature = "semantic")]
    pub(super) fn embedding(&self) -> &EmbeddingSlot {
        &self.0.embedding
    }

    pub(super) fn get_or_analyze(&self, analyzer: &mut Analyzer) -> &Analysis {
        self.0
            .analysis
            .get_or_init(|| analyzer.analyze_tool(self.name(), &self.description(), self.schema()))
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Document").field(&self.name()).finish()
    }
}

struct LossyStringVisitor;

impl<'de> Visitor<'de> for LossyStringVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(String::from_utf8_lossy(bytes))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned().into())
    }
}
