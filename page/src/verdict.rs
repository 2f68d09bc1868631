//! What a check found, in the words of `arc verify`.

use std::collections::BTreeSet;

use arc_spec::proof::{self, Epoch};
use arc_spec::{Outcome, Text};
use serde::Serialize;

use crate::check::{Expected, Refusal, Valid};
use crate::fact::{Fact, Line};
use crate::words;

/// How much of a bad line is quoted, in bytes.
const QUOTED: usize = 1000;

#[derive(Default, Serialize)]
pub(crate) struct Verdict {
    /// `valid`, `invalid` or `unchecked`.
    status: &'static str,
    headline: String,
    /// What a reader might wrongly take a valid proof to show.
    cautions: Vec<&'static str>,
    facts: Vec<Fact>,
    /// The choices for the timeline's filters.
    actions: BTreeSet<&'static str>,
    outcomes: &'static [&'static str],
}

pub(crate) fn of(
    found: &Result<Valid, Refusal>,
    input: &[u8],
    expected: &Expected,
    has_file: bool,
) -> Verdict {
    let (status, headline, facts) = match found {
        Ok(valid) => return accept(valid, expected, has_file),
        Err(Refusal::Input(reason)) => ("unchecked", reason.clone(), Vec::new()),
        Err(Refusal::Other(reason)) => ("invalid", reason.clone(), Vec::new()),
        Err(Refusal::Fault(fault)) => {
            let quote = Fact::new("That line", quote(input, fault.line));
            ("invalid", format!("the proof does not hold at {fault}"), vec![quote])
        }
    };
    Verdict { status, headline, facts, ..Verdict::default() }
}

fn accept(valid: &Valid, expected: &Expected, has_file: bool) -> Verdict {
    let Valid { verified, work, record } = valid;
    let (entries, is_whole) = (verified.entries, verified.scope == proof::HISTORY);
    let headline = match work {
        Some(work) => {
            let time = words::time(work.time);
            format!("the computer signed {} at {time}, in entry {}", work.name, work.seq)
        }
        None if is_whole => format!("{entries} entries, all signed, and every action permitted"),
        None => format!(
            "{entries} entries, each in the signed history; this does not show that any was permitted"
        ),
    };
    let given = |text: &str| !text.trim().is_empty();
    let cautions = [
        (
            !given(&expected.owner),
            "Anyone can make an owner: compare this one with the DID that you expect, or enter it above.",
        ),
        (
            !is_whole,
            "This shows inclusion only: the host signed these entries. It does not show that they were \
            permitted, what else happened, or that its lease was still the last.",
        ),
        (
            is_whole && !given(&expected.checkpoint),
            "The history may go on after this proof. To hold it to what you have seen, enter a checkpoint.",
        ),
        (true, "Entries and their times are the host's word: it can leave an action out."),
        (
            verified.epochs.iter().any(|epoch| epoch.gap),
            "The history has a gap, where the owner took over from a host.",
        ),
        (
            !verified.witnesses.is_empty() && !given(&expected.witnesses),
            "Anyone can be a witness, so only a key that you know means anything.",
        ),
        (work.is_some() && !has_file, "To check a file against this credential, choose it above."),
    ];
    let matched = [
        (given(&expected.owner), "the owner"),
        (given(&expected.owner_key), "the owner's key"),
        (given(&expected.checkpoint), "the checkpoint"),
        (given(&expected.witnesses), "each witness"),
        (has_file, "the signed file"),
    ];
    let witnesses = verified.witnesses.iter();
    let facts = vec![
        Fact::one("Scope", verified.scope),
        Fact::new("BLAKE3", work.iter().map(|work| work.content.to_string())),
        Fact::one("Computer", &verified.did),
        Fact::one("Owner", &verified.owner),
        Fact::one("Owner key", &verified.owner_key),
        Fact::new("Epochs", verified.epochs.iter().flat_map(epoch)),
        Fact::new(
            "Witnesses",
            witnesses.map(|it| format!("{}, at {}", it.key, words::time(it.time))),
        )
        .or("none"),
        Fact::new("Payloads", record.disclosed()),
        Fact::new("As you expected", that_hold(matched).map(String::from)),
    ];
    let (cautions, actions) = (that_hold(cautions).collect(), record.actions());
    Verdict { status: "valid", headline, cautions, facts, actions, outcomes: Outcome::NAMES }
}

fn that_hold<T>(cases: impl IntoIterator<Item = (bool, T)>) -> impl Iterator<Item = T> {
    cases.into_iter().filter_map(|(holds, case)| holds.then_some(case))
}

fn epoch(epoch: &Epoch) -> impl Iterator<Item = Line> {
    let Epoch { epoch, host, from, gap, .. } = epoch;
    let gap = gap.then(|| {
        Line::warning(format!(
            "a gap before epoch {epoch}: the owner took over, and what the host before did last may be missing"
        ))
    });
    gap.into_iter().chain([format!("{epoch}: {host}, from entry {from}").into()])
}

fn quote(input: &[u8], line: u64) -> Option<String> {
    let index = usize::try_from(line.checked_sub(1)?).ok()?;
    let line = input.split(|byte| *byte == b'\n').nth(index).filter(|line| !line.is_empty())?;
    let more = if line.len() > QUOTED { "…" } else { "" };
    Some(format!("{}{more}", Text::from_bytes(&line[..line.len().min(QUOTED)])))
}
