//! Secrets at rest: one age file each, encrypted to this host.

use std::fmt;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use age::pq::Identity;
use age::secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Context, Error, ErrorKind, Result, Store, files};

const MAX_NAME: usize = 128;
const MAX_VALUE: usize = 16 << 10;
/// A shorter one would be scrubbed from replies that never held it.
const MIN_VALUE: usize = 4;

/// A secret. It is wiped when dropped, and never printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    /// The key itself, or a refresh token.
    pub(crate) value: Zeroizing<String>,
    /// Where a refresh token is exchanged.
    pub(crate) oauth: Option<OAuthClient>,
}

/// What it takes, besides a refresh token, to get access tokens.
#[derive(Clone, Serialize, Deserialize)]
pub struct OAuthClient {
    /// The token endpoint.
    pub token_url: String,
    /// The client's identifier.
    pub client_id: String,
    /// Its secret, unless it is a public client.
    pub client_secret: Option<Zeroizing<String>>,
}

/// The secrets of one computer, or those that all of a home's computers share.
#[derive(Debug, Clone)]
pub struct Secrets {
    key: PathBuf,
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    secret: Secret,
}

#[derive(Serialize, Deserialize)]
struct KeyFile {
    identity: Zeroizing<String>,
}

impl Secret {
    /// Checks that `value` can stand in a header.
    pub fn new(value: Zeroizing<String>, oauth: Option<OAuthClient>) -> Result<Self> {
        if !(MIN_VALUE..=MAX_VALUE).contains(&value.len()) || value.contains(char::is_control) {
            return Err(Error::input(format!(
                "a secret must be one line of {MIN_VALUE} to {MAX_VALUE} bytes"
            )));
        }
        Ok(Self { value, oauth })
    }

    /// Checks one that came from elsewhere.
    pub fn checked(secret: Self) -> Result<Self> {
        Self::new(secret.value, secret.oauth)
    }

    /// Where it is exchanged, if it is a refresh token.
    pub fn token_url(&self) -> Option<&str> {
        self.oauth.as_ref().map(|client| client.token_url.as_str())
    }

    /// The secret itself, to look for.
    pub fn expose(&self) -> &str {
        &self.value
    }

    /// Checks the name of a secret, which is also that of a variable.
    pub fn name(text: &str) -> Result<String> {
        let fits = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if text.len() <= MAX_NAME
            && text.starts_with(|c: char| fits(c) && !c.is_ascii_digit())
            && text.chars().all(fits)
        {
            return Ok(text.into());
        }
        // It is not quoted, since it may be the secret, typed in the name's place.
        Err(Error::input("that is not a name for a secret").fix(
            "use a variable's name, such as ANTHROPIC_API_KEY; the value goes on standard input",
        ))
    }
}

impl Secrets {
    /// Those of one computer.
    pub fn of(store: &Store) -> Self {
        Self { folder: store.folder().join("secrets"), ..Self::shared(store.home()) }
    }

    /// Those that any computer of `home` may be granted.
    pub fn shared(home: &Path) -> Self {
        Self {
            key: Store::host_key_file(home).with_file_name("age.key"),
            folder: home.join("secrets"),
        }
    }

    /// The store in which a computer finds the secret `name`: its own, or else the shared one.
    /// That is not for another owner's computer, whose mounts could name any secret and any host.
    pub fn holding(store: &Store, name: &str) -> Option<Self> {
        let has_it = |secrets: &Self| secrets.file(name).exists();
        let shared = || Some(Self::shared(store.home())).filter(|_| !store.foreign_mark().exists());
        Some(Self::of(store)).filter(has_it).or_else(|| shared().filter(has_it))
    }

    /// Stores a secret, in place of any of that name.
    pub fn set(&self, name: &str, secret: Secret) -> Result<()> {
        let path = self.file(&Secret::name(name)?);
        let plain = Zeroizing::new(
            serde_json::to_vec(&Stored { version: files::VERSION, secret })
                .map_err(Error::failed)?,
        );
        let sealed =
            age::encrypt(&self.identity_or_new()?.to_public(), &plain).map_err(Error::failed)?;
        files::make_folder(&self.folder)?;
        files::write(&path, &sealed)
    }

    /// Deletes a secret. Returns whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let path = self.file(&Secret::name(name)?);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).cannot("remove", path.display()),
        }
    }

    /// The names, in order.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut names: Vec<String> = entries
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".age")?.into()))
            .collect();
        names.sort();
        names
    }

    /// The age identity of the host `home`, which is made at first use.
    pub fn host_identity(home: &Path) -> Result<Zeroizing<String>> {
        Ok(Self::shared(home).identity_or_new()?.to_string().expose_secret().to_owned().into())
    }

    /// Decrypts a secret.
    pub fn get(&self, name: &str) -> Result<Secret> {
        let path = self.file(name);
        let unreadable = || {
            Error::failed(format!("{} cannot be decrypted", path.display()))
                .fix("set the secret again")
        };
        let sealed = fs::read(&path).cannot("read", path.display())?;
        let plain = age::decrypt(&self.identity()?.ok_or_else(unreadable)?, &sealed)
            .map(Zeroizing::new)
            .map_err(|_| unreadable())?;
        files::check_version(&path, &plain)?;
        serde_json::from_slice(&plain).map(|stored: Stored| stored.secret).map_err(|_| unreadable())
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{}.age", name.replace('/', "")))
    }

    fn identity(&self) -> Result<Option<Identity>> {
        let damaged =
            |_| Error::new(ErrorKind::NoAuthority, format!("{} is damaged", self.key.display()));
        files::load(&self.key)?
            .map(|file: KeyFile| file.identity.parse().map_err(damaged))
            .transpose()
    }

    fn identity_or_new(&self) -> Result<Identity> {
        // A second key, made at the same moment, would lock the first one's secret away.
        let host = self.key.parent().unwrap_or(&self.key);
        let _one_at_a_time = files::lock(host)?;
        if let Some(identity) = self.identity()? {
            return Ok(identity);
        }
        let identity = Identity::generate();
        files::save(
            &self.key,
            &KeyFile { identity: identity.to_string().expose_secret().to_owned().into() },
        )?;
        Ok(identity)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
