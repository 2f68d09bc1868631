//! A new everyday key, and how it reaches each computer and that computer's own DID log.

use arc_aos::client::Launcher;
use arc_aos::log::{Custody, History};
use arc_aos::{Error, Result, ambient};
use arc_spec::proof::Lineage;
use arc_spec::webvh::{self, Version};
use arc_spec::{Did, Order};
use serde::Serialize;

use super::{Mandate, OwnerKeys, RecoveryKey, next_second};
use crate::{Computer, Home};

/// A computer that still obeys an earlier key.
#[derive(Debug, Serialize)]
pub struct Unreached {
    /// The name that it last had here.
    pub name: String,
    /// Its DID.
    pub did: Did,
    /// Whether another host has it.
    pub away: bool,
}

impl Home {
    /// Replaces the everyday key, and tells each computer that this host holds.
    pub fn rotate(&self, recovery: &RecoveryKey, launcher: Launcher) -> Result<Vec<Error>> {
        let everyday = ambient::new_key()?;
        let mut notices = self.amend(recovery, |keys, next| {
            next.signing_key = everyday.public();
            keys.retired.push(std::mem::replace(&mut keys.key, everyday.expose()));
        })?;
        for (computer, _) in self.held()? {
            let told = computer.mirror(launcher, |_| ());
            notices.extend(told.unwrap_or_else(|error| vec![error]));
        }
        Ok(notices)
    }

    /// The owner's computers that the present key has not reached, as far as this home knows.
    pub fn unreached(&self) -> Result<Vec<Unreached>> {
        let (owner, mut unreached) = (self.identity()?, Vec::new());
        for (computer, history) in self.held()? {
            let known = history.state().identity();
            unreached.extend((known.owner_key != owner.key).then(|| Unreached {
                name: computer.name().into(),
                did: known.did.clone(),
                away: false,
            }));
        }
        let away = self.away()?.into_iter();
        let stale =
            away.filter(|(_, known)| known.owner == owner.did && known.owner_key != owner.key);
        unreached.extend(stale.map(|(name, known)| Unreached { name, did: known.did, away: true }));
        Ok(unreached)
    }

    /// Whether this host holds the owner's computer `did`.
    pub fn holds(&self, did: &Did) -> Result<bool> {
        Ok(self.held()?.iter().any(|(_, history)| history.state().identity().did == *did))
    }

    /// Adds an entry to the owner's DID log.
    pub(super) fn amend(
        &self,
        recovery: &RecoveryKey,
        change: impl FnOnce(&mut OwnerKeys, &mut Version),
    ) -> Result<Vec<Error>> {
        self.owner_keys()?;
        let _alone = self.lock()?;
        let mut keys = self.owner_keys()?;
        keys.log = recovery.extend(&keys.log.clone(), |next| change(&mut keys, next))?;
        self.replace_keys(&keys)?;
        Ok(recovery.note(&keys.log).into_iter().collect())
    }

    /// The order that makes a computer's DID log name `host`, the owner's present key, and
    /// whatever `change` says. There is none if it does already.
    pub(crate) fn mirror(
        &self,
        history: &History,
        mandate: &Mandate,
        host: &Did,
        change: impl FnOnce(&mut Version),
    ) -> Result<Option<Order>> {
        let log = computer_log(history)?;
        let last = webvh::resolve(&log, None).map_err(Error::failed)?;
        let (before, owner) = (last.version().map_err(Error::failed)?, mandate.keys.check()?);
        let mut next = Version {
            signing_key: host.key().map_err(Error::failed)?,
            update_keys: [mandate.key.public()].into_iter().chain(owner.update_keys).collect(),
            ..before.clone()
        };
        change(&mut next);
        if next == before {
            return Ok(None);
        }
        let mut keys = mandate.keys.all()?.into_iter().chain(self.keychain.recovery.lock().clone());
        let key = keys.find(|key| last.update_keys.contains(&key.public())).ok_or_else(|| {
            Error::failed("only a key that is lost, or the recovery key, can add to it")
                .fix("`arc id rotate` mends it")
        })?;
        let line = next.sign(&log, &key, next_second(last.time)?).map_err(Error::failed)?;
        Ok(Some(Order::Mirror(line)))
    }

    /// The owner's computers that this host holds.
    fn held(&self) -> Result<Vec<(Computer, History)>> {
        let mut held = Vec::new();
        for computer in self.names()?.iter().filter_map(|name| self.computer(name).ok()) {
            let Ok(history) = History::open(computer.store()) else { continue };
            if self.owns(history.state())? && history.custody()? == Custody::Held {
                held.push((computer, history));
            }
        }
        Ok(held)
    }
}

impl Computer {
    /// Brings it the owner's DID log, as any order does, and its own up to date.
    pub(super) fn mirror(
        &self,
        launcher: Launcher,
        change: impl FnOnce(&mut Version),
    ) -> Result<Vec<Error>> {
        let home = self.home();
        let ordered = self.order(launcher, |signer| {
            let history = History::open(self.store())?;
            let (mandate, host) = (home.mandate(history.state())?, home.host_key()?.did());
            match home.mirror(&history, &mandate, &host, change) {
                Ok(order) => order.map_or(Ok(()), |order| signer.add(order, None)).map(|()| None),
                Err(error) => Ok(Some(stale_mirror(self.name(), error))),
            }
        });
        ordered.map(|(stale, notices)| notices.into_iter().chain(stale).collect())
    }
}

/// A computer's DID log decides nothing, so one that cannot be added to stops nothing.
pub(crate) fn stale_mirror(name: &str, error: Error) -> Error {
    Error { cause: format!("the DID log of {name} stays as it was: {error}"), ..error }
}

pub(super) fn computer_log(history: &History) -> Result<String> {
    let mut lineage = Lineage::default();
    history.each_line(|line| lineage.push(line).map_err(Error::failed))?;
    Ok(lineage.computer_log())
}
