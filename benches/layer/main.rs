//! In-process overhead of the layer on every API, as ratios to `serde_json` on the same bytes.
//!
//! `[CATALOG=tools.json] cargo bench --features cli --bench layer [-- WORD]` prints the rows whose
//! label has that word.

#[cfg(feature = "agent-rules")]
mod features;
mod fixture;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use fixture::{
    LATIN, NON_LATIN, SAMPLE_COUNT, build_client, build_layer, build_next_requests, build_response,
    measure_exchange, measure_minimum, measure_time, measure_warm, skip_pass, value_round_trip,
};
use serde_json::Value;
use support::{Client, Endpoint, Simulator, framing};
use tower::Layer;
use tower_toolgate::access::ArgumentRule;
use tower_toolgate::settings::{Delivery, Mode, Search};
use tower_toolgate::{Account, Grants, Policy, Settings, ToolGateLayer};

const KB: usize = 1000;
type TimingPair = (Duration, Duration);

#[derive(Clone, Copy, PartialEq)]
enum CacheState {
    Warm,
    Cold,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!(
        "| Case | Messages | Chat | Responses | Gemini | Converse |\n|---|---|---|---|---|---|"
    );
    for (count, bytes) in [(20, 30), (200, 30), (1000, 30), (200, 600)] {
        print_row(&format!("Warm, {count} tools, {bytes} KB ÷ skip"), async |endpoint| {
            measure_warm_request(endpoint, count, bytes, &build_layer()).await
        })
        .await;
    }
    print_row("Warm, 200 tools, 50 journalled turns ÷ skip", async |endpoint| {
        measure_journalled(endpoint, 50).await
    })
    .await;
    for count in [200, 1000] {
        print_row(&format!("Warm, {count} tools ÷ Value"), async |endpoint| {
            measure_against_value(endpoint, count, CacheState::Warm).await
        })
        .await;
        print_row(&format!("First sight, {count} tools ÷ Value"), async |endpoint| {
            measure_against_value(endpoint, count, CacheState::Cold).await
        })
        .await;
    }
    print_row("Reply events, one a chunk ÷ Value", async |endpoint| {
        measure_stream(endpoint, None).await
    })
    .await;
    print_row("Reply events, 16 KB chunks ÷ Value", async |endpoint| {
        measure_stream(endpoint, Some(16 * KB)).await
    })
    .await;
    print_row("First search, one changed tool ÷ new index", measure_reindex).await;
    print_scaling_rows().await;
    print_variant_rows().await;
    #[cfg(feature = "agent-rules")]
    features::print_feature_rows().await;
}

async fn print_row(label: &str, measure: impl AsyncFn(Endpoint) -> TimingPair) {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    if filter.is_some_and(|word| !label.contains(&word)) {
        return;
    }
    print!("| {label} |");
    for endpoint in Endpoint::EACH_API {
        let (measured, baseline) = measure(endpoint).await;
        print!(" {:.2} ({} µs) |", measured.div_duration_f64(baseline), measured.as_micros());
    }
    println!();
}

async fn measure_warm_request(
    endpoint: Endpoint,
    count: usize,
    kilobytes: usize,
    layer: &ToolGateLayer,
) -> TimingPair {
    let client = build_client(endpoint, count, kilobytes * KB, LATIN).await;
    measure_warm(layer, &client, &build_next_requests(&client)).await
}

/// Each turn searches for a tool and calls it.
async fn measure_journalled(endpoint: Endpoint, turns: usize) -> TimingPair {
    let layer = build_layer();
    let mut client = build_client(endpoint, 200, 30 * KB, LATIN).await;
    let gateway = layer.layer(Simulator::new());
    let is_callable = |tool: &&support::Tool| {
        !tool.name.contains("delete") && tool.schema.get("required").is_none()
    };
    let names: Vec<_> =
        client.tools.iter().skip(5).filter(is_callable).map(|tool| tool.name.clone()).collect();
    for name in names.iter().cycle().take(turns) {
        client
            .run_turn(&gateway, &format!("sim: search select:{name} sim: call {name} {{}}"))
            .await
            .unwrap();
    }
    measure_warm(&layer, &client, &build_next_requests(&client)).await
}

async fn measure_against_value(endpoint: Endpoint, count: usize, cache: CacheState) -> TimingPair {
    let client = build_client(endpoint, count, 30 * KB, LATIN).await;
    let mut layer = build_layer();
    let requests = build_next_requests(&client);
    let provider_response = build_response(&client, "Done.");
    measure_minimum(SAMPLE_COUNT, async |round| {
        if cache == CacheState::Cold {
            layer = build_layer();
        }
        (
            measure_exchange(&layer, &requests[round], &provider_response).await.request_path,
            measure_time(|| value_round_trip(requests[round].body())),
        )
    })
    .await
}

