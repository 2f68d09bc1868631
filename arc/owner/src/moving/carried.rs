//! Mounted folders and files that travel in a bundle, and live in the home of the host they reach.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arc_aos::{Result, Shown, Store, files};
use arc_exports::bundle::{self, Part, Size, Writer};
use arc_spec::{Held, Mount, Standing, State, WorldPath};
use rustix::fs::Stat;

use super::MOUNTS;
use super::draft::{Draft, malformed};
use crate::Home;
use crate::source::host_path;

/// A device and an inode.
pub(super) type FileId = [u64; 2];

/// A mount to pack.
pub(super) struct Carried<'a> {
    pub mount: &'a Mount,
    shown: Shown<'a>,
    /// What is being written, which may well be in a mounted folder.
    output: Option<FileId>,
}

impl<'a> Carried<'a> {
    /// The mounts of which a live grant shows something.
    pub(super) fn all(home: &Home, state: &'a State, output: Option<FileId>) -> Result<Vec<Self>> {
        // A revocation that waits for a moved computer is in no log yet, and must count.
        let revoked = home.known(&state.identity().did)?.revoked;
        let is_doomed = |held: &&Held| {
            revoked.contains(&held.id().to_string())
                && state.standing(held, state.clock(Default::default())) != Standing::Revoked
        };
        let doomed: Vec<_> = state.grants().into_iter().filter(is_doomed).collect();
        let mut all = Vec::new();
        for mounted in state.mounts() {
            if doomed.iter().all(|held| held.terms().mount != mounted.mount.id) {
                let shown = Shown::of(state, mounted, home.path())?;
                all.extend(shown.map(|shown| Self { mount: &mounted.mount, shown, output }));
            }
        }
        Ok(all)
    }

    pub(super) fn measure(&self) -> arc_exports::Result<Size> {
        bundle::measure_chosen(self.shown.source(), &|path, stat| self.takes(path, stat))
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> arc_exports::Result<()> {
        let part = Part { name: format!("{MOUNTS}{}", self.mount.id), version: 1, required: true };
        writer.chosen(part, self.shown.source(), &|path, stat| self.takes(path, stat))
    }

    fn takes(&self, path: &Path, stat: &Stat) -> io::Result<bool> {
        let file = [stat.st_dev, stat.st_ino];
        Ok(Some(file) != self.output && self.shown.has(path, file)?)
    }
}

/// Moves the mounts among `parts` out of `draft`, and says where each is now.
pub(super) fn receive(
    home: &Home,
    draft: &Draft,
    parts: &[Part],
    state: &State,
) -> Result<Vec<(WorldPath, PathBuf)>> {
    let folder = Store::carried(home.path()).join(draft.id());
    let mut moves = Vec::new();
    for (part, id) in parts.iter().filter_map(|it| Some((it, it.name.strip_prefix(MOUNTS)?))) {
        let mount = state.mount(id).map(|mounted| &mounted.mount);
        let mount =
            mount.filter(|mount| mount.run.is_none() && mount.kind() == arc_spec::SourceKind::Host);
        let path = &mount.ok_or_else(|| malformed(&part.name))?.path;
        moves.push((&part.name, path.clone(), folder.join(host_path(&path.to_bytes()[1..]))));
    }
    if moves.is_empty() {
        return Ok(Vec::new());
    }
    draft.claim_carried()?;
    home.note_remains(&state.identity().did, |noted| _ = noted.mounts.insert(draft.id().into()))?;
    // The links in there are a stranger's.
    home.expose(&folder)?;
    // All the folders first, so that none is made through a link that a part brought.
    moves.iter().filter_map(|(.., to)| to.parent()).try_for_each(files::make_folder)?;
    let put = |(part, path, to): (&String, _, PathBuf)| {
        draft.take_part(part, |found| found.is_dir() || found.is_file(), &to).map(|()| (path, to))
    };
    moves.into_iter().map(put).collect()
}

pub(super) fn file_id(found: io::Result<Metadata>) -> Option<FileId> {
    found.ok().map(|found| [found.dev(), found.ino()])
}
