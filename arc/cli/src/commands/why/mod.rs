//! `why`: on whose behalf, by what right, from what, and at what cost.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use arc_aos::log::History;
use arc_aos::{Context as _, Error, ErrorKind, Result, Store, describe_cost};
use arc_owner::{Wish, words};
use arc_spec::proof::{self, Expect};
use arc_spec::why::{Inquiry, Why};
use arc_spec::{Action, Digest, Entry, Grant, Meter, Outcome, Text, Time, Usage};
use serde_json::{Value, json};

use super::log::detail;
use crate::args::{self, history};
use crate::context::Context;
use crate::{keeper, output};

/// How many inputs, and how many hosts, fit on a screen beside the rest.
const SHOWN: usize = 6;

/// Where a history is read from.
enum Record {
    Log(Box<History>, Store),
    /// A proof that was verified, and how many entries it has.
    Proof(PathBuf, u64),
}

pub(crate) fn why(context: impl FnOnce() -> Result<Context>, args: history::Why) -> Result<()> {
    let (record, subject) = match (args.proof, &args.words[..]) {
        (Some(path), [subject]) => (Record::of_proof(path)?, subject.clone()),
        (Some(_), _) => return Err(Error::input("--proof takes the place of NAME")),
        (None, _) => {
            let (computer, [subject]) =
                args::named(&context()?, args.words, "why [NAME] (SEQ | /PATH)")?;
            (
                Record::Log(computer.history(keeper::launcher)?.into(), computer.store().clone()),
                subject,
            )
        }
    };
    let unknown = || {
        Error::input(format!("there is no entry for {}", subject.display())).fix("see `arc log`")
    };
    let why =
        replay(&record, find(&record, &subject)?.ok_or_else(unknown)?)?.ok_or_else(unknown)?;
    let payload = |content: Option<Digest>| match &record {
        Record::Log(_, store) if args.payloads => kept(store, content?),
        _ => None,
    };
    if args.json {
        return output::json(&describe(&why, payload));
    }
    output::aligned(rows(&why, record.size())).iter().try_for_each(output::line)?;
    if args.payloads { print_payloads(&why, payload) } else { Ok(()) }
}

impl Record {
    fn of_proof(path: PathBuf) -> Result<Self> {
        match proof::verify(open(&path)?, &Expect::default()) {
            Ok(verified) if verified.scope != proof::HISTORY => {
                Err(Error::input("`why` needs a proof of the whole history"))
            }
            Ok(verified) => Ok(Self::Proof(path, verified.entries)),
            Err(proof::Error::Io(error)) => Err(Error::io("read", path.display(), error)),
            Err(proof::Error::Fault(fault)) => Err(broken(fault)),
        }
    }

    fn size(&self) -> u64 {
        match self {
            Self::Log(history, _) => history.state().size(),
            Self::Proof(_, size) => *size,
        }
    }

    fn each_line(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let cut = || broken("it is cut short");
        match self {
            Self::Log(history, _) => history.each_line(visit),
            Self::Proof(path, size) => {
                let mut lines = open(path)?.lines().skip(1);
                (0..*size).try_for_each(|_| {
                    visit(lines.next().ok_or_else(cut)?.cannot("read", path.display())?.as_bytes())
                })
            }
        }
    }
}

fn open(path: &Path) -> Result<BufReader<File>> {
    File::open(path).map(BufReader::new).cannot("read", path.display()).map_err(Error::of_input)
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unverified, format!("the history does not hold: {cause}"))
}

