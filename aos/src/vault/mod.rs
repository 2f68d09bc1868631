//! A vault's key, and how one gets into a keeper's memory.

mod keyring;
pub mod tpm;

use std::fmt;
use std::path::Path;

use age::secrecy::ExposeSecret;
use arc_spec::Digest;
use arc_spec::vault::{Evidence, Trust, Vault};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub(crate) use self::keyring::Keyring;
use crate::{Error, ErrorKind, Result};

/// An age identity, whose recipient is as secret as itself. It is wiped when dropped.
#[derive(Clone, Serialize, Deserialize)]
pub struct VaultKey(Zeroizing<String>);

/// This host's evidence for `binding`, of the kind that `vault` asks for, if it asks for any.
pub fn attest(vault: &Vault, binding: &[u8; 32], tpm: &Path) -> Result<Option<Evidence>> {
    let tpms: Vec<_> = vault.trust.iter().map(|Trust::Tpm2(tpm)| tpm).collect();
    (!tpms.is_empty()).then(|| tpm::quote(tpm, binding, &tpms).map(Evidence::Tpm2)).transpose()
}

impl VaultKey {
    /// A random one.
    #[allow(deprecated, reason = "a quantum computer needs the recipient, which is secret")]
    pub fn generate() -> Self {
        Self(age::x25519::Identity::generate().to_string().expose_secret().to_owned().into())
    }

    /// Opens the key of `vault` with any of the age `identities`, from what [`Self::seal`] gave.
    pub fn unseal(vault: &Vault, sealed: &str, identities: &[Zeroizing<String>]) -> Result<Self> {
        let sealed = BASE64_STANDARD.decode(sealed).unwrap_or_default();
        let open = |identity: &Zeroizing<String>| {
            let plain = age::decrypt(&identity.parse::<age::pq::Identity>().ok()?, &sealed).ok()?;
            Some(Self(str::from_utf8(&Zeroizing::new(plain)).ok()?.to_owned().into()))
        };
        identities.iter().filter_map(open).find(|key| key.check() == vault.check).ok_or_else(|| {
            let cause = format!("no key here opens that of the vault {}", vault.name);
            Error::new(ErrorKind::NoAuthority, cause)
        })
    }

    /// The key in an age file for these post-quantum `recipients`, in base64.
    pub fn seal(&self, recipients: &[String]) -> Result<String> {
        let malformed = |_| Error::new(ErrorKind::Unverified, "a recipient is no age key");
        let parsed: Vec<age::pq::Recipient> =
            recipients.iter().map(|it| it.parse().map_err(malformed)).collect::<Result<_>>()?;
        let encryptor = age::Encryptor::with_recipients(parsed.iter().map(|it| it as _));
        let write = |encryptor: age::Encryptor| {
            let mut writer = encryptor.wrap_output(Vec::new())?;
            std::io::Write::write_all(&mut writer, self.0.as_bytes())?;
            writer.finish()
        };
        let sealed = write(encryptor.map_err(Error::failed)?).map_err(Error::failed)?;
        Ok(BASE64_STANDARD.encode(sealed))
    }

    /// What a log calls it.
    pub fn check(&self) -> Digest {
        Digest(blake3::derive_key("arc vault 1 key check", self.0.as_bytes()))
    }

    /// The key itself, as `age` takes it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for VaultKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("VaultKey")
    }
}
