//! The world by paths, for a caller that has no kernel. It does what a kernel would ask for.

use std::io::{self, ErrorKind};
use std::ops::ControlFlow;

use super::{Attributes, MAX_TRANSFER, Node, NodeId, Opening, World};
use crate::error::{Error, Result};
use crate::provider::{Access, Edit, Form, New, Stat};
use crate::{Kind, Path, Refusal};

/// How many symbolic links one path may lead through.
const MAX_LINKS: usize = 16;
/// Where a sandbox has the world, and so where an absolute link must lead.
const TOP: &[u8] = b"/world/";

/// One name in a folder.
#[derive(Debug, Clone)]
pub struct Child {
    /// The name.
    pub name: Vec<u8>,
    /// What has it.
    pub kind: Kind,
    /// Its length, as far as a listing tells.
    pub size: u64,
    /// Whether it is a program.
    pub executable: bool,
    /// Where the listing goes on after it.
    pub cursor: u64,
}

/// The nodes from the root to where a walk has come. It gives their references back.
struct Walk<'a> {
    world: &'a World,
    held: Vec<Attributes>,
}

impl World {
    /// Up to `limit` of a folder's entries, from the first beyond the cursor `after`, or 0.
    pub fn list_at(&self, path: &Path, after: u64, limit: usize) -> io::Result<Vec<Child>> {
        let (walk, mut children) = (self.walk(path)?, Vec::new());
        self.list(walk.here(), after, &mut |entry| {
            if children.len() == limit {
                return ControlFlow::Break(());
            }
            if !matches!(entry.name, b"." | b"..") {
                let Attributes { node, stat: Stat { form, size, mode, .. }, .. } = entry.attributes;
                children.push(Child {
                    name: entry.name.into(),
                    kind: form.kind(),
                    size,
                    executable: form == Form::File && mode & 0o111 != 0,
                    cursor: entry.cursor,
                });
                if entry.is_remembered {
                    self.forget(node, 1);
                }
            }
            ControlFlow::Continue(())
        })?;
        Ok(children)
    }

    /// Up to `length` bytes of a file from `offset`, and the length of the whole.
    pub fn read_at(&self, path: &Path, offset: u64, length: usize) -> io::Result<(Vec<u8>, u64)> {
        let mut walk = self.walk(path)?;
        if let Some(stand_in) = self.stand_in(walk.here()).filter(|_| walk.file().is_err()) {
            walk.held.push(self.lookup(stand_in.parent, &stand_in.file)?);
        }
        let (file, mut bytes) = (walk.file()?, Vec::new());
        self.open(file, Opening::Read)?;
        let mut read = || {
            while bytes.len() < length {
                let step =
                    u32::try_from(length - bytes.len()).unwrap_or(u32::MAX).min(MAX_TRANSFER);
                let piece = self.read(
                    file,
                    offset.saturating_add(bytes.len() as u64),
                    step,
                    <[u8]>::to_vec,
                )?;
                bytes.extend_from_slice(&piece);
                if piece.len() < step as usize {
                    break;
                }
            }
            self.stat(file)
        };
        let read = read();
        self.release(file, Access::Read);
        Ok((bytes, read?.stat.size))
    }

