//! The host's asynchronous authorizer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tower_toolgate::access::Verdict;
use tower_toolgate::{Approval, PendingCall, Policy};

use crate::harness::{Strategy::*, *};

/// Installs an authorizer that denies [`CREATE_ISSUE`], and returns the calls that it is asked about.
fn install_authorizer(fixture: &mut Fixture) -> Arc<Mutex<Vec<String>>> {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&asked);
    fixture.layer = fixture.layer.clone().with_authorizer(move |call: PendingCall| {
        log.lock().unwrap().push(format!("{} {}", call.tool(), call.arguments()));
        async move {
            tokio::task::yield_now().await;
            let is_denied = call.tool() == CREATE_ISSUE;
            Ok(if is_denied { Approval::Deny("Ask a maintainer.".into()) } else { Approval::Allow })
        }
    });
    asked
}

matrix_test!(
    #[cases(each_api, ALL_STRATEGIES)]
    async fn the_authorizer_sees_allowed_calls_and_can_only_deny(mut fixture: Fixture) {
        let asked = install_authorizer(&mut fixture);
        let arguments = r#"{"id":"7","title":"t"}"#;
        let prompt = format!(
            "sim: call_unloaded {DELETE_ISSUE} sim: call {CREATE_ISSUE} {arguments} sim: call {GET_ISSUE} {arguments}"
        );
        let turn = fixture.run_turn(&prompt).await;
        assert_eq!(turn.call_names(), [GET_ISSUE]);
        assert_eq!(
            *asked.lock().unwrap(),
            [CREATE_ISSUE, GET_ISSUE].map(|tool| format!("{tool} {arguments}"))
        );
        fixture.assert_tool_results_contain("Ask a maintainer.");
        let records = fixture.observer.calls.lock().unwrap();
        let denial = records.iter().find(|record| record.tool == CREATE_ISSUE).unwrap();
        assert_eq!((&denial.verdict, denial.released), (&Verdict::Authorizer, false));
    }
);

matrix_test!(
    #[cases(each_api, &[Eager])]
    async fn an_error_or_a_timeout_of_the_authorizer_denies(mut fixture: Fixture) {
        fixture.set_policy(Policy::allow_all());
        fixture.layer = fixture.layer.clone().with_authorizer(async |call: PendingCall| {
            if call.tool() == "Read" {
                std::future::pending::<()>().await;
            }
            Err("private detail".into())
        });
        fixture.update_settings(|settings| {
            settings.limits.authorizer_timeout = Duration::from_secs(1)
        });
        let turn = fixture.run_turn("sim: call Read sim: call Write").await;
        assert!(turn.calls().is_empty());
        fixture.assert_tool_results_contain("none was given in time");
        fixture.assert_tool_results_contain("the approval service failed");
        assert_never_sent(&fixture.simulator.requests(), "private detail");
    }
);

matrix_test!(
    #[cases([messages, chat, responses], &[Eager, Auto], streamed)]
    async fn a_stream_gets_keep_alives_and_no_call_while_approval_is_pending(mut fixture: Fixture) {
        fixture.layer = fixture.layer.clone().with_authorizer(async |_: PendingCall| {
            tokio::time::sleep(Duration::from_secs(125)).await;
            Ok(Approval::Allow)
        });
        let mut body = fixture.open_stream("sim: call Read").await.into_body();
        let mut chunk_times = Vec::new();
        let start = tokio::time::Instant::now();
        while let Some(frame) = http_body_util::BodyExt::frame(&mut body).await {
            let has_call = String::from_utf8_lossy(frame.unwrap().data_ref().unwrap())
                .contains("\"arguments\"");
            chunk_times.push((start.elapsed().as_secs(), has_call));
        }
        assert!(chunk_times.windows(2).all(|pair| pair[1].0 - pair[0].0 <= 10), "{chunk_times:?}");
        assert!(chunk_times.last().unwrap().0 >= 115, "{chunk_times:?}");
        assert!(
            chunk_times.iter().all(|(seconds, has_call)| *seconds >= 115 || !has_call),
            "{chunk_times:?}"
        );
        assert!(fixture.observer.calls.lock().unwrap()[0].released);
    }
);

#[test]
fn an_authorizer_closes_routes_that_cannot_be_inspected() {
    let layer = build_eager_layer(Policy::allow_all())
        .with_authorizer(async |_: PendingCall| Ok(Approval::Allow));
    post_json(&layer, "/v1/messages/batches", json!({})).assert_refused(403, "batch");
}
