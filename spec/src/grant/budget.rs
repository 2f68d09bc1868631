//! What actions cost, and ceilings on it.

use std::fmt;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// Something that is counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Meter {
    /// Bytes read.
    Read,
    /// Bytes written.
    Write,
    /// Requests.
    Calls,
    /// A model's tokens.
    Tokens,
    /// What those cost, in millionths of a US dollar.
    MicroUsd,
}

/// An amount on each meter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cost {
    #[serde(skip_serializing_if = "is_zero")]
    read: u64,
    #[serde(skip_serializing_if = "is_zero")]
    write: u64,
    #[serde(skip_serializing_if = "is_zero")]
    calls: u64,
    #[serde(skip_serializing_if = "is_zero")]
    tokens: u64,
    #[serde(skip_serializing_if = "is_zero")]
    microusd: u64,
}

/// A ceiling on one meter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Budget {
    /// What is counted.
    pub meter: Meter,
    /// Seconds after which the count starts again, measured from the grant's entry.
    pub period: Option<u32>,
    /// The most that may be spent.
    pub limit: u64,
}

impl Meter {
    /// Every meter.
    pub const ALL: [Self; 5] = [Self::Read, Self::Write, Self::Calls, Self::Tokens, Self::MicroUsd];

    /// Its name in policies and entries.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Calls => "calls",
            Self::Tokens => "tokens",
            Self::MicroUsd => "microusd",
        }
    }

    /// Whether only the upstream decides the amount, so that it can pass what was reserved.
    pub fn is_of_model(self) -> bool {
        matches!(self, Self::Tokens | Self::MicroUsd)
    }

    /// The meter with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|meter| meter.name() == name)
    }
}

impl Cost {
    /// `amount` on one meter.
    pub fn of(meter: Meter, amount: u64) -> Self {
        let mut cost = Self::default();
        cost[meter] = amount;
        cost
    }

    /// Whether nothing is on any meter.
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    /// The sum on each meter.
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// The difference on each meter, and no less than nothing.
    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    /// The result of `operation` on each meter.
    pub fn combine(mut self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        for meter in Meter::ALL {
            self[meter] = operation(self[meter], other[meter]);
        }
        self
    }
}

impl Budget {
    /// The largest limit: UCAN numbers must fit a JavaScript integer.
    pub const MAX_LIMIT: u64 = (1 << 53) - 1;

    /// The policy selector for what this budget has spent.
    pub(super) fn selector(&self) -> String {
        match self.period {
            Some(seconds) => format!(".spent.{}.per_{seconds}", self.meter),
            None => format!(".spent.{}.total", self.meter),
        }
    }

    pub(super) fn from_selector(selector: &str, limit: u64) -> Option<Self> {
        let (meter, period) = selector.strip_prefix(".spent.")?.split_once('.')?;
        let period =
            if period == "total" { None } else { Some(period.strip_prefix("per_")?.parse().ok()?) };
        Some(Self { meter: Meter::named(meter)?, period, limit })
    }
}

fn is_zero(amount: &u64) -> bool {
    *amount == 0
}

impl fmt::Display for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Index<Meter> for Cost {
    type Output = u64;

    fn index(&self, meter: Meter) -> &u64 {
        match meter {
            Meter::Read => &self.read,
            Meter::Write => &self.write,
            Meter::Calls => &self.calls,
            Meter::Tokens => &self.tokens,
            Meter::MicroUsd => &self.microusd,
        }
    }
}

impl IndexMut<Meter> for Cost {
    fn index_mut(&mut self, meter: Meter) -> &mut u64 {
        match meter {
            Meter::Read => &mut self.read,
            Meter::Write => &mut self.write,
            Meter::Calls => &mut self.calls,
            Meter::Tokens => &mut self.tokens,
            Meter::MicroUsd => &mut self.microusd,
        }
    }
}
