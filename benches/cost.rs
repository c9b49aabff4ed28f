//! The token cost of a conversation with and without deferral, as the simulator computes it.
//!
//! ```text
//! cargo bench --features inline --bench cost -- [--headline] [--svg FILE] [CATALOG]
//! ```
//!
//! `CATALOG`, or `TOOLGATE_CATALOG`, is a JSON list of at least 1,000 tools in the Messages
//! format; the default is generated. `--headline` stops after the first three tables. The run fails
//! if they miss a target. docs/cost.md explains the method.

#[path = "cost/chart.rs"]
mod chart;
#[path = "cost/replay.rs"]
mod replay;
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;

use replay::{CostModel, SearchTiming, Strategy, Workload};
use support::{Endpoint, catalog};
use tower::BoxError;

const TURN_COUNTS: [usize; 3] = [5, 40, 150];
const TOOL_COUNTS: [usize; 4] = [15, 30, 200, 1000];
const SEARCH_TIMINGS: [SearchTiming; 4] =
    [SearchTiming::None, SearchTiming::Early, SearchTiming::Spread, SearchTiming::Late];
const STRATEGIES: [Strategy; 5] =
    [Strategy::Hosted, Strategy::Native, Strategy::Auto(None), Strategy::Inline, Strategy::Declare];
/// Minimum tool cost saving under default settings, for each tool count.
const TARGETS: [(usize, f64); 2] = [(200, 0.75), (1000, 0.93)];
/// The tool count and the minimum saving for `SearchTiming::OneCall`.
const MULTI_QUERY_TARGET: (usize, f64) = (200, 0.88);

