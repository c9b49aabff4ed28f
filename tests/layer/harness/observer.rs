//! An `Observer` that records what it receives.

use std::sync::Mutex;

use tower_toolgate::audit::{CallRecord, Observer, RequestRecord};

#[derive(Default)]
pub struct RecordingObserver {
    pub requests: Mutex<Vec<RequestRecord>>,
    pub calls: Mutex<Vec<CallRecord>>,
}

impl Observer for RecordingObserver {
    fn call(&self, record: &CallRecord) {
        self.calls.lock().unwrap().push(record.clone());
    }

    fn request(&self, record: &RequestRecord) {
        self.requests.lock().unwrap().push(record.clone());
    }
}
