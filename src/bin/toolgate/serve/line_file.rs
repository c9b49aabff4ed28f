//! An append-only file of lines that recovers from a partial write.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub(super) struct LineFile<W = File> {
    output: W,
    /// Whether the output ends in the middle of a line, as after a write to a full disk.
    has_partial_line: bool,
}

pub(super) struct AppendError {
    pub(super) cause: io::Error,
    /// The number of lines that were not written completely.
    pub(super) lost_line_count: usize,
}

impl LineFile {
    /// Opens `path` for appending, or standard output for `-`. A new file is private to its owner.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            let output = io::stdout().as_fd().try_clone_to_owned()?.into();
            return Ok(Self { output, has_partial_line: false });
        }
        let output = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        // A pipe or a device has length 0.
        let last_offset = output.metadata()?.len().checked_sub(1);
        let last_byte = last_offset.and_then(|offset| read_byte(path, offset).ok());
        Ok(Self { output, has_partial_line: last_byte.is_some_and(|byte| byte != b'\n') })
    }
}

fn read_byte(path: &Path, offset: u64) -> io::Result<u8> {
    let mut buffer = [0];
    File::open(path)?.read_exact_at(&mut buffer, offset)?;
    Ok(u8::from_ne_bytes(buffer))
}

impl<W: Write> LineFile<W> {
    /// Appends newline-terminated `lines`, starting on a new line.
    pub(super) fn append_lines(&mut self, lines: &[u8]) -> Result<(), AppendError> {
        let mut unwritten = lines;
        let mut result = Ok(());
        if self.has_partial_line && !lines.is_empty() {
            result = self.write_all(&mut &b"\n"[..]);
        }
        result.and_then(|()| self.write_all(&mut unwritten)).map_err(|cause| AppendError {
            cause,
            lost_line_count: memchr::memchr_iter(b'\n', unwritten).count(),
        })
    }

    /// Like [`Write::write_all`], but leaves the unwritten suffix in `bytes` after an error.
    fn write_all(&mut self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.output.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(length) => {
                    let written = bytes.split_off(..length).unwrap_or_default();
                    self.has_partial_line = !written.ends_with(b"\n");
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct MockDisk {
        contents: Vec<u8>,
        capacity: usize,
    }

    impl Write for MockDisk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            match bytes.len().min(self.capacity - self.contents.len()) {
                0 => Err(ErrorKind::StorageFull.into()),
                length => self.contents.write(&bytes[..length]),
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_line_after_a_partial_write_starts_on_a_new_line() {
        for (capacity, expected_lost_count, expected_contents) in
            [(0, 2, "four\n"), (4, 1, "one\nfour\n"), (6, 1, "one\ntw\nfour\n")]
        {
            let output = MockDisk { contents: Vec::new(), capacity };
            let mut file = LineFile { output, has_partial_line: false };
            let error = file.append_lines(b"one\ntwo\n").unwrap_err();
            assert_eq!(error.lost_line_count, expected_lost_count);
            assert_eq!(file.append_lines(b"three\n").unwrap_err().lost_line_count, 1);
            file.output.capacity = 100;
            assert!(file.append_lines(b"four\n").is_ok());
            assert_eq!(file.output.contents, expected_contents.as_bytes());
        }
    }
}
