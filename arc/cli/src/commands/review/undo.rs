//! `undo`.

use arc_afs::layers::{Archive, Fate, Record};
use arc_aos::{Context as _, Error, ErrorKind, NO_RUN, Result};
use arc_owner::{Computer, review};
use arc_spec::Action;
use serde_json::{Value, json};

use super::{Outcomes, spell};
use crate::args::review::Undo;
use crate::context::Context;
use crate::keeper::launcher;
use crate::output;

pub(super) fn undo(context: &Context, args: Undo) -> Result<()> {
    let (name, id) = match args.words.as_slice() {
        [] => (None, None),
        // One word is a run's only where that can be meant.
        [word] if context.home.store(word).is_err() && context.computer(None).is_ok() => {
            (None, Some(word))
        }
        [name, rest @ ..] => (Some(name.as_str()), rest.first()),
    };
    let computer = context.computer(name)?;
    let (store, name) = (computer.store(), computer.name());
    let (archive, folder) = (store.archive(), store.folder());
    let _alone = arc_aos::files::lock(&folder)?;
    if args.list {
        return list(&archive, args.json);
    }
    let Some(run) = pick(&archive, name, id)? else {
        output::say(format_args!("{name} has changed nothing in host folders that is on record"));
        return output::done(args.json, &json!({"run": null, "undone": [], "left": []}));
    };
    check_ended(&computer, &run)?;
    let (mut all, mut has_gap) = (Outcomes::new(), false);
    for mut record in records(&archive, &run)? {
        has_gap |= record.has_gap();
        let Some(place) = record.place().filter(|_| record.changes() > 0).cloned() else {
            continue;
        };
        let outcomes =
            record.undo(&store.reopen(&place)?).cannot("restore", spell(&place.source))?;
        review::record(&computer, launcher, Action::RunUndo, Some(&run), &place, &outcomes)
            .unwrap_or_else(|error| output::warn(&error));
        all.push((place, outcomes));
    }
    if all.is_empty() {
        output::say(format_args!("run {run} is undone already; see `arc undo {name} --list`"));
    } else if !args.json {
        output::say(format_args!("undoing run {run}"));
    }
    let has_lost = all.iter().flat_map(|(_, outcomes)| outcomes).any(|one| one.fate == Fate::Lost);
    if has_gap || has_lost {
        super::warn_if_incomplete(store, &run);
    }
    let fix = format!(
        "all else is back; once a conflict is as the run left it, run `arc undo {name} {run}`"
    );
    super::report(&all, "undone", args.json.then(|| json!({"run": run})), &fix)?;
    if has_gap { Err(Error::failed("some of the run's changes are not on record")) } else { Ok(()) }
}

/// The run whose ID starts with `id`, or else the last that changed something. That stays the same
/// once it is undone, so that a repeated command does not go on to a good run.
fn pick(archive: &Archive, name: &str, id: Option<&String>) -> Result<Option<String>> {
    let mut runs = archive.runs();
    let Some(id) = id else {
        for run in runs {
            let counts = |one: &Record| one.changes() > 0 || one.has_gap() || one.was_undone();
            if records(archive, &run)?.iter().any(counts) {
                return Ok(Some(run));
            }
        }
        return Ok(None);
    };
    runs.retain(|run| !id.is_empty() && run.starts_with(id));
    let cause = match runs.len() {
        1 => return Ok(runs.pop()),
        0 => format!("{name} has no changes on record for a run {id}"),
        _ => format!("{name} has several runs that start with {id}"),
    };
    Err(Error::input(cause).fix(format!("list them with `arc undo {name} --list`")))
}

fn check_ended(computer: &Computer, run: &str) -> Result<()> {
    let (name, status) = (computer.name(), computer.status()?);
    let busy = |cause: String| Error::new(ErrorKind::Busy, cause);
    if run.starts_with(NO_RUN) && status.is_some() {
        return Err(busy(format!("{name} is awake, and the changes {run} may still go on"))
            .fix(format!("end `arc world` and `arc mcp`, and run `arc stop {name} --all`")));
    }
    let mut runs =
        status.into_iter().flat_map(|up| up.runs).chain(computer.hibernated_runs(launcher)?);
    if runs.any(|live| live.run == run && live.status.is_none()) {
        return Err(busy(format!("run {run} has not ended")).fix(format!("arc kill {name} {run}")));
    }
    Ok(())
}

fn list(archive: &Archive, as_json: bool) -> Result<()> {
    let mut rows = Vec::new();
    for run in archive.runs() {
        for record in records(archive, &run)?.iter().filter(|record| record.changes() > 0) {
            let source = record.place().map(|place| spell(&place.source).to_string());
            rows.push((run.clone(), record.changes(), source.unwrap_or_default()));
        }
    }
    if as_json {
        let one =
            |(run, changes, source)| json!({"run": run, "changes": changes, "source": source});
        return output::json(&rows.into_iter().map(one).collect::<Value>());
    }
    let row = |(run, changes, source): (_, usize, _)| [run, changes.to_string(), source];
    output::table(["RUN", "CHANGES", "SOURCE"], rows.into_iter().map(row))
}

fn records(archive: &Archive, run: &str) -> Result<Vec<Record>> {
    let open = |folder: std::path::PathBuf| Record::open(&folder).cannot("read", folder.display());
    archive.records(run).into_iter().map(open).collect()
}
