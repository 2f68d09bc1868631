//! Gathers the files that a program needs.
//!
//! An agent may have written a script or a link that is looked at here. So a link is followed only
//! to an executable file, and only the code around that file is shown.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arc_aos::backend::{Refusal, Tool, in_image};

use super::trace::trace;
use super::{Host, image_path, is_program, managers, secrets};

/// The parts of an install prefix that hold code. Its settings lie elsewhere in it, and stay out.
const PARTS: [&str; 7] = ["bin", "include", "lib", "lib64", "libexec", "pyvenv.cfg", "share"];
/// A file that marks a Go or a Java distribution, and the further parts that it needs.
const MORE_PARTS: [(&str, &[&str]); 2] = [
    ("go.env", &["VERSION", "go.env", "pkg", "src"]),
    ("lib/jvm.cfg", &["conf", "jmods", "release"]),
];
/// How much of a script's first line Linux reads.
const SHEBANG: u64 = 256;

pub(super) struct Builder<'a> {
    host: &'a Host,
    tool: Tool,
    /// The programs and prefixes that have been looked at, since they may lead to one another.
    seen: BTreeSet<PathBuf>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(name: &str, host: &'a Host) -> Self {
        Self { host, tool: Tool { name: name.into(), ..Tool::default() }, seen: BTreeSet::new() }
    }

    /// Adds a program, and puts it on `PATH`.
    pub(super) fn command(&mut self, path: &Path) -> Result<(), Refusal> {
        if let Some(folder) = path.parent() {
            if folder.ends_with("shims") {
                return Err(Refusal {
                    cause: format!("{path:?} is a shim, which picks a program only as it runs"),
                    fix: "give `--tool` the path of the program that it picks".into(),
                });
            }
            let folder = self.reach(folder)?;
            self.put_on_path(folder.clone());
            // An environment's Python is a link that leads away from the environment's packages.
            if !in_image(&folder) && folder.with_file_name("pyvenv.cfg").is_file() {
                self.install(&folder.join("python"))?;
            }
        }
        self.program(path)
    }

    /// Adds a whole folder, with what the programs in it need.
    pub(super) fn folder(&mut self, path: &Path) -> Result<(), Refusal> {
        let folder = self.reach(path)?;
        self.show(&folder)?;
        let bin = folder.join("bin");
        let bin = if bin.is_dir() && !bin.is_symlink() { bin } else { folder };
        self.put_on_path(bin.clone());
        entries(&bin).iter().try_for_each(|path| self.program(path))
    }

    pub(super) fn finish(self) -> Result<Tool, Refusal> {
        let mut tool = self.tool;
        let all = tool.shown.clone();
        let within = |path: &Path| all.iter().any(|top| top != path && path.starts_with(top));
        tool.covered = secrets::within(&all, self.host);
        tool.shown.retain(|path| !within(path));
        tool.links.retain(|link, _| !within(link));

        let links = tool.links.iter().flat_map(|(link, target)| [link, target]);
        let paths = tool.shown.iter().chain(&tool.covered).chain(&tool.path).chain(links);
        let not_text = paths.filter(|path| path.to_str().is_none());
        let with_colon =
            tool.path.iter().filter(|path| path.as_os_str().as_bytes().contains(&b':'));
        if let Some(path) = not_text.chain(with_colon).next() {
            return Err(Refusal {
                cause: format!("{path:?} is not UTF-8, or has a colon, which PATH cannot hold"),
                fix: "rename it".into(),
            });
        }
        Ok(tool)
    }

    /// Adds a program and all that it needs. Anything but an executable file is passed over.
    fn program(&mut self, path: &Path) -> Result<(), Refusal> {
        if !is_program(path) {
            return Ok(());
        }
        let real = self.reach(path)?;
        if !self.seen.insert(real.clone()) {
            return Ok(());
        }
        self.show(&real)?;
        if let Some(rustup) = managers::rustup_behind(path) {
            return self.rustup(&rustup);
        }
        if !in_image(&real) {
            self.install(&real)?;
        }
        self.interpreter(&real)
    }

    /// Adds the package or the prefix that a program came in.
    fn install(&mut self, real: &Path) -> Result<(), Refusal> {
        if let Some(package) = managers::npm_package(real) {
            return self.show(package);
        }
        let prefix = real.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
        let Some(prefix) = prefix.filter(|prefix| !secrets::is_shared(prefix, self.host)) else {
            let in_opt = real.ancestors().find(|above| above.parent() == Some("/opt".as_ref()));
            return in_opt.map_or(Ok(()), |package| self.show(package));
        };
        if !self.seen.insert(prefix.to_owned()) {
            return Ok(());
        }
        if ["lib", "libexec"].iter().any(|code| prefix.join(code).is_dir()) {
            let marked = MORE_PARTS.iter().filter(|(mark, _)| prefix.join(mark).is_file());
            for part in PARTS.iter().chain(marked.flat_map(|(_, parts)| *parts)) {
                self.show_as_it_is(&prefix.join(part))?;
            }
        }
        managers::venv_pythons(prefix).iter().try_for_each(|python| self.program(python))
    }

    fn interpreter(&mut self, script: &Path) -> Result<(), Refusal> {
        let words = shebang(script);
        let Some((first, rest)) = words.split_first() else { return Ok(()) };
        let mut interpreter = PathBuf::from(first);
        if interpreter.ends_with("env") {
            let is_name = |word: &&OsString| {
                !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=')
            };
            let found = rest.iter().find(is_name).and_then(|name| self.host.find(name));
            let Some(found) = found else { return Ok(()) };
            self.command(&found)?;
            interpreter = found;
        } else if interpreter.is_absolute() {
            self.program(&interpreter)?;
        }
        let Some((base, libraries)) = managers::user_site(script, &interpreter, self.host) else {
            return Ok(());
        };
        libraries.iter().try_for_each(|library| self.show_as_it_is(library))?;
        self.set("PYTHONUSERBASE", base.as_os_str());
        Ok(())
    }

    /// Cargo's own folder stays out. The agent gets a new one in its home, which it can write to.
    fn rustup(&mut self, rustup: &Path) -> Result<(), Refusal> {
        let home = self.host.folder("RUSTUP_HOME", ".rustup");
        let home = home.filter(|home| home.join("toolchains").is_dir()).ok_or_else(|| Refusal {
            cause: "rustup has no toolchain".into(),
            fix: "run `rustup default stable`, or set RUSTUP_HOME".into(),
        })?;
        let home = self.reach(&home)?;
        let toolchains = self.reach(&home.join("toolchains"))?;
        self.show(&toolchains)?;
        if home.join("settings.toml").is_file() {
            let settings = self.reach(&home.join("settings.toml"))?;
            self.show(&settings)?;
        }
        for linked in entries(&toolchains).iter().filter(|toolchain| toolchain.is_symlink()) {
            self.program(&linked.join("bin/rustc"))?;
        }
        self.set("RUSTUP_HOME", home.as_os_str());
        self.set("RUSTUP_AUTO_INSTALL", "0".as_ref());
        if let Some(toolchain) = self.host.var("RUSTUP_TOOLCHAIN") {
            self.set("RUSTUP_TOOLCHAIN", toolchain);
        }

        let bin = self.reach(rustup.parent().unwrap_or(rustup))?;
        let cargo_bin = self.host.folder("CARGO_HOME", ".cargo").map(|home| home.join("bin"));
        if cargo_bin.is_some_and(|path| path.canonicalize().is_ok_and(|real| real == bin)) {
            // The subcommands that `cargo install` added are there too.
            self.show(&bin)?;
        }
        for proxy in managers::RUSTUP_PROXIES.map(|name| bin.join(name)) {
            if is_program(&proxy) {
                let real = self.reach(&proxy)?;
                self.show(&real)?;
            }
        }
        Ok(())
    }

    /// Adds the links on the way to `path`, and returns where they lead.
    fn reach(&mut self, path: &Path) -> Result<PathBuf, Refusal> {
        let way = trace(path).map_err(|error| Refusal {
            cause: format!("cannot follow {path:?}: {error}"),
            fix: "check that the tool runs outside the sandbox".into(),
        })?;
        self.tool.links.extend(way.links.into_iter().filter(|(link, _)| !in_image(link)));
        Ok(way.real)
    }

    /// Shows what is at `path`, if anything. A link stays a link, and brings nothing in.
    fn show_as_it_is(&mut self, path: &Path) -> Result<(), Refusal> {
        if let Ok(target) = fs::read_link(path) {
            self.tool.links.insert(path.to_owned(), target);
        } else if path.is_dir() || path.is_file() {
            self.show(path)?;
        }
        Ok(())
    }

    fn show(&mut self, real: &Path) -> Result<(), Refusal> {
        if !in_image(real) && !self.tool.shown.iter().any(|top| real.starts_with(top)) {
            secrets::check(real, self.host)?;
            self.tool.shown.push(real.to_owned());
        }
        Ok(())
    }

    fn put_on_path(&mut self, folder: PathBuf) {
        if !self.tool.path.contains(&folder) && !image_path().any(|listed| listed == folder) {
            self.tool.path.push(folder);
        }
    }

    fn set(&mut self, name: &str, value: &OsStr) {
        self.tool.env.insert(name.into(), value.to_string_lossy().into());
    }
}

/// What is in a folder, in order. One that cannot be read is empty.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort_unstable();
    paths
}

/// The words after `#!`, if the file starts so.
fn shebang(script: &Path) -> Vec<OsString> {
    let mut start = Vec::new();
    // What cannot be read cannot be run as a script either.
    let _ = File::open(script).and_then(|file| file.take(SHEBANG).read_to_end(&mut start));
    let line = start.strip_prefix(b"#!").unwrap_or_default().split(|byte| *byte == b'\n').next();
    let words = line.unwrap_or_default().split(u8::is_ascii_whitespace);
    words.filter(|word| !word.is_empty()).map(|word| OsStr::from_bytes(word).into()).collect()
}
