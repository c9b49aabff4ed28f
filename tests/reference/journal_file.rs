//! Checks the import of a version 1 journal file that is generated from valid and damaged frames.

use std::fs;
use std::time::Duration;

use arbitrary::{Arbitrary, Result, Unstructured};
use bytes::Bytes;
use tower_toolgate::store::{FileStore, Key, Store};

use super::{block_on, generate_list};

/// Holds records 1 and 2, and two conflicting frames for record 3, sealed with the secret "golden".
const FIXTURE: &[u8] = include_bytes!("../fixtures/journal-v1");
const SIGNATURE: &[u8] = b"toolgate journal 1\n";
const MARKER: &[u8] = b"\xf7tg\x01";
/// The size of the marker, checksum, length, name and time fields.
const HEADER_BYTES: usize = 28;

/// The contents of `journal.old` and `journal`, after their signatures.
#[derive(Debug)]
pub struct JournalFiles([Vec<u8>; 2]);

impl<'a> Arbitrary<'a> for JournalFiles {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let mut generate_file = || Ok(generate_list(input, 0..=6, generate_segment)?.concat());
        Ok(Self([generate_file()?, generate_file()?]))
    }
}

fn generate_segment(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let mut frame = input.choose(&list_valid_frames(FIXTURE))?.to_vec();
    let offset = input.choose_index(frame.len())?;
    match input.int_in_range(0..=5)? {
        0 | 1 => {}
        2 => frame.truncate(offset),
        3 => frame[offset] ^= input.arbitrary::<u8>()?,
        4 => {
            let byte_count = input.int_in_range(0..=32)?.min(input.len());
            frame = [MARKER, input.bytes(byte_count)?].concat();
        }
        // A valid checksum lets arbitrary names, times and payloads reach the database.
        _ => {
            let name = if input.arbitrary()? { frame[12..20].to_vec() } else { vec![7; 8] };
            let arbitrary_time = input.arbitrary()?;
            let time: i64 = *input.choose(&[i64::MIN, 0, i64::MAX, arbitrary_time])?;
            let payload = &frame[frame.len() - offset..];
            let length = (payload.len() as u32).to_le_bytes();
            let fields = [&length[..], &name, &time.to_le_bytes(), payload].concat();
            frame = [MARKER, &crc32fast::hash(&fields).to_le_bytes(), &fields].concat();
        }
    }
    Ok(frame)
}

/// The import must succeed, return every intact record and no other, and leave a writable store.
pub fn check_case(files: &JournalFiles) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("journal");
    for (path, content) in [path.with_added_extension("old"), path.clone()].iter().zip(&files.0) {
        fs::write(path, [SIGNATURE, content].concat()).unwrap();
    }
    let store = FileStore::open(&path, 1 << 20, Duration::MAX).unwrap().with_secret(b"golden");
    let frames: Vec<_> = files.0.iter().flat_map(|content| list_valid_frames(content)).collect();
    for (number, original) in (1..=2).zip(list_valid_frames(FIXTURE)) {
        let versions: Vec<_> =
            frames.iter().filter(|frame| frame[12..20] == original[12..20]).collect();
        let is_intact = |frame: &&&[u8]| frame[HEADER_BYTES..] == original[HEADER_BYTES..];
        let expected = Bytes::from(format!("the hidden round of conversation {number}"));
        match block_on(store.get(&[build_key(number)])).unwrap().remove(0) {
            Some(value) => assert!(value == expected && versions.iter().any(is_intact)),
            None => assert!(versions.is_empty() || !versions.iter().all(is_intact), "{number}"),
        }
    }
    let record = (build_key(4), Bytes::from("new"));
    block_on(store.put(std::slice::from_ref(&record))).unwrap();
    assert_eq!(block_on(store.get(&[record.0])).unwrap(), [Some(record.1)]);
}

fn build_key(number: u32) -> Key {
    Key(blake3::hash(&number.to_le_bytes()).into())
}

/// Tries every offset of `content` that is not inside a valid frame.
fn list_valid_frames(mut content: &[u8]) -> Vec<&[u8]> {
    let mut frames = Vec::new();
    while !content.is_empty() {
        let frame = get_valid_frame(content);
        frames.extend(frame);
        content = &content[frame.map_or(1, <[u8]>::len)..];
    }
    frames
}

fn get_valid_frame(content: &[u8]) -> Option<&[u8]> {
    let length = u32::from_le_bytes(*content.get(8..)?.first_chunk()?) as usize;
    let frame = content.get(..HEADER_BYTES + length)?;
    let is_valid =
        frame.starts_with(MARKER) && frame[4..8] == crc32fast::hash(&frame[8..]).to_le_bytes();
    is_valid.then_some(frame)
}
