//! Encrypts the owner's keys at rest, with age: to a passphrase, or to an identity or a plugin.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use age::secrecy::SecretString;
use arc_aos::{Context, Error, ErrorKind, Result};
use arc_spec::SecretKey;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::OwnerKeys;
use crate::read_text;

/// scrypt then takes 256 MiB. It is fixed, so that any machine can open the file.
const WORK_FACTOR: u8 = 18;
const MAX_WORK_FACTOR: u8 = 20;
const MAX_FILE: u64 = 4 << 20;
const VERSION: u32 = 1;

/// What it takes to use the owner's key.
#[derive(Clone)]
pub enum Guard {
    /// Nothing but access to the home.
    Open,
    /// This passphrase.
    Passphrase(Zeroizing<String>),
    /// The age identity file at this absolute path, and any plugin that it names.
    Identity(PathBuf),
}

/// How to reach the user.
#[derive(Clone, Copy)]
pub struct Prompts {
    /// Gets the passphrase of the owner's key.
    pub passphrase: fn() -> Result<Zeroizing<String>>,
    /// Puts a plugin's question, and hides the answer.
    pub ask: fn(&str) -> Result<Zeroizing<String>>,
    /// Shows a plugin's message.
    pub say: fn(&str),
}

/// Opens the owner's keys, and asks only once in a process.
#[derive(Clone, Default)]
pub(crate) struct Keychain {
    prompts: Prompts,
    /// The ciphertext that was opened or made last, and what went with it.
    opened: Arc<Mutex<Option<(String, OwnerKeys, Guard)>>>,
    /// The recovery key, once the user has named its file.
    pub(super) recovery: Arc<Mutex<Option<SecretKey>>>,
}

/// The owner's keys as they rest. A ciphertext is an age file, in base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stored {
    Open(OwnerKeys),
    Passphrase(String),
    Identity { file: PathBuf, sealed: String },
}

/// What is encrypted.
#[derive(Serialize, Deserialize)]
struct Plain<K> {
    arc_identity: u32,
    #[serde(flatten)]
    keys: K,
}

impl Stored {
    pub(super) fn is_locked(&self) -> bool {
        !matches!(self, Self::Open(_))
    }
}

impl Keychain {
    pub(crate) fn new(prompts: Prompts) -> Self {
        Self { prompts, ..Self::default() }
    }

    pub(super) fn open(&self, stored: &Stored) -> Result<(OwnerKeys, Guard)> {
        let (sealed, file) = match stored {
            Stored::Open(keys) => return Ok((keys.clone(), Guard::Open)),
            Stored::Passphrase(sealed) => (sealed, None),
            Stored::Identity { file, sealed } => (sealed, Some(file)),
        };
        let mut opened = self.opened.lock();
        if let Some((_, keys, guard)) = opened.as_ref().filter(|(last, ..)| last == sealed) {
            return Ok((keys.clone(), guard.clone()));
        }
        let guard = match file {
            Some(file) => Guard::Identity(file.clone()),
            None => Guard::Passphrase((self.prompts.passphrase)()?),
        };
        let keys = self.unseal(&BASE64_STANDARD.decode(sealed).unwrap_or_default(), &guard)?;
        *opened = Some((sealed.clone(), keys.clone(), guard.clone()));
        Ok((keys, guard))
    }

    pub(super) fn store(&self, keys: &OwnerKeys, guard: &Guard) -> Result<Stored> {
        let seal = || {
            let sealed = self.seal(keys, guard)?;
            // A plugin could encrypt to a key that it cannot use, and the only copy would be lost.
            if matches!(guard, Guard::Identity(_)) {
                self.unseal(&sealed, guard)?;
            }
            let sealed = BASE64_STANDARD.encode(sealed);
            *self.opened.lock() = Some((sealed.clone(), keys.clone(), guard.clone()));
            Ok::<_, Error>(sealed)
        };
        Ok(match guard {
            Guard::Open => Stored::Open(keys.clone()),
            Guard::Passphrase(_) => Stored::Passphrase(seal()?),
            Guard::Identity(file) => Stored::Identity { file: file.clone(), sealed: seal()? },
        })
    }

