//! What a run read, changed and was refused, from the entries that were written while it ran.

use std::collections::{BTreeMap, BTreeSet};

use arc_aos::log::{History, Lines};
use arc_aos::{Error, Result, ambient};
use arc_owner::Computer;
use arc_spec::{
    Action, Cost, Denial, Entry, FileKind, Meter, Mount, Order, Outcome, State, Url, WorldPath,
};

use super::risk::risk;
use crate::output::{self, count};

/// How many paths of each kind are named.
const NAMED: usize = 5;
/// What tools look for in every folder above the one that they run in.
const PROBES: [&str; 13] = [
    "AGENTS.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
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
    refused: BTreeMap<String, String>,
    /// What its requests cost, and where they went.
    network: Cost,
    hosts: BTreeSet<String>,
    /// By host path.
    risks: BTreeMap<String, &'static str>,
}

/// Sums up `session` from `offset` in the log on. A run that left the world alone gets no summary.
pub(super) fn print(computer: &Computer, session: &str, offset: u64) -> Result<()> {
    let history = History::open(computer.store())?;
    let mounts = history
        .state()
        .mounts()
        .iter()
        .filter_map(|mounted| {
            Some(Mount { source: mounted.bound.clone()?, ..mounted.mount.clone() })
        })
        .collect();
    let mut summary = Summary { mounts, ..Summary::default() };
    let mut lines = Lines::open(computer.store(), offset)?;
    while let Some(line) = lines.next_line()? {
        let entry = Entry::parse(line).map_err(Error::failed)?;
        if entry.via.is_none() && entry.session.as_deref().is_none_or(|own| own == session) {
            summary.add(entry);
        }
    }
    let Summary { read, changed, refused, risks, network, hosts, .. } = summary;
    warn_of_open_matters(computer.name(), history.state());
    if read.is_empty() && changed.is_empty() && refused.is_empty() && hosts.is_empty() {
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
    if !hosts.is_empty() {
        list("  reached", hosts.into_iter().collect());
        list("    spent", vec![output::cost(network, &Meter::ALL)]);
    }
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
        if let Some(net) = entry.net.as_ref().filter(|_| entry.action == Action::NetRequest) {
            self.network = self.network.plus(entry.cost);
            match (entry.outcome, net.url.parse::<Url>()) {
                (Outcome::Denied, _) => {
                    drop(self.refused.insert(net.url.clone(), entry.reason.unwrap_or_default()))
                }
                (_, url) => self.hosts.extend(url.map(|url| url.host)),
            }
            return;
        }
        let Some(path) = entry.path.filter(|_| entry.action.permission().is_some()) else { return };
        match (entry.outcome, entry.action) {
            (Outcome::Denied, _) => {
                let reason = entry.reason.unwrap_or_default();
                let name = path.as_str().rsplit('/').next().unwrap_or_default();
                let is_probe = reason == Denial::NotMounted.to_string()
                    && (name.starts_with('.') || PROBES.contains(&name));
                self.refused.extend((!is_probe).then(|| (path.to_string(), reason)));
            }
            (_, Action::FileRead) => self.read.extend(entry.kind.is_none().then_some(path)),
            (Outcome::Pending, _) | (_, Action::FileList | Action::ToolCall) => {}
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

fn warn_of_open_matters(name: &str, state: &State) {
    let waiting =
        state.questions(state.clock(ambient::now())).filter(|question| !question.approved).count();
    for (number, noun, command) in [
        (waiting, "waiting request", "requests"),
        (state.unknown_effects().len(), "unknown effect", "effects"),
    ] {
        if number > 0 {
            output::say(format_args!(
                "{name} has {}; see `arc {command} {name}`",
                count(number, noun)
            ));
        }
    }
    if let Some(mark) = state.mark() {
        output::say(format_args!(
            "{name} is marked, having read {}; `arc unmark {name}` lifts that",
            mark.path
        ));
    }
}

fn list(label: &str, items: Vec<String>) {
    output::first(items, NAMED)
        .iter()
        .for_each(|item| output::labelled(output::PLAIN, label, item));
}
