//! A host with made-up keys and a clock that tests move. It can also cheat.

use std::sync::LazyLock;

use arc_spec::identity::{self, Birth};
use arc_spec::proof::{self, Expect, Fault, Verified};
use arc_spec::{
    Action, Allow, Budget, Cost, Denial, Did, Digest, Entry, FileKind, Grant, GrantId, Hide,
    Invalid, Lease, Meter, Mount, Order, Outcome, Request, SecretKey, State, Subject, Terms, Text,
    Time, Tree, WorldPath, checkpoint,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::json;
use sha2::{Digest as _, Sha256};

/// 2025-01-01T00:00:00Z. The DID libraries refuse a time after the real clock's.
pub(crate) const START: i64 = 1_735_689_600;
pub(crate) const SESSION: &str = "main";

// Each key's seed is 32 times one of these bytes.
pub(crate) const OWNER: u8 = 1;
pub(crate) const RECOVERY: u8 = 2;
pub(crate) const HOST: u8 = 3;
pub(crate) const AGENT: u8 = 4;
pub(crate) const STRANGER: u8 = 5;

#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) state: State,
    pub(crate) lines: Vec<String>,
    /// Unix seconds.
    pub(crate) now: i64,
}

impl Host {
    /// A computer with its first lease.
    pub(crate) fn new() -> Self {
        static BORN: LazyLock<Host> = LazyLock::new(|| {
            let mut host = Host::unleased();
            host.order(Order::Lease(Lease::new(key(HOST).did(), 1, host.state.tree())));
            host
        });
        BORN.clone()
    }

    pub(crate) fn unleased() -> Self {
        let birth = birth(OWNER, 0);
        let line = first_line(birth.verify().unwrap().owner, birth);
        Self { state: State::begin(line.as_bytes()).unwrap(), lines: vec![line], now: START }
    }

    pub(crate) fn did(&self) -> Did {
        self.state.identity().did.clone()
    }

    pub(crate) fn owner(&self) -> Did {
        self.state.identity().owner.clone()
    }

    pub(crate) fn time(&self) -> Time {
        Time::from_seconds(self.now)
    }

    pub(crate) fn place(&self, entry: Entry) -> Entry {
        self.state.place(entry, self.time(), self.unique())
    }

    pub(crate) fn try_add(&mut self, entry: Entry) -> Result<Entry, Invalid> {
        let entry = self.place(entry);
        let line = line(&entry);
        let step = self.state.check(entry.clone())?;
        self.state.commit(step, line.as_bytes());
        self.lines.push(line);
        Ok(entry)
    }

    #[track_caller]
    pub(crate) fn add(&mut self, entry: Entry) -> Entry {
        self.try_add(entry).unwrap()
    }

    #[track_caller]
    pub(crate) fn refuses(&self, entry: Entry, words: &str) {
        assert_refused(self.state.check(self.place(entry)), words);
    }

    /// An entry by the computer that has no other field.
    pub(crate) fn own(&self, action: Action) -> Entry {
        Entry::new(self.did(), action, Outcome::Ok)
    }

    /// The entry for the owner's next order.
    pub(crate) fn ordered(&self, order: Order) -> Entry {
        self.state
            .entry_for(order.sign(&self.did(), self.state.next_serial(), &key(OWNER)).unwrap())
    }

    #[track_caller]
    pub(crate) fn order(&mut self, order: Order) -> Entry {
        self.add(self.ordered(order))
    }

    /// Mounts `/NAME` with the ID `NAME`.
    pub(crate) fn mount(&mut self, name: &str) {
        self.order(Order::Mount(mount(name)));
    }

    pub(crate) fn mount_for_run(&mut self, name: &str, session: &str, run: &str) {
        let entry = self.ordered(Order::Mount(Mount { run: Some(run.into()), ..mount(name) }));
        self.add(Entry { session: Some(session.into()), ..entry });
    }

    pub(crate) fn owners_grant(&self, terms: &Terms) -> Grant {
        let owner = self.owner();
        Grant::issue(terms, &owner, &owner, &self.did(), &key(OWNER), self.unique()).unwrap()
    }

