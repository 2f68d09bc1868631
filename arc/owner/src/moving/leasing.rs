//! Signs the lease that follows a history, and the orders that go with it.

use arc_aos::log::History;
use arc_aos::{Error, Result};
use arc_spec::{Did, Lease, Order, SignedOrder};

use crate::Home;
use crate::keys::{Mandate, stale_mirror};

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

/// The lease that `orders` start with.
pub(super) fn lease_in(orders: &[SignedOrder]) -> Option<&Lease> {
    match &orders.first()?.body {
        Order::Lease(lease) => Some(lease),
        _ => None,
    }
}
