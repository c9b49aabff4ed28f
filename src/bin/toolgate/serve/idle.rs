//! Frees cached conversation text while no request arrives.

use std::time::Duration;

/// A conversation that resumes after this pays for one parse of its history.
const IDLE_INTERVAL: Duration = Duration::from_secs(20);

/// Calls `clear_caches` after each [`IDLE_INTERVAL`] in which the request count has not changed.
pub(super) async fn clear_caches_when_idle(
    get_request_count: impl Fn() -> u64,
    clear_caches: impl Fn(),
) {
    loop {
        let request_count = get_request_count();
        tokio::time::sleep(IDLE_INTERVAL).await;
        if get_request_count() == request_count {
            clear_caches();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn caches_are_cleared_only_after_an_interval_without_requests() {
        let (request_count, clear_count) = (Cell::new(0), Cell::new(0));
        let send_requests = async {
            for _ in 0..10 {
                tokio::time::sleep(IDLE_INTERVAL / 3).await;
                request_count.update(|count| count + 1);
            }
            assert_eq!(clear_count.get(), 0);
            tokio::time::sleep(2 * IDLE_INTERVAL).await;
        };
        let clear_caches = || clear_count.update(|count| count + 1);
        tokio::select! {
            () = send_requests => {}
            () = clear_caches_when_idle(|| request_count.get(), clear_caches) => {}
        }
        assert_eq!(clear_count.get(), 1);
    }
}
