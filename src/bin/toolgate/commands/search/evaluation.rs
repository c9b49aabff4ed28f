//! Scores the search on labelled queries.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tower_toolgate::search::{Corpus, Document};

use super::searcher::{Searcher, create_progress_reporter};
use crate::files;
use crate::output::print_note;

#[derive(Deserialize)]
#[serde(expecting = r#"an object with "query" and "relevant""#)]
pub(super) struct LabelledQuery {
    query: String,
    relevant: HashSet<String>,
}

/// Hit rate, recall and mean reciprocal rank at `limit`, each from 0 to 1.
#[derive(Serialize)]
pub(super) struct Scores {
    #[serde(rename = "queries")]
    query_count: usize,
    limit: usize,
    hit: f64,
    recall: f64,
    mrr: f64,
}

pub(super) fn read_labelled_queries(path: &Path, corpus: &Corpus) -> Result<Vec<LabelledQuery>> {
    const FORMAT_HINT: &str = r#"give one {"query", "relevant"} object per line"#;

    let text = files::read_text(path)?;
    let file_name = path.display();
    let tool_names: HashSet<_> = corpus.documents().iter().map(Document::name).collect();
    let mut queries = Vec::new();
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let query: LabelledQuery = serde_json::from_str(line).map_err(|error| {
            anyhow!("{}; {FORMAT_HINT}", files::describe_json_error(path, index, &error))
        })?;
        let location = format!("{file_name}:{}", index + 1);
        ensure!(
            !query.relevant.is_empty(),
            "{location}: \"relevant\" is empty; name at least one tool"
        );
        let unknown_names =
            query.relevant.iter().filter(|name| !tool_names.contains(name.as_str()));
        if let Some(name) = unknown_names.min() {
            print_note(&format!(
                "{location}: no tool is named {name:?}, so it counts as not found"
            ));
        }
        queries.push(query);
    }
    ensure!(!queries.is_empty(), "{file_name} is empty; {FORMAT_HINT}");
    Ok(queries)
}

pub(super) fn score_queries(searcher: &Searcher, queries: &[LabelledQuery]) -> Scores {
    let mut hit_sum = 0.0;
    let mut recall_sum = 0.0;
    let mut reciprocal_rank_sum = 0.0;
    let mut report_progress = create_progress_reporter("queries run", queries.len());
    for (index, LabelledQuery { query, relevant }) in queries.iter().enumerate() {
        let results = searcher.find_tools(query);
        if let Some(position) = results.iter().position(|name| relevant.contains(name)) {
            let relevant_count = results.iter().filter(|name| relevant.contains(*name)).count();
            hit_sum += 1.0;
            recall_sum += relevant_count as f64 / relevant.len() as f64;
            reciprocal_rank_sum += 1.0 / (position + 1) as f64;
        }
        report_progress(index + 1);
    }
    let query_count = queries.len();
    Scores {
        query_count,
        limit: searcher.limit,
        hit: hit_sum / query_count as f64,
        recall: recall_sum / query_count as f64,
        mrr: reciprocal_rank_sum / query_count as f64,
    }
}

impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { query_count, limit, hit, recall, mrr } = self;
        write!(
            f,
            "{query_count} queries: hit@{limit} {:.1}%, recall@{limit} {:.1}%, MRR {mrr:.3}",
            hit * 100.0,
            recall * 100.0
        )
    }
}
