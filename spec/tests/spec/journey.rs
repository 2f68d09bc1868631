//! A history of three epochs and two owner's keys, and the proofs that are drawn from it.

use arc_spec::checkpoint::{self, Checkpoint};
use arc_spec::proof::{self, Anchor, Expect, Head, Header, Lineage};
use arc_spec::webvh::{self, Version};
use arc_spec::witness::WitnessKey;
use arc_spec::{Action, Digest, Entry, Lease, Order, Outcome, Text, work};
use serde_json::{Value, json};

use crate::host::*;

/// The owner's second everyday key, and a witness's.
const ROTATED: u8 = 6;
const WITNESS: u8 = 7;
const FILE: &[u8] = b"what was made\n";

/// The history, and each entry that must not follow a start of it, with its name and its reason.
pub(crate) struct Journey {
    host: Host,
    pub(crate) forgeries: Vec<(&'static str, &'static str, Host, Entry)>,
}

impl Journey {
    pub(crate) fn new() -> Self {
        let mut journey = Self { host: Host::new(), forgeries: Vec::new() };
        journey.host.mount("m");
        journey.forge(
            "a lease with no seal before it",
            "already holds",
            journey.lease(STRANGER, 2),
            OWNER,
        );
        journey.host.add(Entry::new(journey.host.did(), Action::LeaseEnd, Outcome::Ok));
        journey.forge("a lease by the host", "did not sign", journey.lease(STRANGER, 2), HOST);
        journey.forge("a lease that skips an epoch", "epoch 3", journey.lease(STRANGER, 3), OWNER);
        journey.forge("an order after a seal", "no host holds", Order::Mount(mount("n")), OWNER);
        journey.obey(journey.lease(STRANGER, 2), OWNER);

        journey.host.now += 60;
        let birth = birth(OWNER, 0);
        let extend = |log: &[String], signing: u8, by: u8| {
            let log = log.join("\n");
            let last = webvh::resolve(&log, None).unwrap().version().unwrap();
            Version { signing_key: key(signing).public(), ..last }.sign(
                &log,
                &key(by),
                journey.host.time(),
            )
        };
        let mirror = extend(&birth.computer_log, STRANGER, OWNER).unwrap();
        let later =
            [birth.owner_log.clone(), vec![extend(&birth.owner_log, ROTATED, RECOVERY).unwrap()]]
                .concat();
        assert!(extend(&birth.owner_log, ROTATED, OWNER).is_err());
        journey.obey(Order::Mirror(mirror), OWNER);
        let under = |log: &[String], host| Order::Rotate {
            owner_log: log.into(),
            recipients: Vec::new(),
            host: key(host).did(),
            epoch: 2,
        };
        let rotate = |log: &[String]| under(log, STRANGER);
        let strangers = crate::host::birth(STRANGER, 0).owner_log;
        let altered = [
            later[0].clone(),
            later[1]
                .replace(&key(ROTATED).public().to_string(), &key(STRANGER).public().to_string()),
        ];
        journey.forge("a rotation signed by the old key", "did not sign", rotate(&later), OWNER);
        journey.forge(
            "a rotation to another owner",
            "is not that of",
            rotate(&strangers),
            STRANGER,
        );
        journey.forge("a rotation with an altered log", "not valid", rotate(&altered), STRANGER);
        journey.forge("a rotation for another host", "another lease", under(&later, HOST), ROTATED);
        journey.obey(rotate(&later), ROTATED);
        journey.forge("an order by the old key", "did not sign", Order::Mount(mount("n")), OWNER);
        journey.forge("a rotation back", "no later", rotate(&birth.owner_log), OWNER);

        let Order::Lease(lease) = journey.lease(HOST, 1000) else { unreachable!() };
        let take_over = Order::Lease(Lease { gap: true, ..lease });
        journey.forge("a take-over by the old key", "did not sign", take_over.clone(), OWNER);
        journey.obey(take_over, ROTATED);
        journey.host.add(Entry {
            source: Some(Text::from_bytes(b"report.txt")),
            content: Some(Digest::of(FILE)),
            ..journey.host.lifecycle(Action::FileSign, SESSION, None)
        });
        journey
    }

    pub(crate) fn proof(&self) -> String {
        self.host.proof()
    }

    /// A proof of the last entry alone. If `is_full`, it is cosigned and discloses the file.
    pub(crate) fn inclusion(&self, is_full: bool) -> String {
        let Host { state, lines, .. } = &self.host;
        let (mut lineage, mut tree) = (Lineage::default(), arc_spec::Hashes::default());
        for line in lines {
            lineage.push(line.as_bytes()).unwrap();
            tree.push(line.as_bytes());
        }
        let mut head = Head::from(self.host.checkpoint());
        let payloads: Vec<&[u8]> = [FILE].into_iter().filter(|_| is_full).collect();
        if is_full {
            let checkpoint = Checkpoint::parse(head.checkpoint()).unwrap();
            head.cosigned(
                witness(),
                witness().cosign(&checkpoint, &key(WITNESS), self.host.time()).trim_end(),
            );
        }
        let hashes = payloads.iter().map(|bytes| Digest::of(bytes)).collect();
        let start = [
            Header::new(state, Some(1), hashes).to_line(),
            proof::opening(&lineage, head).unwrap(),
            format!("{}\n", lines.last().unwrap()),
            proof::audit(&tree, state.size() - 1).unwrap(),
        ];
        start.into_iter().chain(payloads.into_iter().flat_map(proof::payload)).collect()
    }

    pub(crate) fn credential(&self, signer: u8) -> Value {
        let entry = Entry::parse(self.host.lines.last().unwrap().as_bytes()).unwrap();
        work::sign(&entry, &self.inclusion(false), &key(signer)).unwrap()
    }

