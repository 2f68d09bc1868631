//! The owner's identity: a DID log, the everyday key that it names, and the recovery key.
//!
//! The log and the everyday key are one file, so that a rotation is whole or has not happened.

mod lock;
mod publishing;
mod recovery;
mod rotation;

use std::fs;
use std::path::{Path, PathBuf};

use arc_aos::{Error, ErrorKind, Result, Store, ambient, files};
use arc_exports::bundle;
use arc_spec::{Did, PublicKey, SecretKey, State, Time, identity, webvh};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub(crate) use self::lock::Keychain;
use self::lock::Stored;
pub use self::lock::{Guard, Prompts};
pub use self::publishing::Published;
pub use self::recovery::RecoveryKey;
pub use self::rotation::Unreached;
pub(crate) use self::rotation::stale_mirror;
use crate::Home;
use crate::home::build;

const IDENTITY: &str = "identity.json";
const RECOVERY: &str = "recovery.key";

/// The owner of a home.
#[derive(Debug)]
pub struct Owner {
    /// Their DID.
    pub did: Did,
    /// Their everyday key.
    pub key: PublicKey,
    /// Whether it takes a passphrase or an age identity to use that.
    pub is_locked: bool,
    /// Where the recovery key is, if the identity was made just now.
    pub new_recovery_key: Option<PathBuf>,
}

/// All of an owner but the recovery key.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OwnerKeys {
    pub log: String,
    key: Zeroizing<String>,
    /// Earlier everyday keys, which still open the bundles of their time.
    retired: Vec<Zeroizing<String>>,
    recovery_recipient: String,
}

/// What can be read of an identity without unlocking it, and the rest.
#[derive(Serialize, Deserialize)]
struct IdentityFile {
    did: Did,
    key: PublicKey,
    /// That of the DID log's last entry.
    time: Time,
    keys: Stored,
}

/// The owner's hand on one computer.
pub(crate) struct Mandate {
    pub key: SecretKey,
    pub keys: OwnerKeys,
    /// The owner's DID log, if the computer has an earlier one. Otherwise empty.
    pub news: Vec<String>,
}

impl Home {
    /// The owner, whose identity is made at first use.
    pub fn owner(&self) -> Result<Owner> {
        let is_new = !self.owner_folder().exists() && self.make_owner()?;
        let IdentityFile { did, key, keys, .. } = self.identity()?;
        let new_recovery_key = is_new.then(|| self.owner_folder().join(RECOVERY));
        Ok(Owner { did, key, is_locked: keys.is_locked(), new_recovery_key })
    }

    /// The owner's DID, if this home has one.
    pub fn owner_did(&self) -> Result<Option<Did>> {
        self.owner_folder().exists().then(|| Ok(self.identity()?.did)).transpose()
    }

    /// Puts the owner's key under another guard.
    pub fn guard_keys(&self, guard: Guard) -> Result<()> {
        self.owner_keys()?;
        let _alone = self.lock()?;
        self.owner_keys()?.save(&self.owner_folder(), &guard, &self.keychain)
    }

    /// The identity without its recovery key, as an age file.
    pub fn export_identity(&self, passphrase: Zeroizing<String>) -> Result<Vec<u8>> {
        self.keychain.seal(&self.owner_keys()?, &Guard::Passphrase(passphrase))
    }

    /// Makes the identity in such a file this home's, or brings that up to date.
    pub fn import_identity(
        &self,
        path: &Path,
        passphrase: impl FnOnce() -> Result<Zeroizing<String>>,
    ) -> Result<()> {
        let keys = self.keychain.open_file(path, passphrase)?;
        let did = keys.check()?.did;
        self.prepare()?;
        if self.adopt_owner(&keys, &did)?.is_some() {
            return self.claim_computers(&did);
        }
        self.expect_owner(&did)?;
        let (mut own, _alone) = (self.owner_keys()?, self.lock()?);
        if keys.check()?.time > self.identity()?.time {
            own.retired.extend([own.key.clone()].into_iter().chain(keys.retired.clone()));
            self.replace_keys(&OwnerKeys { retired: own.retired, ..keys })?;
        }
        Ok(())
    }

