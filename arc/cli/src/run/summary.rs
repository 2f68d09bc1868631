//! What a run read, changed and was refused, from the entries that were written while it ran.

use std::collections::{BTreeMap, BTreeSet};

use arc_aos::log::{History, Lines};
use arc_aos::{Error, Result};
use arc_owner::Computer;
use arc_spec::{Action, Denial, Entry, FileKind, Mount, Order, Outcome, WorldPath};

use super::risk::risk;
use crate::output::{self, count};

/// How many paths of each kind are named.
const NAMED: usize = 5;
/// What tools look for in every folder above the one that they run in.
const PROBES: [&str; 10] = [
    "HEAD",
    "objects",
    "Cargo.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
    "package.json",
    "node_modules",
    "pyproject.toml",
    "pyvenv.cfg",
    "go.work",
];

#[derive(Default)]
struct Summary {
    /// Oldest first.
    mounts: Vec<Mount>,
    read: BTreeSet<WorldPath>,
    changed: BTreeSet<WorldPath>,
    refused: BTreeMap<WorldPath, String>,
    /// By host path.
    risks: BTreeMap<String, &'static str>,
}

/// Sums up `session` from `offset` in the log on. A run that left the world alone gets no summary.
pub(super) fn print(computer: &Computer, session: &str, offset: u64) -> Result<()> {
    let mounts = History::open(computer.store())?
        .state()
        .mounts()
        .iter()
        .map(|mounted| mounted.mount.clone())
        .collect();
    let mut summary = Summary { mounts, ..Summary::default() };
    let mut lines = Lines::open(computer.store(), offset)?;
    while let Some(line) = lines.next_line()? {
        let entry = Entry::parse(line).map_err(Error::failed)?;
        if entry.via.is_none() && entry.session.as_deref().is_none_or(|own| own == session) {
            summary.add(entry);
        }
    }
    let Summary { read, changed, refused, risks, .. } = summary;
    if read.is_empty() && changed.is_empty() && refused.is_empty() {
        return Ok(());
    }
    let (read, name) = (count(read.len(), "file"), computer.name());
    output::say(format_args!(
        "{read} read, {} changed, {} refused; see `arc log {name}`",
        changed.len(),
        refused.len()
    ));
    // A commit's objects would crowd out the files that a person cares about.
    let (internal, own): (Vec<_>, Vec<_>) =
        changed.iter().map(ToString::to_string).partition(|path| path.contains("/.git/"));
    list("  changed", own.into_iter().chain(internal).collect());
    list("  refused", refused.iter().map(|(path, reason)| format!("{path} ({reason})")).collect());
    for (path, why) in risks {
        output::warn(&Error::failed(format!(
            "{path} changed, and {why}: look at it before you use it on the host"
        )));
    }
    Ok(())
}

impl Summary {
    fn add(&mut self, entry: Entry) {
        if let Some(Order::Mount(mount)) = entry.order.as_ref().map(|order| &order.body) {
            self.mounts.push(mount.clone());
        }
        let Some(path) = entry.path.filter(|_| entry.action.permission().is_some()) else { return };
        match (entry.outcome, entry.action) {
            (Outcome::Denied, _) => {
                let reason = entry.reason.unwrap_or_default();
                let name = path.as_str().rsplit('/').next().unwrap_or_default();
                let is_probe = reason == Denial::NotMounted.to_string()
                    && (name.starts_with('.') || PROBES.contains(&name));
                self.refused.extend((!is_probe).then_some((path, reason)));
            }
            (_, Action::FileRead) => self.read.extend(entry.kind.is_none().then_some(path)),
            (Outcome::Pending, _) | (_, Action::FileList) => {}
            (Outcome::Failed, action) if action != Action::FileWrite => {}
            (_, action) => {
                let placed = entry.to.is_some() || entry.kind == Some(FileKind::Symlink);
                let is_gone = matches!(action, Action::FileDelete | Action::FileRename);
                let is_empty = entry.kind == Some(FileKind::Folder) && !placed;
                for risky in (!is_gone && !is_empty).then_some(&path).into_iter().chain(&entry.to) {
                    let host_path = self.on_host(risky);
                    self.risks.extend(risk(&host_path, placed).map(|why| (host_path, why)));
                }
                // A temporary file that took another's place counts as that one.
                let was_temporary = action == Action::FileRename && self.changed.remove(&path);
                self.changed.extend(
                    (!was_temporary && action != Action::FileLink)
                        .then_some(path)
                        .into_iter()
                        .chain(entry.to),
                );
            }
        }
    }

    fn on_host(&self, path: &WorldPath) -> String {
        let through = |mount: &Mount| {
            Some(
                format!("{}/{}", mount.source, path.relative_to(&mount.path)?)
                    .trim_end_matches('/')
                    .into(),
            )
        };
        self.mounts.iter().rev().find_map(through).unwrap_or_else(|| path.to_string())
    }
}

fn list(label: &str, items: Vec<String>) {
    for item in items.iter().take(NAMED) {
        output::labelled(output::PLAIN, label, item);
    }
    if items.len() > NAMED {
        output::labelled(output::PLAIN, label, format_args!("and {} more", items.len() - NAMED));
    }
}