/// The result of the entry that a number names, or the last change to a path, or else its last use.
fn find(record: &Record, subject: &std::ffi::OsStr) -> Result<Option<u64>> {
    let number: Option<u64> = subject.to_str().and_then(|text| text.parse().ok());
    let path = number.is_none().then(|| words::world_path(subject)).transpose()?;
    let mut best = number.map(|seq| (0, seq));
    record.each_line(|line| {
        let entry = Entry::parse(line).map_err(broken)?;
        let rank = match entry.action {
            _ if entry.outcome == Outcome::Denied || !entry.action.is_in_world() => 1,
            Action::FileRead | Action::FileList => 2,
            Action::FileAttr => 3,
            _ => 4,
        };
        let is_about = if path.is_some() {
            entry.path == path || entry.to == path
        } else {
            entry.began == number
        };
        best = best.max(is_about.then_some((rank, entry.seq)));
        Ok(())
    })?;
    Ok(best.map(|(_, seq)| seq))
}

/// Verifies the whole history, up to the head that its checkpoint vouches for.
fn replay(record: &Record, seq: u64) -> Result<Option<Why>> {
    let (mut inquiry, mut head) = (Inquiry::new(seq), None);
    record.each_line(|line| {
        inquiry.replay(line).map(|state| head = Some(state.head())).map_err(broken)
    })?;
    match record {
        Record::Log(history, _) if head != Some(history.state().head()) => {
            Err(broken("it does not end at its signed head"))
        }
        _ => Ok(inquiry.finish()),
    }
}

fn describe(why: &Why, payload: impl Fn(Option<Digest>) -> Option<Text>) -> Value {
    let Why { entry, owner, chain, approval, activity } = why;
    let link = |grant: &Grant| {
        let (terms, delegation) = (grant.terms(), grant.delegation());
        json!({"grant": grant.id(), "issuer": delegation.iss, "holder": delegation.aud, "path": terms.path, "allow": terms.allow.names(), "purpose": terms.purpose, "expires": terms.expires.map(Time::from_seconds)})
    };
    let with = |mut fields: Value, key: &str, more: Option<Value>| {
        more.into_iter().for_each(|more| fields[key] = more);
        fields
    };
    let with_payload =
        |fields: Value, content| with(fields, "payload", payload(content).map(|text| json!(text)));
    let model = |(calls, usage): &(u64, Usage)| {
        with(with(json!(usage), "calls", Some(json!(calls))), "tokens", Some(json!(usage.total())))
    };
    json!({
        "entry": entry,
        "on_behalf_of": owner,
        "permitted_by": chain.iter().map(link).chain(approval.map(|approval| json!({"approval": approval, "issuer": owner}))).collect::<Value>(),
        "produced_by": {
            "command": activity.command(),
            "runs": activity.runs.iter().map(|start| json!({"run": start.run, "command": start.command, "content": start.content})).collect::<Value>(),
            "image": activity.image,
            "models": activity.models.values().map(model).collect::<Value>(),
            "inputs": activity.inputs.items.iter().map(|input| with_payload(json!(input), input.content)).collect::<Value>(),
        },
        "left_boundary": activity.outputs.items.iter().map(|sent| with(with_payload(json!(sent), sent.content), "head_payload", payload(sent.head).map(|text| json!(text)))).collect::<Value>(),
        "omitted": {"inputs": activity.inputs.omitted, "left_boundary": activity.outputs.omitted},
        "cost": with(describe_cost(activity.cost), "action", Some(describe_cost(entry.cost))),
        "verified": true,
    })
}

