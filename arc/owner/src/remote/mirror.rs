//! Brings the mirror of a server's computer up to date, and holds the server to what it has shown.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use arc_aos::log::{History, Mirror};
use arc_aos::{Context, Error, ErrorKind, Result, Store, ambient, files};
use arc_spec::checkpoint::Checkpoint;
use arc_spec::{Digest, Entry, MAX_LINE, State};

use super::link::not_arc;
use super::wire::Preface;
use super::{Link, Reply, route};
use crate::computer::{remove_tree, settings_file};
use crate::moving::Known;
use crate::{Computer, Home, words};

/// The most bytes in a [`Preface`].
const MAX_PREFACE: usize = 8 << 20;

impl Home {
    /// Where the mirror of the server's computer `name` is, or would be.
    pub(crate) fn mirror_of(&self, link: &Link, name: &str) -> Result<Store> {
        Ok(Store::new(&self.mirrors(link), &words::name(name)?))
    }

    /// The server's computer `name` as it is now, if it has one.
    pub(crate) fn fetch_mirror(&self, link: &Link, name: &str) -> Result<Option<Computer>> {
        let store = self.mirror_of(link, name)?;
        self.prepare()?;
        let mut mirror = Mirror::open(&store)?;
        let size = mirror.state().map_or(0, State::size);
        // Read before the server answers, so that nothing in it is later than the answer.
        let known = mirror.state().map(|state| self.known(&state.identity().did)).transpose()?;
        let reply =
            link.ask("GET", &format!("{}/mirror?offset={}", route(name), mirror.length()), &())?;
        if reply.status == 404 {
            if size == 0 {
                self.forget_mirror(link, name)?;
            }
            return Ok(None);
        }
        let mut lines = BufReader::new(reply.accepted()?);
        let preface = preface(link, &mut lines)?;
        let known = known.map_or_else(|| self.known(&preface.did), Ok)?;
        let caught = |error: Error| {
            if error.kind != ErrorKind::Unverified {
                return error;
            }
            let cause = format!("what {link} shows of {name} does not hold: {}", error.cause);
            let folder = store.folder();
            Error::new(ErrorKind::Unverified, cause).fix(format!(
                "sign nothing more there; what it showed before is in {}, which you may delete if you replaced {name} yourself",
                folder.display()
            ))
        };
        self.extend(link, &mut mirror, &preface, &known, lines).map_err(caught)?;
        if let Some(state) = mirror.state().filter(|state| state.size() > size) {
            let _alone = self.lock()?;
            self.remember(name, state, |_| ())?;
        }
        match preface.is_copy {
            true => files::write(&store.copy_mark(), b"")?,
            false => drop(std::fs::remove_file(store.copy_mark())),
        }
        if files::load(&settings_file(&store)).ok().flatten().as_ref() != Some(&preface.settings) {
            files::save(&settings_file(&store), &preface.settings)?;
        }
        Computer::open(self.clone(), store).map(Some)
    }

    /// Deletes a mirror, when its owner has put another computer in its place or none.
    pub(crate) fn forget_mirror(&self, link: &Link, name: &str) -> Result<()> {
        remove_tree(&self.mirror_of(link, name)?.folder())
    }

    fn mirrors(&self, link: &Link) -> PathBuf {
        let name = format!("{:.32}", Digest::of(link.to_string().as_bytes()).to_string());
        self.path().join("mirrors").join(name)
    }

