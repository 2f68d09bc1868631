//! On whose behalf an entry came about, by what right, from what, and at what cost.

mod record;

use arc_aos::log::History;
use arc_aos::{Result, describe_cost, visit};
use arc_spec::why::Why;
use arc_spec::{Digest, Entry, Grant, Text, Time, Usage};
use serde_json::{Value, json};

pub use self::record::{Answer, basis, in_log, in_proof};

/// An answer as JSON, with each payload that `payload` gives.
pub fn describe(answer: &Answer, payload: impl Fn(Option<Digest>) -> Option<Text>) -> Value {
    let Answer { why: Why { entry, chain, descent, approval, activity, .. }, owner, scope, .. } =
        answer;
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
        "asked_by": answer.why.asked_by,
        "sub_agents": descent,
        "permitted_by": chain.iter().map(link).chain(approval.as_ref().map(|approval| json!({"approval": approval, "issuer": owner}))).collect::<Value>(),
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
        "scope": scope,
    })
}

/// The same, for the agent of `session`: only of its own permitted actions in the
/// world, and from nothing but what its history and its grants tell it.
pub fn for_agent(history: &History, session: &str, subject: &str) -> Result<Option<Value>> {
    let agent = &history.state().identity().did;
    let shown =
        |entry: &Entry| entry.action.is_in_world() && visit::may_know(entry, agent, session);
    let Some(mut answer) = record::among(history, subject.as_ref(), shown)? else {
        return Ok(None);
    };
    // A server may have been given what its caller cannot see.
    record::keep_own(history, &mut answer.why, agent)?;
    Ok(Some(describe(&answer, |_| None)))
}
