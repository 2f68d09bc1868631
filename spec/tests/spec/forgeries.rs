//! Histories that the host signed correctly, and whose last entry is not allowed.

use arc_spec::Action::{self, *};
use arc_spec::identity::Birth;
use arc_spec::{
    Entry, FileKind, Grant, Lease, Meter, Mount, Order, Outcome, Terms, Time, credential, webvh,
};
use serde_json::json;

use crate::host::*;
use crate::sample::{Sample, sample};

pub(crate) struct Forgery {
    pub(crate) name: &'static str,
    /// Words that the verifier's reason has.
    pub(crate) reason: &'static str,
    pub(crate) entries: Vec<String>,
}

pub(crate) type Case = (&'static str, &'static str, Entry);

pub(crate) fn all() -> Vec<Forgery> {
    let sample = sample();
    let host = &sample.host;
    let cases = [actions(&sample), changes(&sample), orders(&sample), delegations(&sample)];
    let placed = cases
        .into_iter()
        .flatten()
        .map(|(name, reason, entry)| after(host, name, reason, line(&host.place(entry))));
    placed.chain(spellings(&sample)).chain(leases()).chain(births()).collect()
}

pub(crate) fn after(
    host: &Host,
    name: &'static str,
    reason: &'static str,
    last: String,
) -> Forgery {
    Forgery { name, reason, entries: [&host.lines[..], &[last]].concat() }
}

#[rustfmt::skip]
fn actions(s: &Sample) -> Vec<Case> {
    let host = &s.host;
    let read = |at, grant| host.act(FileRead, at, grant, 1);
    let by_agent = |entry| Entry { actor: key(AGENT).did(), ..entry };
    let moved = |action: Action, from, to, kind| {
        Entry { to: Some(path(to)), kind, ..host.act(action, from, s.repo, 0) }
    };
    let folder = Some(FileKind::Folder);
    let refusal = Entry { outcome: Outcome::Denied, ..host.act(FileRead, "/x", s.repo, 0) };
    vec![
        ("no grant named", "no grant allowed", Entry { grant: None, ..read("/repo/a", s.repo) }),
        ("outside the path", "not granted", read("/docs/a", s.repo)),
        ("a longer name", "not granted", read("/repo2", s.repo)),
        ("outside the derived path", "not granted", by_agent(read("/repo/a", s.derived))),
        ("another holder's grant", "not granted", by_agent(read("/repo/a", s.repo))),
        ("hidden", "hidden", read("/repo/src/.env", s.repo)),
        ("hidden by the parent", "hidden", by_agent(read("/repo/src/.env", s.derived))),
        ("a hidden folder listed as a file", "hidden", Entry { kind: None, ..host.act(FileList, "/repo/build", s.repo, 0) }),
        ("a file read as a folder", "has no bytes", Entry { kind: folder, ..read("/repo/a", s.repo) }),
        ("read-only", "read-only", by_agent(host.act(FileWrite, "/repo/src/a", s.derived, 0))),
        ("expired this second", "grant expired", read("/docs/a", s.expired)),
        ("revoked", "not granted", read("/docs/drafts/a", s.revoked)),
        ("parent revoked", "not granted", by_agent(read("/docs/drafts/a", s.orphan))),
        ("its run ended", "not granted", read("/out/log", s.lapsed)),
        ("over the budget", "budget spent", host.act(FileWrite, "/repo/a", s.repo, 61)),
        ("over what a child left", "budget spent", host.act(FileRead, "/repo/a", s.repo, 401)),
        ("over the parent's budget", "budget spent", by_agent(host.act(FileRead, "/repo/src/a", s.derived, 401))),
        ("a hidden file renamed", "hidden", moved(FileRename, "/repo/.env", "/repo/a", None)),
        ("a hidden file linked", "hidden", moved(FileLink, "/repo/.env", "/repo/a", None)),
        ("a rename out of the grant", "not granted", moved(FileRename, "/repo/a", "/docs/a", None)),
        ("a pinned folder renamed", "would move hidden", moved(FileRename, "/repo/conf", "/repo/a", folder)),
        ("a pinned folder swapped for a file", "would move hidden", moved(FileExchange, "/repo/a", "/repo/conf", None)),
        ("a refusal put on the owner", "its actor is neither", Entry { actor: host.owner(), ..refusal }),
        ("many reads as one", "only a refusal", Entry { count: Some(9), ..read("/repo/a", s.repo) }),
        ("the end of no run", "not running", host.lifecycle(RunEnd, SESSION, Some("r1"))),
        ("a sandbox started twice", "already running", host.lifecycle(SandboxStart, SESSION, None)),
    ]
}

