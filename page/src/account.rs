//! An entry's account: on whose behalf, by what right, from what, and at what cost.

use arc_spec::why::{Account, Asked, Input, Listed, Output, Why};
use arc_spec::{Grant, Outcome, Usage, proof};

use crate::fact::{Fact, Line};
use crate::record::{Record, Row};
use crate::words;

pub(crate) fn of(record: &Record, row: &Row) -> Result<Vec<Fact>, String> {
    // As in `arc why`, a change that has a result is explained from there.
    let result = record.rows.iter().rfind(|later| later.began == Some(row.seq));
    let mut account = Account::new(result.unwrap_or(row).seq);
    for row in &record.rows {
        account.note(&row.entry()?, row.line.as_bytes());
    }
    let (why, verified) =
        account.finish().zip(record.verified.as_ref()).ok_or("the entry has no account")?;
    let Why { entry, activity, .. } = &why;

    let commands =
        activity.runs.iter().rev().filter_map(|start| {
            Some(Line::at(words::command(start.command.as_deref()?), start.seq))
        });
    let input = |input: &Input| {
        vec![
            Line::at(input.path.to_string(), input.seq)
                .offering(record.if_disclosed(input.content)),
        ]
    };
    let output = |sent: &Output| {
        let Output { method, url, bytes, seq, .. } = sent;
        let request = Line::at(format!("{method} {url}, {bytes} bytes in its body"), *seq);
        let head = record.if_disclosed(sent.head);
        let head = head.map(|_| Line::from("its line and headers".to_owned()).offering(head));
        [request.offering(record.if_disclosed(sent.content))].into_iter().chain(head).collect()
    };
    let partial = (verified.scope != proof::HISTORY)
        .then(|| Line::warning("from the chosen entries alone: others may be left out".into()));
    Ok(vec![
        Fact::new("Scope", partial),
        Fact::new("Result", result.map(|_| Line::at(entry.outcome.to_string(), entry.seq))),
        Fact::one("On behalf of", &verified.owner),
        Fact::new("Asked by", why.asked_by.as_ref().map(asker)),
        permission(&why),
        Fact::new("Command", commands),
        Fact::new("Image", activity.image.clone()),
        Fact::new("Models", activity.models.iter().map(model)).or("none"),
        Fact::new("Inputs", latest_first(&activity.inputs, input)).or("none"),
        Fact::new("Left", latest_first(&activity.outputs, output)).or("nothing"),
        Fact::new("Cost so far", words::cost(activity.cost)).or("nothing"),
    ])
}

fn asker(Asked { sender, message, delivered, .. }: &Asked) -> Line {
    Line::at(format!("{sender}, in message {message}"), *delivered)
}

fn permission(Why { entry, chain, approval, .. }: &Why) -> Fact {
    let link = |grant: &Grant| {
        let (terms, issuer) = (grant.terms(), &grant.delegation().iss);
        [
            format!("{}: {}", terms.path, words::terms(terms)),
            format!("grant {}, from {issuer}", grant.id()),
        ]
    };
    let approved = approval.as_ref().map(|approval| {
        let browser = approval.browser.as_ref().map(|key| format!("'s browser {key}"));
        let (browser, time) = (browser.unwrap_or_default(), words::time(approval.time));
        Line::at(format!("approved by the owner{browser} at {time}"), approval.seq)
    });
    let none = if entry.outcome == Outcome::Denied {
        "nothing: it was refused"
    } else if entry.action.is_in_world() {
        "a grant that is not in this proof"
    } else {
        "it needs no grant"
    };
    Fact::new("Permitted by", chain.iter().flat_map(link).map(Line::from).chain(approved)).or(none)
}

fn model((name, (calls, usage)): (&String, &(u64, Usage))) -> String {
    let Usage { input, output, cache_read, cache_write, .. } = usage;
    let (calls, cached) = (words::count(*calls, "call"), cache_read.saturating_add(*cache_write));
    let (about, total) = (if usage.estimated { "about " } else { "" }, usage.total());
    format!("{name}: {calls}, {about}{total} tokens ({input} in, {output} out, {cached} cached)")
}

fn latest_first<T>(listed: &Listed<T>, lines: impl Fn(&T) -> Vec<Line>) -> Vec<Line> {
    let omitted = (listed.omitted > 0).then(|| format!("and {} earlier", listed.omitted).into());
    listed.items.iter().rev().flat_map(lines).chain(omitted).collect()
}
