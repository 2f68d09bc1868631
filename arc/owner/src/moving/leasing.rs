//! Signs the lease that follows a history, and the orders that go with it.

use arc_aos::log::History;
use arc_aos::{Error, ErrorKind, Result};
use arc_spec::{Did, Lease, Order, SignedOrder, State};

use super::Card;
use crate::keys::{Mandate, stale_mirror};
use crate::{Computer, Home};

/// A lease that is yet to be signed.
pub(super) struct Next<'a> {
    pub host: &'a Did,
    pub epoch: u64,
    /// The last host's checkpoint of the history.
    pub checkpoint: String,
    pub gap: bool,
}

impl Home {
    /// The lease, then the line for the computer's DID log. If there can be no such line, why.
    pub(super) fn lease(
        &self,
        history: &History,
        mandate: &Mandate,
        Next { host, epoch, checkpoint, gap }: Next<'_>,
    ) -> Result<(Vec<SignedOrder>, Option<Error>)> {
        let state = history.state();
        let lease = Order::Lease(Lease {
            checkpoint: Some(checkpoint),
            gap,
            recipients: mandate.keys.recipients()?,
            owner_log: mandate.news.clone(),
            ..Lease::new(host.clone(), epoch, state.tree())
        });
        let (mirror, notice) = match self.mirror(history, mandate, host, |_| ()) {
            Ok(mirror) => (mirror, None),
            Err(error) => (None, Some(stale_mirror("the computer", error))),
        };
        // Far past any order that was signed in the gap, so that none of those fits here.
        let first = state.next_serial().max(if gap { epoch << 32 } else { 0 });
        let orders = [lease].into_iter().chain(mirror).zip(first..).map(|(order, serial)| {
            order.sign(&state.identity().did, serial, &mandate.key).map_err(Error::failed)
        });
        Ok((orders.collect::<Result<_>>()?, notice))
    }
}

impl Computer {
    /// The lease that follows a sealed history. Once one is signed, every bundle carries that one.
    pub(super) fn next_lease(
        &self,
        history: &History,
        checkpoint: &str,
        to: Option<&Card>,
    ) -> Result<Vec<SignedOrder>> {
        let (state, home) = (history.state(), self.home());
        let Some(card) = to else { return self.lease_after(state) };
        let given = self.given_lease(state, card)?;
        if !given.is_empty() {
            return Ok(given);
        }
        let epoch = state.lease().map_or(0, |lease| lease.epoch) + 1;
        let next = Next { host: &card.host, epoch, checkpoint: checkpoint.into(), gap: false };
        // The import that last brought it here has said why its DID log is stuck, if it is.
        let (orders, _) = home.lease(history, &home.mandate(state)?, next)?;
        home.remember(self.name(), state, |known| {
            (known.epoch, known.given) = (epoch, orders.clone())
        })?;
        Ok(orders)
    }

    /// The lease that was signed for `card` before. Two for one epoch would be a fork.
    pub(super) fn given_lease(&self, state: &State, card: &Card) -> Result<Vec<SignedOrder>> {
        let given = self.lease_after(state)?;
        let is_leased = self.home().known(&state.identity().did)?.epoch
            > state.lease().map_or(0, |lease| lease.epoch);
        match lease_in(&given) {
            Some(lease) if lease.host == card.host => Ok(given),
            _ if !is_leased => Ok(Vec::new()),
            _ => Err(Error::new(
                ErrorKind::NoAuthority,
                format!("{} has been leased to another host already", self.name()),
            )
            .fix("have that host export it to you, or import its last bundle with --take-over")),
        }
    }

    fn lease_after(&self, state: &State) -> Result<Vec<SignedOrder>> {
        let given = self.home().known(&state.identity().did)?.given;
        let follows = lease_in(&given).is_some_and(|lease| lease.size == state.size());
        Ok(if follows && state.is_sealed() { given } else { Vec::new() })
    }
}

/// The lease that `orders` start with.
pub(super) fn lease_in(orders: &[SignedOrder]) -> Option<&Lease> {
    match &orders.first()?.body {
        Order::Lease(lease) => Some(lease),
        _ => None,
    }
}