#[rustfmt::skip]
fn changes(s: &Sample) -> Vec<Case> {
    let write = s.host.act(FileWrite, "/repo/a", s.repo, 0);
    let result = s.pending.sequel(Outcome::Ok);
    vec![
        ("a change that never began", "starts as pending", Entry { outcome: Outcome::Ok, ..write }),
        ("a change settled twice", "not an unsettled change", s.settled.sequel(Outcome::Ok)),
        ("a result for another path", "not the change that began", Entry { path: Some(path("/out/b")), ..result.clone() }),
        ("a cost over the reservation", "more than it reserved", Entry { cost: written(5), ..result }),
        ("a reservation raised too late", "not granted", Entry { reserved: written(5), ..s.pending.sequel(Outcome::Pending) }),
        ("a change denied afterwards", "cannot be denied", s.pending.sequel(Outcome::Denied)),
    ]
}

#[rustfmt::skip]
fn orders(s: &Sample) -> Vec<Case> {
    let host = &s.host;
    let (did, owner, serial) = (host.did(), host.owner(), host.state.next_serial());
    let signed = |computer, serial, signer| {
        host.state.entry_for(Order::Mount(mount("etc")).sign(computer, serial, &key(signer)).unwrap())
    };
    let good = signed(&did, serial, OWNER);
    let mut altered = good.order.clone().unwrap();
    altered.body = Order::Mount(mount("root"));
    let issued = |holder, signer| {
        let grant = Grant::issue(&writable("/docs"), &owner, &owner, holder, &key(signer), [0; 12]);
        host.ordered(Order::Grant(grant.unwrap()))
    };
    let earlier = |grant| {
        let mut entries = host.lines.iter().map(|line| Entry::parse(line.as_bytes()).unwrap());
        entries.find(|entry| entry.grant == Some(grant)).unwrap()
    };
    let other = birth(OWNER, 1).verify().unwrap().did;
    let off_mount = host.owners_grant(&Terms { mount: "repo".into(), ..readable("/docs") });
    vec![
        ("an order without a signature", "needs the owner's signature", Entry { order: None, ..good.clone() }),
        ("an order by the host", "the owner did not sign", signed(&did, serial, HOST)),
        ("an order by the recovery key", "the owner did not sign", signed(&did, serial, RECOVERY)),
        ("an order for another computer", "the owner did not sign", signed(&other, serial, OWNER)),
        ("an order altered", "the owner did not sign", host.state.entry_for(*altered)),
        ("an order skipped", "the owner's order 11, where 10", signed(&did, serial + 1, OWNER)),
        ("an order replayed", "the owner's order 6, where 10", earlier(s.revoked)),
        ("an order mislabelled", "does not say what its order says", Entry { path: Some(path("/a")), ..good }),
        ("a revoked grant ordered again", "issued before", host.ordered(earlier(s.revoked).order.unwrap().body)),
        ("a grant by the host", "signature is not its issuer's", issued(&did, HOST)),
        ("a grant to another computer", "not to this computer", issued(&other, OWNER)),
        ("a grant off its mount", "not on the grant's mount", host.ordered(Order::Grant(off_mount))),
        ("a mount inside another", "overlaps", host.ordered(Order::Mount(mount("repo/a")))),
        ("a mount with a taken ID", "ID is taken", host.ordered(Order::Mount(Mount { id: "repo".into(), ..mount("a") }))),
        ("a mount on a reserved path", "describes itself", host.ordered(Order::Mount(mount(".self")))),
        ("a second lease", "already holds", host.ordered(Order::Lease(Lease::new(key(STRANGER).did(), 1, host.state.tree())))),
    ]
}

