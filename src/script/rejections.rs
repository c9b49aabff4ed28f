//! Tracks the promises that were rejected without a handler.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use rquickjs::{Persistent, Runtime, Value};

type PersistentValue = Persistent<Value<'static>>;

pub(super) struct RejectionTracker(Rc<RefCell<TrackerState>>);

#[derive(Default)]
struct TrackerState {
    unhandled_by_promise: HashMap<PersistentValue, Rejection>,
    rejection_count: u64,
}

struct Rejection {
    sequence: u64,
    reason: PersistentValue,
}

impl RejectionTracker {
    pub(super) fn install(runtime: &Runtime) -> Self {
        let state = Rc::new(RefCell::new(TrackerState::default()));
        // The callback must not own the values: the runtime aborts if a value outlives it.
        let weak_state = Rc::downgrade(&state);
        runtime.set_host_promise_rejection_tracker(Some(Box::new(
            move |ctx, promise, reason, is_handled| {
                let Some(state) = weak_state.upgrade() else { return };
                let mut state = state.borrow_mut();
                let promise = Persistent::save(&ctx, promise);
                if is_handled {
                    state.unhandled_by_promise.remove(&promise);
                    return;
                }
                state.rejection_count += 1;
                let reason = Persistent::save(&ctx, reason);
                let rejection = Rejection { sequence: state.rejection_count, reason };
                state.unhandled_by_promise.insert(promise, rejection);
            },
        )));
        Self(state)
    }

    /// Returns the reason of the earliest rejection that is still unhandled.
    pub(super) fn get_first_reason(&self) -> Option<PersistentValue> {
        let state = self.0.borrow();
        let first = state.unhandled_by_promise.values().min_by_key(|rejection| rejection.sequence);
        first.map(|rejection| rejection.reason.clone())
    }
}
