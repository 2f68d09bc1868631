//! Snapshots of a session's disk. They hold files and no authority, so a restore brings back no
//! grant and no budget.

use std::fs::File;
use std::path::{Path, PathBuf};

use arc_aos::client::{Connection, Launcher};
use arc_aos::secrets::Secrets;
use arc_aos::{Context, Error, Result, ambient, files};
use arc_exports::{Store as Objects, Take};
use arc_spec::{Action, Did, Digest, Entry, Outcome, Text, Time, WorldPath};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};

use crate::computer::remove_tree;
use crate::{Computer, faults};

/// What is on a disk and in no snapshot or bundle.
pub(crate) const LEFT_OUT: &str = "home/.cache";
/// How many snapshots without a tag each session keeps.
const UNTAGGED: usize = 20;
/// Text that gives a credential away, whoever's it is. Programs such as `ssh` hold a key's first
/// line alone.
const TELLTALES: [(&str, &str); 7] = [
    ("a private key", "PRIVATE KEY-----\nM"),
    ("a private key", "PRIVATE KEY-----\nb3Bl"),
    ("a private key", "PRIVATE KEY-----\nProc-Type"),
    ("an Anthropic key", "sk-ant-api0"),
    ("an OpenAI key", "sk-proj-"),
    ("a GitHub token", "github_pat_1"),
    ("an AWS key", "\naws_secret_access_key"),
];

/// One snapshot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The `seq` of its entry, which also names it.
    pub seq: u64,
    /// Its name, if it was given one. Then it is kept until it is removed.
    pub tag: Option<String>,
    /// The session whose disk it is.
    pub session: String,
    /// The hash of its tree.
    pub root: Digest,
    /// When it was taken.
    pub time: Time,
    /// How many files it has.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The sensitive mount that the computer was marked by, if it was.
    pub marked: Option<WorldPath>,
}

/// A computer's snapshots. While one process has them open, others wait.
pub struct Snapshots<'a> {
    computer: &'a Computer,
    launcher: Launcher,
    objects: Objects,
    list: List,
    _lock: File,
}

#[derive(Default, Serialize, Deserialize)]
struct List {
    snapshots: Vec<Snapshot>,
}

impl Computer {
    /// Its snapshots, oldest first.
    pub fn list_snapshots(&self) -> Result<Vec<Snapshot>> {
        Ok(files::load::<List>(&list_file(self))?.unwrap_or_default().snapshots)
    }

    pub(crate) fn find_snapshot(&self, all: &[Snapshot], name: &str) -> Result<Snapshot> {
        let found =
            all.iter().find(|one| one.tag.as_deref() == Some(name) || one.seq.to_string() == name);
        let computer = self.name();
        found.cloned().ok_or_else(|| {
            Error::input(format!("{computer} has no snapshot {name}"))
                .fix(format!("see `arc snapshots {computer}`"))
        })
    }

    /// Opens its snapshots, to take, restore or remove one.
    pub fn snapshots(&self, launcher: Launcher) -> Result<Snapshots<'_>> {
        let folder = self.store().folder();
        let lock = files::lock(&folder)?;
        let objects = Objects::open(&folder.join("store")).map_err(faults::of_exports)?;
        Ok(Snapshots {
            computer: self,
            launcher,
            objects,
            list: List { snapshots: self.list_snapshots()? },
            _lock: lock,
        })
    }
}

