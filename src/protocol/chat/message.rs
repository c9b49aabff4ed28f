//! Assembly of one assistant message from parts.
//!
//! A part that is not a call is an object with some of the message's members.

use super::call::is_provider_call;
use crate::json::{self, Object, Result, quote};
use crate::protocol::event::build_typed_object;
use crate::protocol::types::{Part, PartKind};

/// The members in which servers return reasoning. Stored journal keys depend on this list.
pub(super) const REASONING_KEYS: [&str; 3] =
    ["reasoning_content", "reasoning", "reasoning_details"];

/// The string members whose values are concatenated across rounds. In others, the last one wins.
const TEXT_KEYS: [&str; 5] =
    ["content", "refusal", "reasoning", "reasoning_content", "reasoning_text"];

/// Substrings of the keys under which servers return state that they need back.
const STATE_WORDS: [&str; 4] = ["reasoning", "thinking", "signature", "encrypted"];

/// Builds the message that the client receives.
pub(super) fn build_message(parts: &[&Part]) -> Result<String> {
    let mut members = vec![("role".to_owned(), "\"assistant\"".to_owned())];
    let mut content = "null".to_owned();
    let mut calls = Vec::new();
    for part in parts {
        if part.kind == PartKind::Call {
            calls.push(stringify_arguments(&part.raw)?);
            continue;
        }
        let object = Object::parse(&part.raw)?;
        calls.extend(object.get_array("tool_calls")?.into_iter().map(str::to_owned));
        for (key, value) in object.members() {
            let value = match key {
                "role" | "content" | "tool_calls" => continue,
                "annotations" => shift_annotations(&object, &content)?,
                _ => value.to_owned(),
            };
            match members.iter_mut().find(|(existing_key, _)| existing_key == key) {
                Some((_, existing)) => *existing = join_values(key, existing, &value)?,
                None => members.push((key.to_owned(), value)),
            }
        }
        content = join_values("content", &content, object.get("content").unwrap_or("null"))?;
    }
    members.insert(1, ("content".to_owned(), content));
    if !calls.is_empty() {
        members.push(("tool_calls".to_owned(), json::build_array(calls)));
    }
    let edits: Vec<_> = members.iter().map(|(key, value)| (&**key, Some(&**value))).collect();
    Ok(Object::empty().edit_members(&edits))
}

/// Builds the message that is sent upstream. Strict servers reject their own output-only members,
/// so only the members that are known to be input are kept.
pub(super) fn build_input_message(parts: &[&Part]) -> Result<String> {
    let message = build_message(parts)?;
    let message = Object::parse(&message)?;
    let mut calls = message.get_objects("tool_calls")?;
    calls.retain(|entry| !is_provider_call(entry));
    let calls = json::build_array(calls.iter().map(Object::raw));
    let audio_id = message.get_object("audio").ok().and_then(|audio| audio.get("id"));
    let audio = audio_id.filter(|id| *id != "\"\"").map(|id| json::build_object(&[("id", id)]));

    let edits = message.members().filter_map(|(key, value)| match key {
        "role" | "content" => None,
        "tool_calls" => Some((key, (calls != "[]").then_some(&*calls))),
        "audio" => Some((key, audio.as_deref())),
        _ if is_input_member(key, value) => None,
        _ => Some((key, None)),
    });
    Ok(message.edit_members(&edits.collect::<Vec<_>>()))
}

/// Concatenates `first` and `second`, two values of the member `key`.
pub(super) fn join_values(key: &str, first: &str, second: &str) -> Result<String> {
    let is_list = |value: &str| value.starts_with('[');
    let is_string = |value: &str| value.starts_with('"');
    Ok(if second == "null" {
        first.to_owned()
    } else if is_string(first) && is_string(second) && TEXT_KEYS.contains(&key) {
        ["\"", json::strip_quotes(first)?, json::strip_quotes(second)?, "\""].concat()
    } else if (is_list(first) && is_list(second))
        || (key == "content" && (is_list(first) || is_list(second)))
    {
        json::build_array([to_chunks(first)?, to_chunks(second)?].concat())
    } else {
        second.to_owned()
    })
}

/// Merges consecutive fragments of the same entry in the streamed JSON array `list`.
///
/// `reasoning_details` and Mistral's `content` arrive as one entry for each token, and a signature
/// is valid only for the merged text.
pub(super) fn merge_fragments(list: &str) -> Result<String> {
    let elements = json::parse_array(list)?;
    let Ok(fragments) = elements.iter().map(|raw| Object::parse(raw)).collect::<Result<Vec<_>>>()
    else {
        return Ok(list.to_owned());
    };
    let merged = fragments.chunk_by(continues_fragment).map(merge_run);
    Ok(json::build_array(merged.collect::<Result<Vec<_>>>()?))
}

