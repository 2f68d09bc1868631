//! A computer, its sessions and its runs.

use std::collections::BTreeSet;

use arc_aos::client::Launcher;
use arc_aos::control::{RunStatus, Status};
use arc_aos::log::Custody;
use arc_aos::witnesses::Round;
use arc_aos::{Error, Result, ambient};
use arc_spec::checkpoint::LogKey;
use arc_spec::{Did, Digest, Mark, Mounted, Options, Text, WorldPath};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::moving::Remains;
use crate::{Computer, Settings};

/// A computer, with its settings beside these fields.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Computer)]
pub struct Shown {
    /// Its name in this home.
    pub name: String,
    /// Its identity, which never changes.
    #[schema(value_type = String)]
    pub did: Did,
    /// Its owner's.
    #[schema(value_type = String)]
    pub owner: Did,
    /// `running`, `paused`, `hibernated`, `stopped`, `moved` or `copy`.
    pub state: String,
    /// That of its lease.
    pub epoch: Option<u64>,
    /// Its keeper's process, while it has one.
    pub keeper_pid: Option<u32>,
    /// The sessions whose sandboxes are up.
    pub sessions: Vec<String>,
    /// The end of its log.
    pub log: Head,
    /// The sensitive thing that it has read, if any.
    #[schema(value_type = Option<Object>)]
    pub mark: Option<Mark>,
    /// How many requests wait for the owner.
    pub requests: usize,
    /// How many effects are unknown.
    pub effects: usize,
    /// Its settings.
    #[serde(flatten, deserialize_with = "through_value")]
    #[schema(value_type = Object)]
    pub settings: Settings,
    /// What is attached to its world.
    pub mounts: Vec<ShownMount>,
}

/// Numbers are kept as text, and behind `flatten` only a [`Value`] reads a fraction from that.
fn through_value<'de, D: Deserializer<'de>>(fields: D) -> std::result::Result<Settings, D::Error> {
    serde_json::from_value(Value::deserialize(fields)?).map_err(D::Error::custom)
}

/// The end of a log.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Head {
    /// How many entries it has.
    pub size: u64,
    /// The hash of the last.
    #[schema(value_type = String)]
    pub head: Digest,
}

/// One mount.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Mount)]
pub struct ShownMount {
    /// Where it is in the world.
    #[schema(value_type = String)]
    pub path: WorldPath,
    /// Its source, as the owner signed it.
    #[schema(value_type = String)]
    pub source: Text,
    /// The run with which it ends.
    pub run: Option<String>,
    /// Its options.
    #[schema(value_type = Object)]
    pub options: Options,
    /// Its source on this host.
    #[schema(value_type = Option<String>)]
    pub bound: Option<Text>,
}

/// One session.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Session {
    /// Its name.
    pub name: String,
    /// `running`, `paused`, `hibernated` or `stopped`.
    pub state: String,
}

impl Shown {
    /// How `computer` stands now.
    pub fn of(computer: &Computer, launcher: Launcher) -> Result<Self> {
        let (history, status) = (computer.history(launcher)?, computer.status()?);
        let (state, keeper_pid) = (history.state(), status.as_ref().map(|status| status.pid));
        let activity = activity(status.as_ref(), state.asleep());
        let sessions = status.map(|status| status.sessions).unwrap_or_default();
        let mounts = state.mounts().iter().cloned();
        Ok(Self {
            name: computer.name().into(),
            did: state.identity().did.clone(),
            owner: state.identity().owner.clone(),
            state: match history.custody()? {
                Custody::Moved => "moved",
                Custody::Copy => "copy",
                Custody::Held => activity,
            }
            .into(),
            epoch: state.lease().map(|lease| lease.epoch),
            keeper_pid,
            sessions,
            log: Head { size: state.size(), head: state.head() },
            mark: state.mark().cloned(),
            requests: state
                .questions(state.clock(ambient::now()))
                .filter(|question| !question.approved)
                .count(),
            effects: state.unknown_effects().len(),
            settings: computer.settings().clone(),
            mounts: mounts
                .map(|Mounted { mount, bound, .. }| ShownMount {
                    bound,
                    path: mount.path,
                    source: mount.source,
                    run: mount.run,
                    options: mount.options,
                })
                .collect(),
        })
    }
}

/// The state of a computer that this host holds: that of its liveliest session.
pub(crate) fn activity(status: Option<&Status>, asleep: &[String]) -> &'static str {
    match status.map(|status| (status.sessions.len(), status.paused.len())) {
        Some((up, paused)) if up > paused => "running",
        Some((1.., _)) => "paused",
        _ if asleep.is_empty() => "stopped",
        _ => "hibernated",
    }
}

/// The sessions of `computer`, by name.
pub fn sessions(computer: &Computer, launcher: Launcher) -> Result<Vec<Session>> {
    let (history, status) = (computer.history(launcher)?, computer.status()?);
    let (up, paused) = status.map(|status| (status.sessions, status.paused)).unwrap_or_default();
    let stored = computer
        .store()
        .sessions()
        .into_iter()
        .filter(|name| computer.has_session(name) && !computer.is_spare(name));
    let names: BTreeSet<String> = stored.chain(["main".into()]).collect();
    let describe = |name: String| {
        let state = match &name {
            name if paused.contains(name) => "paused",
            name if up.contains(name) => "running",
            name if history.state().asleep().contains(name) => "hibernated",
            _ => "stopped",
        };
        Session { name, state: state.into() }
    };
    Ok(names.into_iter().map(describe).collect())
}

/// The runs of one session or of all, and if `ended`, also the latest detached ones that are over.
pub fn runs(
    computer: &Computer,
    launcher: Launcher,
    session: Option<&str>,
    ended: bool,
) -> Result<Vec<RunStatus>> {
    let mut runs = computer.status()?.map(|up| up.runs).unwrap_or_default();
    runs.extend(computer.hibernated_runs(launcher)?);
    runs.retain(|run| {
        (ended || run.status.is_none()) && session.is_none_or(|session| session == run.session)
    });
    Ok(runs)
}

/// The signed head of a history, and the key that checks it.
pub fn checkpoint(Round { history, head, .. }: &Round) -> Result<Value> {
    let state = history.state();
    let key = LogKey::current(state).map_err(Error::failed)?;
    Ok(json!({"checkpoint": head.checkpoint(), "size": state.size(), "verifier_key": key}))
}

/// That the computer `name` is gone, and what has outlived it.
pub fn removal(name: &str, remains: &Remains) -> Value {
    let mut report = json!(remains);
    report["removed"] = name.into();
    report
}
