//! Bundles that go to a server or come from one, at both ends.
//!
//! A server encrypts a bundle only to its owner, so a key alone gets no secret out of it. Whoever
//! has the owner's key puts it under another lock.

use std::fs::File;
use std::io::{self, Read};

use arc_aos::client::Launcher;
use arc_aos::log::{Custody, History};
use arc_aos::{Context, Error, ErrorKind, Result, ambient};
use arc_exports::bundle::{self, Key, Lock};
use serde::de::IgnoredAny;

use super::arrival::Arrival;
use super::leasing::lease_in;
use super::{Export, Import, Imported, Packing};
use crate::computer::quiesce;
use crate::faults::of_exports;
use crate::hosting::Tenant;
use crate::remote::wire::{Departure, Extras, Landed};
use crate::remote::{Link, escape, route};
use crate::{Computer, Home};

impl Computer {
    /// Stops it and ends this host's lease, so that its owner can sign the next.
    pub fn seal(&self, launcher: Launcher) -> Result<()> {
        self.check_packable(&self.history(launcher)?, &Export::default())?;
        let _lock = quiesce(self.store())?;
        self.end_lease()
    }

    /// How to pack it for an owner who is elsewhere.
    pub fn departing(&self, Departure { extras, lease }: Departure) -> Result<Export> {
        let mut state = History::open(self.store())?.state().clone();
        if !(lease.is_empty() || state.is_sealed() && lease_in(&lease).is_some()) {
            return Err(Error::input("only a lease can follow, and only a log that is sealed"));
        }
        for order in &lease {
            state.rehearse(order.clone(), None, ambient::now()).map_err(Error::input)?;
        }
        let Extras { with_mounts, with_image } = extras;
        Ok(Export { with_mounts, with_image, lease, ..Export::default() })
    }

    pub(super) fn packing_there(&self, link: &Link, how: &Export) -> Result<Packing> {
        let Extras { with_mounts, with_image } = extras(how)?;
        let query = format!("with_mounts={with_mounts}&with_image={with_image}");
        link.get(&format!("{}/packing?{query}", route(self.name())))
    }

    /// The server seals it, the owner signs the lease that follows what the mirror then shows, and
    /// the server packs that in.
    pub(super) fn export_there(&self, link: &Link, how: &Export, mut out: File) -> Result<()> {
        let (extras, route, home) = (extras(how)?, route(self.name()), self.home());
        self.check_packable(&History::open(self.store())?, how)?;
        let next = how.to.as_ref().map(|card| -> Result<Lock> {
            let own = home.owner_keys()?.recipients()?;
            Ok(Lock::Recipients([own, vec![card.recipient.clone()]].concat()))
        });
        let lock = how.passphrase.clone().map(Lock::Passphrase).or(next.transpose()?);
        let keys = lock.as_ref().map(|_| home.age_keys()).transpose()?;
        if how.moving {
            link.call::<IgnoredAny>("POST", &format!("{route}/seal"), &())?;
            self.refresh()?;
        }
        let history = History::open(self.store())?;
        if how.moving && !history.state().is_sealed() {
            return Err(Error::failed(format!("{link} has not sealed {}", self.name())));
        }
        let lease = {
            let _alone = home.lock()?;
            self.next_lease(&history, &history.checkpoint()?, how.to.as_ref())?
        };
        let asked = link.ask("POST", &format!("{route}/bundle"), &Departure { extras, lease });
        let mut bundle = asked?.accepted()?;
        match lock.zip(keys) {
            Some((lock, keys)) => {
                bundle::relock(bundle, &Key::Identities(keys), out, &lock).map_err(of_exports)
            }
            None => io::copy(&mut bundle, &mut out).map(drop).cannot("get the bundle from", link),
        }
    }
}

impl Home {
    pub(super) fn import_there(
        &self,
        link: &Link,
        input: impl Read,
        how: &Import,
    ) -> Result<Imported> {
        if how.take_over || how.as_copy {
            return Err(not_leased());
        }
        let query = how.name.as_ref().map(|name| format!("?name={}", escape(name)));
        let path = format!("/v1/bundles{}", query.unwrap_or_default());
        let Landed { name, notices } = link.upload(&path, input)?.json()?;
        let name = how.name.as_ref().unwrap_or(&name);
        // What this home remembers of the computer still holds the server to its history.
        self.forget_mirror(link, name)?;
        let computer = self.computer(name)?;
        let notices = notices.into_iter().map(|notice| link.quoting(notice));
        let notices = notices.chain(computer.settle_there(link, &how.binds)?).collect();
        Ok(Imported { computer, carried: Vec::new(), notices })
    }
}

impl Arrival<'_> {
    /// A server signs no lease. Nor does it keep a copy, whose mounts are bound as on another host.
    pub(super) fn check_served(&self, tenant: &Tenant) -> Result<()> {
        tenant.check_owns(&self.state)?;
        if let Some((twin, ..)) = self.twins.iter().find(|(.., custody)| *custody == Custody::Held)
        {
            return Err(Error::input(format!("it is here already, as {}", twin.name())));
        }
        let own = self.home.host_key()?.did();
        if lease_in(&self.about.orders).is_none_or(|lease| lease.host != own) {
            return Err(not_leased());
        }
        Ok(())
    }
}

fn not_leased() -> Error {
    Error::new(ErrorKind::NoAuthority, "a server takes only a bundle that is leased to it")
        .fix("import it where its owner's key is, and then use `arc move`")
}

fn extras(how: &Export) -> Result<Extras> {
    if how.with_owner {
        return Err(Error::input("a server does not have your key, and is not given it")
            .fix("leave --with-owner out, and use `arc id export`"));
    }
    Ok(Extras { with_mounts: how.with_mounts, with_image: how.with_image })
}