    /// The age identities that open the owner's bundles, the present one first.
    pub fn age_keys(&self) -> Result<Vec<Zeroizing<String>>> {
        let own = self.owner_keys()?.all()?.into_iter().map(|key| age_key_of(&key).0);
        Ok(own.chain(self.recovered_age_key()?).collect())
    }

    /// Unlocks the owner's keys, which may take a prompt. So call it before taking any lock.
    pub(crate) fn owner_keys(&self) -> Result<OwnerKeys> {
        self.keychain.open(&self.identity()?.keys).map(|(keys, _)| keys)
    }

    /// Whether the computer that `state` has replayed belongs to this home's owner.
    pub(crate) fn owns(&self, state: &State) -> Result<bool> {
        Ok(self.owner_did()?.as_ref() == Some(&state.identity().owner))
    }

    /// Whether that computer is this owner's, and obeys a key that this home has replaced.
    pub(crate) fn has_replaced_key_of(&self, state: &State) -> Result<bool> {
        let known = state.identity();
        let is_later =
            |file: IdentityFile| file.key != known.owner_key && file.time > known.owner_time;
        Ok(self.owns(state)? && is_later(self.identity()?))
    }

    /// What it takes to give that computer orders.
    pub(crate) fn mandate(&self, state: &State) -> Result<Mandate> {
        let (known, refuse) = (state.identity(), |cause| Error::new(ErrorKind::NoAuthority, cause));
        if !self.owns(state)? {
            let owner = &known.owner;
            return Err(refuse(format!(
                "the computer belongs to {owner}, and that owner's key is not in this home"
            ))
            .fix("do this where the owner's key is"));
        }
        let file = self.identity()?;
        let is_later = file.time > known.owner_time;
        if !is_later && file.key != known.owner_key {
            return Err(refuse(
                "the owner's key in this home has been replaced by a rotation".into(),
            )
            .fix("bring the new one here with `arc id export` and `arc id import`"));
        }
        let (keys, _) = self.keychain.open(&file.keys)?;
        let news = keys.log.lines().filter(|_| is_later).map(String::from).collect();
        Ok(Mandate { key: keys.everyday()?, keys, news })
    }

    /// Makes `owner` this home's, unless it has one. Returns the folder if it did.
    pub(crate) fn adopt_owner(&self, keys: &OwnerKeys, owner: &Did) -> Result<Option<PathBuf>> {
        if keys.check()?.did != *owner {
            let cause = "the owner in the bundle is not its computer's";
            return Err(Error::new(ErrorKind::Unverified, cause));
        }
        let folder = self.owner_folder();
        let is_new = !folder.exists()
            && build(&folder, |draft| keys.save(draft, &Guard::Open, &self.keychain))?;
        Ok(is_new.then_some(folder))
    }

    /// Computers that came before their owner did are no strangers now.
    fn claim_computers(&self, owner: &Did) -> Result<()> {
        for store in self.names()?.iter().map(|name| Store::new(self.path(), name)) {
            let history = arc_aos::log::History::open(&store);
            if history.is_ok_and(|history| history.state().identity().owner == *owner) {
                let _ = fs::remove_file(store.foreign_mark());
            }
        }
        Ok(())
    }

    fn expect_owner(&self, did: &Did) -> Result<()> {
        match self.identity()?.did {
            own if own == *did => Ok(()),
            own => Err(Error::input(format!("this home's owner is {own}, and not {did}")).fix(
                format!("use another ARC_HOME, or move {} away", self.owner_folder().display()),
            )),
        }
    }

    /// Keeps the guard that they had. The caller has the [lock](Home::lock).
    fn replace_keys(&self, keys: &OwnerKeys) -> Result<()> {
        let (_, guard) = self.keychain.open(&self.identity()?.keys)?;
        keys.save(&self.owner_folder(), &guard, &self.keychain)
    }

