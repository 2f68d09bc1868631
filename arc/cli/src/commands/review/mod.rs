//! `diff`, `accept`, `discard` and `undo`.

mod undo;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;

use anstyle::{AnsiColor, Style};
use arc_afs::Path;
use arc_afs::layers::{Effect, Fate, MAX_PATHS, Place, SPACE};
use arc_aos::{Error, Result, Staged, Store};
use arc_owner::reports::diff::{self, Chosen, Part, spell};
use arc_owner::review::{self, Outcomes, Tally};
use arc_owner::{Computer, words};
use arc_spec::{Action, Text};
use serde_json::{Value, json};

use crate::args::review::{Command, Paths};
use crate::context::Context;
use crate::keeper::launcher;
use crate::output::{self, count};
use crate::run::risk;

/// How many paths that were left are named.
const NAMED: usize = 20;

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
            "run {run} cannot be undone in full: it changed more than was kept, which is at most {} and {MAX_PATHS} paths of each folder",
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
    for one @ (Staged { place, stage, missing }, tops) in &chosen {
        let all = diff::changes(one)?;
        missing.iter().filter(|_| !all.is_empty()).for_each(output::warn);
        if args.json {
            listed.extend(all.iter().map(|difference| diff::describe(place, difference)));
            continue;
        }
        diff::patch(place, stage, &all, tops, print)?;
        let risky = all.iter().filter(|one| one.new.is_some_and(|new| !new.is_folder()));
        warn_of_risks(place, risky.map(|one| &one.path), "is staged");
    }
    output::done(args.json, &listed)
}

/// A pipe gets the very bytes. A terminal gets none that it would act on.
fn print(lines: Vec<(Part, Vec<u8>)>) -> Result<()> {
    if !io::stdout().is_terminal() {
        return output::data(&diff::joined(lines));
    }
    lines.into_iter().try_for_each(|(part, line)| {
        let style = match part {
            Part::Note => AnsiColor::Yellow.on_default(),
            Part::Heading => Style::new().bold(),
            Part::Hunk => AnsiColor::Cyan.on_default(),
            Part::Context => output::PLAIN,
            Part::Removed => AnsiColor::Red.on_default(),
            Part::Added => output::GOOD,
        };
        let text = String::from_utf8(line)
            .unwrap_or_else(|bad| Text::from_bytes(bad.as_bytes()).as_str().into());
        output::styled(style, text.replace('\t', "    "))
    })
}

fn decide(context: &Context, args: Paths, action: Action) -> Result<()> {
    let (computer, chosen) = choose(context, args.words)?;
    let accepts = action == Action::ReviewAccept;
    let all = review::decide(&computer, launcher, chosen, accepts, output::warn)?;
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
    let chosen = diff::choose(&computer, launcher, words)?;
    Ok((computer, chosen))
}

/// Says what was done, which is `verb`, and fails if anything was left.
fn report(all: &Outcomes, verb: &str, as_json: Option<Value>, fix: &str) -> Result<()> {
    let Tally { done, mut left } = Tally::of(all)?;
    for (place, outcomes) in all {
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
            (fields[verb], fields["left"]) = (json!(done), json!(left));
            output::json(&fields)?;
        }
        None => output::say(format_args!("{verb} {}", count(done.len(), "change"))),
    }
    left.sort_by_key(|left| left.reason == "tied");
    let lines = left.iter().map(|left| format!("{} ({})", left.path, left.detail)).collect();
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

fn warn_of_risks<'a>(place: &Place, paths: impl Iterator<Item = &'a Path>, what: &str) {
    for path in paths.map(|path| format!("{}{}", spell(&place.source), spell(path))) {
        if let Some(why) = risk(&path, false) {
            output::warn(&Error::failed(format!("{path} {what}, and {why}")));
        }
    }
}