#[rustfmt::skip]
fn delegations(s: &Sample) -> Vec<Case> {
    let (host, stranger) = (&s.host, key(STRANGER).did());
    let under = |parent, terms| Terms { parent: Some(parent), expires: Some(START + 600), ..terms };
    let good = under(s.derived, readable("/repo/src"));
    let by_agent = |terms| host.delegated(&terms, AGENT, &stranger);
    let by_host = |terms| host.delegated(&terms, HOST, &stranger);
    let issued = |subject, signer| {
        entry_of(Grant::issue(&good, subject, &key(AGENT).did(), &stranger, &key(signer), [0; 12]).unwrap())
    };
    let owner = host.owner();
    let budgets = vec![budget(Meter::Write, 101, None)];
    vec![
        ("a wider path", "outside the parent", by_agent(under(s.derived, readable("/repo")))),
        ("more actions", "allows only read", by_agent(under(s.derived, writable("/repo/src")))),
        ("a longer life", "cannot outlast", by_agent(Terms { expires: None, ..good.clone() })),
        ("a larger budget", "budget is larger", by_host(Terms { budgets, ..under(s.repo, writable("/repo")) })),
        ("another mount", "outside the parent", by_agent(Terms { mount: "docs".into(), ..good.clone() })),
        ("no parent", "parent is not in force", by_host(writable("/repo"))),
        ("a revoked parent", "parent is not in force", by_host(under(s.revoked, readable("/docs/drafts")))),
        ("an expired parent", "parent is not in force", by_host(under(s.expired, readable("/docs")))),
        ("another holder's parent", "holds the authority", by_agent(under(s.repo, readable("/repo")))),
        ("a sub-agent's signature forged", "signature is not its issuer's", issued(&owner, HOST)),
        ("another subject", "subject is not", issued(&stranger, AGENT)),
        ("a grant to the owner's name", "neither to the computer", host.delegated(&good, AGENT, &owner)),
    ]
}

#[rustfmt::skip]
fn spellings(s: &Sample) -> Vec<Forgery> {
    let entry = s.host.place(s.host.act(FileRead, "/repo/a", s.repo, 1));
    let good = line(&entry);
    [
        ("time going back", "time is before", line(&Entry { time: Time::from_seconds(START), ..entry })),
        ("an unresolved path", "`..` part", good.replace("/repo/a", "/repo/../etc")),
        ("an unknown field", "unknown field", good.replace(r#""salt""#, r#""note":1,"salt""#)),
        ("a repeated field", "duplicate field", good.replace(r#""salt""#, r#""path":"/etc","salt""#)),
        ("a carriage return", "one spelling", good.replace(r#""salt""#, "\r\"salt\"")),
        ("a time with an offset", "one spelling", good.replace("0Z", "0+00:00")),
    ]
    .map(|(name, reason, last)| after(&s.host, name, reason, last))
    .into()
}

#[rustfmt::skip]
fn leases() -> Vec<Forgery> {
    let host = Host::unleased();
    let lease = Lease::new(key(HOST).did(), 1, host.state.tree());
    let leased = |lease| host.ordered(Order::Lease(lease));
    // The curve's neutral element, for which anyone can sign.
    let neutral = [&[0xed, 0x01, 0x01][..], &[0; 31]].concat();
    let weak = format!("did:key:{}", multibase::encode(multibase::Base::Base58Btc, neutral));
    [
        ("no lease", "no host holds a lease", host.lifecycle(SandboxStart, SESSION, None)),
        ("a lease of another history", "another history", leased(Lease { root: "A".repeat(43) + "=", ..lease.clone() })),
        ("a lease to a weak key", "not an Ed25519 public key", leased(Lease { host: weak.parse().unwrap(), ..lease })),
    ]
    .map(|(name, reason, entry)| after(&host, name, reason, line(&host.place(entry))))
    .into()
}

fn births() -> Vec<Forgery> {
    let ours = Host::new();
    let forged = |name, reason, actor, change: &dyn Fn(&mut Birth)| {
        let mut birth = birth(OWNER, 0);
        change(&mut birth);
        Forgery { name, reason, entries: vec![first_line(actor, birth)] }
    };
    let theirs = birth(STRANGER, 0);
    let thief = webvh::resolve(&theirs.owner_log[0], None).unwrap();
    vec![
        forged("an owner's key replaced", "DID log is not valid", ours.owner(), &|birth| {
            let [old, new] = [OWNER, HOST].map(|seed| key(seed).public().to_string());
            birth.owner_log[0] = birth.owner_log[0].replace(&old, &new);
        }),
        forged("a credential altered", "signature does not hold", ours.owner(), &|birth| {
            birth.credential["validFrom"] = json!("2020-01-01T00:00:00Z");
        }),
        forged("another computer's credential", "does not say", ours.owner(), &|forged| {
            forged.credential = birth(OWNER, 1).credential;
        }),
        forged("a computer claimed by a stranger", "controller", thief.did.clone(), &|birth| {
            let mut claim = theirs.credential.clone();
            claim.as_object_mut().unwrap().remove("proof");
            claim["credentialSubject"]["id"] = json!(ours.did());
            let method = thief.signing_key().unwrap().1;
            birth.owner_log.clone_from(&theirs.owner_log);
            birth.credential =
                credential::sign(claim, &key(STRANGER), method, ours.time()).unwrap();
        }),
    ]
}
