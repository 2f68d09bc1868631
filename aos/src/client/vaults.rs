//! The requests about the keys of vaults.

use super::Connection;
use crate::Result;
use crate::control::{Reply, Request};
use crate::vault::VaultKey;

impl Connection {
    /// Hands the keeper keys, ahead of a request. It has them for as long as it lives anyway.
    pub fn unlock(&mut self, keys: Vec<VaultKey>) -> Result<()> {
        if keys.is_empty() { Ok(()) } else { self.send(&Request::Unlock(keys)) }
    }

    /// The recipient of a new one-time key, which the keeper has for a minute.
    pub fn one_time_key(mut self) -> Result<String> {
        match self.ask(&Request::Offer, None)? {
            Reply::Offered(recipient) => Ok(recipient),
            _ => Err(self.lost()),
        }
    }

    /// Takes one vault or all out of every world, and has the keeper forget their keys.
    pub fn lock(self, vault: Option<&str>) -> Result<()> {
        self.request(&Request::Lock(vault.map(String::from)), None)
    }
}
