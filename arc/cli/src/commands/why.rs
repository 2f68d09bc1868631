//! `why`: on whose behalf, by what right, from what, and at what cost.

use std::collections::{BTreeMap, BTreeSet};

use arc_aos::{Error, Result};
use arc_owner::reports::detail;
use arc_owner::reports::why::{Answer, describe, in_log, in_proof};
use arc_owner::{Wish, words};
use arc_spec::why::Why;
use arc_spec::{Digest, Grant, Meter, Outcome, Text, Usage, proof};

use crate::args::{self, history};
use crate::context::Context;
use crate::{keeper, output};

/// How many inputs, and how many hosts, fit on a screen beside the rest.
const SHOWN: usize = 6;

pub(crate) fn why(context: impl FnOnce() -> Result<Context>, args: history::Why) -> Result<()> {
    let report = |answer: Answer, kept: &dyn Fn(Digest) -> Option<Vec<u8>>| {
        let payload = |content: Option<Digest>| {
            content.filter(|_| args.payloads).and_then(kept).map(|bytes| Text::from_bytes(&bytes))
        };
        if args.json {
            return output::json(&describe(&answer, payload));
        }
        output::aligned(rows(&answer)).iter().try_for_each(output::line)?;
        if args.payloads { print_payloads(&answer.why, payload) } else { Ok(()) }
    };
    match (&args.proof, &args.words[..]) {
        (Some(path), [subject]) => {
            let (answer, payloads) = in_proof(path, subject, args.payloads)?;
            report(answer, &|hash| payloads.get(&hash).cloned())
        }
        (Some(_), _) => Err(Error::input("--proof takes the place of NAME")),
        (None, words) => {
            let (computer, [subject]) =
                args::named(&context()?, words.to_vec(), "why [NAME] (SEQ | /PATH)")?;
            args.payloads.then(|| computer.fetch_kept()).transpose()?;
            let history = computer.history(keeper::launcher)?;
            report(in_log(&history, &subject)?, &|hash| history.payload(hash))
        }
    }
}

fn rows(answer: &Answer) -> Vec<[String; 2]> {
    let Answer { why, owner, scope, entries } = answer;
    let Why { entry, chain, descent, approval, activity, .. } = why;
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
    let asked = why.asked_by.iter().map(|it| format!("{}, in message {}", it.sender, it.message));
    section("asked by", asked.collect(), "");
    let lead = descent.first().map(|agent| format!("the computer {}", agent.parent));
    let sub_agents = descent.iter().map(|agent| {
        let command = agent.command.as_deref().map(output::command).unwrap_or_default();
        format!("its sub-agent {}  {command}", agent.did)
    });
    section("through", lead.into_iter().chain(sub_agents).collect(), "");
    let link = |grant: &Grant| {
        let wish = Wish { expires: None, ..Wish::of(grant.terms(), entry.time) };
        let to = (chain.len() > 1).then(|| format!("  to {}", grant.delegation().aud));
        [format!("{}: {wish}", grant.terms().path), format!("  grant {}", grant.id())]
            .into_iter()
            .chain(to)
    };
    let approved = approval.as_ref().map(|approval| {
        let browser = approval.browser.as_ref().map(|key| format!("'s browser {key}"));
        format!(
            "approved by the owner{} at {}, in entry {}",
            browser.unwrap_or_default(),
            output::time(approval.time),
            approval.seq
        )
    });
    let unneeded = if entry.outcome == Outcome::Denied {
        "nothing: it was refused"
    } else if entry.action.is_in_world() {
        "a grant that is not in this proof"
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
    let verified = match *scope {
        proof::HISTORY => format!("all {entries} entries, with their grants and signatures"),
        _ => format!("{entries} chosen entries are in the signed history; others may be left out"),
    };
    section("verified", vec![verified], "");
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
        output::say("there is no payload: it takes a mount with --keep, and in a proof --disclose");
    }
    found.try_for_each(|(seq, what, text)| {
        output::line("")?;
        output::styled(output::GOOD, format_args!("entry {seq}, {what}"))?;
        text.as_str().lines().try_for_each(|line| output::line(format_args!("  {line}")))
    })
}
