//! `diff`, `accept`, `discard` and `undo`.

mod patch;
mod undo;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use arc_afs::Path;
use arc_afs::layers::{Difference, Effect, Fate, Outcome, Place, SPACE, repository};
use arc_aos::client::Connection;
use arc_aos::log::Custody;
use arc_aos::{Context as _, Error, Result, Staged, Store};
use arc_owner::{Computer, words};
use arc_spec::{Action, Entry, Text, WorldPath};
use serde_json::{Value, json};

use crate::args::review::{Command, Paths};
use crate::context::Context;
use crate::keeper::launcher;
use crate::output::{self, count};
use crate::run::risk;

/// How many paths that were left are named.
const NAMED: usize = 20;

/// A stage, and the paths in it that a command is about.
type Chosen = (Staged, Vec<Path>);

/// What became of each path, in each folder.
type Outcomes = Vec<(Place, Vec<Outcome>)>;

pub(crate) fn run(context: &Context, command: Command) -> Result<()> {
    match command {
        Command::Diff(args) => diff(context, args),
        Command::Accept(args) => decide(context, args, Action::ReviewAccept),
        Command::Discard(args) => decide(context, args, Action::ReviewDiscard),
        Command::Undo(args) => undo::undo(context, args),
    }
}

/// A phrase for each folder that has changes staged.
pub(crate) fn staged(store: &Store) -> Vec<String> {
    let phrase = |Staged { place, stage, .. }: Staged| {
        let changes = stage.differences(&[Path::root()]).map(|all| all.len()).ok();
        let changes = changes.map_or("changes".into(), |number| count(number, "change"));
        (changes != "0 changes").then(|| format!("{changes} staged for {}", spell(&place.source)))
    };
    match store.stages() {
        Ok(stages) => stages.into_iter().filter_map(phrase).collect(),
        Err(_) => vec!["staged changes that cannot be read".into()],
    }
}

/// Says that staged changes wait, for one who might think that they have gone somewhere.
pub(crate) fn remind(store: &Store) {
    let name = store.name();
    for phrase in staged(store) {
        output::say(format_args!("{name} has {phrase}; see `arc diff {name}`"));
    }
}

/// Says so if a run changed more than can be undone.
pub(crate) fn warn_if_incomplete(store: &Store, run: &str) {
    if store.archive().is_incomplete(run) {
        let cause = format!(
            "run {run} cannot be undone in full: it changed more than was kept, which is at most {} of each folder",
            words::show_size(SPACE)
        );
        output::warn(
            &Error::failed(cause).fix("next time, use --review, or --scratch for build output"),
        );
    }
}

fn diff(context: &Context, args: Paths) -> Result<()> {
    let (_, chosen) = choose(context, args.words)?;
    let mut listed = Vec::new();
    for (Staged { place, stage, missing }, tops) in &chosen {
        let all = stage.differences(tops).cannot("compare", spell(&place.source))?;
        missing.iter().filter(|_| !all.is_empty()).for_each(output::warn);
        if args.json {
            listed.extend(all.iter().map(|difference| describe(place, difference)));
            continue;
        }
        // No patch may touch a repository's own files, so they are shown only if asked for.
        let is_shown = |path: &Path| {
            repository(path).is_none() || tops.iter().any(|top| repository(top) == repository(path))
        };
        patch::print(place, stage, &all, is_shown)?;
        let risky = all.iter().filter(|one| one.new.is_some_and(|new| !new.is_folder()));
        warn_of_risks(place, risky.map(|one| &one.path), "is staged");
    }
    output::done(args.json, &listed)
}

fn decide(context: &Context, args: Paths, action: Action) -> Result<()> {
    let (computer, chosen) = choose(context, args.words)?;
    let (accepts, mut all) = (action == Action::ReviewAccept, Outcomes::new());
    for (Staged { place, stage, missing }, tops) in chosen {
        let source = spell(&place.source);
        let outcomes = match missing.filter(|_| accepts) {
            Some(_) if stage.differences(&tops).is_ok_and(|all| all.is_empty()) => continue,
            Some(error) => return Err(error.fix("put the folder back, or discard its changes")),
            None if accepts => stage.accept(&tops).cannot("accept the changes to", source)?,
            None => stage.discard(&tops).cannot("discard the changes to", source)?,
        };
        record(&computer, action, None, &place, &outcomes);
        all.push((place, outcomes));
    }
    let name = computer.name();
    let fix =
        format!("compare with `arc diff {name}`, and keep yours with `arc discard {name} /PATH`");
    report(&all, if accepts { "accepted" } else { "discarded" }, args.json.then(|| json!({})), &fix)
}

