//! Runs one conversation through the layer and sums the simulator's token usage.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;

use bytes::Bytes;
use tokio::runtime::Runtime;
use tower::Layer;
use tower_toolgate::audit::Style;
use tower_toolgate::settings::{Capabilities, Delivery, Search};
use tower_toolgate::{Policy, Settings, ToolGateLayer};

use crate::support::client::Transport;
use crate::support::json::get_raw_member;
use crate::support::{Api, Client, Endpoint, Simulator, TokenUsage, Tool, catalog};

const SYSTEM_TOKENS: usize = 2000;
const USER_TOKENS: usize = 1400;
const REPLY_TOKENS: usize = 100;
const TOOLS_PER_SEARCH: usize = 8;
/// The default number of results of hosted search on Messages.
const HOSTED_RESULT_COUNT: usize = 5;
const QUERY_WORD_COUNT: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Workload {
    pub turns: usize,
    /// Tool count, excluding the five core tools.
    pub tools: usize,
    pub searches: SearchTiming,
}

/// The turns at which the three searches occur.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SearchTiming {
    None,
    Early,
    /// In 40 turns, at turns 1, 10 and 25.
    Spread,
    Late,
    /// A task in turn 1 needs three tools, and one call carries a ranked query for each.
    OneCall,
    /// The same task, with one round for each query.
    ThreeCalls,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Strategy {
    /// No definitions and no searches: the baseline cost that does not depend on tools.
    NoTools,
    Eager,
    Hosted,
    Native,
    /// The default for a model with no search, with another `declare_below` if one is given.
    Auto(Option<usize>),
    Inline,
    Declare,
}

impl Strategy {
    pub fn is_supported_on(self, endpoint: Endpoint) -> bool {
        matches!(endpoint.api(), Api::Messages | Api::Responses)
            || !matches!(self, Self::Hosted | Self::Native)
    }

    fn settings(self) -> Option<Settings> {
        let default = Settings::default();
        let search = Search::Gateway;
        Some(match self {
            Self::NoTools | Self::Eager => return None,
            Self::Auto(None) => default,
            Self::Hosted => Settings { search: Search::Provider, ..default },
            Self::Auto(Some(declare_below)) => Settings { declare_below, ..default },
            Self::Native => Settings { search, ..default },
            Self::Inline => Settings { search, delivery: Delivery::Inline, ..default },
            Self::Declare => Settings { search, delivery: Delivery::Declare, ..default },
        })
    }
}

impl Workload {
    fn search_turns(self) -> Vec<usize> {
        let turns = self.turns;
        match self.searches {
            SearchTiming::None => Vec::new(),
            SearchTiming::Early => vec![1, 2, 3],
            SearchTiming::Spread => vec![1, turns.div_ceil(4), (turns * 5).div_ceil(8)],
            SearchTiming::Late => vec![turns - 2, turns - 1, turns],
            SearchTiming::OneCall | SearchTiming::ThreeCalls => vec![1],
        }
    }

    /// Returns the searches of `turn`.
    fn build_searches(self, turn: usize, tools: &[Tool], hosted_api: Option<Api>) -> Searches<'_> {
        let Some(search_index) = self.search_turns().iter().position(|other| *other == turn) else {
            return Searches::default();
        };
        let separator = match (self.searches, hosted_api) {
            (SearchTiming::OneCall, None) => " && ",
            (SearchTiming::OneCall, Some(_)) => " sim+ search ",
            (SearchTiming::ThreeCalls, _) => " sim: search ",
            _ => {
                let selected_tools = select_tools(tools, search_index, TOOLS_PER_SEARCH);
                let directives = format!("sim: search {}", build_selection(selected_tools));
                return Searches { directives, expected_tools: selected_tools.iter().collect() };
            }
        };
        // On Responses, hosted search loads the whole namespace of the needed tool.
        let result_count = if hosted_api == Some(Api::Messages) { HOSTED_RESULT_COUNT } else { 1 };
        let results = [0, 1, 2].map(|need_index| select_tools(tools, need_index, result_count));
        let queries = results.map(|tools| match hosted_api {
            Some(_) => build_selection(tools),
            None => build_ranked_query(&tools[0]),
        });
        Searches {
            directives: format!("sim: search {}", queries.join(separator)),
            expected_tools: results.iter().map(|tools| &tools[0]).collect(),
        }
    }
}

