//! Derives configuration advice from the totals.

use super::totals::Totals;

pub(super) const MAX_TOOL_SUGGESTIONS: usize = 5;
/// The minimum number of occurrences on which advice is based.
const MIN_SAMPLE_SIZE: u64 = 5;

/// Suggests making `tool` immediate if it is often both loaded and called. A search loads several
/// tools, so `load_count` alone does not show that the model needed this one.
pub(super) fn advise_on_tool(
    tool: &str,
    load_count: u64,
    call_count: u64,
    totals: &Totals,
) -> Option<String> {
    let request_count = totals.loading;
    reaches_percentage(load_count.min(call_count), request_count, 25).then(|| {
        format!(
            "Add {tool:?} to loading.immediate: {load_count} of the {request_count} requests \
             that loaded tools loaded it."
        )
    })
}

pub(super) fn advise_on_totals(totals: &Totals) -> Vec<String> {
    let Totals { searches, empty_searches, journal_misses, store_failures, savings, .. } = totals;
    let mut advice = Vec::new();
    if reaches_percentage(*empty_searches, *searches, 20) {
        advice.push(format!(
            "{empty_searches} of {searches} searches found nothing. Try likely queries with \
             `toolgate search`, and check whether the tools are denied or poorly described."
        ));
    }
    if reaches_percentage(*journal_misses, totals.deferring, 10) {
        advice.push(format!(
            "{journal_misses} requests had a journal miss. Unless clients compacted their \
             history, give all replicas one store, or raise store.ttl and store.max_bytes."
        ));
    }
    if *store_failures > 0 {
        advice.push(format!(
            "The store failed or timed out for {store_failures} requests; \
             the server's log has the cause."
        ));
    }
    if savings.cache_misses > savings.saved.abs() / 4.0 {
        advice.push(
            "Cache misses cost more than a quarter of the saving. Try loading.delivery = \"inline\"."
                .into(),
        );
    }
    // Denied calls cause hidden rounds too, also when no tool is deferred.
    if savings.net < 0.0 && totals.deferring > 0 {
        advice.push(
            "Deferral cost more than it saved. Raise loading.threshold, or make more tools immediate."
                .into(),
        );
    }
    advice
}

fn reaches_percentage(count: u64, total: u64, percentage: u64) -> bool {
    count >= MIN_SAMPLE_SIZE && count.saturating_mul(100) >= total.saturating_mul(percentage)
}
