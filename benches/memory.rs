//! Peak heap usage of one request, including its body, on every API.
//!
//! `[CATALOG=tools.json] cargo bench --bench memory`

#[allow(dead_code, reason = "nothing is timed here")]
#[path = "layer/fixture.rs"]
mod fixture;
#[path = "../tests/support/mod.rs"]
mod support;

use peak_alloc::PeakAlloc;
use support::Endpoint;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!(
        "| Peak ÷ request size | Messages | Chat | Responses | Gemini | Converse |\n|---|---|---|---|---|---|"
    );
    for (tools, kilobytes) in [(1000, 2), (10_000, 2), (20, 3200), (20, 32_000)] {
        print!("| {tools} tools, {kilobytes} KB of history |");
        for endpoint in Endpoint::EACH_API {
            let client =
                fixture::build_client(endpoint, tools, kilobytes * 1000, fixture::LATIN).await;
            let request = client.build_request();
            let provider_response = fixture::build_response(&client, "Done.");
            let layer = fixture::build_layer();
            let size = request.body().len();
            let before = HEAP.current_usage();
            HEAP.reset_peak_usage();
            fixture::measure_exchange(&layer, &request, &provider_response).await;
            let peak = HEAP.peak_usage() - before + size;
            print!(" {:.2} ({:.1} MB) |", peak as f64 / size as f64, peak as f64 / 1e6);
        }
        println!();
    }
}
