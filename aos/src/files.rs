//! Small files that only their user can read: written whole or not at all, each with a version.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use arc_spec::SecretKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Context, Error, Result, ambient};

pub(crate) const VERSION: u32 = 1;

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    value: &'a T,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct KeyFile {
    secret: String,
}

/// Makes a folder and those above it, for this user alone.
pub fn make_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).cannot("make", path.display())
}

/// Replaces a file, durably.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_extension(ambient::new_id()?);
    let written = options().create_new(true).open(&draft).and_then(|mut file| {
        file.write_all(bytes)?;
        file.sync_all()?;
        rename(&draft, path)
    });
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.cannot("write", path.display())
}

/// Renames a file or a folder, durably.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    to.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Waits until no other process holds the lock of a folder, and holds it while the result is open.
pub fn lock(folder: &Path) -> Result<File> {
    File::open(folder).and_then(|it| it.lock().map(|()| it)).cannot("lock", folder.display())
}

/// Calls `action` with a path to `name` that fits a socket address, however deep `folder` is.
pub fn at_socket<T>(
    folder: &Path,
    name: &str,
    action: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(folder)?;
    action(Path::new(&format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())))
}

/// Stores a struct as JSON, with the format's version.
pub fn save<T: Serialize>(path: &Path, value: &T) -> Result<()> {
    let json = serde_json::to_vec_pretty(&Versioned { version: VERSION, value });
    let mut json = Zeroizing::new(json.cannot("write", path.display())?);
    json.push(b'\n');
    write(path, &json)
}

/// Reads what [`save`] stored, or `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => Zeroizing::new(result.cannot("read", path.display())?),
    };
    check_version(path, &json)?;
    serde_json::from_slice(&json).map(Some).map_err(|error| malformed(path, &error))
}

/// Refuses, by name, JSON from `path` that a later release wrote.
pub(crate) fn check_version(path: &Path, json: &[u8]) -> Result<()> {
    let Version { version } = serde_json::from_slice(json).map_err(|it| malformed(path, &it))?;
    if version != VERSION {
        let cause = format!(
            "{} has format version {version}, and this arc reads {VERSION}",
            path.display()
        );
        return Err(Error::failed(cause).fix("upgrade arc"));
    }
    Ok(())
}

/// Stores a key.
pub fn save_key(path: &Path, key: &SecretKey) -> Result<()> {
    let file = KeyFile { secret: key.expose().to_string() };
    let saved = save(path, &file);
    drop(Zeroizing::new(file.secret));
    saved
}

/// Reads what [`save_key`] stored, or `None` if there is no such file.
pub fn load_key(path: &Path) -> Result<Option<SecretKey>> {
    let parse = |file: KeyFile| SecretKey::from_exposed(&Zeroizing::new(file.secret));
    load(path)?.map(parse).transpose().map_err(|_| damaged(path, "in its key"))
}

/// Opens for writing, and would create for this user alone.
pub(crate) fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

/// Serde's own message could quote a key.
fn malformed(path: &Path, error: &serde_json::Error) -> Error {
    damaged(path, &format!("at line {}", error.line()))
}

fn damaged(path: &Path, place: &str) -> Error {
    Error::failed(format!("{} is damaged {place}", path.display())).fix("restore it from a backup")
}
