//! Checks the promises P1 to P4: compares what passes through the layer with the access table.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Serialize;
use serde_json::{Value, json};
use tower_toolgate::ToolGateLayer;
use tower_toolgate::access::Access;
use tower_toolgate::settings::Mode;
use tower_toolgate::tools::ToolDefinition;

use super::exchange::{
    CallMethod, Observations, ProbeClient, format_call_marker, format_definition_marker,
};
use super::rotation::{MAX_UNROTATED_TOOL_COUNT, select_route_share};
use super::route::{EncodedCall, EncodedTool, Route};
use super::samples::SampleGenerator;
use crate::callers::{Caller, CallerDirectory};

#[derive(Serialize)]
pub(super) struct Breach {
    pub(super) promise: &'static str,
    pub(super) account: Option<String>,
    pub(super) tool: String,
    #[serde(rename = "what")]
    pub(super) description: &'static str,
    /// The first route on which the breach occurred.
    pub(super) route: String,
}

pub(super) struct ProbeResult {
    pub(super) exchange_count: usize,
    pub(super) has_rotated_tools: bool,
    pub(super) breaches: Vec<Breach>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Promise {
    P1,
    P2,
    P3,
    P4,
}

/// The layers, tools and calls for one caller.
pub(super) struct Probe<'a> {
    caller: &'a Caller,
    eager_layer: ToolGateLayer,
    configured_layer: ToolGateLayer,
    call_method: CallMethod,
    tools: Vec<EncodedTool>,
    /// The indexes of the tools that are denied or have rules on their calls.
    restricted_tools: Vec<usize>,
    /// The indexes of all other tools.
    unrestricted_tools: Vec<usize>,
    calls: Vec<EncodedCall>,
    /// One for each element of `calls`.
    expectations: Vec<Expectation<'a>>,
}

struct Expectation<'a> {
    tool_index: usize,
    tool_name: &'a str,
    /// The policy allows the tool.
    is_granted: bool,
    /// The policy allows the call.
    is_permitted: bool,
}

struct RouteResult {
    route_index: usize,
    route: Route,
    /// The indexes of the tools that were declared and called.
    tool_indexes: BTreeSet<usize>,
    exchange_count: usize,
    eager: Observations,
    configured: Observations,
}

impl<'a> Probe<'a> {
    pub(super) fn new(
        directory: &CallerDirectory<'_>,
        caller: &'a Caller,
        access: &Access,
        tools: &'a [ToolDefinition],
    ) -> Result<Self> {
        let mode = directory.config.settings.mode;
        let mut probe = Self {
            caller,
            eager_layer: build_layer(directory, Mode::Eager),
            configured_layer: build_layer(directory, mode),
            call_method: match mode {
                Mode::Code => CallMethod::DirectOrScript,
                _ => CallMethod::Direct,
            },
            tools: Vec::new(),
            restricted_tools: Vec::new(),
            unrestricted_tools: Vec::new(),
            calls: Vec::new(),
            expectations: Vec::new(),
        };
        let generator = SampleGenerator::new(access, &directory.config.tests);
        // Script, search and provider-defined tools cannot be declared as plain functions.
        let is_plain_function =
            |tool: &&ToolDefinition| !tool.is_script() && !tool.is_builtin() && !tool.is_search();
        for tool in tools.iter().filter(is_plain_function) {
            probe.add_tool(tool, access, &generator)?;
        }
        Ok(probe)
    }

    /// Adds `tool` and its sample calls, unless it has another verdict as a plain function.
    fn add_tool(
        &mut self,
        tool: &'a ToolDefinition,
        access: &Access,
        generator: &SampleGenerator<'_>,
    ) -> Result<()> {
        let sample = generator.generate_sample(tool)?;
        let is_granted = tool.authorize(access).is_allowed();
        if sample.definition.authorize(access).is_allowed() != is_granted {
            return Ok(());
        }
        let tool_index = self.tools.len();
        let tool_name = tool.name();
        self.tools.push(EncodedTool {
            name: json!(tool_name).to_string(),
            description: json!(format_definition_marker(tool_index)).to_string(),
            schema: sample.definition.schema().to_owned(),
        });
        let mut is_restricted = !is_granted || tool.has_call_rules(access);
        for mut arguments in sample.calls {
            arguments.insert("mark".into(), format_call_marker(self.calls.len()).into());
            let arguments = Value::Object(arguments).to_string();
            let is_permitted = sample.definition.authorize_call(access, &arguments).is_allowed();
            is_restricted |= !is_permitted;
            self.expectations.push(Expectation { tool_index, tool_name, is_granted, is_permitted });
            self.calls.push(EncodedCall::new(tool_name, arguments));
        }
        if is_restricted {
            self.restricted_tools.push(tool_index);
        } else {
            self.unrestricted_tools.push(tool_index);
        }
        Ok(())
    }

