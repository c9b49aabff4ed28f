//! Finds tools for a `ToolSearch` query.
//!
//! A [`Corpus`] holds the tools that one caller is granted, and a [`Ranker`] orders them for a
//! query. The default, [`WordMatch`], needs no model and no download.
//!
//! ```
//! use tower_toolgate::search::{Corpus, Document, Ranker, WordMatch};
//!
//! let tool = |name: &str, description: &str| {
//!     Document::from_json(name.into(), format!("{description:?}").into(), "{}".into())
//! };
//! let corpus = Corpus::new(vec![
//!     tool("mcp__github__create_pull_request", "Propose changes to a repository"),
//!     tool("mcp__slack__post_message", "Write to a channel"),
//! ]);
//! assert_eq!(WordMatch.rank(&corpus, "open a PR", 8), ["mcp__github__create_pull_request"]);
//! ```

mod corpus;
mod document;
#[cfg(feature = "semantic")]
mod hybrid;
mod index;
mod names;
mod query;
mod ranking;
mod schema;
mod score;
mod terms;
mod thesaurus;
mod typos;
mod words;

pub use corpus::Corpus;
pub use document::Document;
#[cfg(feature = "semantic")]
pub use hybrid::{Hybrid, ModelError};
pub use names::split_plugin;

/// Orders tools for a query. Implement it to replace the ranking of `ToolSearch`.
///
/// A ranker sees granted tools only. The request waits for it, so it should have low latency.
pub trait Ranker: Send + Sync + 'static {
    /// Returns tool names, best first. The layer authorizes them again and keeps at most `limit`.
    fn rank(&self, corpus: &Corpus, query: &str, limit: usize) -> Vec<String>;

    /// Called when a corpus is first built, to start background work. It must not block.
    fn prepare(&self, _corpus: &Corpus) {}
}

/// The default ranker: a weighted word match over names, descriptions and parameters.
///
/// A tool whose name is in the query comes first, and `+word` keeps only the tools that have that
/// word. Equal scores are ordered by name, so the order of the corpus never matters.
///
/// It can return fewer than `limit` matches: results that score far below the best are dropped, and
/// a query that is exactly a tool's name returns only that tool.
#[derive(Clone, Copy, Debug, Default)]
pub struct WordMatch;

impl Ranker for WordMatch {
    fn rank(&self, corpus: &Corpus, query: &str, limit: usize) -> Vec<String> {
        ranking::Ranking::from_word_match(corpus, query).into_names(limit)
    }
}
