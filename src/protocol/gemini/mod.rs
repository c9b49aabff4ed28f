//! The adapter for Gemini `generateContent` and `streamGenerateContent`, and for Code Assist, which
//! wraps their requests and replies in an envelope.

mod code_assist;
mod history;
mod part;
mod reply;
mod request;
mod rounds;
mod stream;
mod usage;

pub(super) struct Gemini;

pub(super) struct CodeAssist;

/// An API whose requests, once they are out of any envelope, have the `generateContent` format.
pub(super) trait GeminiRequestFormat {
    /// The value of [`ProtocolSpec::journal_tag`](super::types::ProtocolSpec::journal_tag).
    const JOURNAL_TAG: u8;
}

impl GeminiRequestFormat for Gemini {
    const JOURNAL_TAG: u8 = 3;
}

impl GeminiRequestFormat for CodeAssist {
    const JOURNAL_TAG: u8 = 6;
}
