//! What a host remembers of a computer that is no longer its own, even after `arc rm`.
//!
//! With it, an old bundle cannot roll the computer back, and no epoch is leased twice.

use std::collections::BTreeSet;
use std::path::PathBuf;

use arc_aos::{Error, Result, ambient, files};
use arc_spec::identity::Identity;
use arc_spec::{Did, Digest, GrantId, Order, SignedOrder, Standing, State, Time};
use serde::{Deserialize, Serialize};

use crate::{Home, Signer};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Known {
    /// The name that it last had here.
    pub name: String,
    /// Of the latest history that was seen: its computer, its epoch, its length and its last hash.
    pub identity: Option<Identity>,
    pub seen: u64,
    pub size: u64,
    pub head: Digest,
    /// Whether that history ends with its host giving the lease up.
    pub sealed: bool,
    /// Whether it was last seen on a server.
    #[serde(default)]
    pub served: bool,
    /// The highest epoch that was leased.
    pub epoch: u64,
    /// The last lease that the owner signed here for another host, and the orders that follow it.
    pub given: Vec<SignedOrder>,
    /// The grants that the owner has revoked.
    pub revoked: BTreeSet<String>,
}

impl Known {
    /// When the owner made the latest of their keys that reached the computer.
    pub(crate) fn owner_time(&self) -> Time {
        self.identity.as_ref().map(|identity| identity.owner_time).unwrap_or_default()
    }

    /// Whether `state` has a take-over that outranks the history known here.
    pub(crate) fn is_superseded_by(&self, state: &State) -> bool {
        let key_order = state.identity().owner_time.cmp(&self.owner_time());
        state.leases().iter().any(|it| it.gap && key_order.then(it.epoch.cmp(&self.seen)).is_gt())
    }

    /// A grant that the owner has revoked, and that `state` does not know to be.
    pub(super) fn unrevoked(&self, state: &State) -> Option<GrantId> {
        let now = state.clock(ambient::now());
        let live = state.grants().into_iter();
        let live = live.filter(|held| state.standing(held, now) != Standing::Revoked);
        live.map(|held| held.id()).find(|id| self.revoked.contains(&id.to_string()))
    }

    /// Orders the end of each of those, and gives a notice for each.
    pub(super) fn revoke_again(&self, signer: &mut Signer) -> Result<Vec<Error>> {
        let mut notices = Vec::new();
        while let Some(id) = self.unrevoked(signer.state()) {
            signer.add(Order::Revoke(id), None)?;
            notices.push(Error::failed(format!("grant {id} is revoked, as you had ordered")));
        }
        Ok(notices)
    }

    pub(crate) fn learn(&mut self, state: &State) {
        let epoch = state.lease().map_or(0, |lease| lease.epoch);
        // A take-over makes a shorter history the latest, and a later key outranks any take-over.
        if (state.identity().owner_time, epoch, state.size())
            >= (self.owner_time(), self.seen, self.size)
        {
            (self.seen, self.size, self.head) = (epoch, state.size(), state.head());
            (self.identity, self.sealed) = (Some(state.identity().clone()), state.is_sealed());
        }
        self.epoch = self.epoch.max(epoch);
        let ended = state.grants().into_iter().filter(|held| {
            state.standing(held, state.clock(Default::default())) == Standing::Revoked
        });
        self.revoked.extend(ended.map(|held| held.id().to_string()));
    }
}

impl Home {
    pub(crate) fn known(&self, did: &Did) -> Result<Known> {
        files::load(&self.known_file(did)).map(Option::unwrap_or_default)
    }

    /// Notes the history that `state` has replayed, and whatever `more` adds. The caller has
    /// the [lock](Home::lock).
    pub(crate) fn remember(
        &self,
        name: &str,
        state: &State,
        more: impl FnOnce(&mut Known),
    ) -> Result<()> {
        let did = &state.identity().did;
        let mut known = self.known(did)?;
        known.learn(state);
        (known.name, known.served) = (name.into(), self.link().is_some());
        more(&mut known);
        files::make_folder(&self.path().join("known"))?;
        files::save(&self.known_file(did), &known)
    }

    /// On a node of a fleet, where the store knows which leases were used.
    pub(crate) fn forget_arrival(&self, did: &Did) -> Result<()> {
        let (_alone, path) = (self.lock()?, self.known_file(did));
        if !self.known(did)?.served {
            let _ = std::fs::remove_file(path);
        }
        Ok(())
    }

    /// The computers that have left this host, each with the name that it had.
    pub(crate) fn away(&self) -> Result<Vec<(String, Identity)>> {
        let mut away = Vec::new();
        let all = std::fs::read_dir(self.path().join("known")).into_iter().flatten().flatten();
        // A name with an extension is a draft that a kill left.
        for path in all.map(|entry| entry.path()).filter(|path| path.extension().is_none()) {
            let known = files::load::<Known>(&path)?.filter(|known| known.sealed || known.served);
            away.extend(known.and_then(|known| Some((known.name, known.identity?))));
        }
        away.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(away)
    }

    fn known_file(&self, did: &Did) -> PathBuf {
        self.path().join("known").join(Digest::of(did.as_str().as_bytes()).to_string())
    }
}
