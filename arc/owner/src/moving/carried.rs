//! Folders, files and volumes that travel in a bundle, and live in the home of the host they reach.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use arc_aos::{Error, Result, Shown, Store, Volume, files};
use arc_exports::bundle::{self, Part, Size, Writer};
use arc_spec::{Held, Mount, SourceKind, Standing, State, Text, WorldPath};
use rustix::fs::Stat;

use super::MOUNTS;
use super::draft::{Draft, malformed};
use crate::source::host_path;
use crate::{Home, Source};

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
) -> Result<Vec<(WorldPath, Source)>> {
    let folder = Store::carried(home.path()).join(draft.id());
    let (mut moves, mut received) = (Vec::new(), Vec::<(WorldPath, Source)>::new());
    for (part, id) in parts.iter().filter_map(|it| Some((it, it.name.strip_prefix(MOUNTS)?))) {
        let mount = state.mount(id).map(|mounted| &mounted.mount).filter(|it| it.run.is_none());
        let mount = mount.ok_or_else(|| malformed(&part.name))?;
        if home.tether().is_some() {
            return Err(not_on_a_fleet());
        }
        let (source, to, fits): (_, _, fn(&Metadata) -> bool) = match mount.kind() {
            SourceKind::Host => {
                let to = folder.join(host_path(&mount.path.to_bytes()[1..]));
                (Source::Host(to.clone()), to, |found| found.is_dir() || found.is_file())
            }
            SourceKind::Volume => {
                let is_free = |source: &Source| received.iter().all(|(_, taken)| taken != source);
                let (source, volume) = new_volume(mount, draft, is_free)?;
                (source, volume.folder(home.path()), Metadata::is_dir)
            }
            _ => return Err(malformed(&part.name)),
        };
        moves.push((&part.name, fits, to));
        received.push((mount.path.clone(), source));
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
    moves.iter().try_for_each(|(part, fits, to)| draft.take_part(part, *fits, to))?;
    Ok(received)
}

/// A name for a volume that came along. It ends with the draft's ID, so a bundle can neither replace
/// a volume nor plant one that another computer will mount.
fn new_volume(
    mount: &Mount,
    draft: &Draft,
    is_free: impl Fn(&Source) -> bool,
) -> Result<(Source, Volume)> {
    let (old, mut number) = (Volume::of(mount.source.as_str())?, 1);
    loop {
        let twin = if number == 1 { String::new() } else { format!("-{number}") };
        let volume = Volume::of(&format!("{:.40}{twin}-{}", old.name(), draft.id()))?;
        let source = Source::Service(Text::from_bytes(volume.to_string().as_bytes()));
        if is_free(&source) {
            return Ok((source, volume));
        }
        number += 1;
    }
}

pub(super) fn file_id(found: io::Result<Metadata>) -> Option<FileId> {
    found.ok().map(|found| [found.dev(), found.ino()])
}

pub(super) fn not_on_a_fleet() -> Error {
    Error::input("the files of its mounts would be on one node of the fleet alone")
        .fix("leave --with-mounts out, and keep them on its disk or in a bucket")
}