fn main() -> Result<ExitCode, BoxError> {
    let mut path = std::env::var("TOOLGATE_CATALOG").ok();
    let mut is_bench = false;
    let mut headline_only = false;
    let mut svg = None;
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--bench" => is_bench = true,
            "--headline" => headline_only = true,
            "--svg" => svg = Some(arguments.next().ok_or("--svg needs a file name")?),
            _ => path = Some(argument),
        }
    }
    // `cargo test --all-targets` runs this too, unoptimised and without `--bench`.
    if !is_bench {
        return Ok(ExitCode::SUCCESS);
    }
    let tools = match &path {
        Some(path) => std::fs::read_to_string(path)
            .and_then(|text| Ok(catalog::parse(&text)?))
            .map_err(|error| format!("cannot read the catalogue {path}: {error}"))?,
        None => catalog::generate(1000),
    };
    if tools.len() < 1000 {
        return Err(format!("the catalogue has {} tools; give at least 1,000", tools.len()).into());
    }
    let cost_model = CostModel::new(tools);
    let is_on_target = print_headline(&cost_model);
    let is_on_target = print_multi_query(&cost_model) && is_on_target;
    print_small_catalogs(&cost_model);
    if !headline_only {
        print_declare_below(&cost_model);
        print_break_even(&cost_model);
        print_all_workloads(&cost_model);
    }
    if let Some(svg) = svg {
        std::fs::write(svg, render_chart(&cost_model))?;
    }
    Ok(if is_on_target { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn typical_workload(tools: usize) -> Workload {
    Workload { turns: 40, tools, searches: SearchTiming::Spread }
}

fn all_workloads() -> impl Iterator<Item = Workload> {
    let sizes = TOOL_COUNTS.into_iter().flat_map(|tools| TURN_COUNTS.map(|turns| (tools, turns)));
    sizes.flat_map(|(tools, turns)| {
        SEARCH_TIMINGS.map(|searches| Workload { turns, tools, searches })
    })
}

fn print_heading(title: &str, columns: impl IntoIterator<Item = impl ToString>) {
    let columns: Vec<_> = columns.into_iter().map(|column| column.to_string()).collect();
    println!("\n## {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn print_row(label: impl std::fmt::Display, cells: impl IntoIterator<Item = String>) {
    println!("| {label} | {} |", Vec::from_iter(cells).join(" | "));
}

fn format_percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

fn min_max(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

fn print_headline(cost_model: &CostModel) -> bool {
    let columns = ["Tools", "API", "Eager tool cost"].map(String::from);
    let title = "Fall in tool cost: 40 turns, searches at turns 1, 10 and 25 (default in bold)";
    print_heading(
        title,
        columns.into_iter().chain(STRATEGIES.map(|strategy| strategy.to_string())),
    );
    let mut is_on_target = true;
    for (tools, target) in TARGETS {
        for endpoint in Endpoint::EACH_API {
            let workload = typical_workload(tools);
            let default = cost_model.get_default_strategy(endpoint, tools);
            let format_cell = |strategy: Strategy| {
                if !strategy.is_supported_on(endpoint) {
                    return String::new();
                }
                let saving =
                    format_percent(cost_model.tool_cost_saving(endpoint, workload, strategy));
                if strategy == default { format!("**{saving}**") } else { saving }
            };
            let eager = cost_model.tool_cost(endpoint, workload, Strategy::Eager);
            print_row(format!("{tools} | {endpoint:?} | {eager:.0}"), STRATEGIES.map(format_cell));
            if cost_model.tool_cost_saving(endpoint, workload, default) < target {
                eprintln!(
                    "{endpoint:?} misses the target of {} at {tools} tools",
                    format_percent(target)
                );
                is_on_target = false;
            }
        }
    }
    is_on_target
}

/// Returns whether the default settings reach `MULTI_QUERY_TARGET` on every API.
fn print_multi_query(cost_model: &CostModel) -> bool {
    let (tools, target) = MULTI_QUERY_TARGET;
    let title = format!("Fall in tool cost: {tools} tools, 40 turns, three needs in turn 1");
    print_heading(&title, ["API", "Strategy", "Three calls", "One call"]);
    let mut is_on_target = true;
    for endpoint in Endpoint::EACH_API {
        let strategy = cost_model.get_default_strategy(endpoint, tools);
        let savings = [SearchTiming::ThreeCalls, SearchTiming::OneCall].map(|searches| {
            cost_model.tool_cost_saving(endpoint, Workload { turns: 40, tools, searches }, strategy)
        });
        print_row(format!("{endpoint:?} | {strategy}"), savings.map(format_percent));
        if savings[1] < target {
            eprintln!("{endpoint:?} misses the target of {} with one call", format_percent(target));
            is_on_target = false;
        }
    }
    is_on_target
}

/// Prints the workloads in which deferral can cost more than it saves.
fn print_small_catalogs(cost_model: &CostModel) {
    let columns = ["Tools", "Turns", "Searches"].map(String::from).into_iter();
    let title = "Small catalogs: whole bill of the default settings against eager";
    print_heading(title, columns.chain(Endpoint::EACH_API.map(|endpoint| format!("{endpoint:?}"))));
    for workload in all_workloads().filter(|workload| workload.tools <= 30 && workload.turns <= 40)
    {
        let ratios = Endpoint::EACH_API.map(|endpoint| {
            let strategy = cost_model.get_default_strategy(endpoint, workload.tools);
            cost_model.cost_ratio(endpoint, workload, strategy)
        });
        print_row(workload, ratios.map(|ratio| format!("{ratio:.3}")));
    }
}

fn print_declare_below(cost_model: &CostModel) {
    let columns = [
        "`declare_below`",
        "Fall in tool cost, 200 tools",
        "1,000 tools",
        "Dearest workload, against eager",
        "Workloads over 1.10",
    ];
    print_heading(
        "`declare_below`: the worst of the five APIs; workloads of 5 and 40 turns",
        columns,
    );
    for kibibytes in [0, 8, 16, 32, 64, 128, 256] {
        let strategy = Strategy::Auto(Some(kibibytes << 10));
        let compute_savings = |tools| {
            Endpoint::EACH_API.map(|endpoint| {
                cost_model.tool_cost_saving(endpoint, typical_workload(tools), strategy)
            })
        };
        let format_minimum = |tools| format_percent(min_max(compute_savings(tools).into_iter()).0);
        let compute_ratio = |workload| {
            min_max(
                Endpoint::EACH_API
                    .into_iter()
                    .map(|endpoint| cost_model.cost_ratio(endpoint, workload, strategy)),
            )
            .1
        };
        let short =
            all_workloads().filter(|workload| workload.turns <= 40 && workload.tools <= 200);
        let ratios: Vec<_> = short.map(compute_ratio).collect();
        let over_count = ratios.iter().filter(|ratio| **ratio > 1.1).count();
        let max_ratio = format!("{:.2}", min_max(ratios.into_iter()).1);
        print_row(
            format!("{kibibytes} KiB"),
            [format_minimum(200), format_minimum(1000), max_ratio, over_count.to_string()],
        );
    }
}

fn print_break_even(cost_model: &CostModel) {
    let columns = ["Turns", "Searches"].map(String::from).into_iter();
    let title = "Break-even: the tools from which the default costs no more than eager";
    print_heading(title, columns.chain(Endpoint::EACH_API.map(|endpoint| format!("{endpoint:?}"))));
    for turns in TURN_COUNTS {
        for searches in [SearchTiming::None, SearchTiming::Spread] {
            let format_minimum = |endpoint| {
                let is_cheaper = |tools| {
                    let workload = Workload { turns, tools, searches };
                    cost_model.cost_ratio(
                        endpoint,
                        workload,
                        cost_model.get_default_strategy(endpoint, workload.tools),
                    ) <= 1.0
                };
                // Tools differ in size, so require three consecutive counts to be cheaper.
                let mut counts = (15..=1000).step_by(5);
                let found = counts
                    .find(|&tools| [0, 5, 10].iter().all(|offset| is_cheaper(tools + offset)));
                found.map_or("never".into(), |tools| tools.to_string())
            };
            print_row(format!("{turns} | {searches}"), Endpoint::EACH_API.map(format_minimum));
        }
    }
}

fn print_all_workloads(cost_model: &CostModel) {
    let columns = ["Tools", "Turns", "Searches"].map(String::from).into_iter();
    let title = "Whole bill against eager, lowest to highest API (over 1.10 in bold)";
    print_heading(title, columns.chain(STRATEGIES.map(|strategy| strategy.to_string())));
    for workload in all_workloads() {
        let format_cell = |strategy: Strategy| {
            let endpoints = Endpoint::EACH_API
                .into_iter()
                .filter(|endpoint| strategy.is_supported_on(*endpoint));
            let (low, high) = min_max(
                endpoints.map(|endpoint| cost_model.cost_ratio(endpoint, workload, strategy)),
            );
            let mut bounds = vec![format!("{low:.2}"), format!("{high:.2}")];
            bounds.dedup();
            let emphasis = if high > 1.1 { "**" } else { "" };
            format!("{emphasis}{}{emphasis}", bounds.join("–"))
        };
        print_row(workload, STRATEGIES.map(format_cell));
    }
}

fn render_chart(cost_model: &CostModel) -> String {
    let counts = [15, 30, 50, 100, 200, 500, 1000];
    let build_line = |strategy: Strategy| {
        let ratios = counts.map(|tools| {
            cost_model.cost_ratio(Endpoint::Messages, typical_workload(tools), strategy)
        });
        (strategy.to_string(), ratios.into())
    };
    let title = "Whole bill against sending every tool (Messages, 40 turns, 3 searches, simulated)";
    chart::render_line_chart(title, &counts, &STRATEGIES.map(build_line))
}
