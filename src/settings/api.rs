//! The supported provider APIs.

use serde::{Deserialize, Serialize};

/// A wire format.
// Journal keys include the discriminant, so new variants must be appended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Api {
    /// Anthropic Messages, also through Vertex and Bedrock `InvokeModel`.
    Messages,
    /// OpenAI Chat Completions, and the servers that follow it.
    Chat,
    /// OpenAI Responses.
    Responses,
    /// Gemini `generateContent`.
    Gemini,
    /// Bedrock Converse.
    Converse,
    /// Gemini's Interactions API.
    Interactions,
    /// Gemini `generateContent` in the envelope of Code Assist, which Gemini CLI uses.
    CodeAssist,
}

impl Api {
    /// The API's name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Messages => "messages",
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Gemini => "gemini",
            Self::Converse => "converse",
            Self::Interactions => "interactions",
            Self::CodeAssist => "code_assist",
        }
    }
}
