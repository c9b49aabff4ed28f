//! The text of prompt version 2: short imperative sentences with one example, which small models
//! can follow.

use crate::engine::record::DeferralSettings;

/// Small models copy the example, so it names an action that few catalogs have. It has no `limit`,
/// since those that set one tend to set it to 1. The text asks for an action rather than a name,
/// since they also tend to copy the first listed name.
pub(crate) const SEARCH_INSTRUCTIONS: &str = "\
Loads tools that are not in your tool list yet, so that you can call them. Name the action that the \
task needs, as in {\"query\":\"resize image\"}. A tool name or select:a,b also works.\n";

pub(crate) fn build_search_schema(settings: &DeferralSettings) -> String {
    let maximum = settings.search_limit.get();
    let default = settings.default_limit.get().min(maximum);
    format!(
        concat!(
            r#"{{"type":"object","properties":{{"query":{{"type":"string"}},"#,
            r#""queries":{{"type":"array","items":{{"type":"string"}},"#,
            r#""description":"More tool names, if several are needed"}},"#,
            r#""limit":{{"type":"integer","default":{default},"maximum":{maximum}}}}},"#,
            r#""required":["query"]}}"#,
        ),
        default = default,
        maximum = maximum,
    )
}

pub(crate) fn build_call_description(search_name: &str) -> String {
    format!(
        "Runs a tool that a {search_name} result defined as JSON. Pass its `name` and its \
         `arguments`. Call all other tools directly."
    )
}
