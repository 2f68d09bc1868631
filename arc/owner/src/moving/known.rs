//! What a host remembers of a computer that is no longer its own, even after `arc rm`.
//!
//! With it, an old bundle cannot roll the computer back, and no epoch is leased twice.

use std::collections::BTreeSet;
use std::path::PathBuf;

use arc_aos::{Result, files};
use arc_spec::{Did, Digest, SignedOrder, Standing, State};
use serde::{Deserialize, Serialize};

use crate::Home;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Known {
    /// The epoch, the length and the last hash of the latest history that was seen.
    pub seen: u64,
    pub size: u64,
    pub head: Digest,
    /// The highest epoch that was leased.
    pub epoch: u64,
    /// The last lease that the owner signed here for another host.
    pub given: Option<SignedOrder>,
    /// The grants that the owner has revoked.
    pub revoked: BTreeSet<String>,
}

impl Known {
    pub(crate) fn learn(&mut self, state: &State) {
        let epoch = state.lease().map_or(0, |lease| lease.epoch);
        // A take-over makes a shorter history the latest.
        if (epoch, state.size()) >= (self.seen, self.size) {
            (self.seen, self.size, self.head) = (epoch, state.size(), state.head());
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
    pub(crate) fn remember(&self, state: &State, more: impl FnOnce(&mut Known)) -> Result<()> {
        let did = &state.identity().did;
        let mut known = self.known(did)?;
        known.learn(state);
        more(&mut known);
        files::make_folder(&self.path().join("known"))?;
        files::save(&self.known_file(did), &known)
    }

    fn known_file(&self, did: &Did) -> PathBuf {
        self.path().join("known").join(Digest::of(did.as_str().as_bytes()).to_string())
    }
}
