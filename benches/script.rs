//! Script run time, as a ratio to parsing the same JSON with `serde_json`.
//!
//! `cargo bench --features code-mode --bench script`

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tower_toolgate::script::{Finished, Host, Limits, Outcome, declaration, run};

const SAMPLE_COUNT: usize = 41;

const FIND_SCRIPT: &str =
    "text(describe(ALL_TOOLS.find(t => /ledger 199\\b/.test(t.description)).name))";
const CALL_SCRIPT: &str = "const [a, b] = await Promise.all([tools.list_1({}), tools.list_2({})]);
    text((await tools.list_3({ after: a[0].id + b[0].id })).length)";
const SUM_SCRIPT: &str = "const rows = await tools.list_1({});
    text(rows.length, 'rows, total', rows.reduce((sum, row) => sum + row.amount, 0))";

fn main() {
    println!("{:<44}{:>11}{:>11}{:>8}", "", "script", "baseline", "ratio");
    for count in [200, 10_000] {
        let catalogue = Arc::new(Catalogue::new(count));
        let tools = catalogue.json();
        let row = build_rows(1);
        for (operation, code) in
            [("find and describe", FIND_SCRIPT), ("three calls in three runs", CALL_SCRIPT)]
        {
            print_comparison(&format!("{count} tools, {operation}"), &tools, || {
                run_to_completion(code, &catalogue, &row)
            });
        }
    }
    let catalogue = Arc::new(Catalogue::new(200));
    let result = build_rows(1_000_000);
    print_comparison("sum a 1 MB result in two runs", &result, || {
        run_to_completion(SUM_SCRIPT, &catalogue, &result)
    });
    println!(
        "\nprompt bytes: {} for the script and its output, {} for the result",
        SUM_SCRIPT.len() + run_to_completion(SUM_SCRIPT, &catalogue, &result).len(),
        result.len()
    );
}

/// Alternates between both sides and prints the minimum time of each, which removes noise from
/// other processes.
fn print_comparison(label: &str, json: &str, script: impl Fn() -> String) {
    let mut measured = Duration::MAX;
    let mut baseline = Duration::MAX;
    for _ in 0..SAMPLE_COUNT {
        measured = measured.min(measure_time(&script));
        baseline = baseline.min(measure_time(|| serde_json::from_str::<Value>(json).unwrap()));
    }
    let ratio = measured.div_duration_f64(baseline);
    println!("{label:<44}{measured:>11.2?}{baseline:>11.2?}{ratio:>8.2}");
}

fn measure_time<T>(operation: impl Fn() -> T) -> Duration {
    let start = Instant::now();
    black_box(operation());
    start.elapsed()
}

/// Runs a script to its end, with `output` as the result of every call.
fn run_to_completion(code: &str, catalogue: &Arc<Catalogue>, output: &str) -> String {
    let mut batches = Vec::new();
    loop {
        match run(code, catalogue.clone(), &batches, Limits::default()) {
            Outcome::Calls(calls) => {
                let finish_call = |call| Finished { call, output: output.into(), is_error: false };
                batches.push(calls.into_iter().map(finish_call).collect());
            }
            Outcome::Done { text, is_error } => {
                assert!(!is_error, "{text}");
                return text;
            }
        }
    }
}

/// Returns a JSON array that is at least `bytes` long.
fn build_rows(bytes: usize) -> String {
    let row =
        json!({"id": 48213, "amount": 125, "memo": "Quarterly rent for the harbour warehouse"});
    Value::from(vec![row.clone(); bytes.div_ceil(row.to_string().len() + 1)]).to_string()
}

struct Catalogue {
    descriptions: BTreeMap<String, String>,
    schema: Value,
}

impl Catalogue {
    fn new(count: usize) -> Self {
        let details = "Entries come newest first, a page at a time. ".repeat(5);
        let build_tool =
            |index| (format!("list_{index}"), format!("Lists ledger {index}. {details}"));
        let field = json!({"type": "string", "description": "Keeps only the entries whose field has exactly this value, in any letter case"});
        let fields = ["owner", "payee", "state", "currency", "before", "after"];
        let properties = BTreeMap::from(fields.map(|name| (name, &field)));
        Self {
            descriptions: (0..count).map(build_tool).collect(),
            schema: json!({"type": "object", "properties": properties}),
        }
    }

    /// The `tools` array of a request, about 1 kB a tool.
    fn json(&self) -> String {
        let build_tool = |(name, description)| json!({"name": name, "description": description, "input_schema": self.schema});
        Value::from_iter(self.descriptions.iter().map(build_tool)).to_string()
    }
}

impl Host for Catalogue {
    fn tools(&self) -> Vec<(String, String)> {
        self.descriptions.clone().into_iter().collect()
    }

    fn has(&self, name: &str) -> bool {
        self.descriptions.contains_key(name)
    }

    fn describe(&self, name: &str) -> Option<String> {
        Some(declaration(name, self.descriptions.get(name)?, &self.schema.to_string()))
    }

    fn check(&self, name: &str, _: &str) -> Result<(), String> {
        self.has(name).ok_or_else(|| format!("{name} is not granted"))
    }
}
