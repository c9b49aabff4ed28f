//! `toolgate search`: shows what `ToolSearch` would return, or evaluates it on labelled queries.

mod evaluation;
mod searcher;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use tower_toolgate::search::{Corpus, WordMatch};
use tower_toolgate::tools::ToolDefinition;

use crate::output::{self, OutputFormat};
use crate::tool_file;
use searcher::{Searcher, load_hybrid_ranker};

#[derive(clap::Args)]
pub struct Args {
    /// The tools: an array in any API's shape, a request, or an MCP tools/list result
    #[arg(long, value_name = "FILE")]
    tools: PathBuf,
    /// Words to search for; +word is required, and select:a,b selects by name
    #[arg(required_unless_present = "queries")]
    query: Vec<String>,
    /// Score the search on these queries, one {"query", "relevant"} object per line
    #[arg(long, value_name = "FILE", conflicts_with = "query")]
    queries: Option<PathBuf>,
    /// The maximum number of tools that a search returns
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=500))]
    limit: u16,
    /// How tools are ranked
    #[arg(long, value_enum, default_value_t = RankerKind::Word)]
    ranker: RankerKind,
    /// The hybrid ranker's model: a directory or a Hugging Face name
    #[arg(long)]
    model: Option<PathBuf>,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum RankerKind {
    /// Word match
    Word,
    /// Word match fused with a local embedding model
    Hybrid,
}

#[derive(Serialize)]
struct SearchResult {
    query: String,
    tools: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.model.is_none() || args.ranker == RankerKind::Hybrid,
        "--model needs --ranker hybrid"
    );
    let corpus = read_corpus(&args.tools)?;
    if let Some(path) = &args.queries {
        // Read the file before the model loads, so that an invalid file is reported immediately.
        let queries = evaluation::read_labelled_queries(path, &corpus)?;
        let scores = evaluation::score_queries(&args.build_searcher(corpus)?, &queries);
        args.format.print_result(&scores, |scores| output::print_text(scores))?;
        return Ok(ExitCode::SUCCESS);
    }

    let query = args.query.join(" ");
    ensure!(!query.trim().is_empty(), "the query is empty; give words to search for");
    let tool_count = corpus.documents().len();
    let tools = args.build_searcher(corpus)?.find_tools(&query);
    args.format.print_result(&SearchResult { query, tools }, |result| {
        if result.tools.is_empty() {
            output::print_note(&format!("none of the {tool_count} tools matches"));
        }
        result.tools.iter().try_for_each(|name| output::print_escaped(name))
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Reads the client-defined tools in the file at `path`, because only those can be deferred.
fn read_corpus(path: &Path) -> Result<Corpus> {
    let mut tools = tool_file::read_tools(path)?;
    tools.retain(|tool| !tool.is_builtin());
    let definition_count = tools.len();
    tool_file::remove_duplicate_names(&mut tools);
    if tools.len() < definition_count {
        let duplicate_count = definition_count - tools.len();
        output::print_note(&format!("skipped definitions that repeat a name: {duplicate_count}"));
    }
    Ok(Corpus::new(tools.iter().map(ToolDefinition::to_document).collect()))
}

impl Args {
    fn build_searcher(&self, corpus: Corpus) -> Result<Searcher> {
        let ranker = match self.ranker {
            RankerKind::Word => Box::new(WordMatch),
            RankerKind::Hybrid => load_hybrid_ranker(self.model.as_deref(), &corpus)?,
        };
        Ok(Searcher { corpus, ranker, limit: self.limit.into() })
    }
}
