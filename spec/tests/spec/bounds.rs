//! What a replay keeps is bounded, in number and in size.

use arc_spec::Action::{FileWrite, LeaseEnd, SandboxStart};
use arc_spec::checkpoint::Checkpoint;
use arc_spec::identity::Birth;
use arc_spec::ucan::Policy;
use arc_spec::{Entry, Grant, Hashes, Lease, Meter, Mount, Order, Subtrees, Terms};
use ipld_core::ipld;
use serde_json::{Value, json};

use crate::host::*;
use crate::mounts::vault;

/// Checks that `next` is taken while the state's `field` has fewer than `most` items, and then not.
/// Copies in a summary stand in for a long history.
#[track_caller]
fn at_most(most: usize, host: &Host, field: &str, next: Entry) {
    for count in [most - 1, most] {
        let mut summary = json!(host.state);
        summary[field] = match &summary[field] {
            Value::Object(all) => {
                (0..count).map(|seq| (seq.to_string(), json!(all.values().next()))).collect()
            }
            all => vec![all[0].clone(); count].into(),
        };
        let state = serde_json::from_value(summary).unwrap();
        let added = Host { state, ..host.clone() }.try_add(next.clone());
        if count < most { drop(added.unwrap()) } else { assert_refused(added, &most.to_string()) }
    }
}

#[test]
fn a_computer_has_only_so_many_of_each_thing() {
    let mut host = Host::new();
    host.mount("m");
    let grant = host.grant(&writable("/m"));
    host.order(Order::Vault(vault("v")));
    at_most(256, &host, "mounts", host.ordered(Order::Mount(mount("n"))));
    at_most(1024, &host, "grants", host.ordered(Order::Grant(host.owners_grant(&readable("/m")))));
    at_most(64, &host, "vaults", host.ordered(Order::Vault(vault("w"))));

    let mut sealed = host.clone();
    sealed.add(sealed.own(LeaseEnd));
    let lease = Lease::new(key(HOST).did(), 2, sealed.state.tree());
    let lease = Lease { checkpoint: Some(sealed.checkpoint()), ..lease };
    at_most(4096, &sealed, "leases", sealed.ordered(Order::Lease(lease)));

    host.add(host.lifecycle(SandboxStart, SESSION, None));
    at_most(4096, &host, "running", host.lifecycle(SandboxStart, "other", None));
    host.add(host.act(FileWrite, "/m/a", grant, 0));
    at_most(16384, &host, "pending", host.act(FileWrite, "/m/b", grant, 0));
}

#[test]
fn an_order_has_only_so_much_text() {
    let host = Host::new();
    let text = |length| "a".repeat(length);
    let with = |change: &dyn Fn(&mut Mount)| {
        let mut mount = mount("m");
        change(&mut mount);
        Order::Mount(mount)
    };
    let rotation = |length| Order::Rotate {
        owner_log: vec![text(length)],
        recipients: Vec::new(),
        host: key(HOST).did(),
        epoch: 1,
    };
    host.clone().order(Order::Mirror(text(16 << 10)));
    host.clone().order(with(&|mount| mount.options.ca = Some(text(127 << 10))));
    for (order, words) in [
        (Order::Mirror(text((16 << 10) + 1)), "one line of at most"),
        (Order::Mirror("a\nb".into()), "one line of at most"),
        (with(&|mount| mount.options.secret = Some(text(257))), "longer than 256"),
        (with(&|mount| mount.options.ca = Some(text(128 << 10))), "takes more than"),
        (rotation((256 << 10) + 1), "takes more than"),
    ] {
        host.refuses(host.ordered(order), words);
    }

    let host = Host::unleased();
    for recipients in [vec![text(1); 5], vec![text(4097)]] {
        let lease = Lease { recipients, ..Lease::new(key(HOST).did(), 1, host.state.tree()) };
        host.refuses(host.ordered(Order::Lease(lease)), "recipients");
    }
}

#[test]
fn a_grant_has_only_so_many_terms() {
    let owner = Host::new().owner();
    let issue = |terms| Grant::issue(&terms, &owner, &owner, &owner, &key(OWNER), [0; 12]);
    let with = |budgets: u32, purpose| Terms {
        budgets: (1..=budgets).map(|period| budget(Meter::Read, 1, Some(period))).collect(),
        purpose: Some("a".repeat(purpose)),
        ..readable("/m")
    };
    issue(with(16, 1024)).unwrap();
    assert_refused(issue(with(17, 0)), "more than 16 budgets");
    assert_refused(issue(with(0, 1025)), "longer than 1024");
    let up_to = |limit| Terms { budgets: vec![budget(Meter::Read, limit, None)], ..readable("/m") };
    issue(up_to((1 << 53) - 1)).unwrap();
    assert_refused(issue(up_to(1 << 53)), "a budget is larger");
    for operator in ["and", "or"] {
        let nested = (0..16).fold(ipld!(["and", []]), |inner, _| ipld!([operator, [inner]]));
        assert_refused(Policy::parse(&[nested]), "nested");
    }
}

#[test]
fn a_birth_and_a_checkpoint_are_bounded_before_they_are_read() {
    let mut long = birth(OWNER, 0);
    long.credential["note"] = "a".repeat(256 << 10).into();
    assert_refused(long.verify(), "takes more than");
    let mut later = json!(birth(OWNER, 0));
    later["version"] = 2.into();
    assert_refused(serde_json::from_value::<Birth>(later).unwrap().verify(), "format version 2");
    assert_refused(Checkpoint::parse(&"a".repeat((64 << 10) + 1)), "longer than");
}

#[test]
fn a_tree_proves_nothing_past_its_end() {
    let host = Host::new();
    let mut tree = Hashes::default();
    host.lines.iter().for_each(|line| tree.push(line.as_bytes()));
    assert_eq!(tree.root(), Ok(host.state.tree().root()));
    assert_refused(tree.inclusion(2), "no entry 2");
    assert_refused(tree.consistency(3), "and not 3");
}
