//! Logs, metrics, request spans and the audit log.

mod audit_writer;
pub(super) mod logging;
pub(super) mod metrics;
pub(super) mod spans;

use anyhow::Result;
use tower_toolgate::audit::{CallRecord, Observer, RequestRecord};

use super::request_id::RequestId;
use crate::config::Audit;
use audit_writer::AuditWriter;
use metrics::Metrics;

/// Passes each audit record to the metrics, the request's span and the audit log.
pub(super) struct Telemetry {
    pub(super) metrics: Metrics,
    audit_writer: Option<AuditWriter>,
    includes_content: bool,
}

impl Telemetry {
    pub(super) fn start(config: &Audit) -> Result<Self> {
        Ok(Self {
            metrics: Metrics::install()?,
            audit_writer: config.path.as_deref().map(AuditWriter::start).transpose()?,
            includes_content: config.include_content,
        })
    }

    pub(super) fn record_request(&self, record: &RequestRecord, request_id: Option<&RequestId>) {
        self.metrics.record_request(record);
        spans::record_request(record, request_id);
        if let Some(writer) = &self.audit_writer {
            writer.enqueue_record(record, request_id);
        }
    }

    pub(super) fn reopen_audit_log(&self) {
        if let Some(writer) = &self.audit_writer {
            writer.request_reopen();
        }
    }

    pub(super) fn flush_audit_log(&self) {
        if let Some(writer) = &self.audit_writer {
            writer.flush();
        }
    }
}

impl Observer for Telemetry {
    fn call(&self, record: &CallRecord) {
        self.metrics.record_call(record);
        if let Some(writer) = &self.audit_writer {
            writer.enqueue_record(record, record.extensions().get());
        }
    }

    fn request(&self, record: &RequestRecord) {
        self.record_request(record, record.extensions().get());
    }

    fn captures_content(&self) -> bool {
        self.includes_content
    }
}
