//! Appends to the audit log from a dedicated thread, so that no request waits for the disk.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::Serialize;

use super::metrics;
use crate::audit_log::{Line, VERSION};
use crate::serve::line_file::LineFile;
use crate::serve::request_id::RequestId;

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
/// Records beyond this backlog are dropped and counted.
const MAX_QUEUED_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(super) struct AuditWriter(Arc<WriterState>);

struct WriterState {
    path: PathBuf,
    /// The value of each line's `run` field.
    run_id: String,
    queue: Mutex<Queue>,
    file: Mutex<LineFile>,
    is_reopen_requested: AtomicBool,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    dropped_count: usize,
}

impl AuditWriter {
    pub(super) fn start(path: &Path) -> Result<Self> {
        let start_micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let writer = Self(Arc::new(WriterState {
            path: path.to_owned(),
            run_id: format!("{start_micros:x}-{:x}", std::process::id()),
            queue: Mutex::default(),
            file: Mutex::new(open_log(path)?),
            is_reopen_requested: AtomicBool::new(false),
        }));
        let background_writer = writer.clone();
        thread::Builder::new().name("toolgate-audit".into()).spawn(move || {
            loop {
                thread::sleep(FLUSH_INTERVAL);
                background_writer.flush();
            }
        })?;
        Ok(writer)
    }

    /// Reopens the path before the next write, in case the file has been rotated.
    pub(super) fn request_reopen(&self) {
        self.0.is_reopen_requested.store(true, Ordering::Relaxed);
    }

    pub(super) fn flush(&self) {
        let mut file = self.0.file.lock().unwrap_or_else(PoisonError::into_inner);
        if self.0.is_reopen_requested.swap(false, Ordering::Relaxed) {
            match open_log(&self.0.path) {
                Ok(new_file) => *file = new_file,
                Err(error) => tracing::error!("{error:#}; still writing to the old file"),
            }
        }
        let queue =
            std::mem::take(&mut *self.0.queue.lock().unwrap_or_else(PoisonError::into_inner));
        if queue.dropped_count > 0 {
            report_lost_records(queue.dropped_count, "the disk is too slow");
        }
        if let Err(error) = file.append_lines(&queue.lines) {
            report_lost_records(error.lost_line_count, &error.cause.to_string());
        }
    }

    pub(super) fn enqueue_record(&self, record: &impl Serialize, request_id: Option<&RequestId>) {
        let line = serde_json::to_vec(&Line {
            version: VERSION,
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            run: &self.0.run_id,
            request_id: request_id.map(RequestId::as_str),
            record,
        });
        let mut queue = self.0.queue.lock().unwrap_or_else(PoisonError::into_inner);
        match line {
            Ok(line) if queue.lines.len() < MAX_QUEUED_BYTES => {
                queue.lines.extend(line);
                queue.lines.push(b'\n');
            }
            _ => queue.dropped_count += 1,
        }
    }
}

fn open_log(path: &Path) -> Result<LineFile> {
    LineFile::open(path).with_context(|| format!("cannot open the audit log {}", path.display()))
}

fn report_lost_records(count: usize, cause: &str) {
    metrics::record_dropped_audit_records(count as u64);
    tracing::error!(dropped = count, cause, "audit records were lost");
}
