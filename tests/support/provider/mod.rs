//! The provider simulator: validates a request, computes its usage, runs the model and serializes
//! the reply.

/// Rejects the request with a 400 unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err(Rejection::invalid(format!($($message)+)));
        }
    };
}

mod chat;
mod claude;
mod converse;
mod gemini;
mod messages;
mod response;
mod responses;
mod responses_input;
mod service;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::HeaderMap;
use serde_json::Value;

use super::cache::{Cache, TokenUsage, count_tokens};
use super::endpoint::{Api, Endpoint, Route};
use super::json::Json;
use super::model::follow_directives;
use super::prompt::{ModelOutput, Prompt};
pub use claude::issue_fallback_credit_token;
use response::Rejection;
pub use response::{ProviderResponse, StreamEnd};
pub use service::ProviderBody;

type ModelFn = Arc<dyn Fn(&Prompt) -> Vec<ModelOutput> + Send + Sync>;
type ResponseHook = Arc<dyn Fn(&RecordedRequest, &mut ProviderResponse) + Send + Sync>;

/// Clones share their records, caches and stored responses.
#[derive(Clone)]
pub struct Simulator {
    model: ModelFn,
    options: Options,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy)]
struct Options {
    hosted_search: bool,
    skips_search_tools: bool,
    enforces_tool_limits: bool,
}

#[derive(Default)]
struct State {
    request_count: usize,
    records: Vec<Arc<RecordedRequest>>,
    response_hook: Option<ResponseHook>,
    cache: Cache,
    id_counter: u64,
    /// Message threads, by the id of their last reply.
    threads: HashMap<String, Value>,
    /// The hash of the system prompt under which each thinking signature was issued.
    system_prompt_hashes: HashMap<String, u64>,
    store: responses_input::Store,
}

/// A request that the simulator received, and its result.
#[derive(Debug, Clone, Default)]
pub struct RecordedRequest {
    /// Zero-based sequence number.
    pub index: usize,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The error message, if the request was rejected.
    pub rejection: Option<String>,
    /// The model's input, before any hosted search in this request.
    pub prompt: Prompt,
    /// Token count of `prompt`.
    pub prompt_tokens: u64,
    /// Cached tokens of `prompt`: after this request, and before it.
    pub cached_tokens: (u64, u64),
    pub outputs: Vec<ModelOutput>,
    pub usage: TokenUsage,
    /// Number of reasoning blocks that were ignored because their prefix had changed.
    pub dropped_reasoning: usize,
    /// The response body, before the response hook runs.
    pub response_body: Bytes,
}

impl RecordedRequest {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl Default for Simulator {
    fn default() -> Self {
        Self::with_model(follow_directives)
    }
}

impl Simulator {
    /// Creates a simulator whose model follows `sim:` directives.
    pub fn new() -> Self {
        Self::default()
    }

    /// The model runs under the simulator's lock, so it must not call the simulator.
    pub fn with_model(model: impl Fn(&Prompt) -> Vec<ModelOutput> + Send + Sync + 'static) -> Self {
        let options =
            Options { hosted_search: true, skips_search_tools: false, enforces_tool_limits: true };
        Self { model: Arc::new(model), options, state: Arc::default() }
    }

    /// Makes the simulator reject hosted search and native loading on every model.
    pub fn without_hosted_search(mut self) -> Self {
        self.options.hosted_search = false;
        self
    }

    /// Makes Responses behave as on llama.cpp, which skips `namespace` and `tool_search` tools
    /// without an error, and does not echo `tools`.
    pub fn skipping_search_tools(mut self) -> Self {
        self.options.skips_search_tools = true;
        self
    }

    pub fn without_tool_caps(mut self) -> Self {
        self.options.enforces_tool_limits = false;
        self
    }

    /// Sets a hook that may modify each later response before it is sent.
    pub fn set_response_hook(
        &self,
        response_hook: impl Fn(&RecordedRequest, &mut ProviderResponse) + Send + Sync + 'static,
    ) {
        self.state.lock().unwrap().response_hook = Some(Arc::new(response_hook));
    }

    pub fn requests(&self) -> Vec<Arc<RecordedRequest>> {
        self.state.lock().unwrap().records.clone()
    }

    pub fn take_requests(&self) -> Vec<Arc<RecordedRequest>> {
        std::mem::take(&mut self.state.lock().unwrap().records)
    }

    pub fn last_request(&self) -> Arc<RecordedRequest> {
        self.state
            .lock()
            .unwrap()
            .records
            .last()
            .cloned()
            .expect("no request reached the simulator")
    }

    /// Returns the error message of each rejected request.
    pub fn rejections(&self) -> Vec<String> {
        self.requests().iter().filter_map(|record| record.rejection.clone()).collect()
    }

    /// Handles a POST. `path` includes the query.
    pub fn handle(&self, path: &str, headers: &HeaderMap, body: Bytes) -> ProviderResponse {
        let mut state = self.state.lock().unwrap();
        let index = state.request_count;
        let headers = headers.clone();
        state.request_count += 1;
        let mut record = RecordedRequest {
            index,
            path: path.into(),
            headers,
            body,
            ..RecordedRequest::default()
        };
        let route = Route::parse(path);
        let endpoint = route.as_ref().map_or(Endpoint::Chat, |route| route.endpoint);
        let result = match route {
            Some(route) => self.dispatch(route, &mut state, &mut record),
            None => Err(Rejection::not_found(format!("Unknown route {path}"), None)),
        };
        let mut response = result.unwrap_or_else(|rejection| {
            record.rejection = Some(rejection.message.clone());
            rejection.to_response(endpoint)
        });
        response.headers.insert("request-id", format!("req_{index}").parse().unwrap());
        record.response_body = response.body();
        let record = Arc::new(record);
        state.records.push(record.clone());
        let response_hook = state.response_hook.clone();
        drop(state);
        if let Some(response_hook) = response_hook {
            response_hook(&record, &mut response);
        }
        response
    }

