//! Transactions on the database: index synchronization, conflict detection and eviction.

use std::thread;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rusqlite::Connection;

use super::budget::Budget;
use super::error::{DatabaseError, Result};
use super::files::{DatabaseFiles, FileStatus, LOCK_RETRY_INTERVAL, OpenDatabase};
use super::index::{SharedIndex, TableState};
use super::row::{self, Record, RowHeader, RowId};

/// An upper bound on the ratio of file space to row weight, since a page can be half empty.
const SPACE_PER_WEIGHT: u64 = 2;
/// The pages that a transaction can allocate beyond its rows, for B-tree splits.
const SPARE_PAGE_COUNT: u64 = 4;
/// One eviction deletes the size of the database divided by this number.
const EVICTION_BATCH_COUNT: u64 = 64;
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Database {
    files: DatabaseFiles,
    open: OpenDatabase,
    budget: Budget,
    index: SharedIndex,
    space: SpaceMeasurement,
}

/// The last measurement of free space. Until it is used up, writes need no new measurement.
#[derive(Default)]
struct SpaceMeasurement {
    file_bytes: u64,
    free_bytes: u64,
    /// The value of [`TableState::appended_bytes`] at the time of measurement.
    appended_bytes: u64,
}

/// The result of one write transaction.
enum WriteOutcome {
    Appended(Vec<RowHeader>),
    /// It deleted rows and appended none, which keeps the transaction within the WAL's budget.
    Evicted,
    NeedsCheckpoint,
}

impl Database {
    pub(super) fn open(files: DatabaseFiles, budget: Budget, index: SharedIndex) -> Result<Self> {
        let open = files.open_database()?;
        index.lock().table = TableState::new(open.inode);
        let mut database = Self { files, open, budget, index, space: SpaceMeasurement::default() };
        database.read(|_| Ok(()))?;
        Ok(database)
    }

    /// Runs `query` while the index matches the database.
    pub(super) fn read<T>(&mut self, query: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        self.run_with_recovery(|database, status| {
            // Restore the modification time after a checkpoint or after a writer's crash.
            let expected_time = row::to_system_time(database.index.lock().table.latest_id);
            if status.modified != expected_time {
                database.files.set_modified(expected_time)?;
            }
            query(&database.open.connection)
        })
    }

    /// Appends each record, or a conflict marker if its name already has different content.
    pub(super) fn write(&mut self, records: Vec<Record>) -> Result<()> {
        let mut batch = Vec::new();
        let mut batch_weight = 0;
        for mut record in merge_duplicates(records) {
            if record.weight() > self.budget.transaction_bytes {
                record = Record::conflict_marker(record.name);
            }
            if batch_weight + record.weight() > self.budget.transaction_bytes {
                self.write_batch(&batch)?;
                batch.clear();
                batch_weight = 0;
            }
            batch_weight += record.weight();
            batch.push(record);
        }
        self.write_batch(&batch)?;
        self.shrink_if_oversized()
    }

    fn write_batch(&mut self, records: &[Record]) -> Result<()> {
        loop {
            match self.run_with_recovery(|database, status| database.try_append(records, status))? {
                WriteOutcome::Appended(headers) => {
                    self.index.lock().table.add_rows(&headers);
                    return Ok(());
                }
                WriteOutcome::Evicted => {}
                WriteOutcome::NeedsCheckpoint => self.truncate_wal()?,
            }
        }
    }

    /// Runs `operation` in a transaction. If the files are corrupt, deleted or replaced, it reopens
    /// them and retries once.
    fn run_with_recovery<T>(
        &mut self,
        operation: impl Fn(&mut Self, &FileStatus) -> Result<T>,
    ) -> Result<T> {
        let error = match self.run_transaction(&operation) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let status = self.files.get_status(&self.open);
        if !error.is_corruption() && !matches!(status, Err(DatabaseError::FilesChanged)) {
            return Err(error);
        }
        tracing::warn!(%error, "reopening the journal; unreadable records are skipped");
        self.files.salvage_database(&self.open)?;
        self.open = self.files.open_database()?;
        self.index.lock().table = TableState::new(self.open.inode);
        self.space = SpaceMeasurement::default();
        self.run_transaction(&operation)
    }

    /// Every transaction takes the write lock, which also guards the file's modification time.
    fn run_transaction<T>(
        &mut self,
        operation: impl Fn(&mut Self, &FileStatus) -> Result<T>,
    ) -> Result<T> {
        self.execute_statement("BEGIN IMMEDIATE")?;
        let result = self.synchronize_index().and_then(|status| {
            let value = operation(self, &status)?;
            self.execute_statement("COMMIT")?;
            Ok(value)
        });
        if result.is_err() {
            self.index.lock().table.pending_id = None;
            // This fails if SQLite has already rolled the transaction back.
            _ = self.execute_statement("ROLLBACK");
        }
        result
    }

    /// Applies to the index the insertions and evictions since the last transaction.
    fn synchronize_index(&self) -> Result<FileStatus> {
        let status = self.files.get_status(&self.open)?;
        let latest_id = self.index.lock().table.latest_id;
        let headers = row::select_headers(&self.open.connection, latest_id, u64::MAX)?;
        let oldest_id = row::select_oldest_id(&self.open.connection)?;
        let mut index = self.index.lock();
        index.table.add_rows(&headers);
        index.table.remove_rows_before(oldest_id.unwrap_or_default());
        Ok(status)
    }

