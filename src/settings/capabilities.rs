//! Model capabilities, and the built-in table that derives them from a model name.

use wildmatch::WildMatch;

use super::Api;

/// The features that a model supports. As a request extension, it overrides the capability table
/// for that request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Capabilities {
    /// The model supports hosted tool search and native loading.
    pub tool_search: bool,
    /// The model's reasoning is valid only after an unchanged prefix, so `tools` must not change.
    pub binds_reasoning: bool,
}

/// A row of the capability table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelRule {
    /// A case-insensitive pattern for the model name in the request.
    pub model: String,
    /// The API that the row applies to, or `None` for all APIs.
    pub api: Option<Api>,
    /// The capabilities of a matching model.
    pub capabilities: Capabilities,
}

impl Capabilities {
    /// Looks `model` up in `rules`, then in the built-in table.
    pub(crate) fn for_model(rules: &[ModelRule], api: Api, model: &str) -> Self {
        let model = model.to_lowercase();
        if let Some(rule) = rules.iter().find(|rule| rule.matches(api, &model)) {
            return rule.capabilities;
        }
        let Some((family, version)) = find_family(&model) else {
            return Self::default();
        };
        let is_at_least = |minimum: Option<Version>| minimum.is_some_and(|first| version >= first);
        Self {
            tool_search: api == family.tool_search_api && is_at_least(family.tool_search_since),
            binds_reasoning: is_at_least(family.binds_reasoning_since),
        }
    }
}

impl ModelRule {
    fn matches(&self, api: Api, lowercase_model: &str) -> bool {
        self.api.is_none_or(|rule_api| rule_api == api)
            && WildMatch::new(&self.model.to_lowercase()).matches(lowercase_model)
    }
}

/// Models whose names are one of `prefixes` followed by a version.
struct ModelFamily {
    prefixes: &'static [&'static str],
    /// The only API on which the family has hosted tool search.
    tool_search_api: Api,
    tool_search_since: Option<Version>,
    binds_reasoning_since: Option<Version>,
}

/// The first match applies. Future versions get the capabilities of the newest known version.
const FAMILIES: [ModelFamily; 5] = [
    ModelFamily {
        prefixes: &["claude-fable-", "claude-mythos-"],
        tool_search_api: Api::Messages,
        tool_search_since: Some(Version::UNKNOWN),
        binds_reasoning_since: Some(Version::new(5, 1)),
    },
    ModelFamily {
        prefixes: &["claude-opus-", "claude-sonnet-", "claude-haiku-"],
        tool_search_api: Api::Messages,
        tool_search_since: Some(Version::new(4, 5)),
        binds_reasoning_since: Some(Version::new(5, 5)),
    },
    // `gpt-35` is Azure's name for GPT-3.5.
    ModelFamily {
        prefixes: &["gpt-5.4-nano", "gpt-5-4-nano", "gpt-35"],
        tool_search_api: Api::Responses,
        tool_search_since: None,
        binds_reasoning_since: None,
    },
    // Unversioned aliases of GPT-5.6 models.
    ModelFamily {
        prefixes: &["gpt-daybreak-"],
        tool_search_api: Api::Responses,
        tool_search_since: Some(Version::UNKNOWN),
        binds_reasoning_since: None,
    },
    ModelFamily {
        prefixes: &["gpt-"],
        tool_search_api: Api::Responses,
        tool_search_since: Some(Version::new(5, 4)),
        binds_reasoning_since: Some(Version::new(6, 2)),
    },
];

/// Hosting platforms that prepend their name to a model name with a hyphen.
const PLATFORM_PREFIXES: [&str; 7] =
    ["anthropic-", "openai-", "azure-", "aws-", "bedrock-", "vertex-", "databricks-"];

