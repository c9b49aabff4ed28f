//! Selects the deferral style for a request.

use crate::audit::{Bypass, Style};
use crate::engine::record::DeferralSettings;
use crate::protocol::types::RoundSupport;
use crate::settings::{Api, Capabilities, Delivery, Mode, Search};

/// The properties of a request that a plan depends on, other than tools, grants and settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct PlanInputs {
    pub(crate) api: Api,
    pub(crate) round_support: RoundSupport,
    pub(crate) capabilities: Capabilities,
    /// The API has tool search, and the provider has not rejected it.
    pub(crate) may_search: bool,
    /// The client has its own search or code mode.
    pub(crate) client_defers: bool,
}

impl PlanInputs {
    /// Encodes every field, for use in a cache key.
    pub(super) fn to_key_bytes(self) -> [u8; 6] {
        let Self { api, round_support, capabilities, may_search, client_defers } = self;
        let Capabilities { tool_search, binds_reasoning } = capabilities;
        [
            api as u8,
            round_support as u8,
            tool_search.into(),
            binds_reasoning.into(),
            may_search.into(),
            client_defers.into(),
        ]
    }

    /// Returns the style for deferred tools, or the reason why none can be deferred.
    /// `namespace_bytes` is the size of the namespace descriptions that hosted search would need.
    pub(super) fn select_style(
        &self,
        settings: &DeferralSettings,
        namespace_bytes: usize,
    ) -> Result<Style, Bypass> {
        if self.client_defers {
            return Err(Bypass::ClientDefers);
        }
        let forces_provider = settings.search == Search::Provider;
        let can_load_natively =
            self.may_search && (self.capabilities.tool_search || forces_provider);
        let can_use_hosted = can_load_natively && settings.search != Search::Gateway;
        match self.round_support {
            RoundSupport::Multiple => {}
            RoundSupport::Signed => return Err(Bypass::Signed),
            RoundSupport::Single if can_use_hosted => return Ok(Style::Hosted),
            RoundSupport::Single | RoundSupport::Detached => return Err(Bypass::SingleRound),
        }
        if get_supported_mode(settings) == Mode::Code {
            return Ok(Style::Code);
        }
        // Namespace descriptions grow with the catalog, whereas the gateway's listing is capped.
        if can_use_hosted && (forces_provider || namespace_bytes / 2 <= settings.listing_bytes) {
            return Ok(Style::Hosted);
        }
        if can_load_natively && settings.delivery == Delivery::Auto {
            return Ok(Style::Native);
        }
        self.select_gateway_style(get_supported_delivery(settings))
    }

    fn select_gateway_style(&self, delivery: Delivery) -> Result<Style, Bypass> {
        let binds_reasoning = self.capabilities.binds_reasoning;
        match delivery {
            Delivery::Inline => Ok(Style::Inline),
            Delivery::Auto if binds_reasoning => Ok(Style::Inline),
            Delivery::Auto => Ok(Style::Mixed),
            Delivery::Declare if binds_reasoning => Err(Bypass::BoundReasoning),
            Delivery::Declare => Ok(Style::Declare),
        }
    }
}

/// Returns `settings.mode`, or its fallback in a build without the `code-mode` feature.
pub(super) fn get_supported_mode(settings: &DeferralSettings) -> Mode {
    match settings.mode {
        Mode::Code if !cfg!(feature = "code-mode") => Mode::Eager,
        mode => mode,
    }
}

/// Returns `settings.delivery`, or its fallback in a build without the `inline` feature.
pub(super) fn get_supported_delivery(settings: &DeferralSettings) -> Delivery {
    if cfg!(feature = "inline") { settings.delivery } else { Delivery::Declare }
}