/// Returns whether `next` belongs to the same entry as `previous`. A signature ends an entry.
fn continues_fragment(previous: &Object<'_>, next: &Object<'_>) -> bool {
    let mergeable_types = ["reasoning.text", "reasoning.summary", "thinking", "text"];
    let is_compatible =
        |key| previous.get(key).zip(next.get(key)).is_none_or(|(left, right)| left == right);
    previous.get_string("type").is_ok_and(|name| mergeable_types.contains(&&*name))
        && previous.get("type") == next.get("type")
        && ["index", "id"].into_iter().all(is_compatible)
        && previous.get("signature").is_none_or(|signature| signature == "\"\"")
}

fn merge_run(fragments: &[Object<'_>]) -> Result<String> {
    if let [fragment] = fragments {
        return Ok(fragment.to_json());
    }
    let mut members: Vec<(&str, Vec<&str>)> = Vec::new();
    for (key, value) in fragments.iter().flat_map(Object::members) {
        match members.iter_mut().find(|(existing_key, _)| *existing_key == key) {
            Some((_, values)) if value != "null" => values.push(value),
            Some(_) => {}
            None => members.push((key, vec![value])),
        }
        if members.len() > 64 {
            return json::malformed("a reasoning entry has more than 64 members");
        }
    }
    let mut merged = Vec::new();
    for (key, values) in &members {
        let last = values.last().copied().unwrap_or("null");
        let value = if !matches!(*key, "text" | "summary" | "thinking") {
            last.to_owned()
        } else if last.starts_with('[') {
            let elements =
                values.iter().flat_map(|list| json::parse_array(list).unwrap_or_default());
            let list = json::build_array(elements);
            // A thinking chunk nests one level of text chunks. Deeper lists stay as they are.
            if json::exceeds_depth(&list, 2) { list } else { merge_fragments(&list)? }
        } else {
            let texts = values.iter().filter_map(|text| json::strip_quotes(text).ok());
            format!("\"{}\"", texts.collect::<String>())
        };
        merged.push((*key, value));
    }
    let edits: Vec<_> = merged.iter().map(|(key, value)| (*key, Some(&**value))).collect();
    Ok(Object::empty().edit_members(&edits))
}

fn is_input_member(key: &str, value: &str) -> bool {
    match key {
        "extra_content" | "server_tool_calls" | "provider_specific_fields" => value != "null",
        "refusal" | "name" => !matches!(value, "null" | "\"\""),
        _ => {
            value.starts_with(['"', '[', '{']) && STATE_WORDS.iter().any(|word| key.contains(word))
        }
    }
}

/// Converts `content`, which is a list, a string or `null`, to a list of chunks.
fn to_chunks(content: &str) -> Result<Vec<String>> {
    Ok(match content {
        "null" | "\"\"" => Vec::new(),
        _ if content.starts_with('"') => vec![build_typed_object("text", &[("text", content)])],
        _ => json::parse_array(content)?.into_iter().map(str::to_owned).collect(),
    })
}

/// Returns the `annotations` of `message`, with their offsets moved past `preceding_content`.
fn shift_annotations(message: &Object<'_>, preceding_content: &str) -> Result<String> {
    let offset =
        json::parse_string(preceding_content).map_or(0, |text| text.chars().count() as u64);
    if offset == 0 || !message.has("annotations") {
        return Ok(message.get("annotations").unwrap_or("null").to_owned());
    }
    let amounts = [("start_index", offset), ("end_index", offset)];
    let annotations = message.get_objects("annotations")?;
    let shifted = annotations.iter().map(|annotation| {
        if !annotation.has("url_citation") {
            return Ok(annotation.to_json());
        }
        annotation.map_member("url_citation", |citation| Ok(citation.add_to_counters(&amounts)))
    });
    Ok(json::build_array(shifted.collect::<Result<Vec<_>>>()?))
}

/// Some servers return `arguments` as an object, but accept only a string.
fn stringify_arguments(raw: &str) -> Result<String> {
    let entry = Object::parse(raw)?;
    let function = entry.get_object("function")?;
    Ok(match function.get("arguments") {
        Some(arguments) if !arguments.starts_with('"') => {
            entry.with_member("function", &function.with_member("arguments", &quote(arguments)))
        }
        _ => raw.to_owned(),
    })
}
