//! A paired browser: the history of its vectors, and all that its key cannot do.

use arc_spec::proof::{Expect, Head, Header, Lineage, audit, opening};
use arc_spec::webvh::{self, Version};
use arc_spec::why::Inquiry;
use arc_spec::{Action, Allow, Entry, Lease, Order, Outcome, Pairing, SignedOrder, Terms};
use serde_json::json;

use crate::forgeries::{Forgery, after};
use crate::host::*;
use crate::network::{hash, question, site, using};

const BROWSER: u8 = 8;
const ROTATED: u8 = 6;

pub(crate) struct Sample {
    pub(crate) host: Host,
    pub(crate) forgeries: Vec<Forgery>,
    /// The browser's yes, and the request that used it.
    approved: (u64, u64),
}

impl Sample {
    #[rustfmt::skip]
    pub(crate) fn new() -> Self {
        let mut s = Self { host: Host::new(), forgeries: Vec::new(), approved: (0, 0) };
        s.host.order(Order::Mount(site("mail", "https://mail.test")));
        let terms = Terms { ask: Allow { write: true, exec: false }, ..writable("/mail") };
        let grant = s.host.grant(&terms);
        let (pair, revoke) = (Order::Pair(key(BROWSER).did()), Order::Revoke(grant));
        let unsigned = pair.clone().sign(&s.host.did(), s.host.state.next_serial(), &key(HOST));
        s.forge("a pairing by the host", "owner did not sign", unsigned.unwrap());
        let first = s.pair();
        let send = s.host.request("POST", "/mail/send", grant);
        let (asked, plea) = (s.host.add(question(&send)), s.host.add(s.host.plea("install pytest")));
        let yes = Order::Approve(hash(&asked));

        for (name, order) in [
            ("a grant by a browser", Order::Grant(s.host.owners_grant(&terms))),
            ("a mount by a browser", Order::Mount(mount("m"))),
            ("an unmount by a browser", Order::Unmount("mail".into())),
            ("a mark lifted by a browser", Order::Unmark(1)),
            ("a pairing by a browser", Order::Pair(key(STRANGER).did())),
            ("an unpairing by a browser", Order::Unpair(key(BROWSER).did())),
            ("a lease by a browser", s.take_over()),
        ] {
            s.forge(name, "may only approve", s.signed(order, &first, BROWSER));
        }
        let (mut stranger, mut later) = (first.clone(), first.clone());
        (stranger.by.key, later.serial) = (key(STRANGER).did(), s.host.state.next_serial());
        s.forge("a yes by another key", "browser did not sign", s.signed(yes.clone(), &first, HOST));
        s.forge("a yes under another's pairing", "did not pair", s.signed(yes.clone(), &stranger, STRANGER));
        s.forge("a browser's order in the owner's turn", "did not pair", s.signed(yes.clone(), &later, BROWSER));
        let as_owner = yes.clone().sign(&s.host.did(), later.serial, &key(BROWSER)).unwrap();
        s.forge("a browser's order passed off as the owner's", "owner did not sign", as_owner);
        let granting = s.signed(Order::Approve(hash(&plea)), &first, BROWSER);
        s.forge("a browser's yes to a new grant", "owner's own key", granting);

        s.approved = (s.obey(yes.clone(), &first), s.host.add(using(&asked, send)).seq);
        s.forge("a browser's yes repeated", "no open request", s.signed(yes, &first, BROWSER));
        s.obey(Order::Deny(hash(&plea)), &first);

        let stale = |s: &Self, pairing| s.signed(revoke.clone(), pairing, BROWSER);
        s.host.order(Order::Unpair(key(BROWSER).did()));
        s.forge("an order after unpairing", "not in force", stale(&s, &first));
        let second = s.pair();
        s.forge("an order under an earlier pairing", "not in force", stale(&s, &first));
        s.obey(revoke.clone(), &second);
        s
    }

    fn pair(&mut self) -> Pairing {
        self.host.order(Order::Pair(key(BROWSER).did()));
        self.host.state.pairings().last().unwrap().clone()
    }

    /// `order` as a browser makes it, but with the key `seed`.
    fn signed(&self, order: Order, pairing: &Pairing, seed: u8) -> SignedOrder {
        let mut signed = json!(order.sign(&self.host.did(), pairing.serial, &key(seed)).unwrap());
        signed["by"] = json!(pairing.by);
        serde_json::from_value(signed).unwrap()
    }

    fn obey(&mut self, order: Order, pairing: &Pairing) -> u64 {
        self.host.add(self.host.state.entry_for(self.signed(order, pairing, BROWSER))).seq
    }

