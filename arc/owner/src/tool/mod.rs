//! Works out what a host program needs in order to run in a sandbox, by looking and never running.
//!
//! As little as possible is shown: a program, the links that lead to it, the parts of its install
//! that hold code, and the same for its interpreter. Credentials within those are covered.

mod install;
mod managers;
mod secrets;
#[cfg(test)]
mod tests;
mod trace;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arc_aos::backend::{AGENT_HOME, IMAGE_PATH, Refusal, Tool, WORLD, in_image};

use self::install::Builder;
use self::trace::trace;

/// The caller's surroundings, in which tools are looked for.
#[derive(Debug, Clone, Default)]
pub struct Host {
    /// The user's home folder.
    pub home: Option<PathBuf>,
    /// The current folder.
    pub cwd: PathBuf,
    /// The caller's environment.
    pub vars: BTreeMap<OsString, OsString>,
}

/// The tool that `name` means: a toolchain (`rust`, `node` or `python`), a program or a folder.
pub fn resolve(name: &str, host: &Host) -> Result<Tool, Refusal> {
    let mut builder = Builder::new(name, host);
    let programs: &[&str] = match name {
        "rust" => &["cargo", "rustc"],
        "node" => &["node", "npm"],
        "python" => &["python3", "python"],
        _ if name.contains('/') => &[],
        _ => &[name],
    };
    let found: Vec<_> = programs.iter().filter_map(|name| host.find(name.as_ref())).collect();
    if found.is_empty() {
        match host.absolute(name) {
            Some(path) if path.is_dir() => builder.folder(&path)?,
            Some(path) if is_program(&path) => builder.command(&path)?,
            _ => return Err(not_found(name, programs)),
        }
    }
    found.iter().try_for_each(|program| builder.command(program))?;
    builder.finish()
}

/// The tool to add so that a command can run, if its program is on the host and would not show in
/// a sandbox with the tools in `have`.
pub(crate) fn for_command(
    program: &OsStr,
    have: &[Tool],
    host: &Host,
) -> Result<Option<Tool>, Refusal> {
    let path = Path::new(program);
    let found = if path.is_absolute() {
        let own = [AGENT_HOME, WORLD, "/proc", "/dev"].iter().any(|top| path.starts_with(top));
        (!own && is_program(path) && !shows(path, have)).then(|| path.to_owned())
    } else if program.as_bytes().contains(&b'/') || program == "arc" {
        // Every sandbox has an `arc` of its own.
        None
    } else {
        let folders = have.iter().flat_map(|tool| &tool.path).map(PathBuf::as_path);
        let mut inside = folders.chain(image_path()).map(|folder| folder.join(program));
        if inside.any(|path| is_program(&path) && shows(&path, have)) {
            None
        } else {
            host.find(program)
        }
    };
    let Some(found) = found else { return Ok(None) };
    let mut builder = Builder::new(&program.to_string_lossy(), host);
    builder.command(&found)?;
    builder.finish().map(Some)
}

/// Whether `word` names something on the host that would not show in a sandbox with `have`.
pub(crate) fn is_unseen(word: &str, have: &[Tool], host: &Host) -> bool {
    let is_own = |path: &Path| ["/", "/tmp"].iter().any(|top| path == Path::new(top));
    let is_inside = [AGENT_HOME, WORLD, "/proc", "/dev"].iter().any(|top| word.starts_with(top));
    host.absolute(word).filter(|_| !is_inside && word.contains(['/', '.'])).is_some_and(|path| {
        !is_own(&path) && path.exists() && !(word.starts_with('/') && shows(&path, have))
    })
}

impl Host {
    fn var(&self, name: &str) -> Option<&OsStr> {
        self.vars.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The folder that a variable names, or else its usual place in the home.
    fn folder(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        self.var(variable).map(|value| self.cwd.join(value)).or_else(|| self.in_home(usual))
    }

    fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(path))
    }

    /// A manifest has no shell to expand its tilde.
    fn absolute(&self, path: &str) -> Option<PathBuf> {
        match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                self.in_home(rest.trim_start_matches('/'))
            }
            _ => (!path.is_empty()).then(|| self.cwd.join(path)),
        }
    }

    /// Searches `PATH`, and then the folders that only an interactive shell may have added to it.
    fn find(&self, name: &OsStr) -> Option<PathBuf> {
        let listed = std::env::split_paths(self.var("PATH").unwrap_or_default());
        // What a relative entry means depends on the folder, which an agent may have written to.
        let listed = listed.filter(|folder| folder.is_absolute());
        let usual = std::iter::once_with(|| managers::usual_folders(self)).flatten();
        let paths = listed.chain(usual).chain(image_path().map(Path::to_owned));
        let programs = paths.map(|folder| folder.join(name)).filter(|path| is_program(path));
        programs.filter_map(|path| managers::past_pyenv_shim(path, self)).next()
    }
}

fn image_path<'a>() -> impl Iterator<Item = &'a Path> {
    IMAGE_PATH.split(':').map(Path::new)
}

/// Whether `path` leads to the same file in a sandbox with these tools as on the host.
fn shows(path: &Path, tools: &[Tool]) -> bool {
    let there = |path: &Path| {
        let has = |tool: &Tool| {
            tool.links.contains_key(path) || tool.shown.iter().any(|top| path.starts_with(top))
        };
        in_image(path) || tools.iter().any(has)
    };
    trace(path).is_ok_and(|way| there(&way.real) && way.links.iter().all(|(link, _)| there(link)))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|stat| stat.is_file() && stat.mode() & 0o111 != 0)
}

fn not_found(name: &str, programs: &[&str]) -> Refusal {
    let cause = match programs {
        [] => format!("the tool {name:?} is neither a folder nor an executable file"),
        _ => format!("cannot find the tool {name:?}: no {:?} is on PATH", programs[0]),
    };
    Refusal { cause, fix: "give the path of the program, or of its install folder".into() }
}
