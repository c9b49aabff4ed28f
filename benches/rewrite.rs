//! `ToolGateLayer::rewrite` compared with `serde_json`'s skip pass and its `Value` round trip.
//!
//! `[CATALOG=tools.json] cargo bench --bench rewrite`

#[allow(dead_code, reason = "criterion does the timing")]
#[path = "layer/fixture.rs"]
mod fixture;
#[path = "../tests/support/mod.rs"]
mod support;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use support::Endpoint;

fn rewrite(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for (endpoint, tools) in [Endpoint::Messages, Endpoint::Chat]
        .into_iter()
        .flat_map(|endpoint| [20, 200, 1000].map(|tools| (endpoint, tools)))
    {
        let client =
            runtime.block_on(fixture::build_client(endpoint, tools, 30_000, fixture::LATIN));
        let path = client.path();
        let body = client.build_request().into_body();
        let layer = fixture::build_layer();
        let mut group = criterion.benchmark_group(format!("{endpoint:?}, {tools} tools"));
        group.throughput(Throughput::Bytes(body.len() as u64));
        group.bench_function("skip pass", |bencher| bencher.iter(|| fixture::skip_pass(&body)));
        group.bench_function("Value round trip", |bencher| {
            bencher.iter(|| fixture::value_round_trip(&body))
        });
        group.bench_function("warm", |bencher| {
            bencher.iter(|| layer.rewrite(&path, None, body.clone()).unwrap().body())
        });
        group.bench_function("first sight", |bencher| {
            let rewrite = |layer: &mut tower_toolgate::ToolGateLayer| {
                layer.rewrite(&path, None, body.clone()).unwrap().body()
            };
            bencher.iter_batched_ref(fixture::build_layer, rewrite, BatchSize::PerIteration);
        });
    }
}

criterion_group!(benches, rewrite);
criterion_main!(benches);
