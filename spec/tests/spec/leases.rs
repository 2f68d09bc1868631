//! Changes of host: seals, leases, gaps and bindings.

use arc_spec::Action::{FileRead, LeaseEnd, MountBind, RunStart};
use arc_spec::{Entry, Lease, Meter, Mount, Order, Terms, Text, checkpoint, manifest, proof};

use crate::host::{HOST, Host, OWNER, SESSION, STRANGER, budget, key, mount, path, readable};

fn bind(host: &Host, at: &str, source: &str) -> Entry {
    Entry {
        path: Some(path(at)),
        source: Some(Text::from_bytes(source.as_bytes())),
        ..host.own(MountBind)
    }
}

/// The lease that would rightly come next, to a new host.
fn next(host: &Host) -> Lease {
    Lease {
        checkpoint: Some(host.checkpoint()),
        ..Lease::new(key(STRANGER).did(), 2, host.state.tree())
    }
}

fn signed(host: &Host, lease: Lease, serial: u64, by: u8) -> Entry {
    host.state.entry_for(Order::Lease(lease).sign(&host.did(), serial, &key(by)).unwrap())
}

#[test]
fn only_the_owners_next_lease_follows_a_seal() {
    let mut host = Host::new();
    let earlier = host.checkpoint();
    host.refuses(host.ordered(Order::Lease(next(&host))), "already holds");
    let mut busy = host.clone();
    busy.add(busy.lifecycle(RunStart, SESSION, Some("r")));
    busy.refuses(busy.own(LeaseEnd), "still running");

    host.add(host.own(LeaseEnd));
    host.refuses(host.lifecycle(RunStart, SESSION, Some("r")), "no host holds");
    host.refuses(host.ordered(Order::Mount(mount("m"))), "no host holds");
    let (good, serial) = (next(&host), host.state.next_serial());
    for (lease, serial, by, reason) in [
        (good.clone(), serial, HOST, "did not sign"),
        (good.clone(), serial + 1, OWNER, "belongs"),
        (Lease { epoch: 3, ..good.clone() }, serial, OWNER, "epoch 3"),
        (Lease { epoch: 1, gap: true, ..good.clone() }, serial, OWNER, "epoch 1"),
        (Lease { size: 2, ..good.clone() }, serial, OWNER, "another history"),
        (Lease { checkpoint: None, ..good.clone() }, serial, OWNER, "lacks"),
        (Lease { checkpoint: Some(earlier), ..good.clone() }, serial, OWNER, "covers 2 entries"),
    ] {
        host.refuses(signed(&host, lease, serial, by), reason);
    }

    host.order(Order::Lease(good));
    assert!(checkpoint::sign(&host.state, &key(HOST)).is_err());
    let trailer =
        proof::trailer(&host.state, checkpoint::sign(&host.state, &key(STRANGER)).unwrap());
    let whole = proof::Header::new(&host.state, None, Vec::new()).to_line()
        + &host.lines.join("\n")
        + "\n"
        + &trailer;
    let epochs = proof::verify(whole.as_bytes(), &proof::Expect::default()).unwrap().epochs;
    assert_eq!(
        epochs.iter().map(|epoch| (epoch.epoch, epoch.from, epoch.gap)).collect::<Vec<_>>(),
        [(1, 1, false), (2, 3, false)]
    );
    assert!(
        manifest::verify(b"text", &manifest::sign(b"text", &key(STRANGER)), &host.state).is_ok()
    );
    assert!(manifest::verify(b"text", &manifest::sign(b"text", &key(HOST)), &host.state).is_err());
}

#[test]
fn after_a_gap_no_budget_binding_or_lost_order_holds() {
    let mut host = Host::new();
    host.mount("m");
    host.order(Order::Mount(Mount {
        source: Text::from_bytes(b"http://localhost:8080"),
        ..mount("site")
    }));
    let plain = host.grant(&readable("/m"));
    let budgeted =
        host.grant(&Terms { budgets: vec![budget(Meter::Read, 10, None)], ..readable("/m") });
    let mut lost = host.clone();
    lost.mount("other");
    let lost_order = lost.ordered(Order::Mount(mount("wider")));

    host.add(signed(&host, Lease { gap: true, epoch: 3, ..next(&host) }, 3 << 32, OWNER));
    host.refuses(lost_order, "belongs");
    host.refuses(host.act(FileRead, "/m/f", plain, 1), "no grant allowed");
    host.refuses(bind(&host, "/site", "http://localhost:22"), "can be bound only");
    host.refuses(bind(&host, "/m", "https://elsewhere.test"), "can be bound only");
    host.add(bind(&host, "/m", "/srv/m"));
    host.add(host.act(FileRead, "/m/f", plain, 1));
    host.refuses(host.act(FileRead, "/m/f", budgeted, 1), "no grant allowed");
}

#[test]
fn epochs_start_at_one_and_stay_within_what_json_can_count() {
    let host = Host::unleased();
    let first = Lease::new(key(HOST).did(), 1, host.state.tree());
    for lease in [Lease { epoch: 2, ..first.clone() }, Lease { gap: true, ..first }] {
        host.refuses(host.ordered(Order::Lease(lease)), "another history");
    }
    let mut host = Host::new();
    let far = |epoch| host.ordered(Order::Lease(Lease { epoch, gap: true, ..next(&host) }));
    host.refuses(far(1 << 53), "the lease is for epoch");
    host.add(far((1 << 53) - 1));
    assert_eq!(host.state.lease().unwrap().checkpoint, None);
    assert!(!host.state.is_sealed());
    host.add(host.own(LeaseEnd));
    assert!(host.state.is_sealed());
}
