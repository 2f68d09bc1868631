//! Makes, orders and removes a server's computers. All that is signed is made here.

use arc_aos::log::{History, Lines};
use arc_aos::{Context, Error, ErrorKind, Result};
use arc_spec::{Entry, Order, SignedOrder, WorldPath};
use serde::de::IgnoredAny;

use super::wire::{Berth, Binding, Newborn, Obeyed, Orders};
use super::{Link, route};
use crate::hosting::other_owner;
use crate::moving::Remains;
use crate::{Computer, Home, Settings, Signer, Source, words};

/// How often orders are signed anew because somebody else's came first.
pub(super) const ATTEMPTS: usize = 8;

impl Home {
    /// The host that has its computers.
    pub fn berth(&self) -> Result<Berth> {
        if let Some(link) = self.link() {
            let berth: Berth = link.get("/v1/host")?;
            let unsound = || super::link::not_arc(&link.authority(), "a malformed card");
            return berth.card.is_sound().then_some(berth).ok_or_else(unsound);
        }
        let card = self.card()?;
        let disk = rustix::fs::statvfs(self.path()).cannot("measure", self.path().display())?;
        Ok(Berth {
            card,
            owner: None,
            fleet: self.tether().is_some(),
            architecture: std::env::consts::ARCH.into(),
            room: disk.f_bavail.saturating_mul(disk.f_frsize),
            images: self.images()?.into_iter().map(|image| image.digest).collect(),
        })
    }

    /// Refuses a server that would not take this owner's computers with the key that it was given.
    pub(crate) fn check_berth(&self, berth: &Berth) -> Result<()> {
        match self.owner_did()?.zip(berth.owner.as_ref()) {
            Some((own, theirs)) if own != *theirs => Err(other_owner(&own, theirs)),
            _ => Ok(()),
        }
    }

    pub(crate) fn create_there(
        &self,
        link: &Link,
        name: &str,
        settings: &Settings,
    ) -> Result<Computer> {
        let (name, berth) = (words::name(name)?, self.berth()?);
        self.check_berth(&berth)?;
        let (birth, lease) = self.conceive(berth.card.host)?;
        let newborn = Newborn { name: name.clone(), birth, lease, settings: settings.clone() };
        link.call::<IgnoredAny>("POST", "/v1/computers", &newborn)?;
        self.forget_mirror(link, &name)?;
        let computer = self.computer(&name)?;
        computer.check_obeyed(link, 0, &[newborn.lease]).map(|()| computer)
    }

    pub(crate) fn remove_there(&self, link: &Link, name: &str) -> Result<Remains> {
        let store = self.mirror_of(link, name)?;
        let remains = link.call("DELETE", &route(name), &())?;
        if let Ok(history) = History::open(&store) {
            let _alone = self.lock()?;
            self.remember(name, history.state(), |known| known.served = false)?;
        }
        self.forget_mirror(link, name).map(|()| remains)
    }
}

impl Computer {
    /// Returns them as the server has stored them.
    pub(crate) fn save_there(&self, link: &Link, settings: &Settings) -> Result<Settings> {
        link.call("PUT", &format!("{}/settings", route(self.name())), settings)
    }

    pub(crate) fn bind_there(&self, link: &Link, path: &WorldPath, source: &Source) -> Result<()> {
        let binding = Binding { path: path.clone(), source: source.text() };
        link.call::<IgnoredAny>("POST", &format!("{}/bindings", route(self.name())), &binding)?;
        self.refresh()
    }

    pub(crate) fn order_there<T>(
        &self,
        link: &Link,
        write: impl FnOnce(&mut Signer) -> Result<T>,
    ) -> Result<(T, Vec<Error>)> {
        let begin = || {
            let history = History::open(self.store())?;
            let signer = Signer::new(self.home().clone(), self.name(), history.state().clone())?;
            Ok::<_, Error>((signer, history.length()))
        };
        let (mut signer, mut offset) = begin()?;
        let value = write(&mut signer)?;
        let (mut orders, notices) = signer.finish();
        let (path, mut attempts) = (format!("{}/orders", route(self.name())), 1..ATTEMPTS);
        while !orders.is_empty() {
            let reply = link.ask("POST", &path, &Orders { orders: orders.clone() })?;
            if reply.status != 409 || attempts.next().is_none() {
                reply.json::<Obeyed>().and_then(|_| self.refresh())?;
                return self.check_obeyed(link, offset, &orders).map(|()| (value, notices));
            }
            self.refresh()?;
            // The rules of the log are checked again, so nothing is ordered twice.
            (signer, offset) = begin()?;
            let own = orders.into_iter().filter(|it| !matches!(it.body, Order::Rotate { .. }));
            own.into_iter().try_for_each(|order| signer.add(order.body, None))?;
            orders = signer.finish().0;
        }
        Ok((value, notices))
    }

    /// The server's word that orders are in force counts only once its log has them, past `offset`.
    fn check_obeyed(&self, link: &Link, offset: u64, orders: &[SignedOrder]) -> Result<()> {
        let (mut lines, mut missing) = (Lines::open(self.store(), offset)?, orders.to_vec());
        while let Some(line) = lines.next_line()? {
            let order = Entry::parse(line).map_err(Error::failed)?.order;
            missing.retain(|own| Some(own) != order.as_deref());
        }
        if missing.is_empty() {
            return Ok(());
        }
        let cause = format!("{link} took your order, and the log of {} lacks it", self.name());
        Err(Error::new(ErrorKind::Unverified, cause).fix("do not count on its being in force"))
    }
}
