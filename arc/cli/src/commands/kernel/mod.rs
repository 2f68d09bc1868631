//! `backend setup`: prepares the kernel that virtual machines boot, from the distribution's own
//! packages. They are downloaded and unpacked in the home, and never installed.

mod unpack;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use arc_aos::backend::kernel::{FILE, FOLDER, MODULES, NEEDED};
use arc_aos::{Context as _, Error, Result, files};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::args::backends::Setup;
use crate::context::Context;
use crate::output;

/// Debian's kernel for virtual machines, and Ubuntu's.
const PACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-virtual"];
/// How the names of the packages that hold a kernel's files begin.
const PARTS: [&str; 3] = ["linux-image-", "linux-binary-", "linux-modules-"];
const RECORD: &str = "kernel.json";
const OTHERWISE: &str = "or give the computer a kernel with `--kernel`";

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    /// The version of each package that it came from.
    packages: BTreeMap<String, String>,
}

pub(crate) fn setup(context: &Context, args: Setup) -> Result<()> {
    let record = Record { packages: resolve(args.package.as_deref())? };
    let (home, folder) = (context.home.path(), context.home.path().join(FOLDER));
    let earlier = files::load::<Record>(&folder.join(RECORD)).ok().flatten();
    if earlier.as_ref() != Some(&record) || !folder.join(FILE).is_file() {
        let draft = home.join(format!("{FOLDER}.{}", std::process::id()));
        let prepared = prepare(&record, &draft).and_then(|made| replace(&made, &folder));
        let _ = fs::remove_dir_all(draft);
        prepared?;
    }
    let (kernel, packages) = (folder.join(FILE), record.packages);
    output::either(
        args.json,
        &json!({"kernel": kernel.to_string_lossy(), "packages": packages}),
        kernel.display(),
    )
}

/// The package, and those that it depends on for its files.
fn resolve(chosen: Option<&str>) -> Result<BTreeMap<String, String>> {
    let (mut packages, names) =
        (BTreeMap::new(), chosen.map_or(PACKAGES.into(), |name| vec![name]));
    let known = names.iter().find_map(|name| Some((name.to_string(), describe(name).transpose()?)));
    let unknown = || {
        Error::failed(format!("apt knows no package called {}", names.join(" or "))).fix(format!(
            "run `apt-get update`, name a kernel's package with `--package`, {OTHERWISE}"
        ))
    };
    let mut waiting = vec![known.ok_or_else(unknown)?];
    while let Some((name, text)) = waiting.pop() {
        let text = text?;
        let field =
            |name| text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        packages.insert(name, field("Version: ").to_owned());
        for needed in field("Depends: ").split(',').filter_map(|d| d.split_whitespace().next()) {
            if PARTS.iter().any(|part| needed.starts_with(part)) && !packages.contains_key(needed) {
                waiting.extend(describe(needed).transpose().map(|text| (needed.to_owned(), text)));
            }
        }
    }
    Ok(packages)
}

/// apt's record of the version that it would install.
fn describe(package: &str) -> Result<Option<String>> {
    let mut apt = Command::new("apt-cache");
    let shown =
        apt.args(["show", "--no-all-versions", "--", package]).output().map_err(|error| {
            Error::io("run", "apt-cache", error)
                .fix(format!("run this on Debian or Ubuntu, {OTHERWISE}"))
        })?;
    let text = String::from_utf8_lossy(&shown.stdout);
    Ok(text.lines().any(|line| line == format!("Package: {package}")).then(|| text.into()))
}

/// Returns a folder in `draft` that holds the kernel.
fn prepare(record: &Record, draft: &Path) -> Result<PathBuf> {
    let (tree, made) = (draft.join("tree"), draft.join(FOLDER));
    files::make_folder(&made.join(MODULES))?;
    let wanted: Vec<_> = record.packages.iter().map(|(name, v)| format!("{name}={v}")).collect();
    output::say(format_args!("downloading {}", wanted.join(", ")));
    run(Command::new("apt-get").args(["download", "--"]).args(wanted).current_dir(draft))
        .map_err(|error| error.fix("run `apt-get update`, and try again"))?;
    for package in list(draft).cannot("list", draft.display())? {
        run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(&tree))?;
    }

    let all = list(&tree).cannot("list", tree.display())?;
    let lacking = |what: &str| {
        Error::failed(format!("the packages hold no {what}"))
            .fix(format!("name another with `--package`, {OTHERWISE}"))
    };
    let image = all.iter().find(|path| name(path).starts_with("vmlinuz"));
    let kernel = made.join(FILE);
    files::write(&kernel, &unpack::kernel(image.ok_or_else(|| lacking("kernel"))?, draft)?)?;
    // For root, a machine runs as another user.
    fs::set_permissions(&kernel, Permissions::from_mode(0o644))
        .cannot("write", kernel.display())?;

    let lists = all.iter().filter(|path| name(path) == "modules.builtin");
    let built_in: String = lists.filter_map(|path| fs::read_to_string(path).ok()).collect();
    let mut modules = Vec::new();
    for needed in NEEDED.iter().filter(|needed| !built_in.contains(&format!("/{needed}.ko"))) {
        gather(needed, &all, &mut modules)?.ok_or_else(|| lacking(&format!("module {needed}")))?;
    }
    for (index, (name, bytes)) in modules.iter().enumerate() {
        files::write(&made.join(MODULES).join(format!("{index:02}-{name}.ko")), bytes)?;
    }
    files::save(&made.join(RECORD), record).map(|()| made)
}

/// Adds a module after those that it depends on, if there is such a module.
fn gather(
    wanted: &str,
    all: &[PathBuf],
    modules: &mut Vec<(String, Vec<u8>)>,
) -> Result<Option<()>> {
    let wanted = wanted.replace('-', "_");
    let is_it = |path: &&PathBuf| name(path).replace('-', "_").starts_with(&format!("{wanted}.ko"));
    let Some(path) = all.iter().find(is_it) else { return Ok(None) };
    if !modules.iter().any(|(name, _)| *name == wanted) {
        let bytes = unpack::file(path)?;
        let needs = bytes.split(|byte| *byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        for needed in String::from_utf8_lossy(needs.unwrap_or_default()).split_terminator(',') {
            gather(needed, all, modules)?;
        }
        modules.push((wanted, bytes));
    }
    Ok(Some(()))
}

/// A machine that starts meanwhile finds one whole kernel or the other.
fn replace(made: &Path, folder: &Path) -> Result<()> {
    let flags = if folder.exists() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
    renameat_with(CWD, made, CWD, folder, flags).cannot("write", folder.display())
}

/// Runs a program, and returns its output.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let done = command.stdin(Stdio::null()).output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::failed(format!("{program} is not on PATH")).fix("install it"),
        _ => Error::io("run", &program, error),
    })?;
    let said = String::from_utf8_lossy(&done.stderr);
    let failed = || Error::failed(format!("{program} failed: {}", said.trim().replace('\n', "; ")));
    done.status.success().then_some(done.stdout).ok_or_else(failed)
}

/// The regular files beneath a folder.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => found.extend(list(&entry.path())?),
            kind => found.extend(kind.is_file().then(|| entry.path())),
        }
    }
    Ok(found)
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
