//! Turns tokens into dollars.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Usage;

/// The entry for a model that no other one matches.
const DEFAULT: &str = "default";
const MILLION: u32 = 1_000_000;

/// The price of each model, by the start of its name.
#[derive(Debug, Clone)]
pub struct Prices {
    models: BTreeMap<String, Price>,
    default: Price,
}

impl Prices {
    /// The table that arc ships, as TOML.
    pub const BUILT_IN: &str = include_str!("prices.toml");

    /// The built-in table, with the user's entries over it. An error names the line at fault.
    pub fn new(user_toml: Option<&str>) -> Result<Self, String> {
        let mut models = parse(Self::BUILT_IN)?;
        models.extend(parse(user_toml.unwrap_or(""))?);
        let default = models.remove(DEFAULT).ok_or("there is no default price")?;
        Ok(Self { models, default })
    }

    /// The cost in millionths of a dollar, rounded up.
    pub fn price(&self, usage: &Usage) -> u64 {
        let name = usage.model.as_deref().unwrap_or("");
        // Prefixes of one name sort by their length.
        let longest = self.models.iter().rfind(|(prefix, _)| name.starts_with(*prefix));
        let price = longest.map_or(&self.default, |(_, price)| price);
        let parts = [
            (usage.input, price.input),
            (usage.output, price.output),
            (usage.cache_read, price.cache_read.unwrap_or(price.input)),
            (usage.cache_write, price.cache_write.unwrap_or(price.input)),
        ];
        let sum: u128 =
            parts.iter().map(|(tokens, rate)| u128::from(*tokens) * u128::from(rate.0)).sum();
        u64::try_from(sum.div_ceil(MILLION.into())).unwrap_or(u64::MAX)
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "prices, such as { input = 3, output = 15 }")]
struct Price {
    input: Rate,
    output: Rate,
    cache_read: Option<Rate>,
    cache_write: Option<Rate>,
}

/// Millionths of a dollar for a million tokens.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Rate(u64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "range checked")]
    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        if !(0.0..=f64::from(MILLION)).contains(&dollars) {
            return Err("a price is from 0 to 1000000 dollars for a million tokens");
        }
        Ok(Self((dollars * f64::from(MILLION)).round() as u64))
    }
}

fn parse(text: &str) -> Result<BTreeMap<String, Price>, String> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    toml::from_str(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        format!("line {}: {}", 1 + before.filter(|byte| *byte == b'\n').count(), error.message())
    })
}