#[derive(Default)]
struct Searches<'a> {
    /// Instructions for the simulated model.
    directives: String,
    /// The tools that must be loaded afterwards.
    expected_tools: Vec<&'a Tool>,
}

pub struct CostModel {
    tools: Vec<Tool>,
    runtime: Runtime,
    cached_costs: RefCell<HashMap<(Endpoint, Workload, Strategy), f64>>,
}

impl CostModel {
    pub fn new(tools: Vec<Tool>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        Self { tools, runtime, cached_costs: RefCell::default() }
    }

    /// Returns the strategy that the layer selects under default settings.
    pub fn get_default_strategy(&self, endpoint: Endpoint, tools: usize) -> Strategy {
        let mut client = Client::new(endpoint, false, catalog::core_tools());
        client.model = select_model(endpoint).into();
        client.tools.extend_from_slice(&self.tools[..tools]);
        let layer = ToolGateLayer::new(Policy::allow_all());
        match layer
            .rewrite(&client.path(), None, client.build_request().into_body())
            .unwrap()
            .style()
        {
            Style::Hosted => Strategy::Hosted,
            Style::Native => Strategy::Native,
            _ => Strategy::Auto(None),
        }
    }

    /// Returns the total cost divided by the total cost of `Strategy::Eager`.
    pub fn cost_ratio(&self, endpoint: Endpoint, workload: Workload, strategy: Strategy) -> f64 {
        self.total_cost(endpoint, workload, strategy)
            / self.total_cost(endpoint, workload, Strategy::Eager)
    }

    pub fn tool_cost(&self, endpoint: Endpoint, workload: Workload, strategy: Strategy) -> f64 {
        self.total_cost(endpoint, workload, strategy)
            - self.total_cost(endpoint, workload, Strategy::NoTools)
    }

    /// Returns the saved fraction of the tool cost of `Strategy::Eager`.
    pub fn tool_cost_saving(
        &self,
        endpoint: Endpoint,
        workload: Workload,
        strategy: Strategy,
    ) -> f64 {
        1.0 - self.tool_cost(endpoint, workload, strategy)
            / self.tool_cost(endpoint, workload, Strategy::Eager)
    }

    fn total_cost(&self, endpoint: Endpoint, mut workload: Workload, strategy: Strategy) -> f64 {
        if matches!(strategy, Strategy::NoTools | Strategy::Eager) {
            workload.searches = SearchTiming::None;
        }
        let mut cached_costs = self.cached_costs.borrow_mut();
        let replay = || self.runtime.block_on(self.replay(endpoint, workload, strategy)).cost();
        *cached_costs.entry((endpoint, workload, strategy)).or_insert_with(replay)
    }

