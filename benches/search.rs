//! The default search against the `bm25` crate: quality, and speed as a ratio.
//!
//! `cargo bench --bench search -- SET...`, where each SET is a directory with `tools.json` (an array of
//! `{"name", "description", "input_schema"}`) and `queries.jsonl` (`{"query", "relevant"}` a line).

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{env, fs};

use bm25::{Language, SearchEngine, SearchEngineBuilder};
use serde::Deserialize;
use serde_json::Value;
use tower_toolgate::search::{Corpus, Document, Ranker, WordMatch};

const LIMIT: usize = 8;
const SAMPLE_COUNT: usize = 7;

#[derive(Clone, Deserialize)]
struct Tool {
    name: String,
    #[serde(default)]
    description: Value,
    input_schema: Value,
}

#[derive(Deserialize)]
struct Case {
    query: String,
    relevant: Vec<String>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sets: Vec<_> = env::args().skip(1).filter(|set| !set.starts_with("--")).collect();
    if sets.is_empty() {
        eprintln!("nothing measured: name directories that contain tools.json and queries.jsonl");
    }
    for set in sets {
        let tools: Vec<Tool> =
            serde_json::from_str(&fs::read_to_string(format!("{set}/tools.json"))?)?;
        let cases = fs::read_to_string(format!("{set}/queries.jsonl"))?;
        let cases: Vec<Case> = cases.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        println!("{set}");
        let corpus = Corpus::new(tools.iter().map(to_document).collect());
        print_quality("word match", &cases, |query| WordMatch.rank(&corpus, query, LIMIT));
        let engine = build_bm25_engine(tools.iter().map(to_text).collect());
        print_quality("bm25", &cases, |query| {
            let found = engine.search(query, LIMIT).into_iter();
            found.map(|found| tools[found.document.id as usize].name.clone()).collect()
        });
        print_speed(&tools, &cases);
        print_speed(&repeat_tools(&tools, 10_000), &cases);
    }
    Ok(())
}

fn print_quality(ranker: &str, cases: &[Case], search: impl Fn(&str) -> Vec<String>) {
    let mut hit = 0.0;
    let mut recall = 0.0;
    let percent = 100.0 / cases.len() as f64;
    for Case { query, relevant } in cases {
        let relevant_count = search(query).iter().filter(|name| relevant.contains(name)).count();
        hit += percent * f64::from(relevant_count > 0);
        recall += percent * relevant_count as f64 / relevant.len() as f64;
    }
    println!("  {ranker:<11} hit@{LIMIT} {hit:5.1}  recall@{LIMIT} {recall:5.1}");
}

/// Alternates between both rankers and keeps the minimum time of each step, which removes noise
/// from other processes.
fn print_speed(tools: &[Tool], cases: &[Case]) {
    let mut build = [Duration::MAX; 2];
    let mut queries = vec![[Duration::MAX; 2]; cases.len()];
    for _ in 0..SAMPLE_COUNT {
        // The `WordMatch` time includes JSON parsing, while bm25 receives plain text.
        let corpus = Corpus::new(tools.iter().map(to_document).collect());
        let texts = tools.iter().map(to_text).collect();
        measure_minimum(&mut build[0], || WordMatch.rank(&corpus, "", LIMIT));
        let engine = measure_minimum(&mut build[1], || build_bm25_engine(texts));
        for (Case { query, .. }, [word_match_time, bm25_time]) in cases.iter().zip(&mut queries) {
            measure_minimum(word_match_time, || WordMatch.rank(&corpus, query, LIMIT));
            measure_minimum(bm25_time, || engine.search(query, LIMIT));
        }
    }
    let query = [0, 1]
        .map(|side| queries.iter().map(|times| times[side]).sum::<Duration>() / cases.len() as u32);
    for (step, [word_match_time, bm25_time]) in [("build", build), ("query", query)] {
        let ratio = bm25_time.div_duration_f64(word_match_time);
        println!(
            "  {:>6} tools, {step}: {word_match_time:>8.1?}, bm25 {bm25_time:>8.1?}, {ratio:.1} times as fast",
            tools.len()
        );
    }
}

fn measure_minimum<T>(minimum: &mut Duration, operation: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = black_box(operation());
    *minimum = start.elapsed().min(*minimum);
    result
}

fn repeat_tools(tools: &[Tool], count: usize) -> Vec<Tool> {
    let copy_tool = |(index, tool): (usize, &Tool)| Tool {
        name: format!("{}_{}", tool.name, index / tools.len()),
        ..tool.clone()
    };
    tools.iter().cycle().take(count).enumerate().map(copy_tool).collect()
}

fn to_document(tool: &Tool) -> Document {
    Document::from_json(
        tool.name.as_str().into(),
        tool.description.to_string().into(),
        tool.input_schema.to_string().into(),
    )
}

fn build_bm25_engine(texts: Vec<String>) -> SearchEngine<u32> {
    SearchEngineBuilder::<u32>::with_corpus(Language::English, texts).build()
}

/// Returns the indexed text: the name, its words, the description, and each parameter's name and
/// description.
fn to_text(tool: &Tool) -> String {
    let words = tool.name.replace('_', " ");
    let mut parts = vec![&*tool.name, &words];
    parts.extend(tool.description.as_str());
    collect_parameter_text(&tool.input_schema, &mut parts);
    parts.join(" ")
}

fn collect_parameter_text<'a>(schema: &'a Value, parts: &mut Vec<&'a str>) {
    parts.extend(schema["description"].as_str());
    for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
        parts.push(name);
        collect_parameter_text(schema, parts);
    }
    for schema in schema["anyOf"].as_array().into_iter().flatten().chain(schema.get("items")) {
        collect_parameter_text(schema, parts);
    }
}
