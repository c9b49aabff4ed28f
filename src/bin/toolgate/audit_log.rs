//! The format of a line of the audit log. The library serializes the record's own fields.
//!
//! Within a version, fields and values are only added.

use serde::Serialize;

pub const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Line<'a, R> {
    #[serde(rename = "v")]
    pub version: u32,
    pub time: String,
    /// Identifies the process, because each process numbers its requests from 1.
    pub run: &'a str,
    /// The value of the response's `x-toolgate-request-id` header.
    pub request_id: Option<&'a str>,
    /// A `CallRecord` or a `RequestRecord`.
    #[serde(flatten)]
    pub record: &'a R,
}