    async fn replay(
        &self,
        endpoint: Endpoint,
        workload: Workload,
        strategy: Strategy,
    ) -> TokenUsage {
        let tools = &self.tools[..workload.tools];
        let declared = if strategy == Strategy::NoTools {
            String::new()
        } else {
            serialize_tools_member(endpoint, tools)
        };
        let mut client = Client::new(endpoint, false, Vec::new());
        client.model = select_model(endpoint).into();
        client.system = build_filler(SYSTEM_TOKENS);
        if matches!(strategy, Strategy::Auto(_)) {
            client.extensions.insert(Capabilities::default());
        }
        let simulator = match strategy {
            Strategy::Eager => Simulator::new().without_tool_caps(),
            _ => Simulator::new(),
        };
        let build_layer =
            |settings| ToolGateLayer::new(Policy::allow_all()).with_settings(settings);
        let service =
            strategy.settings().map(|settings| build_layer(settings).layer(simulator.clone()));

        let mut usage = TokenUsage::default();
        let reply_text = build_filler(REPLY_TOKENS);
        for turn in 1..=workload.turns {
            let hosted_api = (strategy == Strategy::Hosted).then(|| endpoint.api());
            let searches = workload.build_searches(turn, tools, hosted_api);
            // Directives replace filler text, so they do not change the token count.
            let mut text = format!("{} sim: say {reply_text}\n", searches.directives);
            text += &build_filler(USER_TOKENS)[text.len()..];
            client.add_user_message(&text);

            let mut request = client.build_request();
            request.headers_mut().remove("content-length");
            let request =
                request.map(|body| Bytes::from([b"{", declared.as_bytes(), &body[1..]].concat()));
            let response = match &service {
                Some(service) => service.clone().round_trip(request).await,
                None => simulator.clone().round_trip(request).await,
            };
            let reply = response.and_then(|response| client.parse_response(&response));
            let reply = reply
                .unwrap_or_else(|error| panic!("{endpoint:?} {workload} {strategy}: {error:?}"));
            assert_eq!(reply.text, reply_text);
            client.add_reply(&reply);

            let requests = simulator.take_requests();
            for request in &requests {
                usage += request.usage;
            }
            // A saving is valid only if the selected tools were loaded.
            let last = requests.last().unwrap();
            for name in searches.expected_tools.iter().map(|tool| tool.name.as_str()) {
                let inline = last.prompt.inline_tools();
                let is_found = match strategy {
                    Strategy::Hosted => {
                        last.outputs.len() >= 2 && last.prompt.find_tool(name).is_some()
                    }
                    _ => {
                        last.prompt.is_visible(name)
                            || inline.iter().any(|tool| tool["name"] == name)
                    }
                };
                assert!(is_found, "{endpoint:?} {workload} {strategy}: {name} was not loaded");
            }
        }
        usage
    }
}

/// Returns a model that supports every delivery of the API.
fn select_model(endpoint: Endpoint) -> &'static str {
    match endpoint.api() {
        Api::Messages => "claude-sonnet-4-6",
        Api::Responses => "gpt-5.5",
        Api::Converse => "us.anthropic.claude-sonnet-4-6",
        Api::Chat | Api::Gemini => endpoint.legacy_model(),
    }
}

fn build_filler(tokens: usize) -> String {
    "word".repeat(tokens)
}

/// Serializes the body member that declares `tools`, with a trailing comma. Serializing it for each
/// request would dominate the run time.
fn serialize_tools_member(endpoint: Endpoint, tools: &[Tool]) -> String {
    let request =
        Client::new(endpoint, false, [&catalog::core_tools(), tools].concat()).build_request();
    let key = if endpoint == Endpoint::Converse { "toolConfig" } else { "tools" };
    format!(r#""{key}":{},"#, get_raw_member(str::from_utf8(request.body()).unwrap(), key).unwrap())
}

/// Returns the tools that search `search_index` loads: the `count` consecutive tools in that third of
/// `tools` whose total size is closest to the average. Sizes vary by a factor of 100.
fn select_tools(tools: &[Tool], search_index: usize, count: usize) -> &[Tool] {
    let sizes: Vec<_> =
        tools.iter().map(|tool| tool.to_json(Api::Messages).to_string().len()).collect();
    let average = sizes.iter().sum::<usize>() * count / tools.len();
    let last = tools.len() - count;
    let first = (tools.len() * search_index / 3).min(last);
    let starts = first..=(tools.len() * (search_index + 1) / 3).saturating_sub(count).max(first);
    let sum_sizes = |start: usize| sizes[start..][..count].iter().sum::<usize>();
    let start = starts.min_by_key(|start| sum_sizes(*start).abs_diff(average)).unwrap();
    &tools[start..][..count]
}

fn build_selection(tools: &[Tool]) -> String {
    let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
    format!("select:{}", names.join(","))
}

/// Returns the words of the tool's name and description, cut to `QUERY_WORD_COUNT`.
fn build_ranked_query(tool: &Tool) -> String {
    let text = format!("{} {}", tool.name.trim_start_matches("mcp__"), tool.description);
    let words = text.split(|character: char| !character.is_alphanumeric());
    Vec::from_iter(words.filter(|word| !word.is_empty()).take(QUERY_WORD_COUNT)).join(" ")
}

/// Formats the workload as three Markdown table cells.
impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} | {} | {}", self.tools, self.turns, self.searches)
    }
}

impl fmt::Display for SearchTiming {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto(_) => formatter.write_str("auto"),
            other => formatter.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}
