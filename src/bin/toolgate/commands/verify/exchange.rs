//! Sends requests through the layer to a mock provider, and records what reaches each side.
//!
//! Each definition and each call contains a numbered marker. Markers are searched for in the raw
//! bytes, so the result does not depend on any parser.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, mpsc};

use anyhow::{Result, anyhow};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use serde_json::json;
use tower::{Layer, ServiceExt};
use tower_toolgate::{Account, Body, ToolGateLayer};

use super::route::{EncodedCall, EncodedTool, Route, join_array};

const DEFINITION_MARKER: &str = "toolgate-definition-";
const CALL_MARKER: &str = "toolgate-call-";

/// A client that declares the same tools in each request on one route.
pub(super) struct ProbeClient<'a> {
    route: Route,
    account: Option<&'a Account>,
    tools_json: String,
    /// Each call with the index in its marker.
    calls: Vec<(usize, &'a EncodedCall)>,
    pub(super) exchange_count: usize,
}

/// How the model calls a deferred tool.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallMethod {
    Direct,
    /// Directly, and then from a script if that did not reach the client.
    DirectOrScript,
}

/// The markers that were found.
#[derive(Default)]
pub(super) struct Observations {
    /// The indexes of the definitions that the provider received.
    pub(super) sent_tools: HashSet<usize>,
    /// The indexes of the calls that the client received.
    pub(super) released_calls: HashSet<usize>,
}

pub(super) fn format_definition_marker(tool_index: usize) -> String {
    format!("{DEFINITION_MARKER}{tool_index}.")
}

pub(super) fn format_call_marker(call_index: usize) -> String {
    format!("{CALL_MARKER}{call_index}.")
}

impl<'a> ProbeClient<'a> {
    pub(super) fn new(
        route: Route,
        account: Option<&'a Account>,
        tools: &[&EncodedTool],
        calls: Vec<(usize, &'a EncodedCall)>,
    ) -> Self {
        let tools_json = route.encode_tools(tools);
        Self { route, account, tools_json, calls, exchange_count: 0 }
    }

    /// Makes every call before its tool is loaded, and again in the next round if there is one.
    /// A released call ends the reply, so the withheld calls then get a conversation of their own.
    pub(super) async fn make_all_calls(
        &mut self,
        layer: &ToolGateLayer,
        method: CallMethod,
    ) -> Result<Observations> {
        let mut observations = Observations::default();
        let all_calls: Vec<&EncodedCall> = self.calls.iter().map(|(_, call)| *call).collect();
        self.run_exchange(layer, &[&all_calls, &all_calls], &mut observations).await?;

        let withheld_calls: Vec<&EncodedCall> = (self.calls.iter())
            .filter(|(index, _)| !observations.released_calls.contains(index))
            .map(|(_, call)| *call)
            .collect();
        self.run_exchange(layer, &[&withheld_calls, &withheld_calls], &mut observations).await?;

        if method == CallMethod::DirectOrScript {
            let list_tools = build_script_call("text(JSON.stringify(ALL_TOOLS))");
            let pairs =
                withheld_calls.iter().map(|call| format!("[{},{}]", call.name, call.arguments));
            let call_tools = build_script_call(&format!(
                "await Promise.allSettled({}.map(async ([name, input]) => tools[name](input)))",
                join_array(pairs)
            ));
            self.run_exchange(layer, &[&[&list_tools], &[&call_tools]], &mut observations).await?;
        }
        Ok(observations)
    }

    /// Sends one request. The model makes the calls of `rounds[n]` in round `n`, and then none.
    async fn run_exchange(
        &mut self,
        layer: &ToolGateLayer,
        rounds: &[&[&EncodedCall]],
        observations: &mut Observations,
    ) -> Result<()> {
        let route = self.route;
        let replies: Vec<_> = rounds
            .iter()
            .enumerate()
            .map(|(round, calls)| route.encode_reply(round, calls))
            .collect();
        let replies = Arc::new(Mutex::new(replies.into_iter()));
        let (marker_sender, marker_receiver) = mpsc::channel();
        let provider = tower::service_fn(move |request: Request<Body>| {
            let marker_sender = marker_sender.clone();
            let next_reply = replies.lock().ok().and_then(|mut replies| replies.next());
            let reply = next_reply.unwrap_or_else(|| route.encode_reply(0, &[]));
            async move {
                let body = request.into_body().collect().await.unwrap_or_default().to_bytes();
                _ = marker_sender.send(find_markers(&body, DEFINITION_MARKER));
                let mut response = Response::new(Body::from(reply.body));
                let content_type = HeaderValue::from_static(reply.content_type);
                response.headers_mut().insert(CONTENT_TYPE, content_type);
                Ok::<_, Infallible>(response)
            }
        });

        // A unique prompt starts a new conversation in the journal.
        self.exchange_count += 1;
        let prompt = format!("Exchange {} on {route}.", self.exchange_count);
        let body = Body::from(route.encode_request(&prompt, &self.tools_json));
        let mut request = Request::post(route.build_path()).body(body)?;
        if let Some(account) = self.account {
            request.extensions_mut().insert(account.clone());
        }
        let response = layer.layer(provider).oneshot(request).await?;
        let reply = response.into_body().collect().await.map_err(|error| anyhow!(error))?;

        observations.released_calls.extend(find_markers(&reply.to_bytes(), CALL_MARKER));
        observations.sent_tools.extend(marker_receiver.try_iter().flatten());
        Ok(())
    }
}

fn build_script_call(code: &str) -> EncodedCall {
    EncodedCall::new("ToolScript", json!({"code": code}).to_string())
}

/// Returns the number that follows each occurrence of `prefix` in `bytes`.
fn find_markers(bytes: &[u8], prefix: &str) -> Vec<usize> {
    let parse_number = |offset: usize| {
        let rest = bytes.get(offset + prefix.len()..)?;
        let digits = rest.get(..memchr::memchr(b'.', rest)?)?;
        str::from_utf8(digits).ok()?.parse().ok()
    };
    memchr::memmem::find_iter(bytes, prefix).filter_map(parse_number).collect()
}
