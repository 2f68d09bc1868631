//! What a tool must not bring in.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use arc_aos::backend::Refusal;

use super::Host;

/// Folders of a home in which every program keeps its data.
const SHARED: [&str; 6] = ["", ".cache", ".config", ".local", ".local/share", ".local/state"];
/// Folders of a home that are there to hold keys.
const KEYS: [&str; 7] =
    [".aws", ".azure", ".config/gcloud", ".gnupg", ".kube", ".local/share/keyrings", ".ssh"];
/// What may hold a token or a URL with a password in it, relative to a folder that is shown.
const BESIDE: [&str; 21] = [
    ".cargo/config",
    ".cargo/config.toml",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".condarc",
    ".env",
    ".git-credentials",
    ".git/config",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".yarnrc.yml",
    "credentials",
    "credentials.json",
    "credentials.toml",
    "etc/npmrc",
    "node_modules/npm/npmrc",
    "pip.conf",
    "pipx_metadata.json",
    "uv-receipt.toml",
    "uv.toml",
];
/// Where version managers keep an install for each version, relative to their own folder.
const VERSIONS: [&str; 4] = ["tools", "venvs", "versions", "versions/node"];

/// Refuses to show a canonical path that is, or holds, much more than a program.
pub(super) fn check(real: &Path, host: &Host) -> Result<(), Refusal> {
    let problem = if in_home(host, &[""]).any(|home| home.starts_with(real)) {
        "would show your whole home"
    } else if is_shared(real, host) {
        "holds the data of all your programs"
    } else if in_home(host, &KEYS).any(|keys| real.starts_with(&keys) || keys.starts_with(real)) {
        "holds keys"
    } else {
        return Ok(());
    };
    Err(Refusal {
        cause: format!("{real:?} cannot be part of a tool: it {problem}"),
        fix: "name the program, or the folder of its own install".into(),
    })
}

/// Whether a canonical folder is no one program's own.
pub(super) fn is_shared(real: &Path, host: &Host) -> bool {
    let top_level = ["/", "/home", "/opt", "/tmp", "/var/tmp"].iter().any(|top| real == *top);
    top_level || in_home(host, &SHARED).any(|shared| shared.starts_with(real))
}

/// The files within `shown` that may hold credentials.
pub(super) fn within(shown: &[PathBuf], host: &Host) -> Vec<PathBuf> {
    let mut folders: Vec<_> = shown.iter().filter(|path| path.is_dir()).cloned().collect();
    let managed = folders.iter().flat_map(|top| VERSIONS.map(|versions| top.join(versions)));
    let installs: Vec<_> = managed.flat_map(|folder| super::install::entries(&folder)).collect();
    folders.extend(installs);
    let beside = folders.iter().flat_map(|folder| BESIDE.map(|name| folder.join(name)));
    let cargo = host.folder("CARGO_HOME", ".cargo");
    let cargo = cargo.iter().flat_map(|home| ["config", "config.toml"].map(|name| home.join(name)));
    let existing = beside.chain(cargo).filter(|path| path.exists());
    let real = existing.filter_map(|path| path.canonicalize().ok());
    let inside = real.filter(|path| shown.iter().any(|top| path.starts_with(top) && path != top));
    inside.collect::<BTreeSet<_>>().into_iter().collect()
}

fn in_home<'a>(host: &'a Host, names: &'a [&str]) -> impl Iterator<Item = PathBuf> + 'a {
    names.iter().filter_map(|name| host.in_home(name)?.canonicalize().ok())
}
