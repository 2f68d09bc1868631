//! A grant's terms as the owner states them, before they are tied to a mount and a time.

use std::fmt;
use std::time::Duration;

use arc_aos::{Error, Result};
use arc_spec::{Allow, Budget, Held, Hide, Terms, Time, WorldPath};

use crate::words;

/// The terms of a grant that is yet to be issued.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Wish {
    /// What may be done.
    pub allow: Allow,
    /// What does not exist.
    pub hide: Hide,
    /// What needs the owner's approval each time.
    pub ask: Allow,
    /// Ceilings.
    pub budgets: Vec<Budget>,
    /// How long it lasts from when it is issued.
    pub expires: Option<Duration>,
    /// The mount whose tool server alone may use it.
    pub server: Option<WorldPath>,
    /// A label.
    pub purpose: Option<String>,
}

impl Wish {
    /// Checks hidden patterns.
    pub fn hide(patterns: Vec<String>) -> Result<Hide> {
        Hide::new(patterns).map_err(Error::input)
    }

    /// These terms with `allow`. With no action there is no grant, and so no other term.
    pub fn allowing(self, allow: Option<Allow>) -> Result<Option<Self>> {
        if allow.is_none() && self != Self::default() {
            return Err(Error::input(
                "`none` makes no grant, so the other terms would have no effect",
            )
            .fix("give those terms to `arc grant` instead"));
        }
        // What is asked about each time is allowed in the sense of the log.
        let with_asked = |allow: Allow| Allow {
            write: allow.write || self.ask.write,
            exec: allow.exec || self.ask.exec,
        };
        Ok(allow.map(with_asked).map(|allow| Self { allow, ..self }))
    }

    /// What was wished for when a grant with `terms` was `issued`.
    pub fn of(terms: &Terms, issued: Time) -> Self {
        let Terms { allow, hide, ask, budgets, server, expires, purpose, .. } = terms.clone();
        let lifetime = |end: i64| {
            Duration::from_secs(
                end.saturating_sub(arc_aos::words::expiry(issued, Duration::ZERO))
                    .try_into()
                    .unwrap_or(0),
            )
        };
        Self { allow, hide, ask, budgets, server, expires: expires.map(lifetime), purpose }
    }

    /// Whether issuing this again would give `held`, but for a later expiry.
    pub(crate) fn is_met_by(&self, held: &Held) -> bool {
        // A grant is signed a moment before its entry is timed, and ends on a whole second.
        const SLIP: Duration = Duration::from_secs(2);
        let had = Self::of(held.terms(), held.issued());
        let as_long = match (self.expires, had.expires) {
            (Some(wished), Some(had)) => wished.abs_diff(had) <= SLIP,
            (wished, had) => wished == had,
        };
        as_long && *self == Self { expires: self.expires, ..had }
    }

    pub(crate) fn terms(&self, mount: &str, path: &WorldPath, now: Time) -> Terms {
        let Self { allow, hide, ask, budgets, server, expires, purpose } = self.clone();
        let end = |lifetime| arc_aos::words::expiry(now, lifetime);
        Terms {
            mount: mount.into(),
            path: path.clone(),
            allow,
            hide,
            ask,
            budgets,
            server,
            expires: expires.map(end),
            purpose,
            parent: None,
        }
    }
}

impl fmt::Display for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.allow.names().join(","))?;
        if !self.hide.is_empty() {
            write!(f, "; hides {}", self.hide.patterns().join(" "))?;
        }
        if self.ask != Allow::default() {
            write!(f, "; asks before {}", self.ask.names()[1..].join(","))?;
        }
        for budget in &self.budgets {
            write!(f, "; budget {}", words::show_budget(budget))?;
        }
        if let Some(expires) = self.expires {
            write!(f, "; for {}", words::show_seconds(expires.as_secs()))?;
        }
        self.server.iter().try_for_each(|server| write!(f, "; only for the server of {server}"))?;
        self.purpose.iter().try_for_each(|purpose| write!(f, "; {purpose:?}"))
    }
}