    fn try_append(&mut self, records: &[Record], status: &FileStatus) -> Result<WriteOutcome> {
        if status.wal_bytes > self.budget.wal_truncation_bytes {
            return Ok(WriteOutcome::NeedsCheckpoint);
        }
        let now = row::get_current_micros();
        if let Some(max_id) = self.find_eviction_limit(records, now)?
            && self.evict_oldest_rows(max_id)? > 0
        {
            return Ok(WriteOutcome::Evicted);
        }
        let connection = &self.open.connection;
        let mut latest_id = self.index.lock().table.latest_id;
        let mut headers = Vec::with_capacity(records.len());
        for record in records {
            let marker = Record::conflict_marker(record.name);
            let mut new_record = record;
            let location = self.index.lock().locate_row(record.name, now);
            if let Some(location) = location
                && let Some(existing) = row::select_sealed(connection, location.id)?
            {
                if existing != record.sealed {
                    new_record = &marker;
                }
                if existing == new_record.sealed && !location.needs_renewal {
                    continue;
                }
            }
            latest_id = now.max(latest_id.saturating_add(1));
            headers.push(row::insert_record(connection, latest_id, new_record)?);
        }
        // Signal the write before the commit, so that a crash cannot leave it unsignalled.
        self.index.lock().table.pending_id = Some(latest_id);
        self.files.set_modified(row::to_system_time(latest_id))?;
        Ok(WriteOutcome::Appended(headers))
    }

    /// Returns the highest row ID that may be evicted, or `None` if `records` need no eviction.
    fn find_eviction_limit(&mut self, records: &[Record], now: i64) -> Result<Option<RowId>> {
        let has_space = self.has_space_for(records)?;
        let table = &self.index.lock().table;
        // The latest row is never evicted, so that row IDs increase even if the clock goes back.
        let max_id = table.latest_id - 1;
        if !has_space || table.record_count() > self.budget.max_record_count {
            return Ok(Some(max_id));
        }
        // The delay lets expired rows accumulate, so that they are deleted in batches.
        let max_expired_id = now.saturating_sub(self.budget.ttl_micros);
        if table.oldest_id < max_expired_id.saturating_sub(self.budget.renewal_age_micros()) {
            return Ok(Some(max_id.min(max_expired_id)));
        }
        Ok(None)
    }

    fn has_space_for(&mut self, records: &[Record]) -> Result<bool> {
        let weight: u64 = records.iter().map(Record::weight).sum();
        let required_bytes = SPACE_PER_WEIGHT * weight + SPARE_PAGE_COUNT * self.open.page_bytes;
        let appended_bytes = self.index.lock().table.appended_bytes;
        let consumed_bytes = SPACE_PER_WEIGHT * (appended_bytes - self.space.appended_bytes);
        if consumed_bytes + required_bytes <= self.space.free_bytes {
            return Ok(true);
        }
        let file_bytes = self.query_pages_as_bytes("page_count")?;
        let used_bytes = file_bytes.saturating_sub(self.query_pages_as_bytes("freelist_count")?);
        let free_bytes = self.budget.database_bytes.saturating_sub(used_bytes);
        self.space = SpaceMeasurement { file_bytes, free_bytes, appended_bytes };
        Ok(required_bytes <= free_bytes)
    }

    /// Deletes one batch of the oldest rows, none above `max_id`, and returns their number.
    fn evict_oldest_rows(&self, max_id: RowId) -> Result<usize> {
        let max_weight = if self.is_oversized() {
            self.space.file_bytes / EVICTION_BATCH_COUNT
        } else {
            (self.budget.database_bytes / EVICTION_BATCH_COUNT).min(self.budget.transaction_bytes)
        };
        let headers = row::select_headers(&self.open.connection, RowId::MIN, max_weight)?;
        let Some(last) = headers.last() else { return Ok(0) };
        Ok(row::delete_rows_through(&self.open.connection, last.id.min(max_id))?)
    }

    /// Returns whether the file exceeds its budget, after an import or a reduction of `max_bytes`.
    fn is_oversized(&self) -> bool {
        self.space.file_bytes > self.budget.database_bytes
    }

    fn shrink_if_oversized(&mut self) -> Result<()> {
        if self.is_oversized() {
            self.space.file_bytes = 0;
            self.open.connection.execute_batch("VACUUM")?;
            self.truncate_wal()?;
        }
        Ok(())
    }

    fn truncate_wal(&self) -> Result<()> {
        let statement = "PRAGMA wal_checkpoint(TRUNCATE)";
        let deadline = Instant::now() + CHECKPOINT_TIMEOUT;
        // SQLite reports a concurrent checkpoint at once, without calling the busy handler.
        while self.open.connection.query_row(statement, [], |row| row.get::<_, bool>("busy"))? {
            if Instant::now() >= deadline {
                return Err(DatabaseError::CheckpointBlocked);
            }
            thread::sleep(LOCK_RETRY_INTERVAL);
        }
        Ok(())
    }

    fn query_pages_as_bytes(&self, pragma: &str) -> Result<u64> {
        let count: u32 = self.open.connection.pragma_query_value(None, pragma, |row| row.get(0))?;
        Ok(u64::from(count) * self.open.page_bytes)
    }

    fn execute_statement(&self, sql: &str) -> Result<()> {
        self.open.connection.prepare_cached(sql)?.execute([])?;
        Ok(())
    }
}

/// Keeps one record per name, in order. Records that differ become a conflict marker.
fn merge_duplicates(records: Vec<Record>) -> Vec<Record> {
    let mut merged: Vec<Record> = Vec::with_capacity(records.len());
    let mut index_by_name = HashMap::default();
    for record in records {
        let index = *index_by_name.entry(record.name).or_insert(merged.len());
        match merged.get_mut(index) {
            None => merged.push(record),
            Some(first) if first.sealed == record.sealed => {}
            Some(first) => *first = Record::conflict_marker(record.name),
        }
    }
    merged
}
