//! Browsers that the owner has paired, whose own keys may approve, deny and revoke.

use serde::{Deserialize, Serialize};

use super::{Effect, State};
use crate::{Action, Browser, Did, Invalid, Order, SignedOrder, Time, ensure};

const MAX_PAIRINGS: usize = 16;

/// A pairing that is in force.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pairing {
    /// The `serial` of the order that made it, and so of each order that the browser signs.
    pub serial: u64,
    /// The `by` of those orders.
    pub by: Browser,
    /// When it was made.
    pub time: Time,
}

impl State {
    /// The pairings in force, oldest first.
    pub fn pairings(&self) -> &[Pairing] {
        &self.pairings
    }

    /// Whether the browser with this key is paired.
    pub fn is_paired(&self, key: &Did) -> bool {
        self.pairings.iter().any(|pairing| pairing.by.key == *key)
    }

    pub(super) fn check_pair(&self, order: &SignedOrder, time: Time) -> Result<Effect, Invalid> {
        let by = order.paired().ok_or_else(|| Invalid::new("it pairs no browser"))?;
        by.key.key()?;
        ensure!(!self.is_paired(&by.key), "{} is paired already", by.key);
        ensure!(
            self.pairings.len() < MAX_PAIRINGS,
            "at most {MAX_PAIRINGS} browsers can be paired"
        );
        Ok(Effect::Pair(Pairing { serial: order.serial, by, time }))
    }

    pub(super) fn check_unpair(&self, key: &Did) -> Result<Effect, Invalid> {
        ensure!(self.is_paired(key), "{key} is not paired");
        Ok(Effect::Unpair(key.clone()))
    }

    /// Checks that a browser may give `order`. None of its orders can be used twice, since each
    /// ends the state that it needs, so they are not counted.
    pub(super) fn check_browser(&self, order: &SignedOrder, by: &Browser) -> Result<(), Invalid> {
        ensure!(
            self.pairings.iter().any(|own| (own.serial, &own.by) == (order.serial, by)),
            "this browser's pairing is not in force"
        );
        let is_for_grant = self.questions.iter().any(|question| {
            order.body == Order::Approve(question.hash)
                && question.entry.action == Action::GrantRequest
        });
        ensure!(!is_for_grant, "only the owner's own key can approve a request for a grant");
        Ok(())
    }
}
