//! Measures how long a client has received nothing.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

pub(super) struct KeepAliveTimer {
    interval: Duration,
    idle_since: Option<Instant>,
    /// Set again only when it fires, which is cheaper than resetting it for each chunk.
    sleep: Option<Pin<Box<Sleep>>>,
}

impl KeepAliveTimer {
    /// A timer with a zero `interval` never fires.
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, idle_since: None, sleep: None }
    }

    pub(super) fn reset(&mut self) {
        self.idle_since = None;
    }

    /// Ready when `interval` has passed since the first poll after the last reset.
    pub(super) fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let idle_since = *self.idle_since.get_or_insert_with(Instant::now);
            let Some(deadline) =
                idle_since.checked_add(self.interval).filter(|deadline| *deadline > idle_since)
            else {
                return Poll::Pending;
            };
            let sleep =
                self.sleep.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
            ready!(sleep.as_mut().poll(cx));
            self.sleep = None;
            if deadline <= Instant::now() {
                self.reset();
                return Poll::Ready(());
            }
        }
    }
}
