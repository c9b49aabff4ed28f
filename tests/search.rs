//! Tests of the rankers through the public API.

use serde_json::{Value, json};
use tower_toolgate::search::{Corpus, Document, Ranker, WordMatch};

fn build_tool(name: &str, description: &str, schema: Value) -> Document {
    Document::from_json(
        name.into(),
        json!(description).to_string().into(),
        schema.to_string().into(),
    )
}

fn build_catalog() -> Vec<Document> {
    let mut tools = Vec::from(
        [
            ("mcp__github__create_issue", "File a report in a repository"),
            ("mcp__github__create_pull_request", "Propose changes"),
            ("mcp__github__get_pull_request", "One proposal of changes"),
            ("mcp__gitlab__create_issue", "File a report in a project"),
            ("mcp__guide__issue_create", "Create issue. Create issue. Create issue."),
            ("mcp__slack__postMessage", "Write to a channel"),
            ("mcp__files__list_directory", "Names of the entries at a path"),
            ("mcp__sky__forecast", "Tomorrow's weather in a city"),
            ("mcp__rail__tickets", "查询火车余票信息"),
            ("mcp__post__senden", "Größe der Sendung ändern, ОТПРАВИТЬ письмо"),
        ]
        .map(|(name, description)| build_tool(name, description, json!({}))),
    );
    tools.push(build_tool(
        "mcp__shop__order",
        "",
        json!({"type": "object", "properties": {"lines": {"items": {"$ref": "#/$defs/Line"}}},
            "$defs": {"Line": {"properties": {
                "giftWrap": {"description": "Adds a ribbon"},
                "carrier": {"anyOf": [{"enum": ["pigeon"]}, {"$ref": "#/$defs/Line"}]}}}}}),
    ));
    tools
}

fn search_catalog(query: &str) -> Vec<String> {
    WordMatch.rank(&Corpus::new(build_catalog()), query, 8)
}

#[track_caller]
fn assert_first_result(query: &str, name: &str) {
    assert_eq!(search_catalog(query).first().map(String::as_str), Some(name), "{query}");
}

#[test]
fn named_tool_comes_before_better_word_matches() {
    assert_first_result("issue create", "mcp__guide__issue_create");
    for query in ["create_issue", "createIssue", "create issue", "use create_issue, please"] {
        let mut results = search_catalog(query);
        results[..2].sort();
        assert_eq!(
            results[..2],
            ["mcp__github__create_issue", "mcp__gitlab__create_issue"],
            "{query}"
        );
    }
    assert_first_result("mcp__gitlab__create_issue", "mcp__gitlab__create_issue");
}

#[test]
fn server_name_breaks_ties_between_equal_tool_names() {
    assert_first_result("new issue on GitLab", "mcp__gitlab__create_issue");
    assert_first_result("new issue on GitHub", "mcp__github__create_issue");
}

#[test]
fn exact_name_returns_only_that_tool() {
    assert_eq!(search_catalog(" mcp__gitlab__create_issue\n"), ["mcp__gitlab__create_issue"]);
    assert_eq!(search_catalog("github_create_issue"), ["mcp__github__create_issue"]);
    assert_eq!(search_catalog("createIssue").len(), 2, "two servers have that tool");
    assert!(search_catalog("create issue").len() > 2, "separate words are not an exact name");

    let corpus = Corpus::new(vec![
        build_tool("Read", "Read a file", json!({})),
        build_tool("mcp__notes__read", "Read a note", json!({})),
    ]);
    assert_eq!(WordMatch.rank(&corpus, "Read", 8), ["Read"]);
    assert_eq!(WordMatch.rank(&corpus, "read", 8).len(), 2);
}