/// Compares streaming a long text reply with parsing only the JSON of its events.
async fn measure_stream(endpoint: Endpoint, chunk: Option<usize>) -> TimingPair {
    let layer = build_layer();
    let mut client = build_client(endpoint, 20, 0, LATIN).await;
    client.stream = true;
    let mut provider_response = build_response(&client, "§§§");
    let index = provider_response
        .chunks
        .iter()
        .position(|chunk| String::from_utf8_lossy(chunk).contains('§'))
        .unwrap();
    let frame = support::client::decode_frames(endpoint, &provider_response.chunks[index])
        .unwrap()
        .remove(0);
    let words =
        LATIN.split_inclusive(' ').cycle().take(4000).zip(10..).map(|(word, number): (_, u64)| {
            let mut data: Value =
                serde_json::from_str(&frame.data.replace("\"§\"", &Value::from(word).to_string()))
                    .unwrap();
            if let Some(sequence_number) = data.get_mut("sequence_number") {
                *sequence_number = number.into();
            }
            match endpoint {
                Endpoint::Converse => framing::encode_aws_event(&frame.name, &data),
                _ if frame.name.is_empty() => framing::encode_sse_data(&data),
                _ => framing::encode_sse_event(&data),
            }
        });
    provider_response.chunks.splice(index..=index, words);
    let raw = provider_response.chunks.concat();
    let frames = support::client::decode_frames(endpoint, &raw).unwrap();
    assert!(frames.len() > 1000);
    if let Some(size) = chunk {
        provider_response.chunks = raw.chunks(size).map(Bytes::copy_from_slice).collect();
    }
    let request = client.build_request();
    measure_minimum(SAMPLE_COUNT, async |_| {
        let timing = measure_exchange(&layer, &request, &provider_response).await;
        assert!(timing.received_bytes > raw.len() / 2);
        (
            timing.response_path,
            measure_time(|| {
                frames
                    .iter()
                    .filter(|frame| serde_json::from_str::<Value>(&frame.data).is_ok())
                    .count()
            }),
        )
    })
    .await
}

/// Compares a search after one tool has changed with a search that builds a new index.
async fn measure_reindex(endpoint: Endpoint) -> TimingPair {
    let mut client = build_client(endpoint, 1000, 0, LATIN).await;
    client.model = endpoint.legacy_model().into();
    client.add_user_message("sim: search create issue");
    let search = async |layer: &ToolGateLayer, client: &Client| {
        let gateway = layer.layer(Simulator::new());
        let mut client = client.clone();
        let request = client.build_request();
        let start = std::time::Instant::now();
        let response = support::client::Transport::round_trip(gateway, request).await.unwrap();
        let elapsed = start.elapsed();
        client.add_reply(&client.parse_response(&response).unwrap());
        elapsed
    };
    measure_minimum(5, async |round| {
        let layer = build_layer();
        let new_index_time = search(&layer, &client).await;
        client.tools[500].description += &format!(" Revision {round}.");
        (search(&layer, &client).await, new_index_time)
    })
    .await
}

/// Prints the time ratio between an input and one that is ten times smaller.
async fn print_scaling_rows() {
    let measure_cold = async |endpoint, count, kilobytes, policy: &Policy| {
        let client = build_client(endpoint, count, kilobytes * KB, LATIN).await;
        let request = client.build_request();
        let provider_response = build_response(&client, "Done.");
        let measure_once = async |_| {
            (
                measure_exchange(&ToolGateLayer::new(policy.clone()), &request, &provider_response)
                    .await
                    .request_path,
                Duration::ZERO,
            )
        };
        measure_minimum(9, measure_once).await.0
    };
    let rules =
        |count| Policy::allow_all().deny((0..count).map(|number| format!("*_purge{number}_*")));
    let one_rule = &rules(1);
    print_row("Scale, first sight, 10,000 ÷ 1,000 tools", async |endpoint| {
        (
            measure_cold(endpoint, 10_000, 2, one_rule).await,
            measure_cold(endpoint, 1000, 2, one_rule).await,
        )
    })
    .await;
    print_row("Scale, first sight, 6 ÷ 0.6 MB of history", async |endpoint| {
        (
            measure_cold(endpoint, 20, 6000, one_rule).await,
            measure_cold(endpoint, 20, 600, one_rule).await,
        )
    })
    .await;
    print_row("Scale, first sight, 1,000 ÷ 100 rules", async |endpoint| {
        (
            measure_cold(endpoint, 200, 2, &rules(1000)).await,
            measure_cold(endpoint, 200, 2, &rules(100)).await,
        )
    })
    .await;
    print_row("Scale, warm, 10,000 ÷ 1,000 tools", async |endpoint| {
        (
            measure_warm_request(endpoint, 10_000, 2, &build_layer()).await.0,
            measure_warm_request(endpoint, 1000, 2, &build_layer()).await.0,
        )
    })
    .await;
    print_row("Scale, warm, 6 ÷ 0.6 MB of history", async |endpoint| {
        (
            measure_warm_request(endpoint, 20, 6000, &build_layer()).await.0,
            measure_warm_request(endpoint, 20, 600, &build_layer()).await.0,
        )
    })
    .await;
    print_row("Scale, warm, 100 ÷ 10 journalled turns", async |endpoint| {
        (measure_journalled(endpoint, 100).await.0, measure_journalled(endpoint, 10).await.0)
    })
    .await;
}

