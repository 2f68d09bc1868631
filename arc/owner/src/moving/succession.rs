//! How an arriving computer's next epoch starts here: its lease, revocations and bindings.

use std::fs;

use arc_aos::log::{self, Custody, History};
use arc_aos::{Context, Error, ErrorKind, Result, ambient};
use arc_spec::{Entry, Mounted, Order, SignedOrder, SourceKind, State, WorldPath};

use super::arrival::Arrival;
use super::leasing::{Next, lease_in};
use crate::hosting::Tenant;
use crate::{Signer, Source};

/// More leases than a lost home will have signed after a backup.
const LOST_LEASES: u64 = 1000;

impl Arrival<'_> {
    /// The lease under which this host may run it, and the orders after that. Without one, it
    /// installs as a copy.
    pub(super) fn lease(
        &mut self,
        take_over: bool,
        notices: &mut Vec<Error>,
    ) -> Result<Vec<SignedOrder>> {
        let (state, host) = (&self.state, self.home.host_key()?.did());
        if let Some((twin, ..)) = self.twins.iter().find(|(.., custody)| *custody == Custody::Held)
        {
            let cause = format!("this host holds that computer already, as {}", twin.name());
            return if take_over {
                Err(Error::input(cause)
                    .fix("to get at these files, import it with --as-copy, and fork that"))
            } else {
                Ok(Vec::new())
            };
        }
        let epoch = state.lease().map_or(0, |lease| lease.epoch);
        let given = std::mem::take(&mut self.about.orders);
        if let Some(lease) = lease_in(&given).filter(|_| !take_over) {
            return Ok(if lease.host == host { given } else { Vec::new() });
        }
        let is_free = state.is_sealed() && self.known.epoch <= epoch && self.home.owns(state)?;
        if !take_over && !is_free {
            return Ok(Vec::new());
        }
        let (mandate, last) = (self.home.mandate(state)?, epoch.max(self.known.epoch));
        // A home that was recovered does not know how many leases the lost one went on to sign.
        let is_blind = take_over && self.known.epoch == 0 && !mandate.news.is_empty();
        let epoch = if is_blind { (last / LOST_LEASES + 1) * LOST_LEASES } else { last + 1 };
        let checkpoint = fs::read_to_string(self.draft.checkpoint())
            .cannot("read", "the bundle's checkpoint")?;
        let next = Next { host: &host, epoch, checkpoint, gap: take_over };
        let (orders, notice) = self.home.lease(&History::open(self.draft)?, &mandate, next)?;
        notices.extend(notice);
        Ok(orders)
    }

    /// Starts the epoch, with the owner's revocations and this host's bindings.
    pub(super) fn take_lease(
        &self,
        orders: Vec<SignedOrder>,
        binds: &[(WorldPath, Source)],
        tenant: Option<&Tenant>,
        notices: &mut Vec<Error>,
    ) -> Result<()> {
        let unverified = |reason| {
            Error::new(ErrorKind::Unverified, format!("the bundle's lease does not hold: {reason}"))
        };
        // A mount that came after the lease would be bound from the start.
        if orders.iter().skip(1).any(|order| !matches!(order.body, Order::Mirror(_))) {
            return Err(Error::new(
                ErrorKind::Unverified,
                "the bundle brings orders besides its lease",
            ));
        }
        log::append(self.draft, |state| {
            let (mut state, now) = (state.clone(), ambient::now());
            let rehearsed = orders.into_iter().map(|order| state.rehearse(order, None, now));
            let mut entries = rehearsed.collect::<Result<Vec<_>, _>>().map_err(unverified)?;
            // A signer also brings the keys of vaults up to the owner's own.
            let has_vaults = tenant.is_none() && !state.vaults().is_empty();
            if (has_vaults || self.known.unrevoked(&state).is_some()) && self.home.owns(&state)? {
                let mut signer = Signer::new(self.home.clone(), self.draft.name(), state.clone())?;
                notices.extend(self.known.revoke_again(&mut signer)?);
                for order in signer.finish().0 {
                    entries.push(state.rehearse(order, None, now).map_err(Error::failed)?);
                }
            }
            entries.extend(self.bindings(&state, binds, tenant, notices)?);
            Ok(entries)
        })
    }

    /// What the user binds now, and what this host had bound when it last held the computer.
    fn bindings(
        &self,
        state: &State,
        binds: &[(WorldPath, Source)],
        tenant: Option<&Tenant>,
        notices: &mut Vec<Error>,
    ) -> Result<Vec<Entry>> {
        let own = self
            .twins
            .iter()
            .filter(|(.., custody)| *custody == Custody::Moved)
            .flat_map(|(_, history, _)| history.state().mounts());
        let same = own.filter(|old| {
            old.needs_binding()
                // Its grants may have widened while it was away.
                && tenant.is_none_or(|tenant| tenant.check_bound(self.home, old).is_ok())
                && state.mount(&old.mount.id).is_some_and(|new| new.mount == old.mount)
        });
        let same: Vec<_> =
            same.filter(|old| binds.iter().all(|(given, _)| *given != old.mount.path)).collect();
        let host = |state: &State| state.lease().map(|lease| lease.host.clone());
        let was_used_away = |old: &&&Mounted| {
            host(&self.state) != host(state)
                && old.bound.is_some()
                && matches!(old.mount.kind(), SourceKind::Host | SourceKind::Volume)
                && self.state.mount(&old.mount.id).is_some_and(|away| away.bound.is_some())
        };
        notices.extend(same.iter().filter(was_used_away).map(|old| {
            let path = &old.mount.path;
            Error::failed(format!(
                "{path} has the files that it had here before, and not the last host's"
            ))
            .fix("a move takes those along only with --with-mounts")
        }));
        let earlier = same.iter().filter_map(|old| Some((&old.mount.path, old.bound.clone()?)));
        let given = binds.iter().map(|(path, source)| (path, source.text()));
        earlier.chain(given).map(|(path, source)| self.home.binding(state, path, source)).collect()
    }
}