#[test]
fn results_far_below_the_best_score_are_dropped() {
    let mut tools = build_catalog();
    tools.extend((0..30).map(|n| build_tool(&format!("tool{n}"), "Lists a city", json!({}))));
    let corpus = Corpus::new(tools);
    assert_eq!(WordMatch.rank(&corpus, "weather forecast for a city", 8), ["mcp__sky__forecast"]);
    assert_eq!(WordMatch.rank(&corpus, "city", 20).len(), 20, "similar scores fill the limit");
}

#[test]
fn heap_size_includes_the_index_once_it_is_built() {
    let word_count = 1000;
    let words: Vec<_> = (0..word_count).map(|n| (100 + n).to_string()).collect();
    let document = build_tool("numbers", &words.join(" "), json!({}));
    let corpus = Corpus::new(vec![document.clone()]);
    assert!(!corpus.is_indexed());
    assert!(corpus.heap_size() + document.heap_size() < word_count);

    corpus.build_index();
    assert!(corpus.is_indexed());
    assert!(corpus.heap_size() > 32 * word_count);
    assert!(document.heap_size() > 16 * word_count);
}

#[test]
fn required_word_excludes_every_tool_without_it() {
    assert_eq!(search_catalog("+gitlab create_issue"), ["mcp__gitlab__create_issue"]);
    assert_eq!(search_catalog("slack issue +slack"), ["mcp__slack__postMessage"]);
    assert!(search_catalog("+gitlab +slack").is_empty());
}

#[test]
fn nested_parameters_and_enum_values_are_searched_but_keywords_are_not() {
    for query in ["gift wrap", "ribbon", "pigeon"] {
        assert_eq!(search_catalog(query), ["mcp__shop__order"], "{query}");
    }
    assert!(search_catalog("object properties").is_empty());
}

#[test]
fn non_ascii_text_is_searched() {
    assert_first_result("火车票", "mcp__rail__tickets");
    assert_first_result("ÄNDERN", "mcp__post__senden");
    assert_first_result("отправить", "mcp__post__senden");
}

#[test]
fn typo_within_one_edit_is_corrected() {
    for query in ["directroy", "diretory", "directorry", "direktory", "directoyr", "driectories"] {
        assert_eq!(search_catalog(query), ["mcp__files__list_directory"], "{query}");
    }
    assert_first_result("mesage", "mcp__slack__postMessage");
    assert_first_result("creatng isue +gitlba", "mcp__gitlab__create_issue");
    assert!(search_catalog("dyrektory").is_empty());
}

#[test]
fn common_verbs_and_abbreviations_match_through_synonyms() {
    assert_first_result("open a PR", "mcp__github__create_pull_request");
    assert_first_result("show PRs", "mcp__github__get_pull_request");
    assert_first_result("send msg", "mcp__slack__postMessage");
}

#[test]
fn repeating_a_word_changes_nothing() {
    assert_eq!(search_catalog("weather issue issue issue issue"), search_catalog("weather issue"));
}

#[test]
fn query_without_indexed_words_returns_nothing() {
    for query in ["", " + ", "the of", "zzzzzz"] {
        assert!(search_catalog(query).is_empty(), "{query}");
    }
}

#[test]
fn neither_the_order_of_tools_nor_the_limit_changes_a_ranking() {
    let mut tools = build_catalog();
    tools.extend(
        (0..30)
            .map(|n| build_tool(&format!("mcp__s{n}__create_issue"), "File a report", json!({}))),
    );
    let full_ranking = WordMatch.rank(&Corpus::new(tools.clone()), "create a report", usize::MAX);
    assert!(full_ranking.len() > 30);
    let mut rng = fastrand::Rng::with_seed(1);
    for limit in 0..full_ranking.len() {
        rng.shuffle(&mut tools);
        assert_eq!(
            WordMatch.rank(&Corpus::new(tools.clone()), "create a report", limit),
            full_ranking[..limit]
        );
    }
}