impl Snapshots<'_> {
    /// Takes one. A sandbox that is up is held still for the last of it.
    pub fn take(&mut self, session: &str, tag: Option<String>) -> Result<Snapshot> {
        if let Some(tag) =
            tag.as_ref().filter(|tag| self.find(tag).is_ok() || tag.parse::<u64>().is_ok())
        {
            return Err(Error::input(format!("the tag {tag} is taken, or is only a number"))
                .fix("pick another"));
        }
        if session != "main" && !self.computer.store().disk_path(session).exists() {
            return Err(Error::input(format!("{} has no session {session}", self.computer.name())));
        }
        if self
            .computer
            .status()?
            .is_some_and(|status| status.sessions.iter().any(|up| up == session))
        {
            // Most of it is read while the sandbox still runs. A file that changes is read again.
            let _ = self.read(session);
        }
        let mut hold = self.hold(session, false)?;
        let snapshot = self.take_held(&mut hold, session, tag)?;
        hold.close();
        self.tidy().map(|()| snapshot)
    }

    /// Reads the disk of a computer that cannot run here, and so cannot record it either.
    pub fn glance(&mut self, session: &str) -> Result<Snapshot> {
        let arc_exports::Snapshot { root, files, bytes, .. } = self.read(session)?;
        Ok(Snapshot {
            seq: 0,
            tag: None,
            session: session.into(),
            root: Digest(root),
            time: ambient::now(),
            files,
            bytes,
            marked: None,
        })
    }

    /// The snapshot with this tag or number.
    pub fn find(&self, name: &str) -> Result<Snapshot> {
        self.computer.find_snapshot(&self.list.snapshots, name)
    }

    /// Stops `session`, and makes its disk that of `snapshot`, or else empty. Returns the snapshot
    /// of what was there.
    pub fn restore(&mut self, session: &str, snapshot: Option<&Snapshot>) -> Result<Snapshot> {
        let mut hold = self.hold(session, true)?;
        let before = self.take_held(&mut hold, session, None)?;
        let did = self.did()?;
        replace_disk(
            self.computer,
            &mut hold,
            session,
            &did,
            snapshot.map(|snapshot| (&self.objects, snapshot, None)),
        )?;
        hold.close();
        self.tidy().map(|()| before)
    }

    /// Makes `session`, which must be new, with the disk of `snapshot`.
    pub fn seed(&self, session: &str, snapshot: &Snapshot) -> Result<()> {
        if self.computer.has_session(&crate::words::name(session)?) {
            let cause = format!("{} already has a session {session}", self.computer.name());
            return Err(Error::input(cause).fix("pick another name"));
        }
        let (mut hold, from) = (self.hold(session, true)?, (&self.objects, snapshot, None));
        replace_disk(self.computer, &mut hold, session, &self.did()?, Some(from))?;
        hold.close();
        Ok(())
    }

    /// Gives the new computer `fork` the disk of `snapshot`, and any mark that goes with it.
    pub fn plant(&self, snapshot: &Snapshot, fork: &Computer, session: &str) -> Result<()> {
        let marked = snapshot.marked.clone().or(self
            .computer
            .history(self.launcher)?
            .state()
            .mark()
            .map(|mark| mark.path.clone()));
        let did = fork.history(self.launcher)?.state().identity().did.clone();
        let mut hold = Connection::open(fork.store(), self.launcher)?.hold(session, true)?;
        replace_disk(
            fork,
            &mut hold,
            session,
            &did,
            Some((&self.objects, &Snapshot { marked, ..snapshot.clone() }, Some(self.did()?))),
        )?;
        hold.close();
        Ok(())
    }

    /// Gives `fork` the cache of `session` too, in which a hibernated program may have files open.
    pub fn plant_cache(&mut self, fork: &Computer, session: &str) -> Result<()> {
        let [from, to] =
            [self.computer, fork].map(|one| one.store().disk_path(session).join(LEFT_OUT));
        if !from.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Ok(());
        }
        let taken = self.objects.snapshot(&from, &Take { exclude: Vec::new(), cache: None });
        remove_tree(&to)?;
        taken
            .and_then(|taken| self.objects.restore(taken.root, &to, None))
            .map_err(faults::of_exports)
    }

    /// The secrets that are in `snapshot`: what each is, and a file that has it.
    pub fn scan(&self, snapshot: &Snapshot) -> Result<Vec<(String, PathBuf)>> {
        let (mut names, mut values) = (Vec::new(), Vec::new());
        for secrets in
            [Secrets::of(self.computer.store()), Secrets::shared(self.computer.store().home())]
        {
            for name in secrets.names() {
                values.push(secrets.get(&name)?);
                names.push(format!("the secret {name}"));
            }
        }
        names.extend(TELLTALES.map(|(name, _)| name.into()));
        let needles: Vec<&[u8]> = values
            .iter()
            .map(|secret| secret.expose())
            .chain(TELLTALES.map(|(_, text)| text))
            .map(str::as_bytes)
            .collect();
        let hits = self.objects.search(snapshot.root.0, &needles).map_err(faults::of_exports)?;
        Ok(hits.into_iter().map(|(index, path)| (names[index].clone(), path)).collect())
    }

    /// Writes the files of `snapshot` into the new folder `folder`.
    pub(crate) fn unpack(&self, snapshot: &Snapshot, folder: &Path) -> Result<()> {
        self.objects.restore(snapshot.root.0, folder, None).map_err(faults::of_exports)
    }

    /// Removes one, and frees what only it held.
    pub fn remove(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.list.snapshots.retain(|one| one != snapshot);
        self.collect()
    }

    fn hold(&self, session: &str, stop: bool) -> Result<Connection> {
        Connection::open(self.computer.store(), self.launcher)?.hold(session, stop)
    }

    /// The objects are durable before the log names them, and the log before the list does.
    fn take_held(
        &mut self,
        hold: &mut Connection,
        session: &str,
        tag: Option<String>,
    ) -> Result<Snapshot> {
        let taken = self.read(session)?;
        let history = self.computer.history(self.launcher)?;
        let (root, state) = (Digest(taken.root), history.state());
        let seq = hold.note(&Entry {
            content: Some(root),
            ..disk_entry(Action::DiskSnapshot, &state.identity().did, session)
        })?;
        let marked = state.mark().map(|mark| mark.path.clone());
        let snapshot = Snapshot {
            seq,
            tag,
            session: session.into(),
            root,
            time: ambient::now(),
            files: taken.files,
            bytes: taken.bytes,
            marked,
        };
        self.list.snapshots.push(snapshot.clone());
        files::save(&list_file(self.computer), &self.list).map(|()| snapshot)
    }

    fn read(&mut self, session: &str) -> Result<arc_exports::Snapshot> {
        let disk = self.computer.store().disk(session)?;
        let take =
            Take { exclude: vec![LEFT_OUT.into()], cache: Some(disk.with_file_name("seen")) };
        self.objects.snapshot(&disk, &take).map_err(|fault| match fault {
            arc_exports::Error::Limit(_) => faults::of_exports(fault).fix(format!(
                "delete that in a run, or the whole disk with `arc sessions {} --rm {session}`",
                self.computer.name()
            )),
            fault => faults::of_exports(fault),
        })
    }

    /// Drops the oldest untagged snapshots of each session.
    fn tidy(&mut self) -> Result<()> {
        let all = self.list.snapshots.clone();
        let newer = |one: &Snapshot| {
            all.iter()
                .filter(|other| {
                    other.tag.is_none() && other.session == one.session && other.seq > one.seq
                })
                .count()
        };
        self.list.snapshots.retain(|one| one.tag.is_some() || newer(one) < UNTAGGED);
        if self.list.snapshots.len() < all.len() { self.collect() } else { Ok(()) }
    }

    /// The list is durable before anything that it no longer names is deleted.
    fn collect(&mut self) -> Result<()> {
        files::save(&list_file(self.computer), &self.list)?;
        let roots: Vec<[u8; 32]> = self.list.snapshots.iter().map(|one| one.root.0).collect();
        self.objects.gc(&roots).map(drop).map_err(faults::of_exports)
    }

    fn did(&self) -> Result<Did> {
        Ok(self.computer.history(self.launcher)?.state().identity().did.clone())
    }
}

