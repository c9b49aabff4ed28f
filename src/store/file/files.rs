//! Creates, opens and replaces the files of the database.
//!
//! A new database is built under a temporary name and then renamed, so a crash leaves either the
//! complete old journal or the complete new one. A lock on the directory serializes processes.

use std::fs::{self, DirBuilder, File, FileTimes, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::budget::Budget;
use super::error::{DatabaseError, Result};
use super::format_v1;
use super::row::{self, APPLICATION_ID, CREATE_TABLE, FORMAT_VERSION};

pub(super) const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// Limits the wait for another process's lock to about 5 seconds.
const MAX_LOCK_RETRIES: i32 = 5000;
const OPEN_FLAGS: OpenFlags =
    OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

// The layout of SQLite's file header.
const SQLITE_SIGNATURE: &[u8] = b"SQLite format 3\0";
const USER_VERSION_OFFSET: usize = 60;
const APPLICATION_ID_OFFSET: usize = 68;
const HEADER_BYTES: u64 = 100;

pub(super) struct DatabaseFiles {
    path: PathBuf,
    wal_path: PathBuf,
    shm_path: PathBuf,
    budget: Budget,
}

/// A connection, with the inodes of the files that it has open.
pub(super) struct OpenDatabase {
    pub(super) connection: Connection,
    pub(super) page_bytes: u64,
    pub(super) inode: u64,
    wal_inode: u64,
    shm_inode: u64,
}

pub(super) struct FileStatus {
    pub(super) modified: SystemTime,
    pub(super) wal_bytes: u64,
}

#[derive(PartialEq)]
enum FileFormat {
    MissingOrEmpty,
    Version1,
    Version2,
    Unknown,
}

impl DatabaseFiles {
    pub(super) fn new(path: &Path, budget: Budget) -> Self {
        let wal_path = append_suffix(path, "-wal");
        let shm_path = append_suffix(path, "-shm");
        Self { path: path.to_owned(), wal_path, shm_path, budget }
    }

    /// Opens the database, after creating it or importing a version 1 journal if necessary.
    pub(super) fn open_database(&self) -> Result<OpenDatabase> {
        let _directory_lock = self.lock_directory()?;
        let format = detect_format(&self.path)?;
        if format == FileFormat::Unknown {
            let message = format!(
                "{} is not a journal of a supported version; move it or choose another path",
                self.path.display()
            );
            return Err(io::Error::new(ErrorKind::InvalidData, message).into());
        }
        let old_path = self.path.with_added_extension("old");
        let has_old_file = detect_format(&old_path)? == FileFormat::Version1;
        if format != FileFormat::Version2 {
            self.replace_database(|connection| {
                let mut importer = format_v1::Importer::new(connection, self.budget.ttl_micros);
                if has_old_file {
                    importer.import_file(&old_path)?;
                }
                if format == FileFormat::Version1 {
                    importer.import_file(&self.path)?;
                }
                Ok(())
            })?;
        }
        // This also completes an import that crashed after its rename.
        if has_old_file {
            fs::remove_file(old_path)?;
        }
        match self.open_connection() {
            Err(error) if error.is_corruption() => {
                tracing::warn!(%error, "the journal is unreadable; replacing it with an empty one");
                self.replace_database(|_| Ok(()))?;
                self.open_connection()
            }
            result => result,
        }
    }

    /// Replaces the files with a copy of the rows that `database` can still read. It does nothing
    /// if the main file has already been deleted, emptied or replaced.
    pub(super) fn salvage_database(&self, database: &OpenDatabase) -> Result<()> {
        let _directory_lock = self.lock_directory()?;
        if self.get_main_metadata(database).is_ok() {
            self.replace_database(|copy| Ok(row::copy_readable_rows(&database.connection, copy)?))?;
        }
        Ok(())
    }

    /// Returns [`DatabaseError::FilesChanged`] unless the paths still refer to `database`.
    pub(super) fn get_status(&self, database: &OpenDatabase) -> Result<FileStatus> {
        let modified = self.get_main_metadata(database)?.modified()?;
        let wal_bytes = get_metadata(&self.wal_path, database.wal_inode)?.len();
        get_metadata(&self.shm_path, database.shm_inode)?;
        Ok(FileStatus { modified, wal_bytes })
    }

    pub(super) fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        fs::set_times(&self.path, FileTimes::new().set_modified(time))
    }

    fn get_main_metadata(&self, database: &OpenDatabase) -> Result<Metadata> {
        let metadata = get_metadata(&self.path, database.inode)?;
        if metadata.len() == 0 { Err(DatabaseError::FilesChanged) } else { Ok(metadata) }
    }

    /// Creates the parent directory, and locks it until the returned handle is dropped.
    fn lock_directory(&self) -> io::Result<File> {
        let path = self.path.parent().unwrap_or(&self.path);
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let directory = File::open(path)?;
        directory.lock()?;
        Ok(directory)
    }

    fn open_connection(&self) -> Result<OpenDatabase> {
        let mut connection = Connection::open_with_flags(&self.path, OPEN_FLAGS)?;
        connection.busy_handler(Some(wait_for_lock))?;
        // A checkpoint on close deletes `-wal` by path, which can belong to a newer database.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // In WAL mode, `NORMAL` syncs only at checkpoints and cannot corrupt the database.
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        // Writes append and reads are rare, so 256 KiB of pages suffice.
        connection.pragma_update(None, "cache_size", -256)?;
        let page_bytes: u32 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
        let page_bytes = u64::from(page_bytes);
        let checkpoint_pages = self.budget.wal_truncation_bytes / 2 / page_bytes;
        connection.pragma_update(None, "wal_autocheckpoint", checkpoint_pages.cast_signed())?;
        Ok(OpenDatabase {
            connection,
            page_bytes,
            inode: fs::metadata(&self.path)?.ino(),
            wal_inode: fs::metadata(&self.wal_path)?.ino(),
            shm_inode: fs::metadata(&self.shm_path)?.ino(),
        })
    }

    /// Builds a database with the rows that `populate` inserts, and renames it to `self.path`.
    fn replace_database(&self, populate: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        let temporary_path = append_suffix(&self.path, "-import");
        remove_if_exists(&temporary_path)?;
        // SQLite gives `-wal` and `-shm` the permissions of the main file.
        let file =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(&temporary_path)?;
        if let Err(error) = self.build_database(&temporary_path, populate) {
            remove_if_exists(&temporary_path)?;
            return Err(error);
        }
        file.sync_all()?;
        remove_if_exists(&self.wal_path)?;
        remove_if_exists(&self.shm_path)?;
        Ok(fs::rename(temporary_path, &self.path)?)
    }

    fn build_database(
        &self,
        path: &Path,
        populate: impl FnOnce(&Connection) -> Result<()>,
    ) -> Result<()> {
        let connection = Connection::open_with_flags(path, OPEN_FLAGS)?;
        connection.pragma_update(None, "page_size", self.budget.page_bytes)?;
        connection.pragma_update(None, "journal_mode", "OFF")?;
        connection.pragma_update(None, "synchronous", "OFF")?;
        connection.pragma_update(None, "application_id", APPLICATION_ID)?;
        connection.pragma_update(None, "user_version", FORMAT_VERSION)?;
        connection.execute_batch(CREATE_TABLE)?;
        connection.execute_batch("BEGIN")?;
        populate(&connection)?;
        connection.execute_batch("COMMIT")?;
        Ok(connection.pragma_update(None, "journal_mode", "WAL")?)
    }
}

