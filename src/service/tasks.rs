//! The asynchronous work that an exchange waits for.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http_body_util::BodyExt;
use tokio::sync::Semaphore;

use super::hooks::{Approval, Authorizer, PendingCall};
use super::runtime::{run_blocking, with_timeout};
use crate::Body;
use crate::engine::{ApprovalDenial, CallDecision, ScriptJob, ScriptResult, ScriptRunner};

const MAX_CONCURRENT_SCRIPTS: usize = 8;
/// How long the end of a hidden round's body may follow its last event.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(20);

/// Asks `authorizer` about each of `calls` in order, and returns the first denial.
pub(super) async fn request_approval(
    authorizer: &dyn Authorizer,
    head: &Arc<Parts>,
    calls: Vec<CallDecision>,
    timeout: Duration,
) -> Option<ApprovalDenial> {
    for (call_index, CallDecision { tool, arguments, .. }) in calls.into_iter().enumerate() {
        let call = PendingCall { head: Arc::clone(head), tool, arguments };
        let message = match with_timeout(timeout, authorizer.authorize(call)).await {
            Some(Ok(Approval::Allow)) => continue,
            Some(Ok(Approval::Deny(message))) => message,
            Some(Err(error)) => {
                tracing::warn!(%error, "the authorizer failed; denying the call");
                "it needs approval, and the approval service failed.".to_owned()
            }
            None => {
                tracing::warn!(
                    ?timeout,
                    "the authorizer timed out (`limits.authorizer_timeout`); denying the call"
                );
                "it needs approval, and none was given in time.".to_owned()
            }
        };
        return Some(ApprovalDenial { call_index, message });
    }
    None
}

/// Runs `job` on a blocking thread, once fewer than [`MAX_CONCURRENT_SCRIPTS`] are running.
pub(super) async fn run_script(runner: ScriptRunner, job: Box<ScriptJob>) -> ScriptResult {
    static PERMITS: Semaphore = Semaphore::const_new(MAX_CONCURRENT_SCRIPTS);

    let permit = PERMITS.acquire().await;
    let run_job = move || {
        let result = runner.run_job(*job);
        drop(permit);
        result
    };
    run_blocking(run_job).await.unwrap_or_else(ScriptResult::runner_failure)
}

/// Reads the previous round's `body` to its end, so that its connection can be used again.
pub(super) async fn drain_body(mut body: Body) {
    let read_to_end = async { while let Some(Ok(_)) = body.frame().await {} };
    with_timeout(DRAIN_TIMEOUT, read_to_end).await;
}
