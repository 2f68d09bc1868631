//! Placeholders, and the secrets that the gateway swaps them for.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_gateway::{Credential, OAuth, Renewer};
use arc_spec::{Did, Digest, Mount};
use parking_lot::Mutex;

use crate::Store;
use crate::monitor::Door;
use crate::secrets::{OAuthClient, Secret, Secrets};

type Variables = BTreeMap<String, String>;
/// Tells one version of a file from the next: its inode, and when that changed.
type Stamp = Option<(u64, i64, i64)>;

/// A secret that was decrypted, and the version of its file. A renewal moves that on.
type Opened = (Arc<Mutex<Stamp>>, Credential);

pub(super) struct Credentials {
    store: Store,
    /// The secrets that came with runs, by run.
    lent: Mutex<HashMap<String, Vec<(String, Secret)>>>,
    /// Those that were decrypted, by file. Each is used for as long as its file stays the same.
    opened: Mutex<HashMap<PathBuf, Opened>>,
}

/// What stands for a secret to one computer or sub-agent. It tells nothing of the secret.
pub(super) fn placeholder(actor: &Did, name: &str) -> String {
    format!("arc-placeholder-{:.32}", Digest::of(format!("{actor} {name}").as_bytes()).to_string())
}

/// The variables that the mounts in force give a run: their settings, and their placeholders.
pub(crate) fn variables(door: &Door) -> (Variables, Variables) {
    door.read(|state, subject| {
        let (mut settings, mut placeholders) = (Variables::new(), Variables::new());
        for mounted in state.usable(subject).filter_map(|held| state.mount_of(held)) {
            let options = &mounted.mount.options;
            // A program may want the same key under another name.
            let alias = options
                .secret
                .as_ref()
                .map(|name| (format!("${name}"), placeholder(subject.actor, name)));
            for (name, value) in options.env.clone() {
                match alias.as_ref().filter(|(spelling, _)| *spelling == value) {
                    Some((_, placeholder)) => placeholders.insert(name, placeholder.clone()),
                    None => settings.insert(name, value),
                };
            }
            placeholders.extend(
                options.secret.iter().map(|name| (name.clone(), placeholder(subject.actor, name))),
            );
        }
        (settings, placeholders)
    })
}

impl Credentials {
    pub(super) fn new(store: Store) -> Self {
        Self { store, lent: Mutex::default(), opened: Mutex::default() }
    }

    pub(super) fn lend(&self, run: &str, secrets: Vec<(String, Secret)>) {
        let mut lent = self.lent.lock();
        if secrets.is_empty() {
            lent.remove(run)
        } else {
            lent.insert(run.into(), secrets)
        };
    }

    /// The credential of `mount` as it is at this moment, or the name of a secret that is missing.
    pub(super) fn of(&self, mount: &Mount, actor: &Did) -> Result<Option<Credential>, String> {
        let Some(name) = &mount.options.secret else { return Ok(None) };
        let placeholder = placeholder(actor, name);
        let credential = match Secrets::holding(&self.store, name) {
            Some(secrets) => self.stored(secrets, name, placeholder),
            None => {
                self.lent(mount, name).map(|secret| Credential::fixed(placeholder, secret.value))
            }
        };
        credential.map(Some).ok_or_else(|| name.clone())
    }

    /// The same secret, for a protocol that does not send it in a header.
    pub(super) fn plain(&self, mount: &Mount) -> Result<Option<Secret>, String> {
        let Some(name) = &mount.options.secret else { return Ok(None) };
        let secret = match Secrets::holding(&self.store, name) {
            Some(secrets) => secrets.get(name).ok(),
            None => self.lent(mount, name),
        };
        secret.map(Some).ok_or_else(|| name.clone())
    }

    fn lent(&self, mount: &Mount, name: &str) -> Option<Secret> {
        let lent = self.lent.lock();
        let (_, secret) = lent.get(mount.run.as_ref()?)?.iter().find(|(own, _)| own == name)?;
        Some(secret.clone())
    }

    fn stored(&self, secrets: Secrets, name: &str, placeholder: String) -> Option<Credential> {
        let (path, mut opened) = (secrets.file(name), self.opened.lock());
        if let Some((_, credential)) =
            opened.get(&path).filter(|(seen, _)| *seen.lock() == stamp(&path))
        {
            return Some(credential.behind(placeholder));
        }
        let seen = Arc::new(Mutex::new(stamp(&path)));
        let credential = match secrets.get(name).ok()? {
            Secret { value, oauth: None } => Credential::fixed(placeholder, value),
            Secret { value, oauth: Some(client) } => {
                let OAuthClient { token_url, client_id, client_secret } = client.clone();
                let (seen, name) = (seen.clone(), name.to_owned());
                let store_rotated = move |token: &str| {
                    let (mut seen, path) = (seen.lock(), secrets.file(&name));
                    // If the owner has set another since, theirs stays. If this cannot be stored,
                    // it is used for as long as the keeper lives.
                    if *seen == stamp(&path)
                        && secrets
                            .set(
                                &name,
                                Secret {
                                    value: token.to_owned().into(),
                                    oauth: Some(client.clone()),
                                },
                            )
                            .is_ok()
                    {
                        *seen = stamp(&path);
                    }
                };
                let oauth = OAuth { token_url, client_id, client_secret, refresh_token: value };
                Credential::oauth(
                    placeholder,
                    Arc::new(Renewer::new(oauth, Box::new(store_rotated))),
                )
            }
        };
        opened.insert(path, (seen, credential.clone()));
        Some(credential)
    }
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}
