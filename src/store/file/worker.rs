//! The thread that owns the database connection, and its request queue.

use std::sync::Arc;
use std::{io, thread};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::database::Database;
use super::error::Result as DatabaseResult;
use super::index::{Lookup, SharedIndex};
use super::row::{self, Record};
use crate::store::cipher::RecordCipher;
use crate::store::interface::{Key, StoreError};

/// Bounds the memory that queued requests hold while the disk is stalled. Further callers wait.
const QUEUE_CAPACITY: usize = 256;

type Responder<T> = oneshot::Sender<Result<T, StoreError>>;

/// The handle of the thread, which exits when the handle is dropped.
pub(super) struct Worker {
    queue: mpsc::Sender<Request>,
}

enum Request {
    Read(ReadRequest),
    Write(WriteRequest),
}

struct ReadRequest {
    cipher: Arc<RecordCipher>,
    keys: Vec<Key>,
    responder: Responder<Vec<Option<Bytes>>>,
}

struct WriteRequest {
    cipher: Arc<RecordCipher>,
    records: Vec<(Key, Bytes)>,
    responder: Responder<()>,
}

impl Worker {
    pub(super) fn spawn(database: Database, index: SharedIndex) -> io::Result<Self> {
        let (queue, receiver) = mpsc::channel(QUEUE_CAPACITY);
        thread::Builder::new()
            .name("toolgate-store".into())
            .spawn(move || RequestHandler { database, index }.process_queue(receiver))?;
        Ok(Self { queue })
    }

    pub(super) async fn read(
        &self,
        cipher: Arc<RecordCipher>,
        keys: Vec<Key>,
    ) -> Result<Vec<Option<Bytes>>, StoreError> {
        self.send_request(|responder| Request::Read(ReadRequest { cipher, keys, responder })).await
    }

    pub(super) async fn write(
        &self,
        cipher: Arc<RecordCipher>,
        records: Vec<(Key, Bytes)>,
    ) -> Result<(), StoreError> {
        self.send_request(|responder| Request::Write(WriteRequest { cipher, records, responder }))
            .await
    }

    async fn send_request<T>(
        &self,
        build_request: impl FnOnce(Responder<T>) -> Request,
    ) -> Result<T, StoreError> {
        let (responder, response) = oneshot::channel();
        // A failed send drops `responder`, so `response` reports that failure too.
        _ = self.queue.send(build_request(responder)).await;
        response.await.map_err(|_| StoreError::new("the journal's I/O thread has exited"))?
    }
}

struct RequestHandler {
    database: Database,
    index: SharedIndex,
}

/// The result of a read transaction for one key.
enum ReadResult {
    Resolved(Option<Bytes>),
    Row { record: Record, needs_renewal: bool },
}

impl RequestHandler {
    fn process_queue(mut self, mut receiver: mpsc::Receiver<Request>) {
        let mut requests = Vec::new();
        while receiver.blocking_recv_many(&mut requests, QUEUE_CAPACITY) > 0 {
            let mut writes = Vec::new();
            for request in requests.drain(..) {
                match request {
                    Request::Write(write) => writes.push(write),
                    Request::Read(read) if read.responder.is_closed() => {}
                    Request::Read(read) => {
                        let result = self.read_values(&read.cipher, &read.keys);
                        _ = read.responder.send(result.map_err(StoreError::new));
                    }
                }
            }
            if !writes.is_empty() {
                self.commit_writes(writes);
            }
        }
    }

    fn read_values(
        &mut self,
        cipher: &RecordCipher,
        keys: &[Key],
    ) -> DatabaseResult<Vec<Option<Bytes>>> {
        let results: Vec<_> = self.database.read(|connection| {
            let now = row::get_current_micros();
            let read_key = |key| {
                let name = cipher.derive_short_name(key);
                let location = match self.index.lock().look_up(key, name, now) {
                    Lookup::Resolved(value) => return Ok(ReadResult::Resolved(value)),
                    Lookup::NeedsRow(location) => location,
                };
                let Some(sealed) = row::select_sealed(connection, location.id)? else {
                    return Ok(ReadResult::Resolved(None));
                };
                let record = Record { name, sealed };
                Ok(ReadResult::Row { record, needs_renewal: location.needs_renewal })
            };
            keys.iter().map(read_key).collect()
        })?;

        let mut values = Vec::with_capacity(keys.len());
        let mut renewals = Vec::new();
        for (key, result) in keys.iter().zip(results) {
            match result {
                ReadResult::Resolved(value) => values.push(value),
                ReadResult::Row { record, needs_renewal } => {
                    let value = cipher.decrypt(key, &record.sealed);
                    if let Some(value) = &value {
                        self.index.lock().cache_value(*key, record.fingerprint(), value.clone());
                    }
                    values.push(value);
                    if needs_renewal {
                        renewals.push(record);
                    }
                }
            }
        }
        if !renewals.is_empty() {
            // On a full disk the values are still valid, and the next write reports the error.
            _ = self.database.write(renewals);
        }
        Ok(values)
    }

    /// Writes the records of all `requests` together, so that they share the cost of a commit.
    fn commit_writes(&mut self, requests: Vec<WriteRequest>) {
        let mut records = Vec::new();
        for request in &requests {
            for (key, plaintext) in &request.records {
                let name = request.cipher.derive_short_name(key);
                let record = Record { name, sealed: request.cipher.encrypt(key, plaintext) };
                // Copy, because a slice would retain its parent buffer outside the cache's limit.
                let plaintext = Bytes::copy_from_slice(plaintext);
                self.index.lock().cache_value(*key, record.fingerprint(), plaintext);
                records.push(record);
            }
        }
        let result = self.database.write(records).map_err(Arc::new);
        for request in requests {
            _ = request.responder.send(result.clone().map_err(StoreError::new));
        }
    }
}
