//! Stream events and other objects that have a `type` member.

use std::borrow::Cow;

use crate::codec::Frame;
use crate::json::{Object, Result, build_object, malformed, quote};

/// Returns the type of an event. Fails if the name of `frame` and `data.type` differ.
pub(super) fn get_event_type<'a>(frame: &'a Frame<'_>, data: &Object<'a>) -> Result<Cow<'a, str>> {
    resolve_event_type(frame, data.get_string("type")?)
}

/// As [`get_event_type`], where `event_type` is the type in the event's data, or is empty.
pub(super) fn resolve_event_type<'a>(
    frame: &'a Frame<'_>,
    event_type: Cow<'a, str>,
) -> Result<Cow<'a, str>> {
    match &*frame.name {
        name if event_type.is_empty() => Ok(name.into()),
        name if event_type == name || matches!(name, "" | "message") => Ok(event_type),
        "error" if event_type.ends_with("error") => Ok("error".into()),
        _ => malformed("an event's name and its `type` differ"),
    }
}

/// Builds a frame that has `event_type` as its name and as the `type` of its data.
pub(super) fn build_event(event_type: &str, members: &[(&str, &str)]) -> Frame<'static> {
    Frame::new(event_type, build_typed_object(event_type, members))
}

/// Builds an object from the member `type` followed by `members`.
pub(super) fn build_typed_object(type_name: &str, members: &[(&str, &str)]) -> String {
    build_object(&[&[("type", &*quote(type_name))], members].concat())
}