/// The computer that `words` name, and those of its stages that their paths are in.
fn choose(context: &Context, mut words: Vec<OsString>) -> Result<(Computer, Vec<Chosen>)> {
    let is_named = words.first().is_some_and(|word| !word.as_bytes().contains(&b'/'));
    let name = is_named.then(|| words.remove(0).to_string_lossy().into_owned());
    let computer = context.computer(name.as_deref())?;
    let stages = computer.store().stages()?.into_iter();
    let mut chosen: Vec<Chosen> = stages.map(|staged| (staged, Vec::new())).collect();
    if words.is_empty() {
        words.push("/".into());
    }
    for word in words {
        let (path, mut is_reviewed) = (words::world_path(&word)?, false);
        for (Staged { place, .. }, tops) in &mut chosen {
            let mount = in_world(place, &Path::root())?;
            let inner = match path.to_bytes().split_at_checked(place.mount.as_bytes().len()) {
                _ if mount.is_within(&path) => Some(Path::root()),
                Some((_, rest)) if path.is_within(&mount) => Path::new(rest),
                _ => None,
            };
            is_reviewed |= inner.is_some();
            tops.extend(inner);
        }
        let is_new = |mounted: &arc_spec::Mounted| {
            mounted.mount.options.review && mounted.mount.path.overlaps(&path)
        };
        if !is_reviewed
            && !path.is_root()
            && !computer.history(launcher)?.state().mounts().iter().any(is_new)
        {
            let paths: Vec<String> =
                chosen.iter().map(|(staged, _)| spell(&staged.place.mount).to_string()).collect();
            return Err(Error::input(format!("{path} is in no folder under review")).fix(
                match paths.as_slice() {
                    [] => "start with `arc run --review DIR`".into(),
                    paths => format!("start it with {}", paths.join(" or ")),
                },
            ));
        }
    }
    chosen.retain(|(_, tops)| !tops.is_empty());
    Ok((computer, chosen))
}

/// Adds an entry for the deepest path that has all that was done. The files are the owner's, so a
/// log that cannot be written here does not stand in the way.
fn record(
    computer: &Computer,
    action: Action,
    run: Option<&str>,
    place: &Place,
    outcomes: &[Outcome],
) {
    let done = outcomes.iter().filter(|outcome| outcome.fate == Fate::Done);
    let Some(common) = done.map(|outcome| outcome.path.clone()).reduce(|a, b| a.shared_with(&b))
    else {
        return;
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
    if let Err(error) = note() {
        output::warn(&Error {
            cause: format!("the log does not have this: {}", error.cause),
            ..error
        });
    }
}

/// Says what was done, which is `verb`, and fails if anything was left.
fn report(all: &Outcomes, verb: &str, as_json: Option<Value>, fix: &str) -> Result<()> {
    let (mut done, mut left) = (Vec::new(), Vec::new());
    for (place, outcomes) in all {
        for Outcome { path, fate, .. } in outcomes {
            let path = in_world(place, path)?;
            let (reason, why) = match fate {
                Fate::Done => {
                    done.push(path);
                    continue;
                }
                Fate::Conflict => ("conflict", "conflict: it has changed on the host"),
                Fate::Tied => ("tied", "it goes together with another that was left"),
                Fate::Lost => ("lost", "its old bytes were not kept"),
                Fate::Failed(error) => ("failed", error.as_str()),
            };
            left.push((path, reason, why));
        }
        let arrived =
            outcomes.iter().filter(|one| one.fate == Fate::Done && one.effect != Effect::Deleted);
        warn_of_risks(
            place,
            arrived.filter(|_| verb == "accepted").map(|one| &one.path),
            "has changed",
        );
    }
    match as_json {
        Some(mut fields) => {
            let one = |(path, reason, why): &(_, _, _)| json!({"path": path, "reason": reason, "detail": why});
            (fields[verb], fields["left"]) = (json!(done), left.iter().map(one).collect());
            output::json(&fields)?;
        }
        None => output::say(format_args!("{verb} {}", count(done.len(), "change"))),
    }
    left.sort_by_key(|(_, reason, _)| *reason == "tied");
    let lines = left.iter().map(|(path, _, why)| format!("{path} ({why})")).collect();
    output::first(lines, NAMED)
        .iter()
        .for_each(|line| output::labelled(output::WARNING, "  left", line));
    match left.len() {
        0 => Ok(()),
        number => {
            Err(Error::failed(format!("{} could not be {verb}", count(number, "change"))).fix(fix))
        }
    }
}

fn describe(place: &Place, difference: &Difference) -> Value {
    let Difference { path, effect, old, new, conflict } = difference;
    let state = new.or(*old);
    json!({
        "path": in_world(place, path).ok(),
        "source": spell(&place.source),
        "change": effect,
        "kind": state.map(|state| patch::noun(state.form)),
        "mode": new.map(|new| format!("{:04o}", new.mode)),
        "size": new.filter(|new| !new.is_folder()).map(|new| new.size),
        "conflict": conflict,
    })
}

fn warn_of_risks<'a>(place: &Place, paths: impl Iterator<Item = &'a Path>, what: &str) {
    for path in paths.map(|path| format!("{}{}", spell(&place.source), spell(path))) {
        if let Some(why) = risk(&path, false) {
            output::warn(&Error::failed(format!("{path} {what}, and {why}")));
        }
    }
}

fn in_world(place: &Place, path: &Path) -> Result<WorldPath> {
    let inner = path.as_bytes().strip_suffix(b"/").unwrap_or(path.as_bytes());
    WorldPath::from_bytes(&[place.mount.as_bytes(), inner].concat()).map_err(Error::failed)
}

fn spell(path: &Path) -> Text {
    Text::from_bytes(path.as_bytes())
}
