//! Opens and closes vaults.

use std::sync::Arc;
use std::time::Duration;

use arc_spec::{Order, SignedOrder};

use super::Keeper;
use crate::vault::VaultKey;
use crate::{Error, Result, files};

/// How long a one-time key waits for its release.
const OFFER_TIME: Duration = Duration::from_secs(60);

impl Keeper {
    pub(super) fn offer_key(self: &Arc<Self>) -> String {
        let recipient = self.worlds.keyring.offer();
        let (keeper, offered) = (self.clone(), recipient.clone());
        tokio::spawn(async move {
            tokio::time::sleep(OFFER_TIME).await;
            keeper.worlds.keyring.withdraw(&offered);
            keeper.stopped.notify_one();
        });
        recipient
    }

    /// Makes ready for `orders`, and returns the keys that they release, to use once they are in
    /// the log.
    pub(super) fn expect(&self, orders: &[SignedOrder]) -> Result<Vec<VaultKey>> {
        let mut keys = Vec::new();
        for order in orders {
            match &order.body {
                Order::Vault(_) => files::make_folder(&self.store.vaults())?,
                Order::Release(release) => {
                    let vault = self.monitor.read(|state| state.vault(&release.vault).cloned());
                    keys.push(self.worlds.keyring.receive(&vault.map_err(Error::input)?, release)?);
                }
                _ => {}
            }
        }
        Ok(keys)
    }

    pub(super) async fn open_vaults(self: &Arc<Self>, released: Vec<VaultKey>) {
        if !released.is_empty() {
            released.into_iter().for_each(|key| self.worlds.keyring.add(key, true));
            self.enforce().await;
        }
    }

    pub(super) async fn close_vaults(self: &Arc<Self>, only: Option<&str>) -> Result<()> {
        let check = |name| self.monitor.read(|state| state.vault(name).map(|vault| vault.check));
        self.worlds.keyring.forget(only.map(check).transpose().map_err(Error::input)?);
        self.enforce().await;
        Ok(())
    }

    pub(super) fn open_vault_names(&self) -> Vec<String> {
        self.monitor.read(|state| {
            let open = state.vaults().iter().filter(|it| self.worlds.keyring.key_of(it).is_some());
            open.map(|vault| vault.name.clone()).collect()
        })
    }
}
