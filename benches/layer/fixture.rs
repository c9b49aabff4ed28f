//! Request builders, a mock upstream and timing functions for the benchmarks.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde::de::IgnoredAny;
use serde_json::Value;
use tower::{Layer, ServiceExt, service_fn};
use tower_toolgate::{Body, Policy, ToolGateLayer};

use crate::support::{
    Client, Endpoint, HistoryMode, ModelOutput, ProviderResponse, Simulator, Tool, catalog,
};

/// Number of samples for each side of a comparison.
pub const SAMPLE_COUNT: usize = 31;

pub const LATIN: &str = "The build fails on line 40 of \"main.rs\", where the parser is set up.\n";
pub const NON_LATIN: &str = "構文解析器を設定する四十行目でビルドが失敗します。Сборка падает.\n";

/// Returns a layer with default settings, one deny rule and the in-memory journal.
pub fn build_layer() -> ToolGateLayer {
    ToolGateLayer::new(Policy::allow_all().deny(["*_delete_*"]))
}

/// Returns the core tools and `count` more, read from the file in `CATALOG` or generated.
pub fn load_tools(count: usize) -> Vec<Tool> {
    static FILE: LazyLock<Option<Vec<Tool>>> = LazyLock::new(|| {
        let text = std::fs::read_to_string(std::env::var_os("CATALOG")?).unwrap();
        Some(catalog::parse(&text).unwrap())
    });
    let Some(file) = &*FILE else {
        return catalog::with_core(count);
    };
    let numbered =
        file.iter().cycle().take(count).enumerate().map(|(index, tool)| match index / file.len() {
            0 => tool.clone(),
            cycle => Tool { name: format!("{}{cycle}", tool.name), ..tool.clone() },
        });
    catalog::core_tools().into_iter().chain(numbered).collect()
}

/// Returns a client whose history has about `bytes` of repeated `line`, in messages of 1 KB.
pub async fn build_client(endpoint: Endpoint, count: usize, bytes: usize, line: &str) -> Client {
    let text = line.repeat(1000 / line.len());
    let mut client = Client::new(endpoint, false, Vec::new());
    client.model = endpoint.legacy_model().into();
    let reply_text = text.clone();
    let provider = Simulator::with_model(move |_| vec![ModelOutput::text(&reply_text)]);
    client.behavior.history_mode = HistoryMode::ItemsWithoutIds;
    client.run_turn(&provider, &text).await.unwrap();
    client.behavior.history_mode = HistoryMode::Items;
    let turn = std::mem::take(&mut client.history);
    for number in 0..bytes / 2000 {
        let add_number = |item: &Value| {
            item.to_string().replacen(
                line.split(['"', '\n']).next().unwrap(),
                &format!("{number} "),
                1,
            )
        };
        client.history.extend(
            turn.iter().map(|item| serde_json::from_str::<Value>(&add_number(item)).unwrap()),
        );
    }
    client.add_user_message("Go on.");
    client.tools = load_tools(count);
    client.model = endpoint.newest_model().into();
    client
}

/// Returns the client's request, followed by variants whose last turn differs and so misses every
/// cache.
pub fn build_next_requests(client: &Client) -> Vec<Request<Bytes>> {
    let mut client = client.clone();
    client.behavior.reorder_keys = false;
    let before = client.build_request();
    client.add_user_message("Then look at number @@@@.");
    client.add_user_message(&LATIN.repeat(4));
    let request = client.build_request();
    let text = std::str::from_utf8(request.body()).unwrap();
    let build_variant = |number| {
        Request::from_parts(
            request.clone().into_parts().0,
            text.replace("@@@@", &format!("{number:04}")).into(),
        )
    };
    [before].into_iter().chain((1..SAMPLE_COUNT).map(build_variant)).collect()
}

pub struct ExchangeTiming {
    /// From the start of the call until the upstream receives the request.
    pub request_path: Duration,
    /// From then until the client has read the response body.
    pub response_path: Duration,
    pub received_bytes: usize,
}