    fn extend(
        &self,
        link: &Link,
        mirror: &mut Mirror,
        preface: &Preface,
        known: &Known,
        mut lines: BufReader<Reply>,
    ) -> Result<()> {
        let wrong = |cause: String| Error::new(ErrorKind::Unverified, cause);
        let checkpoint = Checkpoint::parse(&preface.checkpoint)
            .map_err(|reason| wrong(format!("in its checkpoint, {reason}")))?;
        let (had, has) = (mirror.state().map_or(0, State::size), checkpoint.size());
        let other = |state: &State| {
            let did = &state.identity().did;
            (*did != preface.did).then(|| wrong(format!("it is another computer than {did}")))
        };
        mirror.state().and_then(other).map_or(Ok(()), Err)?;
        if has < had {
            return Err(wrong(format!("it has {has} entries, and had {had}")));
        }
        let is_known = |state: &State| (state.size(), state.head()) == (known.size, known.head);
        let mut has_known = known.size < had.max(1) || mirror.state().is_some_and(is_known);
        for _ in had..has {
            let line = line(link, &mut lines, MAX_LINE)?;
            mirror
                .push(&line.ok_or_else(|| wrong("it lacks entries that it has signed".into()))?)?;
            has_known |= mirror.state().is_some_and(is_known);
        }
        let state = mirror.state().ok_or_else(|| wrong("it is empty".into()))?;
        other(state).map_or(Ok(()), Err)?;
        let owner = &state.identity().owner;
        if self.owner_did()?.is_some_and(|own| own != *owner) {
            return Err(wrong(format!("it belongs to {owner}, who is not this home's owner")));
        }
        // A host that has given a computer up keeps what it had, and can add nothing.
        let has_left = state.is_sealed() && has < known.size;
        if !has_known && !has_left && !known.is_superseded_by(state) {
            let size = known.size;
            return Err(wrong(format!("it lacks the {size} entries that this home has seen")));
        }
        mirror.commit(&checkpoint)
    }
}

impl Computer {
    /// Fetches what was sent and read on its mounts with `--keep`, if it is on a server.
    pub fn fetch_kept(&self) -> Result<()> {
        let Some(link) = self.home().link() else { return Ok(()) };
        let mut all: BTreeSet<Digest> = link.get(&format!("{}/payloads", route(self.name())))?;
        let mut named = Vec::new();
        History::open(self.store())?.each_line(|line| {
            let entry = Entry::parse(line).map_err(Error::failed)?;
            named.extend(entry.payloads().filter(|hash| all.remove(hash)));
            Ok(())
        })?;
        named
            .into_iter()
            .try_for_each(|hash| self.fetch_payload(link, hash, self.store().kept(hash)))
    }

    /// Fetches the requests that wait for its owner, if it is on a server.
    pub fn fetch_asked(&self, state: &State) -> Result<()> {
        let Some(link) = self.home().link() else { return Ok(()) };
        let waiting = state.questions(state.clock(ambient::now())).filter(|it| !it.approved);
        waiting
            .filter_map(|question| question.entry.content)
            .try_for_each(|hash| self.fetch_payload(link, hash, self.store().asked(hash)))
    }

    /// Brings it up to date, if it is on a server.
    pub fn refresh(&self) -> Result<()> {
        self.home().link().map_or(Ok(()), |_| self.home().computer(self.name()).map(drop))
    }

    /// What the server says of it besides its log.
    pub(crate) fn preface(&self, link: &Link) -> Result<Preface> {
        let reply = link.ask("GET", &format!("{}/mirror", route(self.name())), &())?;
        preface(link, &mut BufReader::new(reply.accepted()?))
    }

    fn fetch_payload(&self, link: &Link, hash: Digest, path: PathBuf) -> Result<()> {
        if path.exists() {
            return Ok(());
        }
        let bytes = link.ask("GET", &format!("{}/payloads/{hash}", route(self.name())), &())?;
        let bytes = bytes.bytes()?;
        if Digest::of(&bytes) != hash {
            let cause = format!("{link} gives other bytes than the log's for {hash}");
            return Err(Error::new(ErrorKind::Unverified, cause));
        }
        path.parent().map_or(Ok(()), files::make_folder)?;
        files::write(&path, &bytes)
    }
}

fn preface(link: &Link, lines: &mut BufReader<Reply>) -> Result<Preface> {
    serde_json::from_slice(&line(link, lines, MAX_PREFACE)?.unwrap_or_default())
        .map_err(|_| not_arc(&link.authority(), "what arc cannot read"))
}

/// The next line, unless it is cut off or too long.
fn line(link: &Link, lines: &mut BufReader<Reply>, most: usize) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    lines.take(most as u64 + 1).read_until(b'\n', &mut line).cannot("read the answer of", link)?;
    Ok((line.pop() == Some(b'\n')).then_some(line))
}
