//! The signature on a bundle's manifest. Age does not say who sent a file; this does.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Invalid, SecretKey, State, ensure};

/// Keeps the signature from meaning anything in another protocol.
const CONTEXT: &[u8] = b"arc bundle 1\n";

/// Signs a manifest as the host that holds the lease.
pub fn sign(manifest: &[u8], host_key: &SecretKey) -> String {
    BASE64_STANDARD.encode(host_key.sign(&[CONTEXT, manifest].concat()))
}

/// Checks that the last host of the log which `state` has replayed signed `manifest`.
pub fn verify(manifest: &[u8], signature: &str, state: &State) -> Result<(), Invalid> {
    let host = state.lease().ok_or_else(|| Invalid::new("no host holds a lease"))?.host.key()?;
    let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
    ensure!(
        host.signed(&[CONTEXT, manifest].concat(), &signature),
        "it was not made by the host that held the computer"
    );
    Ok(())
}
