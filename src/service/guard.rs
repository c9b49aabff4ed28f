//! Delivers a request's audit records and frees its share of the memory budget, however it ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::request::Parts;

use super::state::SharedState;
use crate::access::Account;
use crate::audit::{RequestRecord, SharedHead};
use crate::engine::{AuditDetail, AuditRecorder};
use crate::settings::Settings;
use crate::{ErrorCode, Refusal};

pub(super) struct RequestGuard {
    pub(super) state: Arc<SharedState>,
    pub(super) audit: AuditRecorder,
    reserved_bytes: usize,
    /// The layer's `limits.buffered_bytes`, which per-request settings cannot raise.
    max_buffered_bytes: usize,
}

impl RequestGuard {
    pub(super) fn new(state: Arc<SharedState>, head: &Arc<Parts>, settings: &Settings) -> Self {
        let detail = match &state.observer {
            None => AuditDetail::Unobserved,
            Some(observer) if observer.captures_content() => AuditDetail::WithContent,
            Some(_) => AuditDetail::Standard,
        };
        let record = RequestRecord {
            id: state.request_count.fetch_add(1, Relaxed) + 1,
            account: head.extensions.get().map(Account::shared_name),
            dry_run: settings.dry_run,
            head: SharedHead(state.observer.as_ref().map(|_| Arc::clone(head))),
            ..RequestRecord::default()
        };
        let audit = AuditRecorder::new(record, detail);
        let max_buffered_bytes = state.settings.load().values.limits.buffered_bytes;
        Self { state, audit, reserved_bytes: 0, max_buffered_bytes }
    }

    /// Returns a guard that delivers the audit records so far. Whatever `self` records afterwards
    /// reaches no observer.
    pub(super) fn split_off_audit(&mut self) -> Self {
        let unobserved_state = Arc::new(SharedState { observer: None, ..(*self.state).clone() });
        Self {
            state: std::mem::replace(&mut self.state, unobserved_state),
            audit: std::mem::take(&mut self.audit),
            reserved_bytes: 0,
            max_buffered_bytes: self.max_buffered_bytes,
        }
    }

    /// Raises this request's reservation to `byte_count`, unless that would put the total of all
    /// requests over `limits.buffered_bytes`.
    pub(super) fn reserve_bytes(&mut self, byte_count: usize) -> Result<(), Refusal> {
        if byte_count <= self.reserved_bytes {
            return Ok(());
        }
        let increase = byte_count - self.reserved_bytes;
        let add_increase = |total: usize| {
            total.checked_add(increase).filter(|total| *total <= self.max_buffered_bytes)
        };
        if self.state.buffered_bytes.try_update(Relaxed, Relaxed, add_increase).is_err() {
            let message = "the gateway holds too many requests at once; try again, or raise `limits.buffered_bytes`";
            return Err(Refusal::new(ErrorCode::Overloaded, message));
        }
        self.reserved_bytes = byte_count;
        Ok(())
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.state.buffered_bytes.fetch_sub(self.reserved_bytes, Relaxed);
        if let Some(observer) = &self.state.observer {
            for record in self.audit.drain_calls() {
                observer.call(&record);
            }
            observer.request(self.audit.record_mut());
        }
    }
}
