//! `$ARC_HOME`: the owner's identity, the host's key, and the computers.
//!
//! Each is built under a temporary name and then renamed, so a crash or a second process at the
//! same moment leaves a whole one or none.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use arc_aos::{Context, Error, ErrorKind, Result, Store, ambient, files};
use arc_spec::identity::{self, Birth, Identity};
use arc_spec::{Did, Digest, SecretKey, State, Text, webvh};
use serde::{Deserialize, Serialize};

use crate::computer::{self, Computer};
use crate::moving::{OwnerKeys, age_key_of};
use crate::{Settings, words};

/// A home. Nothing is written in it until something is made.
#[derive(Debug, Clone)]
pub struct Home(PathBuf);

/// The owner of a home.
#[derive(Debug)]
pub struct Owner {
    /// Their DID.
    pub did: Did,
    /// Where the recovery key is, if the identity was made just now.
    pub new_recovery_key: Option<PathBuf>,
    log: String,
}

/// Holds nothing but the version of the home's layout.
#[derive(Serialize, Deserialize)]
struct Layout {}

/// What stays of the recovery key when that has gone offline.
#[derive(Serialize, Deserialize)]
struct RecoveryFile {
    recipient: String,
}

#[derive(Serialize, Deserialize)]
struct FolderFile {
    computer: String,
}

impl Home {
    /// The home at the absolute `path`, which need not exist.
    pub fn at(path: &Path) -> Result<Self> {
        let found = path
            .ancestors()
            .find_map(|above| Some((above.canonicalize().ok()?, path.strip_prefix(above).ok()?)));
        let home = Self(
            found.map_or(path.into(), |(existing, rest)| existing.iter().chain(rest).collect()),
        );
        files::load::<Layout>(&home.layout_file())?;
        Ok(home)
    }

    /// Its canonical path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The owner, whose identity is made at first use.
    pub fn owner(&self) -> Result<Owner> {
        let folder = self.0.join("owner");
        let is_new = !folder.exists() && self.make_owner(&folder)?;
        let path = folder.join("did.jsonl");
        let log = fs::read_to_string(&path).cannot("read", path.display())?;
        let damaged = |reason| {
            Error::failed(format!("{} is damaged: {reason}", path.display()))
                .fix("restore it from a backup")
        };
        let did = webvh::resolve(&log, None).map_err(damaged)?.did;
        Ok(Owner { did, new_recovery_key: is_new.then(|| folder.join("recovery.key")), log })
    }

