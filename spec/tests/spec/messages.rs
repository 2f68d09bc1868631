//! A message's entries, and who asked for what was done while it was in hand.

use arc_spec::Action::{self, *};
use arc_spec::{Digest, Entry, Outcome};

use crate::host::*;

fn about(host: &Host, action: Action, message: Option<u64>) -> Entry {
    let (sender, content) = (Some("key:1".into()), Some(Digest::of(b"text")));
    Entry { message, sender, content, ..host.lifecycle(action, SESSION, None) }
}

#[test]
fn a_message_is_delivered_only_to_a_sandbox_that_is_awake() {
    let mut host = Host::new();
    let id = Some(host.state.size());
    host.add(about(&host, MessageArrive, None));
    for (step, is_awake) in [(SandboxStart, true), (SandboxHibernate, false), (SandboxWake, true)] {
        host.add(host.lifecycle(step, SESSION, None));
        assert_eq!(host.try_add(about(&host, MessageDeliver, id)).is_ok(), is_awake, "{step}");
    }
    host.add(host.lifecycle(SandboxStop, SESSION, None));
    assert!(host.try_add(about(&host, MessageDeliver, id)).is_err());
}

#[test]
fn a_field_of_a_message_is_refused_out_of_its_place() {
    let mut host = Host::new();
    let (arrival, id) = (about(&host, MessageArrive, None), Some(host.state.size()));
    host.add(arrival.clone());
    let failure = Entry { outcome: Outcome::Failed, ..about(&host, MessageFail, id) };
    for entry in [
        Entry { sender: None, ..arrival.clone() },
        Entry { sender: Some("s".repeat(257)), ..arrival.clone() },
        Entry { content: None, ..arrival.clone() },
        Entry { session: None, ..arrival.clone() },
        Entry { actor: host.state.identity().owner.clone(), ..arrival.clone() },
        Entry { message: id, ..arrival },
        about(&host, MessageReply, None),
        about(&host, MessageReply, Some(host.state.size())),
        about(&host, MessageFail, id),
        Entry { content: None, ..about(&host, SandboxStart, None) },
        failure.clone(),
    ] {
        assert!(host.try_add(entry.clone()).is_err(), "{entry:?}");
    }
    host.add(Entry { content: None, ..failure });
}