/// Prints rows for other settings and inputs, with 200 tools.
async fn print_variant_rows() {
    let build_settings =
        |delivery| Settings { search: Search::Gateway, delivery, ..Settings::default() };
    let mut eager = Settings { mode: Mode::Eager, ..Settings::default() };
    eager.limits.chat_tools = 1000;
    for (name, settings) in [
        ("eager", eager),
        ("gateway search", build_settings(Delivery::Auto)),
        ("inline", build_settings(Delivery::Inline)),
        ("code mode", Settings { mode: Mode::Code, ..Settings::default() }),
    ] {
        print_row(&format!("Wide, {name} ÷ skip"), async |endpoint| {
            measure_warm_request(endpoint, 200, 30, &build_layer().with_settings(settings.clone()))
                .await
        })
        .await;
    }
    print_row("Wide, 1,000 accounts, 100 argument rules ÷ skip", measure_accounts).await;
    print_row("Wide, non-Latin history of 600 KB ÷ skip", async |endpoint| {
        let client = build_client(endpoint, 200, 600 * KB, NON_LATIN).await;
        measure_warm(&build_layer(), &client, &build_next_requests(&client)).await
    })
    .await;
    print_row("Wide, 3 MB of Base64 in the history ÷ skip", async |endpoint| {
        let mut client = build_client(endpoint, 200, 30 * KB, LATIN).await;
        for _ in 0..3 {
            client.add_user_message(
                &BASE64_STANDARD.encode(Vec::from_iter((0..750 * KB).map(|_| fastrand::u8(..)))),
            );
        }
        measure_warm(&build_layer(), &client, &build_next_requests(&client)).await
    })
    .await;
    print_row("Wide, pretty-printed, keys sorted ÷ skip", async |endpoint| {
        let client = build_client(endpoint, 200, 30 * KB, LATIN).await;
        let format_pretty = |body: Bytes| {
            serde_json::to_vec_pretty(&serde_json::from_slice::<Value>(&body).unwrap())
                .unwrap()
                .into()
        };
        measure_warm(
            &build_layer(),
            &client,
            &Vec::from_iter(
                build_next_requests(&client).into_iter().map(|request| request.map(format_pretty)),
            ),
        )
        .await
    })
    .await;
    print_row("Wide, tools first, one changed each request ÷ skip", async |endpoint| {
        let mut client = build_client(endpoint, 200, 30 * KB, LATIN).await;
        let build_changed_request = |round: usize| {
            client.tools[5 + round * 6].description += " Revised.";
            client.build_request()
        };
        let requests = Vec::from_iter((0..SAMPLE_COUNT).map(build_changed_request));
        measure_warm(&build_layer(), &client, &requests).await
    })
    .await;
}

async fn measure_accounts(endpoint: Endpoint) -> TimingPair {
    let build_rule =
        |number| ArgumentRule::under(&format!("tool{number}"), "/path", "/srv").unwrap();
    let policy = (0..100).map(build_rule).fold(Policy::allow_all(), Policy::argument_rule);
    let add_account = |policy: Policy, number| {
        policy.account(format!("team{number}"), Grants::all().deny([format!("*_purge{number}")]))
    };
    let layer = ToolGateLayer::new((0..1000).fold(policy, add_account));
    let client = build_client(endpoint, 200, 30 * KB, LATIN).await;
    let mut request = client.build_request();
    let provider_response = build_response(&client, "Done.");
    // Averages over all accounts, so that cache misses are included.
    measure_minimum(3, async |_| {
        let mut sums = (Duration::ZERO, Duration::ZERO);
        for number in 0..1000 {
            request.extensions_mut().insert(Account::new(format!("team{number}")));
            sums = (
                sums.0 + measure_exchange(&layer, &request, &provider_response).await.request_path,
                sums.1 + measure_time(|| skip_pass(request.body())),
            );
        }
        (sums.0 / 1000, sums.1 / 1000)
    })
    .await
}