    /// The names of all computers, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        let folder = Store::all(&self.0);
        if !folder.exists() {
            return Ok(Vec::new());
        }
        let entries = fs::read_dir(&folder)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .cannot("list", folder.display())?;
        let mut names: Vec<String> = entries
            .iter()
            .filter_map(|entry| words::name(entry.file_name().to_str()?).ok())
            .collect();
        names.sort();
        Ok(names)
    }

    /// Where the computer `name` is, which must exist. Its files may be damaged.
    pub fn store(&self, name: &str) -> Result<Store> {
        let store = Store::new(&self.0, &words::name(name)?);
        if store.folder().exists() {
            return Ok(store);
        }
        let names = self.names()?;
        let near = words::nearest(name, names.iter().map(String::as_str))
            .filter(|near| strsim::damerau_levenshtein(name, near) <= 2);
        let fix = near.map_or_else(
            || format!("see `arc ls`, or make it with `arc create {name}`"),
            |near| format!("did you mean {near}?"),
        );
        Err(Error::input(format!("there is no computer named {name}")).fix(fix))
    }

    /// The computer `name`, which must exist.
    pub fn computer(&self, name: &str) -> Result<Computer> {
        Computer::open(self.clone(), self.store(name)?)
    }

    /// The computer `name`, if there is one.
    pub fn find(&self, name: &str) -> Result<Option<Computer>> {
        let store = Store::new(&self.0, &words::name(name)?);
        store.folder().exists().then(|| Computer::open(self.clone(), store)).transpose()
    }

    /// The computer that belongs to the canonical `folder`.
    pub fn computer_of(&self, folder: &Path) -> Result<Option<Computer>> {
        let Some(FolderFile { computer }) = files::load(&self.folder_file(folder))? else {
            return Ok(None);
        };
        // The name may since have been removed, or given to another.
        Ok(self
            .find(&computer)?
            .filter(|computer| computer.settings().folder == Some(spell(folder))))
    }

    /// Makes a computer with a new DID.
    pub fn create(&self, owner: &Owner, name: &str, settings: &Settings) -> Result<Computer> {
        let store = Store::new(&self.0, &words::name(name)?);
        let made = !store.folder().exists() && self.make_computer(owner, &store, settings)?;
        if !made {
            return Err(Error::input(format!("there is already a computer named {name}"))
                .fix(format!("see `arc show {name}`, or pick another name")));
        }
        Computer::open(self.clone(), store)
    }

    /// The computer of `folder`, and whether it had to be made. It is named after the folder.
    pub fn create_for(&self, owner: &Owner, folder: &Path) -> Result<(Computer, bool)> {
        // Two first runs in one folder must get the same computer.
        let _alone = self.lock()?;
        if let Some(computer) = self.computer_of(folder)? {
            return Ok((computer, false));
        }
        let last = folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .replace(|c| !words::fits_name(c), "-");
        let stem: String = last
            .trim_matches(|c: char| !c.is_ascii_alphanumeric())
            .chars()
            .take(words::MAX_NAME - 8)
            .collect();
        let stem = if stem.is_empty() { "computer".into() } else { stem };
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let name = std::iter::once(stem.clone())
            .chain(numbered)
            .find(|name| !Store::new(&self.0, name).folder().exists());
        let mut computer = self.create(owner, &name.unwrap_or_default(), &Settings::default())?;
        self.assign(folder, &mut computer)?;
        Ok((computer, true))
    }

    /// Makes `computer` the one that belongs to `folder`.
    pub fn assign(&self, folder: &Path, computer: &mut Computer) -> Result<()> {
        computer.save(Settings { folder: Some(spell(folder)), ..computer.settings().clone() })?;
        files::make_folder(&self.0.join("folders"))?;
        files::save(&self.folder_file(folder), &FolderFile { computer: computer.name().into() })
    }

    pub(crate) fn owner_key(&self) -> Result<SecretKey> {
        let path = self.0.join("owner/key");
        files::load_key(&path)?.ok_or_else(|| {
            Error::new(
                ErrorKind::NoAuthority,
                format!("the owner's key {} is missing", path.display()),
            )
            .fix("restore it from a backup: only the owner can mount, grant and revoke")
        })
    }

    /// The owner's key, if it is that of the computer which `state` has replayed.
    pub(crate) fn key_for(&self, state: &State) -> Result<SecretKey> {
        let Identity { owner, owner_key, .. } = state.identity();
        let key = self.0.join("owner/key").exists().then(|| self.owner_key()).transpose()?;
        key.filter(|key| key.public() == *owner_key).ok_or_else(|| {
            Error::new(
                ErrorKind::NoAuthority,
                format!(
                    "the computer belongs to {owner}, and that owner's key is not in this home"
                ),
            )
            .fix("do this where the owner's key is")
        })
    }

    /// The age recipients of the owner's two keys.
    pub(crate) fn recipients(&self) -> Result<Vec<String>> {
        let path = self.0.join("owner/recovery.json");
        let missing = || {
            Error::failed(format!("{} is missing", path.display())).fix("restore it from a backup")
        };
        let RecoveryFile { recipient } = files::load(&path)?.ok_or_else(missing)?;
        Ok(vec![age_key_of(&self.owner_key()?).1, recipient])
    }

    pub(crate) fn owner_keys(&self) -> Result<OwnerKeys> {
        let recovery_recipient = self.recipients()?.pop().unwrap_or_default();
        Ok(OwnerKeys {
            key: self.owner_key()?.expose(),
            log: self.owner()?.log,
            recovery_recipient,
        })
    }

    /// Makes the owner of `identity` this home's, unless it has one. Returns the folder if it did.
    pub(crate) fn adopt_owner(
        &self,
        keys: &OwnerKeys,
        identity: &Identity,
    ) -> Result<Option<PathBuf>> {
        let key = SecretKey::from_exposed(&keys.key)
            .ok()
            .filter(|key| key.public() == identity.owner_key);
        let is_sound = webvh::resolve(&keys.log, None).is_ok_and(|log| log.did == identity.owner);
        let key = key.filter(|_| is_sound).ok_or_else(|| {
            Error::new(ErrorKind::Unverified, "the owner in the bundle is not its computer's")
        })?;
        let folder = self.0.join("owner");
        let is_new = !folder.exists()
            && build(&folder, |draft| {
                save_owner(draft, &key, &keys.log, &keys.recovery_recipient)
            })?;
        Ok(is_new.then_some(folder))
    }

    /// Keeps other processes from naming a folder's computer or signing a lease meanwhile.
    pub(crate) fn lock(&self) -> Result<fs::File> {
        fs::File::open(&self.0)
            .and_then(|home| home.lock().map(|()| home))
            .cannot("lock", self.0.display())
    }

    /// Makes the home itself, if it is not there.
    fn prepare(&self) -> Result<()> {
        if self.layout_file().exists() {
            return Ok(());
        }
        files::make_folder(&self.0)?;
        fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700))
            .cannot("protect", self.0.display())?;
        files::save(&self.layout_file(), &Layout {})
    }

    fn make_owner(&self, folder: &Path) -> Result<bool> {
        self.prepare()?;
        build(folder, |draft| {
            let (everyday, recovery) = (ambient::new_key()?, ambient::new_key()?);
            let log = identity::new_owner(
                &everyday.public(),
                &recovery,
                ambient::random()?,
                ambient::now(),
            )
            .map_err(Error::failed)?;
            files::save_key(&draft.join("recovery.key"), &recovery)?;
            save_owner(draft, &everyday, &log, &age_key_of(&recovery).1)
        })
    }

    /// The host's key, which is made at first use.
    pub fn host_key(&self) -> Result<SecretKey> {
        self.prepare()?;
        let path = Store::host_key_file(&self.0);
        if let (false, Some(folder), Some(name)) = (path.exists(), path.parent(), path.file_name())
        {
            build(folder, |draft| files::save_key(&draft.join(name), &ambient::new_key()?))?;
        }
        files::load_key(&path)?
            .ok_or_else(|| Error::failed(format!("{} is missing", path.display())))
    }

    fn make_computer(&self, owner: &Owner, store: &Store, settings: &Settings) -> Result<bool> {
        let (key, host) = (self.owner_key()?, self.host_key()?.public());
        let birth = Birth::new(&owner.log, &key, &host, ambient::random()?, ambient::now())
            .map_err(Error::failed)?;
        build(&store.folder(), |draft| {
            let draft =
                Store::new(&self.0, &draft.file_name().unwrap_or_default().to_string_lossy());
            files::save(&computer::settings_file(&draft), settings)?;
            arc_aos::log::create(&draft, birth, &key, self.recipients()?)
        })
    }

    fn layout_file(&self) -> PathBuf {
        self.0.join("home.json")
    }

    fn folder_file(&self, folder: &Path) -> PathBuf {
        self.0.join("folders").join(Digest::of(folder.as_os_str().as_bytes()).to_string())
    }
}

/// Makes `folder` whole, with what `fill` puts in it. Returns `false` if somebody else made it first.
fn build(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<bool> {
    let draft = folder.with_file_name(format!(".new-{}", ambient::new_id()?));
    let built = files::make_folder(&draft).and_then(|()| fill(&draft)).and_then(|()| {
        match files::rename(&draft, folder) {
            Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => Ok(false),
            renamed => renamed.map(|()| true).cannot("make", folder.display()),
        }
    });
    if built != Ok(true) {
        let _ = fs::remove_dir_all(&draft);
    }
    built
}

fn save_owner(folder: &Path, key: &SecretKey, log: &str, recovery_recipient: &str) -> Result<()> {
    files::save_key(&folder.join("key"), key)?;
    files::save(
        &folder.join("recovery.json"),
        &RecoveryFile { recipient: recovery_recipient.into() },
    )?;
    files::write(&folder.join("did.jsonl"), format!("{}\n", log.trim_end()).as_bytes())
}

fn spell(folder: &Path) -> Text {
    Text::from_bytes(folder.as_os_str().as_bytes())
}