    fn identity(&self) -> Result<IdentityFile> {
        let path = self.owner_folder().join(IDENTITY);
        files::load(&path)?.ok_or_else(|| {
            Error::new(
                ErrorKind::NoAuthority,
                format!("the owner's key {} is missing", path.display()),
            )
            .fix("bring it here with `arc id import` or `arc id recover`")
        })
    }

    fn owner_folder(&self) -> PathBuf {
        self.path().join("owner")
    }

    fn make_owner(&self) -> Result<bool> {
        self.prepare()?;
        build(&self.owner_folder(), |draft| {
            let (everyday, recovery) = (ambient::new_key()?, ambient::new_key()?);
            let log = identity::new_owner(
                &everyday.public(),
                &recovery,
                ambient::random()?,
                ambient::now(),
            )
            .map_err(Error::failed)?;
            let keys = OwnerKeys::new(log, &everyday, &recovery);
            RecoveryKey::save(&draft.join(RECOVERY), &recovery, &keys.log)?;
            keys.save(draft, &Guard::Open, &self.keychain)
        })
    }
}

impl OwnerKeys {
    pub(crate) fn everyday(&self) -> Result<SecretKey> {
        SecretKey::from_exposed(&self.key).map_err(|_| unsound())
    }

    /// The age recipients of the everyday key and of the recovery key.
    pub(crate) fn recipients(&self) -> Result<Vec<String>> {
        Ok(vec![age_key_of(&self.everyday()?).1, self.recovery_recipient.clone()])
    }

    fn new(log: String, everyday: &SecretKey, recovery: &SecretKey) -> Self {
        let recovery_recipient = age_key_of(recovery).1;
        Self { log, key: everyday.expose(), retired: Vec::new(), recovery_recipient }
    }

    /// The everyday key, then the retired ones.
    fn all(&self) -> Result<Vec<SecretKey>> {
        let texts = [&self.key].into_iter().chain(&self.retired);
        texts.map(|text| SecretKey::from_exposed(text).map_err(|_| unsound())).collect()
    }

    /// Resolves the log, which must name the everyday key.
    fn check(&self) -> Result<webvh::Resolved> {
        let key = self.all()?.remove(0).public();
        let names_it = |log: &webvh::Resolved| log.signing_key().is_ok_and(|(own, _)| own == key);
        webvh::resolve(&self.log, None).ok().filter(names_it).ok_or_else(unsound)
    }

    fn save(&self, folder: &Path, guard: &Guard, keychain: &Keychain) -> Result<()> {
        let webvh::Resolved { did, time, .. } = self.check()?;
        let (key, keys) = (self.everyday()?.public(), keychain.store(self, guard)?);
        files::save(&folder.join(IDENTITY), &IdentityFile { did, key, time, keys })
    }
}

/// The age identity and recipient that go with one of the owner's keys.
fn age_key_of(key: &SecretKey) -> (Zeroizing<String>, String) {
    let seed = blake3::derive_key("arc 2026-12 owner age identity", key.expose().as_bytes());
    bundle::identity_from_seed(&Zeroizing::new(seed))
}

fn unsound() -> Error {
    Error::new(ErrorKind::Unverified, "the owner's keys do not fit their DID log")
}

/// The time for the entry of a DID log that follows one at `last`. Those differ in whole seconds,
/// and none may be in the future.
fn next_second(last: Time) -> Result<Time> {
    let due = Time::from_seconds(last.seconds().saturating_add(1));
    let wait = due.timestamp().duration_since(ambient::now().timestamp());
    if wait.as_secs() > 1 {
        return Err(Error::failed(format!("this machine's clock is behind {last}")).fix("set it"));
    }
    std::thread::sleep(wait.try_into().unwrap_or_default());
    Ok(ambient::now().max(due))
}