fn rows(why: &Why, size: u64) -> Vec<[String; 2]> {
    let Why { entry, owner, chain, approval, activity } = why;
    let mut rows = Vec::new();
    let mut section = |label: &str, lines: Vec<String>, none: &str| {
        let lines = if lines.is_empty() && !none.is_empty() { vec![none.into()] } else { lines };
        rows.extend(lines.into_iter().enumerate().map(|(index, line)| {
            [if index == 0 { label.into() } else { String::new() }, output::abridge(&line, 200)]
        }));
    };
    section(
        &format!("entry {}", entry.seq),
        vec![
            format!("{} {} at {}", entry.action, entry.outcome, output::time(entry.time)),
            detail(entry),
        ],
        "",
    );
    section("on behalf of", vec![owner.to_string()], "");
    let link = |grant: &Grant| {
        let wish = Wish { expires: None, ..Wish::of(grant.terms(), entry.time) };
        [format!("{}: {wish}", grant.terms().path), format!("  grant {}", grant.id())]
    };
    let approved = approval.map(|approval| {
        format!(
            "approved by the owner at {}, in entry {}",
            output::time(approval.time),
            approval.seq
        )
    });
    let unneeded = if entry.outcome == Outcome::Denied {
        "nothing: it was refused"
    } else {
        "it needs no grant"
    };
    section("permitted by", chain.iter().flat_map(link).chain(approved).collect(), unneeded);
    section(
        "command",
        activity
            .runs
            .iter()
            .rev()
            .take(3)
            .filter_map(|start| start.command.as_deref().map(output::command))
            .collect(),
        "",
    );
    section("image", activity.image.iter().cloned().collect(), "");
    let model = |(name, (calls, usage)): (&String, &(u64, Usage))| {
        let Usage { input, output, cache_read, cache_write, .. } = usage;
        let (calls, about) =
            (output::count(*calls, "call"), if usage.estimated { "about " } else { "" });
        format!(
            "{name}: {calls}, {about}{} tokens ({input} in, {output} out, {} cached)",
            usage.total(),
            cache_read.saturating_add(*cache_write)
        )
    };
    section("models", activity.models.iter().take(SHOWN).map(model).collect(), "none");

    // The latest use of each path. A repository's own files would crowd out those that matter.
    let (internal, own): (Vec<_>, Vec<_>) = activity
        .inputs
        .items
        .iter()
        .rev()
        .map(|input| input.path.as_str())
        .partition(|path| path.contains("/.git/"));
    let mut seen = BTreeSet::new();
    let paths = own.into_iter().chain(internal).filter(|path| seen.insert(*path));
    section("inputs", output::first(paths.map(String::from).collect(), SHOWN), "none");

    let mut hosts: BTreeMap<(&str, &str), (u64, u64)> = BTreeMap::new();
    for sent in &activity.outputs.items {
        let (requests, bytes) = hosts.entry((&sent.host, &sent.method)).or_default();
        (*requests, *bytes) = (*requests + 1, bytes.saturating_add(sent.bytes));
    }
    let host = |((host, method), (requests, bytes))| {
        format!("{host}: {requests} {method}, {} in bodies", words::show_size(bytes))
    };
    section("left", output::first(hosts.into_iter().map(host).collect(), SHOWN), "nothing");
    section("cost so far", vec![output::cost(activity.cost, &Meter::ALL)], "");
    section("verified", vec![format!("all {size} entries, with their grants and signatures")], "");
    rows
}

fn print_payloads(why: &Why, payload: impl Fn(Option<Digest>) -> Option<Text>) -> Result<()> {
    let (inputs, outputs) = (why.activity.inputs.items.iter(), why.activity.outputs.items.iter());
    let read = inputs.map(|input| (input.seq, format!("read from {}", input.path), input.content));
    let mut all: Vec<_> = read
        .chain(outputs.flat_map(|sent| {
            [sent.head, sent.content].map(|part| (sent.seq, format!("sent to {}", sent.url), part))
        }))
        .collect();
    all.sort_by_key(|(seq, ..)| *seq);
    let mut found = all
        .into_iter()
        .filter_map(|(seq, what, content)| Some((seq, what, payload(content)?)))
        .peekable();
    if found.peek().is_none() {
        output::say("no payload was kept; mount with --keep");
    }
    found.try_for_each(|(seq, what, text)| {
        output::line("")?;
        output::styled(output::GOOD, format_args!("entry {seq}, {what}"))?;
        text.as_str().lines().try_for_each(|line| output::line(format_args!("  {line}")))
    })
}

/// A payload that was kept, if it is still what the log says.
fn kept(store: &Store, content: Digest) -> Option<Text> {
    std::fs::read(store.kept(content))
        .ok()
        .filter(|bytes| Digest::of(bytes) == content)
        .map(|bytes| Text::from_bytes(&bytes))
}