    fn forge(&mut self, name: &'static str, reason: &'static str, order: SignedOrder) {
        let entry = self.host.place(self.host.state.entry_for(order));
        self.forgeries.push(after(&self.host, name, reason, line(&entry)));
    }

    fn take_over(&self) -> Order {
        let lease = Lease::new(key(STRANGER).did(), 2, self.host.state.tree());
        Order::Lease(Lease { checkpoint: Some(self.host.checkpoint()), gap: true, ..lease })
    }

    /// Why the browser cannot end the latest grant, if it cannot.
    fn refusal(&self, pairing: &Pairing) -> Option<String> {
        let held = self.host.state.grants().last().unwrap().id();
        let entry = self.host.state.entry_for(self.signed(Order::Revoke(held), pairing, BROWSER));
        self.host.clone().try_add(entry).err().map(|reason| reason.to_string())
    }
}

#[test]
fn a_browsers_order_takes_no_turn_from_the_owner() {
    let s = Sample::new();
    let orders =
        s.host.lines.iter().filter_map(|line| Entry::parse(line.as_bytes()).unwrap().order);
    let (browsers, owners): (Vec<_>, Vec<_>) = orders.partition(|order| order.by.is_some());
    assert_eq!((browsers.len(), s.host.state.next_serial()), (3, owners.len() as u64 + 1));
}

#[test]
fn a_lease_and_a_rotation_each_end_a_pairing() {
    let paired = || {
        let mut s = Sample::new();
        s.host.grant(&readable("/mail"));
        let pairing = s.host.state.pairings()[0].clone();
        assert_eq!(s.refusal(&pairing), None);
        (s, pairing)
    };
    let (mut moved, pairing) = paired();
    moved.host.order(moved.take_over());
    assert!(moved.refusal(&pairing).unwrap().contains("not in force"));

    let (mut s, pairing) = paired();
    s.host.now += 60;
    let mut owner_log = birth(OWNER, 0).owner_log;
    let last = webvh::resolve(&owner_log[0], None).unwrap().version().unwrap();
    let next = Version { signing_key: key(ROTATED).public(), ..last };
    owner_log.push(next.sign(&owner_log[0], &key(RECOVERY), s.host.time()).unwrap());
    let rotate = Order::Rotate { owner_log, recipients: vec![], host: key(HOST).did(), epoch: 1 };
    let rotate = rotate.sign(&s.host.did(), s.host.state.next_serial(), &key(ROTATED)).unwrap();
    s.host.add(s.host.state.entry_for(rotate));
    assert!(s.refusal(&pairing).unwrap().contains("did not pair"));
    assert_eq!(s.host.state.pairings(), []);
}

#[test]
fn pairings_are_of_keys_and_bounded() {
    let mut host = Host::new();
    let refused = |host: &Host, order| host.clone().try_add(host.ordered(order)).is_err();
    assert!(refused(&host, Order::Pair(host.owner())));
    assert!(refused(&host, Order::Unpair(key(BROWSER).did())));
    for seed in 100..116 {
        host.order(Order::Pair(key(seed).did()));
        assert!(refused(&host, Order::Pair(key(seed).did())));
    }
    assert!(refused(&host, Order::Pair(key(BROWSER).did())));
    assert!(host.try_add(Entry::new(host.owner(), Action::BrowserPair, Outcome::Ok)).is_err());
}

#[test]
fn why_names_the_browser_and_its_yes_can_be_proved_alone() {
    let Sample { host, approved: (yes, used), .. } = Sample::new();
    let (mut inquiry, mut lineage) = (Inquiry::new(used), Lineage::default());
    let mut tree = arc_spec::Hashes::default();
    for line in &host.lines {
        inquiry.replay(line.as_bytes()).unwrap();
        lineage.push(line.as_bytes()).unwrap();
        tree.push(line.as_bytes());
    }
    let approval = inquiry.finish().unwrap().approval.unwrap();
    assert_eq!((approval.seq, approval.browser), (yes, Some(key(BROWSER).did())));

    let proof = Header::new(&host.state, Some(1), Vec::new()).to_line()
        + &opening(&lineage, Head::from(host.checkpoint())).unwrap()
        + &host.lines[usize::try_from(yes).unwrap()]
        + "\n"
        + &audit(&tree, yes).unwrap();
    assert_eq!(verify(proof, &Expect::default()).unwrap().entries, 1);
}

#[test]
fn unpairing_ends_only_the_browser_that_it_names() {
    let (mut host, browsers) = (Host::new(), [10, 11].map(|seed| key(seed).did()));
    browsers.iter().for_each(|browser| drop(host.order(Order::Pair(browser.clone()))));
    host.order(Order::Unpair(browsers[0].clone()));
    assert_eq!(browsers.map(|browser| host.state.is_paired(&browser)), [false, true]);
}
