//! Runs queries against a corpus.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tower_toolgate::search::{Corpus, Ranker};
use tower_toolgate::tools::parse_selection;

use crate::output::print_note;

pub(super) struct Searcher {
    pub(super) corpus: Corpus,
    pub(super) ranker: Box<dyn Ranker>,
    pub(super) limit: usize,
}

impl Searcher {
    /// Returns the names of the tools that match `query`, best first.
    pub(super) fn find_tools(&self, query: &str) -> Vec<String> {
        let Some(names) = parse_selection(query) else {
            return self.ranker.rank(&self.corpus, query, self.limit);
        };
        let is_known =
            |name: &&str| self.corpus.documents().iter().any(|tool| tool.name() == *name);
        let (known, unknown): (Vec<_>, Vec<_>) = names.partition(is_known);
        if !unknown.is_empty() {
            print_note(&format!("unknown: {}", unknown.join(", ")));
        }
        known.into_iter().map(str::to_owned).collect()
    }
}

#[cfg(feature = "semantic")]
pub(super) fn load_hybrid_ranker(model: Option<&Path>, corpus: &Corpus) -> Result<Box<dyn Ranker>> {
    use tower_toolgate::search::Hybrid;

    let model = model.unwrap_or(Hybrid::DEFAULT_MODEL.as_ref());
    print_note(&format!("loading {} (a hub model is downloaded on first use)", model.display()));
    let ranker = Hybrid::load(model)?;
    ranker.embed(corpus, create_progress_reporter("tools embedded", corpus.documents().len()));
    Ok(Box::new(ranker))
}

#[cfg(not(feature = "semantic"))]
pub(super) fn load_hybrid_ranker(_: Option<&Path>, _: &Corpus) -> Result<Box<dyn Ranker>> {
    anyhow::bail!("this build has no hybrid ranker; build with --features cli,semantic")
}

/// Returns a callback that prints "N of `total_count` `label`" at most once per `INTERVAL`.
pub(super) fn create_progress_reporter(label: &str, total_count: usize) -> impl FnMut(usize) {
    const INTERVAL: Duration = Duration::from_secs(2);

    let mut last_report = Instant::now();
    move |completed_count| {
        if last_report.elapsed() >= INTERVAL {
            last_report = Instant::now();
            print_note(&format!("{completed_count} of {total_count} {label}"));
        }
    }
}
