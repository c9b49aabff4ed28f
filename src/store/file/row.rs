//! The table of the SQLite journal (format version 2), and the statements that access it.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, Result};

use super::budget::compute_weight;

/// A write time in microseconds since the Unix epoch, adjusted to be strictly increasing.
pub(super) type RowId = i64;

/// The ASCII bytes `tgjr`, as SQLite's `application_id`.
pub(super) const APPLICATION_ID: i32 = 0x7467_6a72;
/// SQLite's `user_version`.
pub(super) const FORMAT_VERSION: i32 = 2;

pub(super) const CREATE_TABLE: &str = "CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    name INTEGER NOT NULL,
    fingerprint INTEGER NOT NULL,
    sealed BLOB NOT NULL
)";

/// The fingerprint of a conflict marker.
pub(super) const CONFLICT_FINGERPRINT: u32 = 0;

/// An encrypted record under its storage name.
pub(super) struct Record {
    pub(super) name: i64,
    /// Empty for a conflict marker, which makes `name` a miss.
    pub(super) sealed: Vec<u8>,
}

/// A row without its content.
#[derive(Clone, Copy)]
pub(super) struct RowHeader {
    pub(super) id: RowId,
    pub(super) name: i64,
    pub(super) fingerprint: u32,
    pub(super) weight: u64,
}

impl Record {
    pub(super) fn conflict_marker(name: i64) -> Self {
        Self { name, sealed: Vec::new() }
    }

    /// Returns a hash that distinguishes versions of a record: part of its authentication tag.
    pub(super) fn fingerprint(&self) -> u32 {
        self.sealed.last_chunk().map_or(CONFLICT_FINGERPRINT, |&tag| u32::from_le_bytes(tag) | 1)
    }

    pub(super) fn weight(&self) -> u64 {
        compute_weight(self.sealed.len())
    }
}

pub(super) fn insert_record(
    connection: &Connection,
    id: RowId,
    record: &Record,
) -> Result<RowHeader> {
    let fingerprint = record.fingerprint();
    connection.prepare_cached("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?)")?.execute((
        id,
        record.name,
        fingerprint,
        &record.sealed,
    ))?;
    Ok(RowHeader { id, name: record.name, fingerprint, weight: record.weight() })
}

pub(super) fn select_sealed(connection: &Connection, id: RowId) -> Result<Option<Vec<u8>>> {
    let mut statement = connection.prepare_cached("SELECT sealed FROM records WHERE id = ?")?;
    statement.query_row([id], |row| row.get(0)).optional()
}

pub(super) fn select_oldest_id(connection: &Connection) -> Result<Option<RowId>> {
    connection.prepare_cached("SELECT min(id) FROM records")?.query_row([], |row| row.get(0))
}

/// Returns the rows after `after_id` in order, up to the first at which their total weight reaches
/// `max_weight`.
pub(super) fn select_headers(
    connection: &Connection,
    after_id: RowId,
    max_weight: u64,
) -> Result<Vec<RowHeader>> {
    let mut statement = connection.prepare_cached(
        "SELECT id, name, fingerprint, length(sealed) FROM records WHERE id > ? ORDER BY id",
    )?;
    let mut rows = statement.query([after_id])?;
    let mut headers = Vec::new();
    let mut total_weight = 0;
    while total_weight < max_weight
        && let Some(row) = rows.next()?
    {
        let weight = compute_weight(row.get::<_, u32>(3)? as usize);
        total_weight += weight;
        headers.push(RowHeader {
            id: row.get(0)?,
            name: row.get(1)?,
            fingerprint: row.get(2)?,
            weight,
        });
    }
    Ok(headers)
}

/// Deletes the rows up to and including `last_id`, and returns their number.
pub(super) fn delete_rows_through(connection: &Connection, last_id: RowId) -> Result<usize> {
    connection.prepare_cached("DELETE FROM records WHERE id <= ?")?.execute([last_id])
}

/// Copies the readable rows of a possibly corrupt `source`. A scan ends at the first corrupt page,
/// so it scans from both ends.
pub(super) fn copy_readable_rows(source: &Connection, destination: &Connection) -> Result<()> {
    for order in ["ASC", "DESC"] {
        let query = format!("SELECT id, name, sealed FROM records ORDER BY id {order}");
        let Ok(mut statement) = source.prepare(&query) else { break };
        let rows = statement.query_map([], |row| {
            Ok((row.get(0)?, Record { name: row.get(1)?, sealed: row.get(2)? }))
        })?;
        for (id, record) in rows.flatten() {
            insert_record(destination, id, &record)?;
        }
    }
    Ok(())
}

pub(super) fn get_current_micros() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros().try_into().unwrap_or(i64::MAX)
}

/// Returns the modification time of a database file whose last row is `id`.
pub(super) fn to_system_time(id: RowId) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(id.try_into().unwrap_or_default())
}
