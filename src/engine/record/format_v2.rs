//! Encodes records in format version 2, and decodes both versions.
//!
//! A record is a version byte, the length of the settings (4 bytes, little-endian, 0 if there are
//! none), the settings, and the entry. Version 2 appends a prompt version to the settings of
//! version 1, and an [`Origin`] to its entry. **The order of the fields in this file is the
//! format**, and must not change.

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::entry::{JournalEntry, TurnOrigin};
use super::format_v1::{self, Stored};
use super::settings::ConversationSettings;

const VERSION: u8 = 2;

#[derive(Serialize, Deserialize)]
struct Settings {
    base: format_v1::Settings,
    prompt_version: u8,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    base: format_v1::Entry,
    origin: Option<Origin>,
}

#[derive(Serialize, Deserialize)]
struct Origin {
    arguments_digest: [u8; 32],
    model: String,
    rounds_digest: [u8; 32],
}

impl ConversationSettings {
    pub(crate) fn encode(&self) -> Bytes {
        let stored =
            Settings { base: self.clone().into_stored(), prompt_version: self.prompt_version };
        postcard::to_vec(&stored).unwrap_or_default().into()
    }

    /// Returns `None` if `encoded` is damaged or has a value that this build does not know.
    pub(crate) fn decode(encoded: &[u8]) -> Option<Self> {
        let Settings { base, prompt_version } = postcard::from_bytes(encoded).ok()?;
        Some(Self { prompt_version, ..Self::from_stored(base)? })
    }
}

impl JournalEntry {
    pub(crate) fn encode(mut self) -> Bytes {
        let settings = self.encoded_settings.take().unwrap_or_default();
        let origin = self.origin.take().map(|origin| Origin {
            arguments_digest: origin.arguments_digest,
            model: origin.model,
            rounds_digest: origin.rounds_digest,
        });
        let mut record = Vec::with_capacity(settings.len() + 512);
        record.put_u8(VERSION);
        record.put_u32_le(settings.len() as u32);
        record.put_slice(&settings);
        let stored = Entry { base: self.into_stored(), origin };
        postcard::to_extend(&stored, &mut record).map_or_default(|()| record.into())
    }

    /// Returns `None`, which counts as a journal miss, if `record` cannot be decoded.
    pub(crate) fn decode(record: &Bytes) -> Option<Self> {
        let (&version, rest) = record.split_first()?;
        let (settings_length, rest) = rest.split_first_chunk()?;
        let (settings, entry) =
            rest.split_at_checked(u32::from_le_bytes(*settings_length) as usize)?;
        let settings = (!settings.is_empty()).then(|| record.slice_ref(settings));
        match version {
            1 => Some(Self {
                encoded_settings: settings.and_then(|settings| migrate_settings(&settings)),
                ..Self::from_stored(postcard::from_bytes(entry).ok()?)?
            }),
            VERSION => {
                let Entry { base, origin } = postcard::from_bytes(entry).ok()?;
                let origin = origin.map(|origin| TurnOrigin {
                    arguments_digest: origin.arguments_digest,
                    model: origin.model,
                    rounds_digest: origin.rounds_digest,
                });
                Some(Self { encoded_settings: settings, origin, ..Self::from_stored(base)? })
            }
            _ => None,
        }
    }
}

/// Converts settings that are encoded in version 1 to version 2.
fn migrate_settings(encoded: &[u8]) -> Option<Bytes> {
    Some(ConversationSettings::from_stored(postcard::from_bytes(encoded).ok()?)?.encode())
}
