//! Accepting and discarding staged changes, which takes no signature: the files are the owner's.

use arc_afs::layers::{Fate, Outcome, Place};
use arc_aos::client::{Connection, Launcher};
use arc_aos::log::Custody;
use arc_aos::{Context, Error, Result, Staged};
use arc_spec::{Action, Entry, WorldPath};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Computer;
use crate::reports::diff::{Chosen, in_world, spell};

/// What became of each path, in each folder.
pub type Outcomes = Vec<(Place, Vec<Outcome>)>;

/// The same, by path in the world.
#[derive(Default)]
pub struct Tally {
    /// What was done.
    pub done: Vec<WorldPath>,
    /// What was not.
    pub left: Vec<Left>,
}

/// A change that was left as it is.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Left {
    /// Where it is.
    #[schema(value_type = String)]
    pub path: WorldPath,
    /// `conflict`, `tied`, `lost` or `failed`.
    pub reason: String,
    /// The same, for a person.
    pub detail: String,
}

/// Accepts the chosen changes, or else discards them. A log that cannot be written here does not
/// stand in the way, and `warn` is told of it.
pub fn decide(
    computer: &Computer,
    launcher: Launcher,
    chosen: Vec<Chosen>,
    accepts: bool,
    warn: fn(&Error),
) -> Result<Outcomes> {
    let action = if accepts { Action::ReviewAccept } else { Action::ReviewDiscard };
    let mut all = Outcomes::new();
    for (Staged { place, stage, missing }, tops) in chosen {
        let source = spell(&place.source);
        let outcomes = match missing.filter(|_| accepts) {
            Some(_) if stage.differences(&tops).is_ok_and(|all| all.is_empty()) => continue,
            Some(error) => return Err(error.fix("put the folder back, or discard its changes")),
            None if accepts => stage.accept(&tops).cannot("accept the changes to", source)?,
            None => stage.discard(&tops).cannot("discard the changes to", source)?,
        };
        record(computer, launcher, action, None, &place, &outcomes)
            .unwrap_or_else(|error| warn(&error));
        all.push((place, outcomes));
    }
    Ok(all)
}

/// Adds an entry for the deepest path that has all that was done.
pub fn record(
    computer: &Computer,
    launcher: Launcher,
    action: Action,
    run: Option<&str>,
    place: &Place,
    outcomes: &[Outcome],
) -> Result<()> {
    let done = outcomes.iter().filter(|outcome| outcome.fate == Fate::Done);
    let Some(common) = done.map(|outcome| outcome.path.clone()).reduce(|a, b| a.shared_with(&b))
    else {
        return Ok(());
    };
    let note = || {
        let history = computer.history(launcher)?;
        if history.custody()? != Custody::Held {
            return Err(Error::failed(format!("{} does not run here", computer.name())));
        }
        let entry =
            Entry::new(history.state().identity().did.clone(), action, arc_spec::Outcome::Ok);
        let entry =
            Entry { path: Some(in_world(place, &common)?), run: run.map(String::from), ..entry };
        let mut connection = Connection::open(computer.store(), launcher)?;
        connection.note(&entry).map(|_| connection.close())
    };
    note().map_err(|error| Error {
        cause: format!("the log does not have this: {}", error.cause),
        ..error
    })
}

impl Tally {
    /// Sorts `all` into what was done and what was left.
    pub fn of(all: &Outcomes) -> Result<Self> {
        let mut tally = Self::default();
        for (place, outcomes) in all {
            for Outcome { path, fate, .. } in outcomes {
                let path = in_world(place, path)?;
                let (reason, detail) = match fate {
                    Fate::Done => {
                        tally.done.push(path);
                        continue;
                    }
                    Fate::Conflict => ("conflict", "conflict: it has changed on the host"),
                    Fate::Tied => ("tied", "it goes together with another that was left"),
                    Fate::Lost => ("lost", "its old bytes were not kept"),
                    Fate::Failed(error) => ("failed", error.as_str()),
                };
                tally.left.push(Left { path, reason: reason.into(), detail: detail.into() });
            }
        }
        Ok(tally)
    }
}
