//! What a model call used, and what that costs. `docs/metering.md` states the rules.

mod estimate;
mod events;
mod json;
mod meter;
mod prices;
mod report;
#[cfg(test)]
mod tests;

pub(crate) use estimate::Estimate;
pub use meter::Meter;
pub use prices::Prices;

/// The tokens of one call, each counted in exactly one field.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Usage {
    /// The model that the reply names, else the request's: at most 128 printable ASCII bytes.
    pub model: Option<String>,
    /// Input that was neither read from a cache nor written to one.
    pub input: u64,
    /// Output, with reasoning.
    pub output: u64,
    /// Input read from the provider's cache.
    pub cache_read: u64,
    /// Input written to the provider's cache.
    pub cache_write: u64,
    /// Whether some of this is a bound of ours, not the provider's count.
    pub estimated: bool,
}

impl Usage {
    /// Every token, cached or not.
    pub fn total(&self) -> u64 {
        [self.output, self.cache_read, self.cache_write]
            .into_iter()
            .fold(self.input, u64::saturating_add)
    }
}

/// Whether a request runs a model. `path` is normalised, and has no query.
pub(crate) fn is_model_call(method: &str, path: &[u8]) -> bool {
    method.eq_ignore_ascii_case("POST") && Endpoint::of(path).runs_model()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Endpoint {
    Messages,
    Completions,
    Responses,
    Embeddings,
    /// It counts tokens or moderates, and costs nothing unless it reports usage.
    Free,
    Other,
}

impl Endpoint {
    fn of(path: &[u8]) -> Self {
        // Chat and mail services have a `/messages` too, so Anthropic's needs its version.
        const ENDINGS: [(&[u8], Endpoint); 8] = [
            (b"/v1/messages", Endpoint::Messages),
            (b"/completions", Endpoint::Completions),
            (b"/responses", Endpoint::Responses),
            (b"/responses/compact", Endpoint::Responses),
            (b"/embeddings", Endpoint::Embeddings),
            (b"/v1/messages/count_tokens", Endpoint::Free),
            (b"/responses/input_tokens", Endpoint::Free),
            (b"/v1/moderations", Endpoint::Free),
        ];
        let path = path.strip_suffix(b"/").unwrap_or(path);
        ENDINGS.iter().find(|(ending, _)| path.ends_with(ending)).map_or(Self::Other, |row| row.1)
    }

    fn runs_model(self) -> bool {
        !matches!(self, Self::Free | Self::Other)
    }
}
