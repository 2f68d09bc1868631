//! `requests`, `approve`, `deny`, `effects` and `unmark`: what only the owner can decide.

use std::io::{self, IsTerminal};

use arc_aos::{Error, ErrorKind, Result, ambient};
use arc_owner::reports::{self, headline};
use arc_owner::{Computer, Offer, Wish, words};
use arc_spec::{Entry, Question};
use serde_json::{Value, json};

use super::grants::order;
use crate::args::Named;
use crate::args::outside::{Approve, Effects, Request};
use crate::context::Context;
use crate::{keeper, output};

/// A computer, and the questions that the command is about.
struct Waiting {
    computer: Computer,
    questions: Vec<Question>,
    is_chosen: bool,
}

pub(crate) fn list(context: &Context, args: Request) -> Result<()> {
    let Waiting { computer, mut questions, is_chosen } = Waiting::find(context, &args.words)?;
    questions.retain(|question| is_chosen || !args.json || !question.approved);
    if args.json {
        return output::json(
            &questions
                .iter()
                .map(|question| reports::request(&computer, question))
                .collect::<Result<Value>>()?,
        );
    }
    if !is_chosen {
        let row = |question: &Question| {
            [
                question.entry.seq.to_string(),
                output::time(question.entry.time),
                if question.approved { "approved, not yet used" } else { "waiting" }.into(),
                headline(&question.entry),
            ]
        };
        output::table(["ID", "ASKED", "STATE", "FOR"], questions.iter().map(row))?;
        if !questions.is_empty() {
            output::say(format_args!("see one whole with `arc requests {} ID`", computer.name()));
        }
        return Ok(());
    }
    questions
        .iter()
        .try_for_each(|question| whole(&computer, question)?.iter().try_for_each(output::line))
}

pub(crate) fn approve(context: &Context, args: Approve) -> Result<()> {
    let (computer, question) = Waiting::find(context, &args.request.words)?.only()?;
    let terms = args.limits.apply(Wish::default())?;
    if question.entry.plea.is_none() && terms != Wish::default() {
        return Err(Error::input("this request is for one action, so it takes no terms"));
    }
    let history = computer.history(keeper::launcher)?;
    let offer = question
        .entry
        .plea
        .as_ref()
        .map(|plea| Offer::new(plea, terms, history.state()))
        .transpose()?;
    let offered = offer.as_ref().map(|Offer { path, source, options, wish }| {
        format!(
            "{path}, on {source}{}: {wish}",
            options.as_ref().map(words::show_options).unwrap_or_default()
        )
    });
    let mut shown = whole(&computer, &question)?;
    shown.extend(offered.iter().map(|offered| format!("This would grant {offered}")));
    if !args.yes && io::stdin().is_terminal() && io::stderr().is_terminal() {
        shown.iter().for_each(|line| output::labelled(output::PLAIN, " ", line));
        output::confirm(false, "Approve this?")?;
    }
    let grant = order(&computer, |signer| signer.approve(&question, offer))?;
    output::say(format_args!("approved {}", offered.unwrap_or_else(|| headline(&question.entry))));
    output::done(
        args.request.json,
        &json!({"approved": question.entry.seq.to_string(), "grant": grant}),
    )
}

pub(crate) fn deny(context: &Context, args: Request) -> Result<()> {
    let (computer, question) = Waiting::find(context, &args.words)?.only()?;
    order(&computer, |signer| signer.deny(&question))?;
    output::done(args.json, &json!({"denied": question.entry.seq.to_string()}))
}

