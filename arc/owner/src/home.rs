//! `$ARC_HOME`: the owner's identity, the host's key, and the computers.
//!
//! Each is built under a temporary name and then renamed, so a crash or a second process at the
//! same moment leaves a whole one or none.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_aos::{Context, Error, Result, Store, ambient, files, log};
use arc_spec::identity::Birth;
use arc_spec::{Did, Digest, SecretKey, SignedOrder, Text};
use serde::{Deserialize, Serialize};

use crate::computer::{self, Computer};
use crate::keys::{Keychain, Prompts};
use crate::moving::Remains;
use crate::remote::Link;
use crate::{Settings, words};

/// A home. Nothing is written in it until something is made.
#[derive(Debug, Clone)]
pub struct Home {
    path: PathBuf,
    pub(crate) keychain: Keychain,
    /// The server that has its computers, if they are not here.
    link: Option<Arc<Link>>,
}

/// Holds nothing but the version of the home's layout.
#[derive(Serialize, Deserialize)]
struct Layout {}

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
        let path =
            found.map_or(path.into(), |(existing, rest)| existing.iter().chain(rest).collect());
        let home = Self { path, keychain: Keychain::default(), link: None };
        files::load::<Layout>(&home.layout_file())?;
        Ok(home)
    }

    /// Its canonical path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The same home, able to ask for what unlocks the owner's key.
    pub fn asking(self, prompts: Prompts) -> Self {
        Self { keychain: Keychain::new(prompts), ..self }
    }

    /// The same owner and keys, with a server's computers in place of this machine's.
    pub fn on(&self, link: Link) -> Self {
        Self { link: Some(Arc::new(link)), ..self.clone() }
    }

    /// That server.
    pub fn link(&self) -> Option<&Link> {
        self.link.as_deref()
    }

    /// Where a host path that was typed in `folder` starts. One on a server stays as it is typed.
    pub fn base<'a>(&self, folder: &'a Path) -> &'a Path {
        if self.link.is_some() { Path::new("") } else { folder }
    }

    /// The names of all computers, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        if let Some(link) = self.link() {
            return link.names();
        }
        let folder = Store::all(&self.path);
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
        if let Some(link) = self.link() {
            // A log that does not hold must not keep its computer from being removed.
            link.computer(name)?.get::<serde::de::IgnoredAny>("")?;
            return self.mirror_of(link, name);
        }
        let store = Store::new(&self.path, &words::name(name)?);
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
        if let Some(link) = self.link() {
            return self.fetch_mirror(link, name)?.ok_or_else(|| link.lacks(name));
        }
        Computer::open(self.clone(), self.store(name)?)
    }

    /// The computer `name`, if there is one.
    pub fn find(&self, name: &str) -> Result<Option<Computer>> {
        if let Some(link) = self.link() {
            return self.fetch_mirror(link, name);
        }
        let store = Store::new(&self.path, &words::name(name)?);
        store.folder().exists().then(|| Computer::open(self.clone(), store)).transpose()
    }

    /// The computer that belongs to the canonical `folder`.
    pub fn computer_of(&self, folder: &Path) -> Result<Option<Computer>> {
        if let Some(link) = self.link() {
            return Err(link.unnamed());
        }
        let Some(FolderFile { computer }) = files::load(&self.folder_file(folder))? else {
            return Ok(None);
        };
        // The name may since have been removed, or given to another.
        Ok(self
            .find(&computer)?
            .filter(|computer| computer.settings().folder == Some(spell(folder))))
    }

    /// Makes a computer with a new DID.
    pub fn create(&self, name: &str, settings: &Settings) -> Result<Computer> {
        if let Some(link) = self.link() {
            return self.create_there(link, name, settings);
        }
        self.make(name, settings, || self.conceive(self.host_key()?.did()))
    }

    /// Stops the computer in `store`, and deletes its disks and its history. It may be damaged.
    /// Returns what outlives it.
    pub fn remove(&self, store: &Store) -> Result<Remains> {
        if let Some(link) = self.link() {
            return self.remove_there(link, store.name());
        }
        let remains = self.remains(store);
        Computer::remove(store).map(|()| remains)
    }

    /// The computer of `folder`, and whether it had to be made. It is named after the folder.
    pub fn create_for(&self, folder: &Path) -> Result<(Computer, bool)> {
        self.owner_keys()?;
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
            .find(|name| !Store::new(&self.path, name).folder().exists());
        let mut computer = self.create(&name.unwrap_or_default(), &Settings::default())?;
        self.assign(folder, &mut computer)?;
        Ok((computer, true))
    }

    /// Makes `computer` the one that belongs to `folder`.
    pub fn assign(&self, folder: &Path, computer: &mut Computer) -> Result<()> {
        computer.save(Settings { folder: Some(spell(folder)), ..computer.settings().clone() })?;
        files::make_folder(&self.path.join("folders"))?;
        files::save(&self.folder_file(folder), &FolderFile { computer: computer.name().into() })
    }

    /// Keeps other processes from naming a folder's computer or signing a lease meanwhile.
    pub(crate) fn lock(&self) -> Result<fs::File> {
        files::lock(&self.path)
    }

    /// Makes the home itself, if it is not there.
    pub(crate) fn prepare(&self) -> Result<()> {
        if self.layout_file().exists() {
            return Ok(());
        }
        files::make_folder(&self.path)?;
        fs::set_permissions(&self.path, fs::Permissions::from_mode(0o700))
            .cannot("protect", self.path.display())?;
        files::save(&self.layout_file(), &Layout {})
    }

    /// The host's key, which is made at first use.
    pub fn host_key(&self) -> Result<SecretKey> {
        self.prepare()?;
        let path = Store::host_key_file(&self.path);
        if let (false, Some(folder), Some(name)) = (path.exists(), path.parent(), path.file_name())
        {
            build(folder, |draft| files::save_key(&draft.join(name), &ambient::new_key()?))?;
        }
        files::load_key(&path)?
            .ok_or_else(|| Error::failed(format!("{} is missing", path.display())))
    }

    /// The first line of a new computer's log, and its lease to `host`.
    pub(crate) fn conceive(&self, host: Did) -> Result<(String, SignedOrder)> {
        let (keys, public) = (self.owner_keys()?, host.key().map_err(Error::failed)?);
        let key = keys.everyday()?;
        let birth = Birth::new(&keys.log, &key, &public, ambient::random()?, ambient::now());
        log::beginning(birth.map_err(Error::failed)?, host, &key, keys.recipients()?)
    }

    /// Makes a computer here, from such a `beginning`.
    pub(crate) fn make(
        &self,
        name: &str,
        settings: &Settings,
        beginning: impl FnOnce() -> Result<(String, SignedOrder)>,
    ) -> Result<Computer> {
        let store = Store::new(&self.path, &words::name(name)?);
        let made = !store.folder().exists() && {
            let (birth, lease) = beginning()?;
            build(&store.folder(), |draft| {
                let name = draft.file_name().unwrap_or_default().to_string_lossy();
                let draft = Store::new(&self.path, &name);
                files::save(&computer::settings_file(&draft), settings)?;
                log::create(&draft, &birth, lease)
            })?
        };
        if !made {
            return Err(Error::input(format!("there is already a computer named {name}"))
                .fix(format!("see `arc show {name}`, or pick another name")));
        }
        Computer::open(self.clone(), store)
    }

    fn layout_file(&self) -> PathBuf {
        self.path.join("home.json")
    }

    fn folder_file(&self, folder: &Path) -> PathBuf {
        self.path.join("folders").join(Digest::of(folder.as_os_str().as_bytes()).to_string())
    }
}

/// Makes `folder` whole, with what `fill` puts in it. Returns `false` if somebody else made it first.
pub(crate) fn build(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<bool> {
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

fn spell(folder: &Path) -> Text {
    Text::from_bytes(folder.as_os_str().as_bytes())
}