    fn dispatch(
        &self,
        route: Route,
        state: &mut State,
        record: &mut RecordedRequest,
    ) -> ProviderResult<ProviderResponse> {
        if let Some(length) = record.headers.get("content-length") {
            let length = length.to_str().ok().and_then(|text| text.parse().ok());
            require!(length == Some(record.body.len()), "Content-Length does not match the body");
        }
        let body = parse_body(&record.body)?;
        let mut exchange = Exchange {
            endpoint: route.endpoint,
            model: route.model.unwrap_or_else(|| body.get_str("model").into()),
            stream: route.stream.unwrap_or(body["stream"] == true),
            is_token_count: route.is_token_count,
            simulator: self,
            state,
            record,
        };
        require!(!exchange.model.is_empty(), "model: Field required");
        match route.endpoint.api() {
            Api::Messages => messages::handle_request(&mut exchange, body),
            Api::Chat => chat::handle_request(&mut exchange, &body),
            Api::Responses => responses::handle_request(&mut exchange, body),
            Api::Gemini => gemini::handle_request(&mut exchange, body),
            Api::Converse => converse::handle_request(&mut exchange, &body),
        }
    }
}

type ProviderResult<T> = Result<T, Rejection>;

fn parse_body(body: &[u8]) -> ProviderResult<Value> {
    let text = str::from_utf8(body)
        .map_err(|error| Rejection::invalid(format!("The body is not valid JSON: {error}")))?;
    match text.parse::<Value>() {
        Ok(body @ Value::Object(_)) => Ok(body),
        Ok(_) => Err(Rejection::invalid("The body is not a JSON object".into())),
        Err(error) => Err(Rejection::invalid(format!("The body is not valid JSON: {error}"))),
    }
}

/// The context of one request in the simulator.
struct Exchange<'a> {
    endpoint: Endpoint,
    model: String,
    stream: bool,
    is_token_count: bool,
    simulator: &'a Simulator,
    state: &'a mut State,
    record: &'a mut RecordedRequest,
}

/// Maximum number of model passes in one request with hosted search.
const MAX_HOSTED_SEARCH_PASSES: usize = 10;

impl Exchange<'_> {
    fn generate_id(&mut self, prefix: &str) -> String {
        self.state.id_counter += 1;
        format!("{prefix}{:020}", self.state.id_counter)
    }

    fn record_prompt(&mut self, prompt: &Prompt, prompt_tokens: u64) {
        self.record.prompt = prompt.clone();
        self.record.prompt_tokens = prompt_tokens;
    }

    /// Records the input usage of the request.
    fn record_input_usage(&mut self, usage: TokenUsage) {
        self.record.cached_tokens = (usage.read + usage.written, usage.read);
        self.record.usage = usage;
    }

    /// Runs the model once and records its output tokens.
    fn run_model(&mut self, prompt: &Prompt) -> Vec<ModelOutput> {
        let outputs = (self.simulator.model)(prompt);
        for output in &outputs {
            self.record.usage.output += match output {
                ModelOutput::Text(text) => count_tokens(text),
                ModelOutput::Call { name, arguments, .. } => {
                    10 + count_tokens(name) + count_tokens(arguments)
                }
                ModelOutput::HostedSearch(query) => 10 + count_tokens(query),
                ModelOutput::ClientSearch(arguments) => 10 + count_tokens(&arguments.to_string()),
            };
        }
        self.record.outputs.extend(outputs.iter().cloned());
        outputs
    }

    fn check_tool_count(&self, count: usize, max_count: usize) -> ProviderResult<()> {
        require!(
            count <= max_count || !self.simulator.options.enforces_tool_limits,
            "Invalid 'tools': array too long. Expected at most {max_count}, got {count}."
        );
        Ok(())
    }
}

/// Checks that `name` has 1 to `max_length` characters, each alphanumeric or in `punctuation`.
fn check_name(field: &str, name: &str, punctuation: &str, max_length: usize) -> ProviderResult<()> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || punctuation.contains(character);
    require!(
        (1..=max_length).contains(&name.len()) && name.chars().all(is_allowed),
        "Invalid {field} '{name}': expected 1 to {max_length} of a-z, A-Z, 0-9 and {punctuation}"
    );
    Ok(())
}

fn check_unique<T: AsRef<str>>(
    field: &str,
    names: impl IntoIterator<Item = T>,
) -> ProviderResult<()> {
    let mut seen = HashSet::new();
    for name in names {
        let name = name.as_ref();
        require!(seen.insert(name.to_owned()), "{field} must be unique; '{name}' is repeated");
    }
    Ok(())
}

/// Parses `text` as JSON, or returns it as a JSON string if it is invalid.
fn parse_arguments(text: &str) -> Value {
    text.parse().unwrap_or_else(|_| text.into())
}

/// Parses the major and minor version after `family` in `model`. A date is not a minor version.
fn parse_model_version(model: &str, family: &str) -> Option<(u32, u32)> {
    let mut parts = model.split_once(family)?.1.split(['-', '.', '@', ':']);
    let major = parts.next()?.parse().ok().filter(|major| *major < 100)?;
    let minor = parts.next().and_then(|part| part.parse().ok()).filter(|minor| *minor < 100);
    Some((major, minor.unwrap_or(0)))
}
