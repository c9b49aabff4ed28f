//! `--record-tools`: appends the distinct tool definitions that clients send to a JSON Lines file.
//!
//! Request bodies are queued to a dedicated thread, so that parsing them delays no request.

mod definitions;
mod tee_body;

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

pub(super) use tee_body::{BodySender, TeeBody};

use super::line_file::LineFile;
use crate::files;

/// Further bodies are skipped. Little is lost, since clients repeat their tools in every request.
const MAX_QUEUED_BODIES: usize = 32;
const MAX_FILE_BYTES: usize = 64 << 20;
/// The set of texts that need no parsing is emptied at this size.
const MAX_SEEN_TEXTS: usize = 1 << 18;

struct ToolFile {
    path: PathBuf,
    file: LineFile,
    line_digests: HashSet<blake3::Hash>,
    /// Hashes of definitions as clients sent them. Almost every request only repeats these.
    seen_texts: foldhash::HashSet<u64>,
    byte_count: usize,
}

/// Opens `path`, keeping the definitions that it already has, and starts the recording thread.
pub(super) fn start(path: &Path) -> Result<BodySender> {
    let file = ToolFile::open(path).context("--record-tools")?;
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_BODIES);
    thread::Builder::new().name("toolgate-tools".into()).spawn(|| file.record_bodies(receiver))?;
    Ok(sender)
}

impl ToolFile {
    fn open(path: &Path) -> Result<Self> {
        let file =
            LineFile::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        let text = if path.is_file() { files::read_text(path)? } else { String::new() };
        let line_digests = text.lines().map(|line| blake3::hash(line.as_bytes())).collect();
        Ok(Self {
            path: path.to_owned(),
            file,
            line_digests,
            seen_texts: HashSet::default(),
            byte_count: text.len(),
        })
    }

    fn record_bodies(mut self, bodies: Receiver<Vec<Bytes>>) {
        for chunks in bodies {
            if let Err(error) = self.record_body(&chunks.concat()) {
                let cause = format!("{error:#}");
                tracing::error!(cause, "stopped recording tools to {}", self.path.display());
                return;
            }
        }
    }

    fn record_body(&mut self, body: &[u8]) -> Result<()> {
        if self.seen_texts.len() >= MAX_SEEN_TEXTS {
            self.seen_texts.clear();
        }
        let is_new = |text: &str| self.seen_texts.insert(self.seen_texts.hasher().hash_one(text));
        let mut lines = String::new();
        for definition in definitions::extract_definitions(body, is_new) {
            let line = definition.to_string();
            if self.line_digests.insert(blake3::hash(line.as_bytes())) {
                lines.extend([&line, "\n"]);
            }
        }
        self.byte_count += lines.len();
        ensure!(self.byte_count <= MAX_FILE_BYTES, "the file would exceed 64 MiB");
        Ok(self.file.append_lines(lines.as_bytes()).map_err(|error| error.cause)?)
    }
}
