//! Where rustup, nvm, pyenv, npm and pip put things, and which version they would pick.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::install::entries;
use super::{Host, is_program};

/// The names under which rustup installs itself.
pub(super) const RUSTUP_PROXIES: [&str; 11] = [
    "cargo",
    "cargo-clippy",
    "cargo-fmt",
    "cargo-miri",
    "clippy-driver",
    "rust-analyzer",
    "rust-gdb",
    "rustc",
    "rustdoc",
    "rustfmt",
    "rustup",
];

/// How many of nvm's aliases to follow. They may form a loop.
const MAX_ALIASES: usize = 8;
/// More than any file of settings that is read here.
const MAX_SETTINGS: u64 = 64 << 10;

/// The folders that the managers' lines in a shell's start-up files put on `PATH`.
pub(super) fn usual_folders(host: &Host) -> Vec<PathBuf> {
    let cargo = host.folder("CARGO_HOME", ".cargo").map(|home| home.join("bin"));
    let pyenv = host.folder("PYENV_ROOT", ".pyenv").map(|root| root.join("shims"));
    [host.in_home(".local/bin"), cargo, pyenv, nvm_default(host)].into_iter().flatten().collect()
}

/// The `rustup` beside `program`, if they are one file.
pub(super) fn rustup_behind(program: &Path) -> Option<PathBuf> {
    let rustup = program.with_file_name("rustup");
    let id = |path: &Path| path.metadata().ok().map(|stat| (stat.dev(), stat.ino()));
    (id(&rustup)? == id(program)?).then_some(rustup)
}

/// The program that a pyenv shim would run, or `None` if it would leave that to the system.
/// Anything else is itself.
pub(super) fn past_pyenv_shim(path: PathBuf, host: &Host) -> Option<PathBuf> {
    let root = path.parent().filter(|folder| folder.ends_with("shims")).and_then(Path::parent);
    let is_pyenv = |root: &&Path| {
        root.join("libexec/pyenv").exists()
            || host.folder("PYENV_ROOT", ".pyenv").is_some_and(|known| known == **root)
    };
    let Some(root) = root.filter(is_pyenv) else { return Some(path) };
    let local = || host.cwd.ancestors().find_map(|folder| read(&folder.join(".python-version")));
    let set = host.var("PYENV_VERSION").map(|versions| versions.to_string_lossy().into_owned());
    let versions = set.or_else(local).or_else(|| read(&root.join("version")))?;
    let lines = versions.lines().filter(|line| !line.starts_with('#'));
    let names = lines.flat_map(|line| line.split([':', ' '])).filter(|name| !name.is_empty());
    let installs = names.filter_map(|name| newest(&root.join("versions"), name));
    let name = path.file_name()?;
    installs.map(|install| install.join("bin").join(name)).find(|program| is_program(program))
}

/// The folder that has all of an npm package's code. Only a global install keeps each package's
/// dependencies within it.
pub(super) fn npm_package(real: &Path) -> Option<&Path> {
    let modules = real.ancestors().filter(|above| above.ends_with("node_modules")).last()?;
    if !modules.ends_with("lib/node_modules") {
        return Some(modules);
    }
    let scoped = real.strip_prefix(modules).ok()?.as_os_str().as_bytes().starts_with(b"@");
    let depth = modules.components().count() + 1 + usize::from(scoped);
    real.ancestors().find(|above| above.components().count() == depth)
}

/// If `prefix` is a Python environment: its interpreter, and the one that it was made from.
pub(super) fn venv_pythons(prefix: &Path) -> Vec<PathBuf> {
    let Some(settings) = read(&prefix.join("pyvenv.cfg")) else { return Vec::new() };
    let pairs = settings.lines().filter_map(|line| line.split_once('='));
    let homes = pairs.filter(|(key, _)| key.trim() == "home").map(|(_, to)| Path::new(to.trim()));
    let bases = homes.filter(|home| home.is_absolute()).map(|home| home.join("python3"));
    bases.chain([prefix.join("bin/python")]).collect()
}

/// For a script that `pip install --user` wrote: the user base, and the libraries in it.
pub(super) fn user_site(
    script: &Path,
    interpreter: &Path,
    host: &Host,
) -> Option<(PathBuf, Vec<PathBuf>)> {
    let is_python =
        |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"python"));
    let in_venv =
        || interpreter.ancestors().nth(2).is_some_and(|top| top.join("pyvenv.cfg").exists());
    if !is_python(interpreter) || in_venv() {
        return None;
    }
    let base = host.folder("PYTHONUSERBASE", ".local")?.canonicalize().ok()?;
    if script.parent()? != base.join("bin") || base.join("lib").is_symlink() {
        return None;
    }
    let libraries = entries(&base.join("lib")).into_iter().filter(|path| is_python(path)).collect();
    Some((base, libraries))
}

/// The programs of the version that a new shell would get from nvm.
fn nvm_default(host: &Host) -> Option<PathBuf> {
    let roots = [host.folder("NVM_DIR", ".nvm"), host.in_home(".config/nvm")];
    let root = roots.into_iter().flatten().find(|root| root.is_dir())?;
    let mut name = String::from("default");
    for _ in 0..MAX_ALIASES {
        let Some(next) = read(&root.join("alias").join(&name)) else { break };
        name = next.trim().into();
    }
    let wanted = if ["default", "node", "stable"].contains(&name.as_str()) { "" } else { &name };
    Some(newest(&root.join("versions/node"), wanted)?.join("bin"))
}

/// The install called `wanted`, or else the newest whose version starts with it. The name is never
/// used as a path, since it may come from a file that an agent wrote.
fn newest(installs: &Path, wanted: &str) -> Option<PathBuf> {
    let numbers = |name: &str| -> Option<Vec<u64>> {
        name.trim_start_matches('v').split_terminator('.').map(|part| part.parse().ok()).collect()
    };
    let installs = entries(installs);
    if let Some(exact) = installs.iter().find(|path| path.file_name() == Some(wanted.as_ref())) {
        return Some(exact.clone());
    }
    let start = numbers(wanted)?;
    let numbered = |path: PathBuf| Some((numbers(path.file_name()?.to_str()?)?, path));
    let matching = installs.into_iter().filter_map(numbered).filter(|(n, _)| n.starts_with(&start));
    matching.max().map(|(_, path)| path)
}

/// Only a regular file: opening a pipe would wait for ever.
fn read(path: &Path) -> Option<String> {
    let mut text = String::new();
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    file.take(MAX_SETTINGS).read_to_string(&mut text).ok().map(|_| text)
}