/// Builds the new disk beside the old one, records it, and swaps the two in one step.
fn replace_disk(
    computer: &Computer,
    hold: &mut Connection,
    session: &str,
    did: &Did,
    from: Option<(&Objects, &Snapshot, Option<Did>)>,
) -> Result<()> {
    let disk = computer.store().disk(session)?;
    let draft = disk.with_file_name("draft");
    remove_tree(&draft)?;
    let mut entry = disk_entry(Action::DiskRestore, did, session);
    match from {
        None => files::make_folder(&draft)?,
        Some((objects, snapshot, origin)) => {
            objects.restore(snapshot.root.0, &draft, None).map_err(faults::of_exports)?;
            (entry.content, entry.path) = (Some(snapshot.root), snapshot.marked.clone());
            entry.source = origin.map(|did| Text::from_bytes(did.as_str().as_bytes()));
        }
    }
    arc_exports::sync_tree(&draft).map_err(faults::of_exports)?;
    hold.note(&entry)?;
    renameat_with(CWD, &draft, CWD, &disk, RenameFlags::EXCHANGE)
        .cannot("replace", disk.display())?;
    remove_tree(&draft)
}

pub(crate) fn disk_entry(action: Action, did: &Did, session: &str) -> Entry {
    Entry { session: Some(session.into()), ..Entry::new(did.clone(), action, Outcome::Ok) }
}

fn list_file(computer: &Computer) -> PathBuf {
    computer.store().folder().join("snapshots.json")
}