/// A family prefix must start `model` or follow a qualifier such as `openai/` or `us.anthropic.`.
/// Otherwise `model` is a third party's, as in `qwen3-claude-opus-4.6-distill`.
fn find_family(model: &str) -> Option<(&'static ModelFamily, Version)> {
    let name_offset = model.find("claude-").or_else(|| model.find("gpt-"))?;
    let (qualifier, name) = model.split_at_checked(name_offset)?;
    let is_vendor_model = qualifier.is_empty()
        || qualifier.ends_with(['/', '.', ':'])
        || PLATFORM_PREFIXES.iter().any(|prefix| qualifier.ends_with(prefix));
    if !is_vendor_model {
        return None;
    }
    FAMILIES.iter().find_map(|family| {
        let suffix = family.prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        Some((family, Version::parse(suffix).unwrap_or(Version::UNKNOWN)))
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    major: u8,
    minor: u8,
}

impl Version {
    /// The version of a name that has none. It sorts before all others.
    const UNKNOWN: Self = Self::new(0, 0);

    const fn new(major: u8, minor: u8) -> Self {
        Self { major, minor }
    }

    /// Parses `5`, `5.10` or `5-10` at the start of `text`. A date is not a minor version, and a
    /// parameter count such as `6.7b` is not a version.
    fn parse(text: &str) -> Option<Self> {
        let (major, rest) = split_number(text)?;
        let minor = match rest.split_at_checked(1) {
            Some((".", rest)) => split_number(rest)?.0,
            Some(("-", rest)) => split_number(rest).map_or(0, |(minor, _)| minor),
            _ => 0,
        };
        Some(Self { major, minor })
    }
}

/// Splits off the first word of `text` if it consists of one or two digits.
fn split_number(text: &str) -> Option<(u8, &str)> {
    let length = text.bytes().take_while(u8::is_ascii_alphanumeric).count();
    if length > 2 {
        return None;
    }
    let (word, rest) = text.split_at_checked(length)?;
    Some((word.parse().ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: Capabilities = Capabilities { tool_search: false, binds_reasoning: false };
    const SEARCH: Capabilities = Capabilities { tool_search: true, binds_reasoning: false };
    const BOTH: Capabilities = Capabilities { tool_search: true, binds_reasoning: true };

    fn assert_capabilities(cases: &[(Api, &str, Capabilities)]) {
        for &(api, model, expected) in cases {
            assert_eq!(Capabilities::for_model(&[], api, model), expected, "{model}");
        }
    }

    #[test]
    fn cloud_and_router_qualifiers_are_recognized() {
        assert_capabilities(&[
            (Api::Messages, "claude-sonnet-4-5-20250929", SEARCH),
            (Api::Messages, "us.anthropic.claude-opus-5-5-v1:0", BOTH),
            (Api::Messages, "anthropic/Claude-Fable-5.2", BOTH),
            (Api::Messages, "databricks-claude-sonnet-4-6", SEARCH),
            (Api::Messages, "claude-mythos-preview", SEARCH),
            (Api::Responses, "openai/gpt-5.6-sol", SEARCH),
            (Api::Responses, "openai.gpt-5.5", SEARCH),
            (Api::Responses, "gpt-daybreak-blue-latest", SEARCH),
        ]);
    }

    #[test]
    fn versions_are_compared_numerically() {
        assert_capabilities(&[
            (Api::Messages, "claude-sonnet-4-20250514", NONE),
            (Api::Messages, "claude-opus-4-1@20250805", NONE),
            (Api::Messages, "claude-opus-4-10", SEARCH),
            (Api::Messages, "claude-opus-5-20260601", SEARCH),
            (Api::Messages, "claude-opus-5-10[1m]", BOTH),
            (Api::Responses, "gpt-35-turbo", NONE),
            (Api::Responses, "gpt-5-2025-08-07", NONE),
            (Api::Responses, "gpt-5.4-nano", NONE),
            (Api::Responses, "gpt-5.10", SEARCH),
            (Api::Responses, "gpt-6.3-astra", BOTH),
            (Api::Responses, "gpt-10", BOTH),
        ]);
    }

    #[test]
    fn third_party_models_have_no_capabilities() {
        assert_capabilities(&[
            (Api::Responses, "my-gpt-7b", NONE),
            (Api::Responses, "gpt-7b", NONE),
            (Api::Responses, "cerebras/gpt-6.7b", NONE),
            (Api::Responses, "cerebras-gpt-6.7b", NONE),
            (Api::Responses, "openai/gpt-oss-120b", NONE),
            (Api::Messages, "qwen3-claude-opus-4.6-distill", NONE),
        ]);
    }

    #[test]
    fn tool_search_requires_the_vendor_api() {
        assert_capabilities(&[
            (Api::Converse, "claude-haiku-5-5", Capabilities { tool_search: false, ..BOTH }),
            (Api::Chat, "gpt-5.5", NONE),
        ]);
    }

    #[test]
    fn rules_override_the_built_in_table() {
        let rules = [ModelRule { model: "Claude-*".into(), api: None, capabilities: NONE }];
        assert_eq!(Capabilities::for_model(&rules, Api::Messages, "claude-opus-5-5"), NONE);
    }
}