    #[track_caller]
    pub(crate) fn grant(&mut self, terms: &Terms) -> GrantId {
        self.order(Order::Grant(self.owners_grant(terms))).grant.unwrap()
    }

    /// The DID that the key `seed` signs for. The host's key signs for the computer.
    pub(crate) fn name_of(&self, seed: u8) -> Did {
        if seed == HOST { self.did() } else { key(seed).did() }
    }

    /// The entry by which the holder of the key `from` passes `terms` on.
    pub(crate) fn delegated(&self, terms: &Terms, from: u8, to: &Did) -> Entry {
        let issuer = self.name_of(from);
        entry_of(
            Grant::issue(terms, &self.owner(), &issuer, to, &key(from), self.unique()).unwrap(),
        )
    }

    /// The first entry of an action by the computer: a result for a read, pending for a change.
    pub(crate) fn act(&self, action: Action, at: &str, grant: GrantId, bytes: u64) -> Entry {
        let entry = Entry {
            session: Some(SESSION.into()),
            path: Some(path(at)),
            grant: Some(grant),
            ..Entry::new(self.did(), action, Outcome::Ok)
        };
        match action {
            Action::FileRead => Entry { cost: Cost::of(Meter::Read, bytes), ..entry },
            Action::FileList => Entry { kind: Some(FileKind::Folder), ..entry },
            _ => Entry { outcome: Outcome::Pending, reserved: written(bytes), ..entry },
        }
    }

    pub(crate) fn lifecycle(&self, action: Action, session: &str, run: Option<&str>) -> Entry {
        Entry {
            session: Some(session.into()),
            run: run.map(String::from),
            command: (action == Action::RunStart).then(|| vec![Text::from_bytes(b"make")]),
            ..Entry::new(self.did(), action, Outcome::Ok)
        }
    }

    /// What the monitor is told when the computer asks for something that costs nothing.
    pub(crate) fn ask(
        &self,
        action: Action,
        names: &[&str],
        is_folder: bool,
    ) -> Result<GrantId, Denial> {
        let to = names.get(1).map(|name| path(name));
        let path = &path(names[0]);
        let subject = Subject { actor: &self.did(), session: SESSION, time: self.time() };
        self.state.authorize(
            subject,
            &Request { to: to.as_ref(), is_folder, ..Request::new(action, path) },
        )
    }

    pub(crate) fn checkpoint(&self) -> String {
        checkpoint::sign(&self.state, &key(HOST)).unwrap()
    }

    pub(crate) fn proof(&self) -> String {
        let trailer = proof::trailer(&self.state, self.checkpoint());
        proof::Header::new(&self.state, None, Vec::new()).to_line()
            + &self.lines.join("\n")
            + "\n"
            + &trailer
    }

    /// Salts and nonces that differ from entry to entry, but not from run to run.
    fn unique<const N: usize>(&self) -> [u8; N] {
        Digest::of(&self.state.size().to_be_bytes()).0[..N].try_into().unwrap()
    }
}

pub(crate) fn key(seed: u8) -> SecretKey {
    SecretKey::from_seed(&[seed; 32])
}

pub(crate) fn path(text: &str) -> WorldPath {
    text.parse().unwrap()
}

pub(crate) fn line(entry: &Entry) -> String {
    String::from_utf8(entry.to_line().unwrap()).unwrap()
}

pub(crate) fn written(bytes: u64) -> Cost {
    Cost::of(Meter::Write, bytes)
}

pub(crate) fn budget(meter: Meter, limit: u64, period: Option<u32>) -> Budget {
    Budget { meter, period, limit }
}

pub(crate) fn hide(patterns: &[&str]) -> Hide {
    Hide::new(patterns.iter().map(|pattern| pattern.to_string()).collect()).unwrap()
}

pub(crate) fn mount(name: &str) -> Mount {
    let source = Text::from_bytes(format!("/srv/{name}").as_bytes());
    Mount {
        id: name.into(),
        path: path(&format!("/{name}")),
        source,
        run: None,
        options: Default::default(),
    }
}

