//! The members of a Gemini candidate that the client needs from a hidden round.

use crate::json::{self, Object, Result, build_object};

const GROUNDING: &str = "groundingMetadata";

/// The lists of [`GROUNDING`] that are concatenated without changes.
const PLAIN_LISTS: [&str; 2] = ["webSearchQueries", "groundingChunks"];

/// Returns the round metadata of `candidate`, of which the client receives `visible_part_count`
/// parts. Returns an empty string if later rounds do not depend on it.
pub(super) fn extract_metadata(candidate: &Object<'_>, visible_part_count: usize) -> String {
    if !candidate.has(GROUNDING) && visible_part_count == 0 {
        return String::new();
    }
    build_object(&[
        (GROUNDING, candidate.get(GROUNDING).unwrap_or("null")),
        ("partCount", &visible_part_count.to_string()),
    ])
}

/// Returns `response` with its first candidate as it ends a reply with `earlier_rounds`.
pub(super) fn merge_response(response: &Object<'_>, earlier_rounds: &[String]) -> Result<String> {
    let candidates = response.get_objects("candidates")?;
    let ([candidate], false) = (candidates.as_slice(), earlier_rounds.is_empty()) else {
        return Ok(response.to_json());
    };
    let mut rounds: Vec<_> =
        earlier_rounds.iter().filter_map(|metadata| Object::parse(metadata).ok()).collect();
    rounds.push(candidate.clone());
    let grounding = merge_grounding(&rounds)?;
    let mut edits = vec![(GROUNDING, grounding.as_deref())];
    // The token belongs to a request with hidden rounds, which the client cannot send again.
    if candidate.has("continuationToken") {
        edits.extend([("continuationToken", None), ("finishReason", Some("\"MAX_TOKENS\""))]);
    }
    Ok(response.with_member("candidates", &json::build_array([candidate.edit_members(&edits)])))
}

/// Concatenates the grounding of `rounds`, and adjusts the indexes in each support.
fn merge_grounding(rounds: &[Object<'_>]) -> Result<Option<String>> {
    let mut merged = None::<String>;
    let mut supports = Vec::new();
    let mut part_offset = 0;
    for round in rounds {
        if round.has(GROUNDING) {
            let grounding = round.get_object(GROUNDING)?;
            let previous = Object::parse(merged.as_deref().unwrap_or("{}"))?;
            let chunk_offset = previous.get_array("groundingChunks")?.len() as u64;
            for support in grounding.get_objects("groundingSupports")? {
                supports.push(shift_support(&support, chunk_offset, part_offset)?);
            }
            let next = append_grounding(&previous, &grounding)?;
            drop(previous);
            merged = Some(next);
        }
        part_offset += round.get_count("partCount");
    }
    match merged {
        Some(merged) if !supports.is_empty() => {
            json::set_member(&merged, "groundingSupports", &json::build_array(supports)).map(Some)
        }
        merged => Ok(merged),
    }
}

fn append_grounding(previous: &Object<'_>, next: &Object<'_>) -> Result<String> {
    let mut lists = Vec::new();
    for key in PLAIN_LISTS.into_iter().filter(|key| next.has(key)) {
        lists.push((
            key,
            json::build_array([previous.get_array(key)?, next.get_array(key)?].concat()),
        ));
    }
    let get_value =
        |key, value| lists.iter().find(|list| list.0 == key).map_or(value, |list| &*list.1);
    let edits: Vec<_> =
        next.members().map(|(key, value)| (key, Some(get_value(key, value)))).collect();
    Ok(previous.edit_members(&edits))
}

fn shift_support(support: &Object<'_>, chunk_offset: u64, part_offset: u64) -> Result<String> {
    let indexes = support.get_array("groundingChunkIndices")?;
    let indexes = indexes.iter().filter_map(|index| index.parse::<u64>().ok());
    let indexes =
        json::build_array(indexes.map(|index| index.saturating_add(chunk_offset).to_string()));
    let mut shifted = support.with_member("groundingChunkIndices", &indexes);
    if part_offset > 0 {
        let segment = support.get_object("segment")?;
        let part_index = segment.get_count("partIndex").saturating_add(part_offset).to_string();
        shifted =
            json::set_member(&shifted, "segment", &segment.with_member("partIndex", &part_index))?;
    }
    Ok(shifted)
}
