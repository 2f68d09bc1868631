//! The clock and the randomness of the machine. Nothing else in this crate reaches for them.

use std::time::SystemTime;

use arc_spec::{SecretKey, Time};
use zeroize::Zeroizing;

use crate::{Error, Result};

/// The time by the host's clock.
pub fn now() -> Time {
    SystemTime::now().into()
}

/// Bytes from the kernel's generator.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::failed(format!("the kernel gives no random bytes: {error}")))?;
    Ok(bytes)
}

/// Twelve random hex digits, to name a run or a mount.
pub fn new_id() -> Result<String> {
    random::<6>().map(hex::encode)
}

/// A new signing key.
pub fn new_key() -> Result<SecretKey> {
    Ok(SecretKey::from_seed(&Zeroizing::new(random()?)))
}
