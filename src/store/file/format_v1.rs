//! Imports journal files of format version 1, an append-only log.
//!
//! A file starts with [`SIGNATURE`]. Each record is one frame, with little-endian integers:
//!
//! ```text
//! 4 marker | 4 CRC-32 of the rest | 4 length | 8 name | 8 Unix time in ms | sealed bytes
//! ```
//!
//! A killed writer or a full disk could leave a partial frame, so the reader skips invalid bytes.

use std::fs;
use std::path::Path;

use bytes::Buf;
use foldhash::HashMap;
use memchr::memmem;
use rusqlite::Connection;

use super::error::Result;
use super::row::{self, Record, RowHeader, RowId};

pub(super) const SIGNATURE: &[u8] = b"toolgate journal 1\n";
const FRAME_MARKER: &[u8] = &[0xf7, b't', b'g', 1];
/// The size of the length, name and time fields.
const FIELD_BYTES: usize = 20;

pub(super) struct Importer<'a> {
    connection: &'a Connection,
    ttl_micros: i64,
    latest_id: RowId,
    latest_rows: HashMap<i64, RowHeader>,
}

struct Frame {
    record: Record,
    time_micros: i64,
}

impl<'a> Importer<'a> {
    pub(super) fn new(connection: &'a Connection, ttl_micros: i64) -> Self {
        Self { connection, ttl_micros, latest_id: 0, latest_rows: HashMap::default() }
    }

    /// Inserts every valid frame of the file at `path`. The older file must be imported first.
    pub(super) fn import_file(&mut self, path: &Path) -> Result<()> {
        let content = fs::read(path)?;
        let mut remaining = content.as_slice();
        let mut record_count = 0;
        while let Some(offset) = memmem::find(remaining, FRAME_MARKER) {
            remaining.advance(offset + FRAME_MARKER.len());
            if let Some(frame) = parse_frame(&mut remaining) {
                self.insert_frame(frame)?;
                record_count += 1;
            }
        }
        tracing::info!(record_count, "imported the version 1 journal {}", path.display());
        Ok(())
    }

    fn insert_frame(&mut self, frame: Frame) -> Result<()> {
        let Frame { mut record, time_micros } = frame;
        // Row IDs only increase, so one future time would shift every later row, up to an overflow.
        let time_micros = time_micros.min(row::get_current_micros());
        self.latest_id = time_micros.max(self.latest_id.saturating_add(1));
        // Version 1 writers took no lock, so readers had to detect concurrent conflicting writes.
        let is_conflict = self.latest_rows.get(&record.name).is_some_and(|earlier| {
            earlier.fingerprint != record.fingerprint()
                && self.latest_id - earlier.id < self.ttl_micros
        });
        if is_conflict {
            record = Record::conflict_marker(record.name);
        }
        let header = row::insert_record(self.connection, self.latest_id, &record)?;
        self.latest_rows.insert(record.name, header);
        Ok(())
    }
}

/// Parses the frame that follows a marker, and advances `input` past it only if it is valid.
fn parse_frame(input: &mut &[u8]) -> Option<Frame> {
    let (checksum, payload) = input.split_first_chunk()?;
    let length = u32::from_le_bytes(*payload.first_chunk()?) as usize;
    let (mut fields, remaining) = payload.split_at_checked(FIELD_BYTES.checked_add(length)?)?;
    if crc32fast::hash(fields) != u32::from_le_bytes(*checksum) {
        return None;
    }
    *input = remaining;
    fields.advance(size_of::<u32>());
    let name = fields.get_i64_le();
    let time_micros = fields.get_i64_le().saturating_mul(1000);
    Some(Frame { record: Record { name, sealed: fields.to_vec() }, time_micros })
}
