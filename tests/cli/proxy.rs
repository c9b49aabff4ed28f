//! Deferral, enforcement and the journal through `serve`.

use crate::harness::*;
use crate::support::Endpoint;

#[tokio::test]
async fn serve_defers_searches_and_enforces_on_every_api() {
    let (provider, upstream) = start_simulator().await;
    let gateway = TestDirectory::new().start_gateway(&(upstream + DENY), "").await;
    for (endpoint, stream) in
        Endpoint::ALL.into_iter().flat_map(|endpoint| [(endpoint, false), (endpoint, true)])
    {
        let mut client = create_client(endpoint);
        client.stream = stream;
        client.system = format!("{endpoint:?} {stream}");
        let turn = client
            .run_turn(
                &gateway.base_url(),
                &(format_call(GET_ISSUE) + " " + &format_unloaded_call(DELETE_ISSUE)),
            )
            .await
            .unwrap();
        assert_eq!(turn.call_names(), [GET_ISSUE], "{endpoint:?} {stream}");
        let requests = provider.take_requests();
        assert!(!requests[0].prompt.is_visible(GET_ISSUE) && requests[0].prompt.is_visible("Read"));
        assert!(requests.iter().all(|request| request.rejection.is_none()
            && request.prompt.find_tool(DELETE_ISSUE).is_none()));
    }
}

#[tokio::test]
async fn the_default_journal_survives_sigkill_and_is_shared_between_processes() {
    let (provider, upstream) = start_simulator().await;
    let directory = TestDirectory::new();
    let first = directory.start_gateway(&upstream, "").await;
    let second = directory.start_gateway(&upstream, "").await;
    let mut client = create_streaming_client(Endpoint::Messages);
    client.run_turn(&first.base_url(), &format_call(GET_ISSUE)).await.unwrap();
    drop(first);
    for gateway in [second, directory.start_gateway(&upstream, "").await] {
        let previous_request = provider.last_request();
        client.run_turn(&gateway.base_url(), "sim: say hello").await.unwrap();
        assert!(
            provider.last_request().prompt.history.starts_with(&previous_request.prompt.history)
        );
        assert!(provider.last_request().text().contains("Loaded: "));
    }
}

#[tokio::test]
async fn an_invalid_journal_file_is_preserved_and_the_fallback_is_reported() {
    let (_, upstream) = start_simulator().await;
    let directory = TestDirectory::new();
    directory.write("journal", "not a journal at all");
    let gateway =
        directory.start_gateway(&(upstream + "[store]\nurl = \"file:journal\""), "").await;
    assert_contains(&gateway.read_log(), &["is not a journal", "in memory"]);
    assert_eq!(gateway.get_metric("toolgate_store_fallback").await, 1.0);
    let turn = create_client(Endpoint::Chat)
        .run_turn(&gateway.base_url(), &format_call(GET_ISSUE))
        .await
        .unwrap();
    assert_eq!(turn.call_names(), [GET_ISSUE]);
    assert_eq!(directory.read("journal"), "not a journal at all");
}

#[tokio::test]
async fn a_dry_run_forwards_unchanged_and_records_its_verdicts() {
    let (provider, upstream) = start_simulator().await;
    let gateway = TestDirectory::new().start_gateway(&(upstream + DENY), "--dry-run").await;
    let mut client = create_streaming_client(Endpoint::Chat);
    client.add_user_message(&format_unloaded_call(DELETE_ISSUE));
    let response = gateway.send(client.build_request()).await;
    assert_eq!(&provider.last_request().body, client.build_request().body());
    assert_eq!(response.body(), &provider.last_request().response_body);
    assert_eq!(gateway.get_metric(r#"toolgate_tools_total{fate="denied"}"#).await, 8.0);
    assert_eq!(gateway.get_metric(r#"toolgate_tools_total{fate="deferred"}"#).await, 32.0);
    assert_eq!(gateway.get_metric(r#"toolgate_calls_total{verdict="denied"}"#).await, 1.0);
}
