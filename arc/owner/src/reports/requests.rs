//! What waits for the owner.

use arc_aos::{Context, Error, ErrorKind, Result, ambient};
use arc_spec::{Action, Digest, Entry, Question, State, Text};
use serde_json::{Value, json};

use crate::Computer;

/// The requests that have no answer yet.
pub fn requests(computer: &Computer, state: &State) -> Result<Value> {
    let live = state.questions(state.clock(ambient::now()));
    live.filter(|question| !question.approved).map(|question| request(computer, question)).collect()
}

/// One request, whole.
pub fn request(computer: &Computer, question: &Question) -> Result<Value> {
    let Entry { seq, time, session, run, path, net, plea, .. } = &question.entry;
    let mut fields = json!({"id": seq.to_string(), "kind": if plea.is_some() { "grant" } else { "approval" }, "time": time, "session": session, "run": run, "approved": question.approved, "hash": question.hash});
    if let Some(plea) = plea {
        (fields["target"], fields["allow"], fields["purpose"]) =
            (json!(plea.target), json!(plea.allow), json!(plea.purpose));
    }
    if let Some(net) = net {
        (fields["method"], fields["url"], fields["path"]) =
            (json!(net.method), json!(net.url), json!(path));
    }
    let text = asked(computer, question)?;
    if net.is_none() && plea.is_none() {
        (fields["path"], fields["input"]) = (json!(path), json!(text));
    } else if let Some(text) = text {
        let (head, body) = text.as_str().split_once("\n\n").unwrap_or((text.as_str(), ""));
        (fields["head"], fields["body"]) = (head.into(), body.into());
    }
    Ok(fields)
}

/// What a request or a plea is for, in a line.
pub fn headline(entry: &Entry) -> String {
    match (&entry.net, &entry.plea) {
        (Some(net), _) => format!("{} {}", net.method, net.url).trim_start().into(),
        (_, Some(plea)) => {
            format!("a grant to {} {}: {:?}", plea.allow.join(","), plea.target, plea.purpose)
        }
        _ if entry.action == Action::ApprovalRequest => {
            entry.path.iter().map(|tool| format!("a call to {tool}")).collect()
        }
        _ => String::new(),
    }
}

/// The request that a question is about, checked against the hash that the owner's answer covers.
pub fn asked(computer: &Computer, question: &Question) -> Result<Option<Text>> {
    let Some(content) = question.entry.content.filter(|_| !question.approved) else {
        return Ok(None);
    };
    let path = computer.store().asked(content);
    let bytes = std::fs::read(&path).cannot("read", path.display())?;
    if Digest::of(&bytes) != content {
        return Err(Error::new(
            ErrorKind::Unverified,
            format!("{} is not the request that was made", path.display()),
        )
        .fix("deny it"));
    }
    Ok(Some(Text::from_bytes(&bytes)))
}