    fn lease(&self, to: u8, epoch: u64) -> Order {
        let state = &self.host.state;
        let checkpoint =
            [HOST, STRANGER].iter().find_map(|host| checkpoint::sign(state, &key(*host)).ok());
        Order::Lease(Lease { checkpoint, ..Lease::new(key(to).did(), epoch, state.tree()) })
    }

    fn signed(&self, order: Order, by: u8) -> Entry {
        let Host { state, .. } = &self.host;
        state.entry_for(order.sign(&self.host.did(), state.next_serial(), &key(by)).unwrap())
    }

    fn obey(&mut self, order: Order, by: u8) {
        self.host.add(self.signed(order, by));
    }

    fn forge(&mut self, name: &'static str, reason: &'static str, order: Order, by: u8) {
        self.forgeries.push((
            name,
            reason,
            self.host.clone(),
            self.host.place(self.signed(order, by)),
        ));
    }
}

pub(crate) fn witness() -> WitnessKey {
    WitnessKey::new("witness.example", key(WITNESS).public()).unwrap()
}

#[test]
fn the_proof_names_each_epoch_and_the_latest_key() {
    let verified = verify(Journey::new().proof(), &Expect::default()).unwrap();
    let epochs: Vec<_> = verified.epochs.iter().map(|epoch| (epoch.epoch, epoch.gap)).collect();
    assert_eq!(epochs, [(1, false), (2, false), (1000, true)]);
    assert_eq!(verified.owner_key, key(ROTATED).public());
}

#[test]
fn an_anchor_has_the_latest_keys_and_the_rotation_under_its_lease() {
    let lines = Journey::new().host.lines;
    let after = |lines: &[String]| {
        let mut lineage = Lineage::default();
        lines.iter().for_each(|line| lineage.push(line.as_bytes()).unwrap());
        lineage
    };
    let (rotated, last) = (after(&lines[..lines.len() - 2]), after(&lines));
    assert!(rotated.is_rotated() && !last.is_rotated());
    assert!(!Lineage::needs(lines.last().unwrap().as_bytes()));
    assert_eq!(last.computer_log().lines().count(), 2);
    let anchored = rotated.anchor().unwrap().verify().unwrap();
    assert_eq!((anchored.signer, anchored.since.seconds()), (key(ROTATED).public(), START + 60));
    assert_eq!(anchored.identity.owner_time, anchored.since);

    let [rotated, last] = [rotated, last].map(|lineage| json!(lineage.anchor().unwrap()));
    let with = |field: &str, value| {
        let mut anchor = last.clone();
        anchor[field] = value;
        serde_json::from_value::<Anchor>(anchor).unwrap().verify()
    };
    assert_refused(with("rotation", rotated["rotation"].clone()), "not under its lease");
    assert_refused(with("owner_logs", json!(vec![&last["owner_logs"][0]; 9])), "more than 8");
}

#[test]
fn a_lease_can_bring_a_rotation_that_replaces_the_shorter_log() {
    let mut journey = Journey::new();
    let mut orders = journey.host.lines.iter().map(|line| Entry::parse(line.as_bytes()).unwrap());
    let rotation = orders.find(|entry| entry.action == Action::OwnerRotate).unwrap();
    let Order::Rotate { mut owner_log, .. } = rotation.order.unwrap().body else { unreachable!() };
    journey.host.now += 60;
    let log = owner_log.join("\n");
    let last = webvh::resolve(&log, None).unwrap().version().unwrap();
    let next = Version { signing_key: key(AGENT).public(), ..last };
    owner_log.push(next.sign(&log, &key(RECOVERY), journey.host.time()).unwrap());

    let Order::Lease(lease) = journey.lease(HOST, 1001) else { unreachable!() };
    let lease = Order::Lease(Lease { gap: true, owner_log: owner_log.clone(), ..lease });
    journey.host.refuses(journey.signed(lease.clone(), ROTATED), "did not sign");
    journey.obey(lease, AGENT);
    assert!(journey.host.state.lease().unwrap().owner_log.is_empty());
    let opening = journey.inclusion(false).lines().nth(1).map(serde_json::from_str::<Value>);
    assert_eq!(opening.unwrap().unwrap()["anchor"]["owner_logs"], json!([owner_log]));
}

#[test]
fn a_proof_of_chosen_entries_fails_when_a_byte_changes() {
    let (proof, expect) = (Journey::new().inclusion(true), Expect::default());
    let verified =
        verify(&proof, &Expect { witnesses: vec![witness()], ..Expect::default() }).unwrap();
    assert_eq!((verified.scope, verified.entries, verified.payloads), ("inclusion", 1, 1));
    // The second line is long, and slow to check.
    let long = proof.find('\n').unwrap()..proof.rfind("\"checkpoint\"").unwrap();
    for at in (0..proof.len()).filter(|at| at % if long.contains(at) { 97 } else { 7 } == 0) {
        let mut altered = proof.clone().into_bytes();
        altered[at] ^= 1;
        assert!(
            verify(&altered, &expect).is_err(),
            "{}",
            String::from_utf8_lossy(&altered[at.saturating_sub(40)..=at])
        );
    }
}

#[test]
fn only_the_host_of_its_lease_signs_a_credential() {
    let journey = Journey::new();
    let (_, work) = work::verify(&journey.credential(HOST), &Expect::default()).unwrap();
    assert_eq!((work.name.as_str(), work.content), ("report.txt", Digest::of(FILE)));
    assert!(work::verify(&journey.credential(STRANGER), &Expect::default()).is_err());
}