/// Reading `at`, on the mount that its first part names.
pub(crate) fn readable(at: &str) -> Terms {
    Terms {
        mount: at.split('/').nth(1).unwrap().into(),
        path: path(at),
        allow: Allow::default(),
        hide: Hide::default(),
        budgets: Vec::new(),
        expires: None,
        ask: Allow::default(),
        server: None,
        purpose: None,
        parent: None,
    }
}

pub(crate) fn writable(at: &str) -> Terms {
    Terms { allow: Allow { write: true, exec: false }, ..readable(at) }
}

/// The entry for a grant that an agent derived.
pub(crate) fn entry_of(grant: Grant) -> Entry {
    let entry = Entry::new(grant.delegation().iss.clone(), Action::GrantIssue, Outcome::Ok);
    let (path, id) = (grant.terms().path.clone(), grant.id());
    Entry { path: Some(path), grant: Some(id), delegated: Some(grant), ..entry }
}

/// Computer number `label` of the owner whose everyday key is `owner`.
pub(crate) fn birth(owner: u8, label: u8) -> Birth {
    let time = Time::from_seconds(START);
    let log = identity::new_owner(&key(owner).public(), &key(RECOVERY), [owner; 8], time).unwrap();
    Birth::new(&log, &key(owner), &key(HOST).public(), [label; 8], time).unwrap()
}

pub(crate) fn first_line(actor: Did, birth: Birth) -> String {
    line(&Entry {
        time: Time::from_seconds(START),
        birth: Some(Box::new(birth)),
        salt: "00".repeat(16),
        ..Entry::new(actor, Action::ComputerCreate, Outcome::Ok)
    })
}

/// A checkpoint of any lines at all. It follows the documents, and not the crate's signer.
pub(crate) fn signed_note(origin: &str, lines: &[String], signer: u8) -> String {
    let mut tree = Tree::default();
    lines.iter().for_each(|line| tree.push(line.as_bytes()));
    let body = format!("{origin}\n{}\n{}\n", lines.len(), BASE64_STANDARD.encode(tree.root()));
    let key = SigningKey::from_bytes(&[signer; 32]);
    let id =
        Sha256::digest([origin.as_bytes(), b"\n\x01", key.verifying_key().as_bytes()].concat());
    let signature = [&id[..4], &key.sign(body.as_bytes()).to_bytes()].concat();
    format!("{body}\n— {origin} {}\n", BASE64_STANDARD.encode(signature))
}

/// The lines of a proof of any entries at all, which `signer` vouches for.
pub(crate) fn sealed(did: &Did, entries: &[String], signer: u8) -> Vec<String> {
    let count = entries.len();
    let header = format!(r#"{{"arc_proof":1,"scope":"history","did":"{did}","entries":{count}}}"#);
    let note = json!(signed_note(&format!("{}/1", did.scid().unwrap()), entries, signer));
    let head = Digest::of(entries[count - 1].as_bytes());
    let trailer = format!(r#"{{"head":"{head}","checkpoint":{note}}}"#);
    [&[header], entries, &[trailer]].concat()
}

pub(crate) fn joined(lines: &[String]) -> String {
    lines.join("\n") + "\n"
}

pub(crate) fn verify(proof: impl AsRef<[u8]>, expect: &Expect) -> Result<Verified, Fault> {
    proof::verify(proof.as_ref(), expect).map_err(|error| match error {
        proof::Error::Fault(fault) => fault,
        proof::Error::Io(error) => panic!("memory could not be read: {error}"),
    })
}

#[track_caller]
pub(crate) fn fault(proof: impl AsRef<[u8]>) -> Fault {
    verify(proof, &Expect::default()).expect_err("the proof was accepted")
}

#[track_caller]
pub(crate) fn assert_refused<T>(result: Result<T, impl ToString>, words: &str) {
    let reason = result.map(drop).map_err(|reason| reason.to_string()).expect_err(words);
    assert!(reason.contains(words), "{reason:?} lacks {words:?}");
}