/// Sends `request` through `layer` to a mock upstream that returns `provider_response`.
pub async fn measure_exchange(
    layer: &ToolGateLayer,
    request: &Request<Bytes>,
    provider_response: &ProviderResponse,
) -> ExchangeTiming {
    let request_time = Arc::new(OnceLock::new());
    let upstream_request_time = Arc::clone(&request_time);
    let upstream_response = Arc::new(Mutex::new(Some(Response::from(provider_response.clone()))));
    let service = layer.layer(service_fn(move |request: Request<Body>| {
        upstream_request_time.set(Instant::now()).unwrap();
        black_box(request);
        std::future::ready(Ok::<_, Infallible>(upstream_response.lock().unwrap().take().unwrap()))
    }));
    let request = request.clone().map(Full::new);
    let start = Instant::now();
    let response = service.oneshot(request).await.unwrap();
    let (head, mut body) = response.into_parts();
    let mut received = 0;
    while let Some(frame) = body.frame().await {
        received += frame.unwrap().into_data().unwrap().len();
    }
    let end = Instant::now();
    let request_time = *request_time.get().unwrap();
    assert!(head.status.is_success(), "{head:?}");
    ExchangeTiming {
        request_path: request_time - start,
        response_path: end - request_time,
        received_bytes: received,
    }
}

/// Returns the simulator's response with `text` for the client's endpoint.
pub fn build_response(client: &Client, text: &str) -> ProviderResponse {
    build_response_with(client, ModelOutput::text(text))
}

pub fn build_response_with(client: &Client, output: ModelOutput) -> ProviderResponse {
    let mut empty_client = Client::new(client.endpoint, client.stream, Vec::new());
    empty_client.model = client.endpoint.legacy_model().into();
    empty_client.add_user_message("Hello.");
    let request = empty_client.build_request();
    let mut response = Simulator::with_model(move |_| vec![output.clone()]).handle(
        &empty_client.path(),
        request.headers(),
        request.body().clone(),
    );
    // Without the echoed search tool, the layer would conclude that the server has none, and retry.
    if client.endpoint == Endpoint::Responses {
        for chunk in &mut response.chunks {
            let text = String::from_utf8_lossy(chunk);
            *chunk = text.replace(r#""tools":[]"#, r#""tools":[{"type":"tool_search"}]"#).into();
        }
    }
    response
}

pub fn measure_time<T>(operation: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    black_box(operation());
    start.elapsed()
}

pub fn skip_pass(body: &[u8]) -> IgnoredAny {
    serde_json::from_slice(black_box(body)).unwrap()
}

pub fn value_round_trip(body: &[u8]) -> Vec<u8> {
    let text = serde_json::to_vec(&serde_json::from_slice::<Value>(black_box(body)).unwrap());
    // glibc consolidates freed chunks on the next large allocation. Trigger that here so that it is
    // not attributed to the layer.
    black_box(Vec::<u8>::with_capacity(4096));
    text.unwrap()
}

/// Alternates between both sides and returns the minimum time of each, which removes noise from
/// other processes.
pub async fn measure_minimum(
    rounds: usize,
    mut measure_pair: impl AsyncFnMut(usize) -> (Duration, Duration),
) -> (Duration, Duration) {
    let mut minimum = (Duration::MAX, Duration::MAX);
    for round in 0..rounds {
        let (measured, baseline) = measure_pair(round).await;
        minimum = (minimum.0.min(measured), minimum.1.min(baseline));
    }
    minimum
}

/// Returns the minimum time of the warm request path, and of the skip pass over the same bodies.
pub async fn measure_warm(
    layer: &ToolGateLayer,
    client: &Client,
    requests: &[Request<Bytes>],
) -> (Duration, Duration) {
    let provider_response = build_response(client, "Done.");
    measure_minimum(requests.len(), async |round| {
        let request = &requests[round];
        (
            measure_exchange(layer, request, &provider_response).await.request_path,
            measure_time(|| skip_pass(request.body())),
        )
    })
    .await
}