/// Sleeps before a retry of a lock, and returns `false` once `retry_count` reaches its limit.
///
/// SQLite's own handler backs off to 100 ms, which lets one busy process starve the others.
fn wait_for_lock(retry_count: i32) -> bool {
    std::thread::sleep(LOCK_RETRY_INTERVAL);
    retry_count < MAX_LOCK_RETRIES
}

/// Reads the header directly, because opening an unrelated database with SQLite could modify it.
fn detect_format(path: &Path) -> io::Result<FileFormat> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(FileFormat::MissingOrEmpty),
        Err(error) => return Err(error),
        Ok(metadata) if !metadata.is_file() => return Ok(FileFormat::Unknown),
        Ok(_) => {}
    }
    let mut header = Vec::new();
    File::open(path)?.take(HEADER_BYTES).read_to_end(&mut header)?;
    let has_field = |offset: usize, value: i32| {
        header.get(offset..).is_some_and(|field| field.starts_with(&value.to_be_bytes()))
    };
    Ok(if header.is_empty() {
        FileFormat::MissingOrEmpty
    } else if header.starts_with(format_v1::SIGNATURE) {
        FileFormat::Version1
    } else if header.starts_with(SQLITE_SIGNATURE)
        && has_field(APPLICATION_ID_OFFSET, APPLICATION_ID)
        && has_field(USER_VERSION_OFFSET, FORMAT_VERSION)
    {
        FileFormat::Version2
    } else {
        FileFormat::Unknown
    })
}

fn get_metadata(path: &Path, expected_inode: u64) -> Result<Metadata> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.ino() == expected_inode => Ok(metadata),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Err(DatabaseError::FilesChanged),
    }
}

fn remove_if_exists(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