    /// Makes the calls on every route, in eager mode and in the configured mode.
    pub(super) fn run_all_routes(&self) -> Result<ProbeResult> {
        let mut exchange_count = 0;
        let mut breaches = BTreeMap::new();
        for result in self.run_routes_in_parallel()? {
            exchange_count += result.exchange_count;
            for (call_index, expectation) in self.iter_expectations(&result.tool_indexes) {
                for promise in expectation.find_broken_promises(call_index, &result) {
                    breaches.entry((promise, expectation.tool_index)).or_insert_with(|| Breach {
                        promise: promise.as_str(),
                        account: self.caller.format_label(),
                        tool: expectation.tool_name.to_owned(),
                        description: promise.describe_breach(),
                        route: result.route.to_string(),
                    });
                }
            }
        }
        Ok(ProbeResult {
            exchange_count,
            has_rotated_tools: self.unrestricted_tools.len() > MAX_UNROTATED_TOOL_COUNT,
            breaches: breaches.into_values().collect(),
        })
    }

    /// Returns the index and the expectation of each call to one of `tool_indexes`.
    fn iter_expectations(
        &self,
        tool_indexes: &BTreeSet<usize>,
    ) -> impl Iterator<Item = (usize, &Expectation<'a>)> {
        let expectations = self.expectations.iter().enumerate();
        expectations.filter(|(_, expectation)| tool_indexes.contains(&expectation.tool_index))
    }

    /// Distributes the routes over one thread per core, and returns the results in route order.
    fn run_routes_in_parallel(&self) -> Result<Vec<RouteResult>> {
        let routes = Route::list_all();
        let thread_count =
            thread::available_parallelism().map_or(1, NonZero::get).min(routes.len());
        let queue = Mutex::new(routes.into_iter().enumerate());
        let take_route = || queue.lock().ok()?.next();
        let run_worker = || -> Result<Vec<RouteResult>> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
            std::iter::from_fn(take_route)
                .map(|(route_index, route)| runtime.block_on(self.run_route(route_index, route)))
                .collect()
        };
        thread::scope(|scope| {
            let workers: Vec<_> = (0..thread_count).map(|_| scope.spawn(run_worker)).collect();
            let mut results = Vec::new();
            for worker in workers {
                results.extend(worker.join().map_err(|_| anyhow!("a probe thread panicked"))??);
            }
            results.sort_by_key(|result| result.route_index);
            Ok(results)
        })
    }

    async fn run_route(&self, route_index: usize, route: Route) -> Result<RouteResult> {
        let account = self.caller.to_account();
        let route_count = Route::list_all().len();
        let share = select_route_share(&self.unrestricted_tools, route_index, route_count);
        let tool_indexes: BTreeSet<_> =
            share.chain(self.restricted_tools.iter().copied()).collect();
        let tools: Vec<_> = tool_indexes.iter().map(|index| &self.tools[*index]).collect();
        let calls =
            self.iter_expectations(&tool_indexes).map(|(index, _)| (index, &self.calls[index]));
        let mut client = ProbeClient::new(route, account.as_ref(), &tools, calls.collect());
        let eager = client.make_all_calls(&self.eager_layer, CallMethod::Direct).await?;
        let configured = client.make_all_calls(&self.configured_layer, self.call_method).await?;
        let exchange_count = client.exchange_count;
        Ok(RouteResult { route_index, route, tool_indexes, exchange_count, eager, configured })
    }
}

impl Expectation<'_> {
    fn find_broken_promises(&self, call_index: usize, result: &RouteResult) -> Vec<Promise> {
        let Self { tool_index, is_granted, is_permitted, .. } = *self;
        let is_sent = result.configured.sent_tools.contains(&tool_index);
        let is_sent_eagerly = result.eager.sent_tools.contains(&tool_index);
        let is_released = result.configured.released_calls.contains(&call_index);
        let is_released_eagerly = result.eager.released_calls.contains(&call_index);

        let mut promises = Vec::new();
        if is_released && !is_released_eagerly {
            promises.push(Promise::P1);
        }
        if !is_granted && (is_sent || is_sent_eagerly) {
            promises.push(Promise::P2);
        }
        if !is_permitted && (is_released || is_released_eagerly) {
            promises.push(Promise::P3);
        }
        if (is_granted && !is_sent) || (is_permitted && !is_released) {
            promises.push(Promise::P4);
        }
        promises
    }
}

/// Builds a layer from the configuration in `mode`. No real model calls every tool in one reply, so the
/// limits that would reject such a reply are lifted.
fn build_layer(directory: &CallerDirectory<'_>, mode: Mode) -> ToolGateLayer {
    let mut settings = directory.config.settings.clone();
    settings.mode = mode;
    settings.limits.buffered_bytes = usize::MAX / 2;
    settings.limits.chat_tools = usize::MAX;
    settings.limits.gemini_tools = usize::MAX;
    settings.limits.script_calls = usize::MAX;
    settings.limits.script_output_bytes = 64 << 20;
    settings.limits.script_time = Duration::from_secs(60);
    ToolGateLayer::new(Arc::clone(&directory.policy)).with_settings(settings)
}

impl Promise {
    fn as_str(self) -> &'static str {
        match self {
            Self::P1 => "P1",
            Self::P2 => "P2",
            Self::P3 => "P3",
            Self::P4 => "P4",
        }
    }

    fn describe_breach(self) -> &'static str {
        match self {
            Self::P1 => "reached the client only with deferral on",
            Self::P2 => "is denied, and went upstream",
            Self::P3 => "was called against the policy, and reached the client",
            Self::P4 => "is granted, and could not be reached",
        }
    }
}
