//! Parses a request and plans its exchange: on the async worker if that is quick, and otherwise on
//! a blocking thread.

use super::guard::RequestGuard;
use super::journal_io::read_records;
use super::ownership::verify_ownership;
use super::runtime::run_blocking;
use crate::Refusal;
use crate::engine::{Exchange, ParseBudget, RequestContext, Thread};
use crate::settings::Limits;

/// Even from the parse cache, a larger request body takes about a millisecond.
const MAX_INLINE_REQUEST_BYTES: usize = 2 << 20;

/// Runs `parse` for a body of `body_bytes`. Also returns the thread for the request's planning.
pub(super) async fn parse_within_budget<T: Send + 'static>(
    body_bytes: usize,
    parse: impl Fn(&ParseBudget) -> Result<T, Refusal> + Send + 'static,
) -> Result<(T, Thread), Refusal> {
    if body_bytes <= MAX_INLINE_REQUEST_BYTES {
        let budget = ParseBudget::for_async_worker();
        let result = parse(&budget);
        if !budget.is_exceeded() {
            return Ok((result?, Thread::AsyncWorker));
        }
    }
    let parsed = run_on(Thread::Blocking, move || parse(&ParseBudget::without_limit())).await??;
    Ok((parsed, Thread::Blocking))
}

/// Looks up the request's turns in the journal, and plans the first upstream request.
pub(super) async fn start_exchange(
    guard: &mut RequestGuard,
    context: Box<RequestContext>,
    thread: Thread,
    limits: &Limits,
) -> Result<Box<Exchange>, Refusal> {
    let derive_keys =
        move || (context.build_ownership_check(), context.derive_journal_keys(), context);
    let (ownership_check, keys, context) = run_on(thread, derive_keys).await?;
    verify_ownership(&*guard.state.store, &ownership_check?, limits).await?;
    let records = read_records(&*guard.state.store, keys.as_slice(), limits.store_timeout).await;
    guard.audit.record_mut().store_failed = records.is_none();

    let received_at = context.received_at;
    let mut audit = guard.audit.clone();
    let plan_request = move || {
        let exchange = Exchange::new(context, keys, &records.unwrap_or_default(), &mut audit);
        (exchange, audit)
    };
    let (result, audit) = run_on(thread, plan_request).await?;
    guard.audit = audit;
    let mut exchange = result?;
    exchange.audit_mut().record_mut().added = received_at.elapsed();
    Ok(exchange)
}

async fn run_on<T: Send + 'static>(
    thread: Thread,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    match thread {
        Thread::AsyncWorker => Ok(work()),
        Thread::Blocking => run_blocking(work).await.ok_or_else(Refusal::internal_failure),
    }
}