    /// Makes or replaces a file, or adds to its end, durably. Missing folders are made.
    pub fn write_at(&self, path: &Path, bytes: &[u8], append: bool) -> io::Result<()> {
        let (folder, name) = path.split().ok_or(Error::Fixed)?;
        let mut walk = Walk { world: self, held: Vec::new() };
        for name in names(folder.as_bytes()) {
            if !walk.follow_if_there(name)? {
                walk.held.push(self.make((walk.here(), name), New::Folder(0o755))?);
            }
        }
        if walk.follow_if_there(name)? {
            // A record is emptied only in its draft, and then need not be fetched.
            let is_record = matches!(self.node(walk.here())?, Node::Item(item) if item.is_record());
            let opening = if is_record && !append { Opening::Overwrite } else { Opening::Write };
            self.open(walk.file()?, opening)?;
        } else {
            walk.held.push(self.create((walk.here(), name), 0o644)?);
        }
        // The file is cut to length last, so one whose new bytes are refused keeps its old ones.
        let (file, replace) =
            (walk.here(), [Edit::Write(0, bytes), Edit::Resize(bytes.len() as u64)]);
        let edits: &[Edit<'_>] = if append { &[Edit::Append(bytes)] } else { &replace };
        let written = edits.iter().try_for_each(|edit| self.edit(file, *edit));
        let written = written.and_then(|()| self.sync(file, false));
        self.release(file, Access::Write);
        Ok(written?)
    }

    /// Removes a file, a symbolic link or an empty folder.
    pub fn delete_at(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = path.split().ok_or(Error::Fixed)?;
        let mut walk = self.walk(&folder)?;
        let (folder, form) = (walk.here(), walk.step(name)?);
        Ok(self.remove((folder, name), form == Form::Folder)?)
    }

    fn walk(&self, path: &Path) -> Result<Walk<'_>> {
        let mut walk = Walk { world: self, held: Vec::new() };
        names(path.as_bytes()).try_for_each(|name| walk.follow(name))?;
        Ok(walk)
    }
}

impl Walk<'_> {
    fn here(&self) -> NodeId {
        self.held.last().map_or(NodeId::ROOT, |found| found.node)
    }

    fn file(&self) -> io::Result<NodeId> {
        match self.held.last().map_or(Form::Folder, |found| found.stat.form) {
            Form::File => Ok(self.here()),
            Form::Folder => Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder")),
            _ => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")),
        }
    }

    fn step(&mut self, name: &[u8]) -> Result<Form> {
        let found = self.world.lookup(self.here(), name)?;
        self.held.push(found);
        Ok(found.stat.form)
    }

    /// Takes a step, and then those that a link there asks for.
    fn follow(&mut self, name: &[u8]) -> Result<()> {
        let (mut ahead, mut links) = (vec![name.to_vec()], 0);
        while let Some(name) = ahead.pop() {
            if name == b".." {
                self.back_to(self.held.len().checked_sub(1).ok_or(Error::LeadsOut)?);
            } else if self.step(&name)? == Form::Symlink {
                links += 1;
                if links > MAX_LINKS {
                    return Err(io::Error::other("too many symbolic links").into());
                }
                let target = self.world.read_link(self.here())?.target;
                let (rest, depth) = match target.strip_prefix(TOP) {
                    Some(rest) => (rest, 0),
                    None if target.starts_with(b"/") => return Err(Error::LeadsOut),
                    None => (&target[..], self.held.len() - 1),
                };
                self.back_to(depth);
                ahead.extend(names(rest).rev().map(Vec::from));
            }
        }
        Ok(())
    }

    /// Stays where it is if nothing has the name. A link that leads to nothing is an error.
    fn follow_if_there(&mut self, name: &[u8]) -> Result<bool> {
        match self.step(name) {
            Err(error) if error.is_absent() => Ok(false),
            Ok(Form::Symlink) => {
                self.back_to(self.held.len() - 1);
                self.follow(name).map(|()| true)
            }
            found => found.map(|_| true),
        }
    }

    fn back_to(&mut self, depth: usize) {
        self.held.drain(depth..).for_each(|found| self.world.forget(found.node, 1));
    }
}

impl Drop for Walk<'_> {
    fn drop(&mut self) {
        self.back_to(0);
    }
}

impl Error {
    fn is_absent(&self) -> bool {
        match self {
            Self::Provider(error) => error.kind() == ErrorKind::NotFound,
            other => matches!(other, Self::Refused(Refusal::Absent)),
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            // What is hidden must read as what is missing does.
            _ if error.is_absent() => {
                Self::new(ErrorKind::NotFound, "it does not exist, or it was not granted")
            }
            Error::Provider(error) => error,
            Error::NotFolder => Self::new(ErrorKind::NotADirectory, error.to_string()),
            other => Self::other(other.to_string()),
        }
    }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}
