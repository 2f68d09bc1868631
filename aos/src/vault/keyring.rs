//! The keys that a keeper has, which end with it.

use std::collections::VecDeque;

use arc_exports::bundle::new_identity;
use arc_spec::Digest;
use arc_spec::vault::{Release, Vault};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use zeroize::Zeroizing;

use super::VaultKey;
use crate::{Error, ErrorKind, Result};

/// How many one-time keys may wait for a release. One more pushes the oldest out.
const MAX_OFFERED: usize = 16;

#[derive(Default)]
pub(crate) struct Keyring {
    /// Each with whether it was released, and so could not be had again for the asking.
    keys: Mutex<Vec<(VaultKey, bool)>>,
    /// Each identity with its recipient.
    offered: Mutex<VecDeque<(Zeroizing<String>, String)>>,
}

impl Keyring {
    pub(crate) fn key_of(&self, vault: &Vault) -> Option<VaultKey> {
        self.keys.lock().iter().map(|(key, _)| key).find(|key| key.check() == vault.check).cloned()
    }

    pub(crate) fn add(&self, key: VaultKey, is_released: bool) {
        forbid_core_files();
        let mut keys = self.keys.lock();
        match keys.iter_mut().find(|(own, _)| own.check() == key.check()) {
            Some((_, was_released)) => *was_released |= is_released,
            None => keys.push((key, is_released)),
        }
    }

    /// Forgets the key with this check, or all.
    pub(crate) fn forget(&self, only: Option<Digest>) {
        self.keys.lock().retain(|(key, _)| only.is_some_and(|only| only != key.check()));
    }

    /// Whether the keeper must stay, even with nothing to run.
    pub(crate) fn is_needed(&self) -> bool {
        self.keys.lock().iter().any(|(_, is_released)| *is_released)
            || !self.offered.lock().is_empty()
    }

    /// Makes a one-time key, and returns its recipient.
    pub(crate) fn offer(&self) -> String {
        forbid_core_files();
        let ((identity, recipient), mut offered) = (new_identity(), self.offered.lock());
        offered.truncate(MAX_OFFERED - 1);
        offered.push_front((identity, recipient.clone()));
        recipient
    }

    /// Gives up a one-time key.
    pub(crate) fn withdraw(&self, recipient: &str) -> Option<Zeroizing<String>> {
        let mut offered = self.offered.lock();
        let place = offered.iter().position(|(_, own)| own == recipient)?;
        offered.remove(place).map(|(identity, _)| identity)
    }

    /// The key in `release`, which uses its one-time key up.
    pub(crate) fn receive(&self, vault: &Vault, release: &Release) -> Result<VaultKey> {
        let late = || {
            Error::new(ErrorKind::Busy, "the keeper no longer has that one-time key")
                .fix("try again")
        };
        let identity = self.withdraw(&release.offer.recipient).ok_or_else(late)?;
        VaultKey::unseal(vault, &release.key, &[identity])
    }
}

fn forbid_core_files() {
    // Lowering a soft limit cannot fail.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) });
}