#[test]
fn tool_outside_the_corpus_has_no_influence() {
    let shared = build_catalog();
    let full_corpus = Corpus::new(shared.clone());
    assert!(!WordMatch.rank(&full_corpus, "github", 8).is_empty());
    let granted = Corpus::new(shared[3..].to_vec());
    let fresh = Corpus::new(build_catalog().split_off(3));
    for query in ["create issue", "githbu report", "mcp__github__create_issue"] {
        assert_eq!(WordMatch.rank(&granted, query, 8), WordMatch.rank(&fresh, query, 8));
    }
}

#[test]
fn any_text_can_be_indexed_and_a_tool_is_found_by_its_name() {
    let fragments = [
        "a",
        "B",
        "7",
        "_",
        "__",
        "mcp__",
        "+",
        " ",
        "İ",
        "ß",
        "票",
        "ก",
        "\u{301}",
        "🙂",
        "\0",
        "\"",
        "\\ud800",
        "{",
        "}",
        "[",
        ":",
        "\"properties\"",
        "ies",
        "abcdefghijklmno",
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    let mut generate_text = || -> String {
        (0..rng.usize(..12)).map(|_| fragments[rng.usize(..fragments.len())]).collect()
    };
    for _ in 0..500 {
        let name = generate_text().replace('+', "");
        let document = Document::from_json(
            name.as_str().into(),
            format!("\"{}\"", generate_text()).into(),
            generate_text().into(),
        );
        let corpus = Corpus::new(vec![document]);
        assert!(WordMatch.rank(&corpus, &generate_text(), 8).len() <= 1);
        assert_eq!(WordMatch.rank(&corpus, &name, 8), [name]);
    }
}

#[test]
fn invalid_schema_is_indexed_up_to_the_syntax_error() {
    let schema = format!(r#"{{"description": "pigeon", "items": {}"#, "[".repeat(1_000_000));
    let corpus =
        Corpus::new(vec![Document::from_json("deep".into(), "null".into(), schema.into())]);
    assert_eq!(WordMatch.rank(&corpus, &"pigeon ".repeat(100_000), 8), ["deep"]);
}

#[cfg(feature = "semantic")]
mod hybrid {
    use std::time::Duration;

    use tower_toolgate::search::{Hybrid, ModelError};

    use super::*;

    #[test]
    fn invalid_model_argument_returns_an_error() {
        for model in ["", "no such directory", "../up", "a/b/c", "a/b@../c"] {
            assert!(matches!(Hybrid::load(model), Err(ModelError::NotFound(_))), "{model}");
        }
        let empty_directory = tempfile::tempdir().unwrap();
        let error = Hybrid::load(empty_directory.path()).unwrap_err();
        assert!(
            matches!(error, ModelError::Unusable { path, .. } if path.ends_with("tokenizer.json"))
        );
    }

    #[test]
    #[ignore = "downloads a 90 MB model"]
    fn word_match_is_used_until_embeddings_are_ready() {
        let ranker = Hybrid::load(Hybrid::DEFAULT_MODEL).unwrap();
        let corpus = Corpus::new(build_catalog());
        let rank = |query| ranker.rank(&corpus, query, 1);
        assert!(rank("will it rain").is_empty());
        assert_eq!(rank("forecast"), ["mcp__sky__forecast"]);
        assert!((0..600).any(|_| {
            std::thread::sleep(Duration::from_millis(100));
            rank("will it rain") == ["mcp__sky__forecast"]
        }));
        assert_eq!(rank("will it rain +slack"), ["mcp__slack__postMessage"]);
    }
}

#[test]
fn composed_and_decomposed_accents_match() {
    let corpus = Corpus::new(vec![
        build_tool("a", "Un the\u{301}", json!({})),
        build_tool("b", "Un ble\u{301}", json!({})),
        build_tool("c", "Un caf\u{e9}", json!({})),
    ]);
    assert_eq!(WordMatch.rank(&corpus, "th\u{e9}", 8), ["a"]);
    assert_eq!(WordMatch.rank(&corpus, "+cafe\u{301}", 8), ["c"]);
}
