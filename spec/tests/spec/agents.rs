//! A sub-agent has a parent that is up, and its grants end with its sandbox.

use arc_spec::Action::{self, *};
use arc_spec::{Did, Entry, GrantId, MAX_DEPTH, Meter, Mount, Order, Outcome, Terms};

use crate::host::*;

fn by(host: &Host, agent: u8, action: Action, run: Option<&str>) -> Entry {
    Entry { actor: key(agent).did(), ..host.lifecycle(action, SESSION, run) }
}

fn start(host: &Host, agent: u8, parent: Did) -> Entry {
    Entry { parent: Some(parent), ..by(host, agent, SandboxStart, None) }
}

/// A host whose sub-agent is up, the computer's grant, and the part of it that the sub-agent has.
fn family() -> (Host, GrantId, GrantId) {
    let mut host = Host::new();
    host.mount("m");
    let whole =
        host.grant(&Terms { budgets: vec![budget(Meter::Write, 10, None)], ..writable("/m") });
    host.add(start(&host, AGENT, host.did()));
    let part = Terms { parent: Some(whole), ..writable("/m") };
    let part = host.add(host.delegated(&part, HOST, &key(AGENT).did())).grant.unwrap();
    (host, whole, part)
}

#[test]
fn a_sub_agent_needs_a_parent_that_is_up_in_its_session() {
    let (mut host, ..) = family();
    let elsewhere = Entry { session: Some("side".into()), ..start(&host, 10, key(AGENT).did()) };
    for entry in [
        by(&host, 10, SandboxStart, None),
        by(&host, 10, RunStart, Some("r")),
        start(&host, 10, key(STRANGER).did()),
        start(&host, 10, host.owner()),
        start(&host, AGENT, host.did()),
        elsewhere,
        Entry { actor: host.did(), ..start(&host, 10, host.did()) },
        Entry { parent: Some(host.did()), ..by(&host, AGENT, RunStart, Some("r")) },
    ] {
        assert!(host.try_add(entry.clone()).is_err(), "{entry:?}");
    }
    let mut parent = AGENT;
    for agent in (10..).take(MAX_DEPTH - 1) {
        host.add(start(&host, agent, key(parent).did()));
        parent = agent;
    }
    assert!(host.try_add(start(&host, 99, key(parent).did())).is_err());
}

#[test]
fn its_grants_end_with_it_and_what_it_spent_stays_spent() {
    let (mut host, whole, part) = family();
    let write = |host: &Host| Entry {
        actor: key(AGENT).did(),
        outcome: Outcome::Pending,
        reserved: written(6),
        ..host.act(FileWrite, "/m/f", part, 0)
    };
    let open = host.add(write(&host));
    host.add(by(&host, AGENT, SandboxStop, None));
    assert!(host.try_add(Entry { reserved: written(1), ..write(&host) }).is_err());
    host.add(Entry { cost: written(4), ..open.sequel(Outcome::Ok) });
    assert_eq!(host.state.headroom(whole, Meter::Write, host.time()), Some(6));

    host.add(start(&host, 10, host.did()));
    for end in host.state.loose_ends("the keeper died") {
        host.add(end);
    }
    assert_eq!(host.state.grants().len(), 1);
}

#[test]
fn a_grant_for_a_server_serves_that_mounts_server_alone() {
    let mut host = Host::new();
    host.mount("m");
    host.order(Order::Mount(Mount { source: "mcp:server".parse().unwrap(), ..mount("s") }));
    let terms = Terms { server: Some(path("/s")), ..readable("/m") };
    let whole = host.grant(&terms);
    assert!(host.try_add(host.act(FileRead, "/m/f", whole, 1)).is_err());
    assert!(
        host.try_add(Entry { path: Some(path("/m")), ..start(&host, 10, host.did()) }).is_err()
    );
    let loosened = Terms { parent: Some(whole), ..readable("/m") };
    assert!(host.try_add(host.delegated(&loosened, HOST, &key(10).did())).is_err());
    for (agent, serves) in [(10, None), (11, Some(path("/s")))] {
        host.add(Entry { path: serves.clone(), ..start(&host, agent, host.did()) });
        let part = Terms { parent: Some(whole), ..terms.clone() };
        let part = host.add(host.delegated(&part, HOST, &key(agent).did())).grant.unwrap();
        let read = Entry { actor: key(agent).did(), ..host.act(FileRead, "/m/f", part, 1) };
        assert_eq!(host.try_add(read).is_ok(), serves.is_some());
    }
}

#[test]
fn only_what_no_open_change_needs_is_forgotten_with_a_sub_agent() {
    let (mut host, whole, part) = family();
    let revoked = host.grant(&readable("/m"));
    host.order(Order::Revoke(revoked));
    host.add(host.act(FileWrite, "/m/own", whole, 0));
    host.add(Entry { actor: key(AGENT).did(), ..host.act(FileWrite, "/m/its", part, 0) });
    let mut parts = Vec::new();
    for agent in [10, 11] {
        host.add(start(&host, agent, host.did()));
        let part = Terms { parent: Some(whole), ..readable("/m") };
        parts.push(host.add(host.delegated(&part, HOST, &key(agent).did())).grant.unwrap());
    }
    host.order(Order::Revoke(parts[0]));
    let again = Entry { session: Some("side".into()), ..start(&host, 10, host.did()) };
    host.refuses(again, "already running");

    host.add(by(&host, 11, SandboxStop, None));
    let kept: Vec<GrantId> = host.state.grants().iter().map(|held| held.id()).collect();
    assert_eq!(kept, [whole, part, revoked, parts[0]]);
    host.refuses(by(&host, 11, RunStart, Some("r")), "whose sandbox is up");
    host.add(by(&host, 10, RunStart, Some("r")));
}