pub(crate) fn effects(context: &Context, args: Effects) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let verdicts: Vec<(u64, bool)> = args
        .happened
        .iter()
        .map(|seq| (*seq, true))
        .chain(args.failed.iter().map(|seq| (*seq, false)))
        .collect();
    if !verdicts.is_empty() {
        order(&computer, |signer| {
            verdicts.iter().try_for_each(|(began, happened)| signer.settle(*began, *happened))
        })?;
    }
    let history = computer.history(keeper::launcher)?;
    let unknown = history.state().unknown_effects();
    if args.json {
        let describe = |entry: &Entry| {
            let net = entry.net.clone().unwrap_or_default();
            json!({"seq": entry.began, "time": entry.time, "outcome": "unknown", "method": net.method, "url": net.url, "path": entry.path, "run": entry.run, "reason": entry.reason})
        };
        return output::json(&unknown.iter().map(describe).collect::<Value>());
    }
    let why = |entry: &Entry| {
        entry
            .reason
            .clone()
            .or(entry.net.as_ref().and_then(|net| Some(format!("status {}", net.status?))))
    };
    let row = |entry: &Entry| {
        [
            entry.began.unwrap_or(entry.seq).to_string(),
            output::time(entry.time),
            headline(entry),
            why(entry).unwrap_or_default(),
        ]
    };
    output::table(["SEQ", "TIME", "REQUEST", "UNKNOWN BECAUSE"], unknown.iter().map(row))?;
    if !unknown.is_empty() {
        output::say(format_args!(
            "look upstream, then settle each with `arc effects {} --happened SEQ` or `--failed SEQ`",
            computer.name()
        ));
    }
    Ok(())
}

pub(crate) fn unmark(context: &Context, args: Named) -> Result<()> {
    let computer = context.computer(args.name.as_deref())?;
    let name = computer.name();
    if computer.status()?.is_some() {
        return Err(Error::new(
            ErrorKind::Busy,
            format!("{name} is awake, and its programs may still hold what they read"),
        )
        .fix(format!("arc stop {name} --all")));
    }
    order(&computer, |signer| signer.unmark())?;
    output::say("what it read may still be on its disks, or in a folder that it could write");
    output::done(args.json, &json!({"unmarked": name}))
}

impl Waiting {
    /// Reads `[NAME] [ID]`. A lone word is an ID if it is a number and no computer's name.
    fn find(context: &Context, words: &[String]) -> Result<Self> {
        let (name, id) = match words {
            [] => (None, None),
            [id] if id.parse::<u64>().is_ok() && context.home.store(id).is_err() => {
                (None, Some(id))
            }
            [name] => (Some(name.as_str()), None),
            [name, id] => (Some(name.as_str()), Some(id)),
            _ => return Err(Error::input("wrong number of arguments").fix("give NAME and one ID")),
        };
        let computer = context.computer(name)?;
        let history = computer.history(keeper::launcher)?;
        computer.fetch_asked(history.state())?;
        let live = history.state().questions(history.state().clock(ambient::now()));
        let questions: Vec<Question> = live
            .filter(|question| id.is_none_or(|id| question.entry.seq.to_string() == *id))
            .cloned()
            .collect();
        if let Some(id) = id.filter(|_| questions.is_empty()) {
            return Err(Error::input(format!("no request {id} waits"))
                .fix(format!("list them with `arc requests {}`", computer.name())));
        }
        Ok(Self { computer, questions, is_chosen: id.is_some() })
    }

    fn only(self) -> Result<(Computer, Question)> {
        let open: Vec<Question> = self
            .questions
            .into_iter()
            .filter(|question| self.is_chosen || !question.approved)
            .collect();
        let list = format!("pick one from `arc requests {}`", self.computer.name());
        let [question] = open.try_into().map_err(|open: Vec<_>| {
            Error::input(format!("there are {}", output::count(open.len(), "waiting request")))
                .fix(list)
        })?;
        Ok((self.computer, question))
    }
}

fn whole(computer: &Computer, question: &Question) -> Result<Vec<String>> {
    let text = reports::asked(computer, question)?;
    // A request's first line says where it goes, and a tool's input does not.
    let title = (text.is_none() || question.entry.net.is_none()).then(|| headline(&question.entry));
    let lines = text.iter().flat_map(|text| text.as_str().split('\n')).map(String::from);
    Ok(title.into_iter().chain(lines).collect())
}
