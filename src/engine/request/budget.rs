//! Limits the work that parsing one request can do on an async worker.
//!
//! A body's size does not show its cost, because most of a large body is usually in the parse
//! cache. So a request is parsed with a budget first, and again on a blocking thread if it needs
//! more.

use std::cell::Cell;

use crate::Refusal;

/// About a millisecond of parsing.
const WORKER_BUDGET_BYTES: usize = 512 << 10;
/// The work for one tool or history item apart from its parsing, such as a journal lookup.
const BYTES_PER_ELEMENT: usize = 128;

/// The number of uncached bytes that can still be parsed, or `None` once more were needed.
pub(crate) struct ParseBudget(Cell<Option<usize>>);

impl ParseBudget {
    pub(crate) fn without_limit() -> Self {
        Self(Cell::new(Some(usize::MAX)))
    }

    pub(crate) fn for_async_worker() -> Self {
        Self(Cell::new(Some(WORKER_BUDGET_BYTES)))
    }

    /// Whether parsing failed only for lack of budget.
    pub(crate) fn is_exceeded(&self) -> bool {
        self.0.get().is_none()
    }

    pub(super) fn charge_bytes(&self, byte_count: usize) -> Result<(), Refusal> {
        self.0.update(|remaining| remaining?.checked_sub(byte_count));
        if self.is_exceeded() { Err(Refusal::internal_failure()) } else { Ok(()) }
    }

    pub(super) fn charge_elements(&self, element_count: usize) -> Result<(), Refusal> {
        self.charge_bytes(element_count * BYTES_PER_ELEMENT)
    }
}