    /// Opens what [`Self::seal`] made with a passphrase.
    pub(super) fn open_file(
        &self,
        path: &Path,
        passphrase: impl FnOnce() -> Result<Zeroizing<String>>,
    ) -> Result<OwnerKeys> {
        let mut sealed = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut sealed));
        read.cannot("read", path.display()).map_err(Error::of_input)?;
        if !age::Decryptor::new_buffered(&sealed[..]).is_ok_and(|file| file.is_scrypt()) {
            return Err(not_an_identity());
        }
        self.unseal(&sealed, &Guard::Passphrase(passphrase()?))
    }

    pub(super) fn seal(&self, keys: &OwnerKeys, guard: &Guard) -> Result<Vec<u8>> {
        let recipients: Vec<Box<dyn age::Recipient + Send>> = match guard {
            Guard::Open => Vec::new(),
            Guard::Passphrase(text) => {
                let mut recipient = age::scrypt::Recipient::new(text.as_str().into());
                recipient.set_work_factor(WORK_FACTOR);
                vec![Box::new(recipient)]
            }
            Guard::Identity(path) => self.identities(path)?.to_recipients().map_err(locked)?,
        };
        let plain = serde_json::to_vec(&Plain { arc_identity: VERSION, keys });
        let plain = Zeroizing::new(plain.map_err(Error::failed)?);
        let encryptor = age::Encryptor::with_recipients(recipients.iter().map(|one| &**one as _));
        let mut out = encryptor.map_err(locked)?.wrap_output(Vec::new()).map_err(Error::failed)?;
        out.write_all(&plain).and_then(|()| out.finish()).map_err(Error::failed)
    }

    fn unseal(&self, sealed: &[u8], guard: &Guard) -> Result<OwnerKeys> {
        let identities: Vec<Box<dyn age::Identity + Send + Sync>> = match guard {
            Guard::Open => Vec::new(),
            Guard::Passphrase(text) => {
                let mut identity = age::scrypt::Identity::new(text.as_str().into());
                identity.set_max_work_factor(MAX_WORK_FACTOR);
                vec![Box::new(identity)]
            }
            Guard::Identity(path) => self.identities(path)?.into_identities().map_err(locked)?,
        };
        let opened = age::Decryptor::new_buffered(sealed)
            .and_then(|file| file.decrypt(identities.iter().map(|one| &**one as _)));
        let mut reader = opened.map_err(|error| match (error, guard) {
            (age::DecryptError::DecryptionFailed, Guard::Passphrase(_)) => {
                Error::new(ErrorKind::NoAuthority, "the passphrase is wrong")
            }
            (error, _) => locked(error),
        })?;
        let mut plain = Zeroizing::new(Vec::with_capacity(sealed.len()));
        reader.read_to_end(&mut plain).map_err(|_| not_an_identity())?;
        match serde_json::from_slice(&plain).map_err(|_| not_an_identity())? {
            Plain { arc_identity: VERSION, keys } => Ok(keys),
            _ => Err(Error::input("the identity has a newer format").fix("upgrade arc")),
        }
    }

    fn identities(&self, path: &Path) -> Result<age::IdentityFile<Prompts>> {
        let text = Zeroizing::new(read_text(path).map_err(locked)?);
        let file = age::IdentityFile::from_buffer(text.as_bytes()).map_err(|_| {
            Error::input(format!("{} is not an age identity file", path.display()))
                .fix("make one with age-keygen, or with an age plugin")
        })?;
        Ok(file.with_callbacks(self.prompts))
    }
}

impl std::fmt::Debug for Keychain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Keychain").finish_non_exhaustive()
    }
}

impl Default for Prompts {
    fn default() -> Self {
        Self {
            passphrase: || Err(locked("there is nobody to ask")),
            ask: |_| Err(locked("there is nobody to ask")),
            say: |_| (),
        }
    }
}

impl age::Callbacks for Prompts {
    fn display_message(&self, message: &str) {
        (self.say)(message);
    }

    fn confirm(&self, message: &str, yes: &str, no: Option<&str>) -> Option<bool> {
        let otherwise = no.map(|no| format!(", else {no}")).unwrap_or_default();
        let answer = (self.ask)(&format!("{message} (y for {yes}{otherwise})")).ok()?;
        Some(answer.starts_with(['y', 'Y']))
    }

    fn request_public_string(&self, description: &str) -> Option<String> {
        (self.ask)(description).ok().map(|answer| answer.to_string())
    }

    fn request_passphrase(&self, description: &str) -> Option<SecretString> {
        (self.ask)(description).ok().map(|answer| answer.as_str().into())
    }
}

fn locked(cause: impl ToString) -> Error {
    let cause = cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    Error::new(
        ErrorKind::NoAuthority,
        format!("the lock on the owner's key does not work: {cause}"),
    )
}

fn not_an_identity() -> Error {
    Error::input("the file is damaged, or holds no identity")
        .fix("name one that `arc id export` wrote")
}
