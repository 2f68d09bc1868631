//! Takes in a computer that its owner has made elsewhere.

use arc_aos::log::{History, Lines};
use arc_aos::{Error, Result, Store, ambient};
use arc_spec::{Order, State};

use super::Tenant;
use crate::remote::wire::Newborn;
use crate::tool::Host;
use crate::{Computer, Home, Settings};

/// How many seconds an owner's clock may be ahead.
const MAX_SKEW: i64 = 300;

impl Home {
    /// Makes the computer whose first two entries `tenant` has signed, with its lease to this host.
    pub fn admit(&self, tenant: &Tenant, newborn: Newborn, host: &Host) -> Result<Computer> {
        let Newborn { name, birth, lease, settings } = newborn;
        let unsound = |reason| Error::input(format!("its birth does not hold: {reason}"));
        let state = State::begin(birth.as_bytes()).map_err(unsound)?;
        tenant.check_owns(&state)?;
        let own = self.host_key()?.did();
        if !matches!(&lease.body, Order::Lease(lease) if lease.host == own) || birth.contains('\n')
        {
            return Err(Error::input("its lease is not to this host").fix("see `arc host card`"));
        }
        state.clone().rehearse(lease.clone(), None, ambient::now()).map_err(unsound)?;
        // A log's clock never goes back, so nothing would expire until then.
        if state.clock(ambient::now()).seconds() > ambient::now().seconds() + MAX_SKEW {
            return Err(Error::input("it was born in the future").fix("set both machines' clocks"));
        }
        let settings = self.vet(tenant, &Settings::default(), settings, host)?;
        let _alone = self.lock()?;
        // Whoever has seen a birth could send it again, and so start its history anew.
        let did = &state.identity().did;
        let is_twin = |name: &String| {
            let lines = Lines::open(&Store::new(self.path(), name), 0);
            lines.is_ok_and(|mut lines| lines.next_line() == Ok(Some(birth.as_bytes())))
        };
        if self.known(did)?.size > 0 || self.names()?.iter().any(is_twin) {
            return Err(Error::input(format!("{did} has been born already")));
        }
        let computer = self.make(&name, &settings, || Ok((birth, lease)))?;
        self.remember(&name, History::open(computer.store())?.state(), |_| ())?;
        Ok(computer)
    }
}
