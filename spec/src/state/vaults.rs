//! The vaults that the owner has made, and the releases of their keys.

use super::{Effect, State};
use crate::vault::{self, Release, Vault};
use crate::{Invalid, Mount, SourceKind, ensure};

const MAX_VAULTS: usize = 64;

impl State {
    /// Its vaults, oldest first.
    pub fn vaults(&self) -> &[Vault] {
        &self.vaults
    }

    /// The vault that `vault:NAME` or `NAME` means.
    pub fn vault(&self, source: &str) -> Result<&Vault, Invalid> {
        let name = vault::name(source)?;
        let found = self.vaults.iter().find(|vault| vault.name == name);
        found.ok_or_else(|| Invalid::new(format!("there is no vault named {name}")))
    }

    pub(super) fn check_vault(&self, vault: &Vault) -> Result<Effect, Invalid> {
        vault.check_form()?;
        match self.vault(&vault.name) {
            Ok(old) => ensure!(old.check == vault.check, "a vault keeps its key"),
            Err(_) => ensure!(
                self.vaults.len() < MAX_VAULTS,
                "a computer can have at most {MAX_VAULTS} vaults"
            ),
        }
        Ok(Effect::Vault(vault.clone()))
    }

    pub(super) fn check_release(&self, release: &Release) -> Result<Effect, Invalid> {
        release.check(self.vault(&release.vault)?, &self.identity.did).map(|()| Effect::None)
    }

    pub(super) fn check_vault_mount(&self, mount: &Mount) -> Result<(), Invalid> {
        if mount.kind() == SourceKind::Vault {
            self.vault(mount.source.as_str())?;
            ensure!(!mount.options.keep, "`keep` would store a vault's files in the clear");
        }
        Ok(())
    }

    pub(super) fn set_vault(&mut self, vault: Vault) {
        match self.vaults.iter_mut().find(|old| old.name == vault.name) {
            Some(old) => *old = vault,
            None => self.vaults.push(vault),
        }
    }
}
