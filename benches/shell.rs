//! Measures the shell rules on a corpus of ordinary commands: how many one unrelated `shell.deny`
//! entry denies, and the time of a verdict relative to parsing alone. No command is run.
//!
//! `cargo bench --features agent-rules --bench shell -- COMMANDS.jsonl`, with one JSON string per line.

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde_json::json;
use tower_toolgate::access::{Access, Policy, ShellRules};

const REPETITIONS: usize = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Some(path) = std::env::args().skip(1).find(|argument| !argument.starts_with('-')) else {
        println!("skipped: give the path of a file with one JSON string per line");
        return Ok(());
    };
    let corpus = std::fs::read_to_string(path)?;
    let commands: Vec<String> =
        corpus.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let rules = ShellRules::new().deny(["unrelated-program --flag"])?;
    let access = Access::new(Policy::allow_all().shell(rules), None)?;
    let mut parser = tree_sitter::Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into())?;

    let mut denied_count = 0;
    let mut ratios = Vec::new();
    let mut verdict_times = Vec::new();
    for command in &commands {
        let arguments = json!({"command": command}).to_string();
        if let Some(explanation) = access.decide("Bash", &arguments).explanation {
            denied_count += 1;
            eprintln!("{command:?}\n    {explanation}");
        }
        let parse_time = measure_fastest(|| parser.parse(command, None));
        let verdict_time = measure_fastest(|| access.call("Bash", &arguments));
        ratios.push(verdict_time.div_duration_f64(parse_time));
        verdict_times.push(verdict_time);
    }
    ratios.sort_by(f64::total_cmp);
    verdict_times.sort();

    let median_index = commands.len() / 2;
    let percentage = 100.0 * f64::from(denied_count) / commands.len() as f64;
    println!("denied: {denied_count} of {} ({percentage:.2}%)", commands.len());
    println!("median verdict: {:?}", verdict_times.get(median_index).ok_or("the file is empty")?);
    println!("median verdict / parse: {:.2}", ratios[median_index]);
    Ok(())
}

fn measure_fastest<T>(mut operation: impl FnMut() -> T) -> Duration {
    let measure_once = |_| {
        let start = Instant::now();
        black_box(operation());
        start.elapsed()
    };
    (0..REPETITIONS).map(measure_once).min().unwrap_or_default()
}
