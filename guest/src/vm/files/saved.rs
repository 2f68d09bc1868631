//! The tables of a machine that sleeps: its nodes, then the content of each that has no name.
//!
//! The kernel has forgotten all that it does not use, so a file here is open or mapped.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use arc_guest::protocol;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::Server;
use super::tree::{Node, ROOT};
use super::wire;

/// The most bytes in the files that have no name. Holes count, since they are copied.
const MAX_CONTENT: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Record {
    id: u64,
    node: Node,
    /// A regular file's length, and the second in which it last changed.
    stamp: Option<(i64, i64)>,
    /// So many bytes of content follow.
    content: Option<u64>,
}

impl Server {
    pub(super) fn save(&mut self, file: &File) -> io::Result<()> {
        let lengths = self.tree.nameless.values().map(|(file, _)| Ok(file.metadata()?.len()));
        let lengths = lengths.collect::<io::Result<Vec<u64>>>()?;
        if lengths.into_iter().fold(0, u64::saturating_add) > MAX_CONTENT {
            return Err(io::Error::other("programs hold over 1 GiB of deleted files open"));
        }
        let mut out = BufWriter::new(file);
        out.write_all(&protocol::encode(&self.tree.next)?)?;
        for (id, node) in self.tree.nodes.clone() {
            let stamp = self.stamp(id);
            let held = self.tree.nameless.get(&id).map(|(file, _)| &**file);
            let content = held.map(File::metadata).transpose()?.map(|found| found.len());
            out.write_all(&protocol::encode(&Record { id, node, stamp, content })?)?;
            if let Some(mut held) = held {
                held.rewind()?;
                io::copy(&mut held, &mut out)?;
            }
        }
        out.flush()
    }

    /// Refuses if a file that is in use has changed. Arc makes its own anew for each start.
    pub(super) fn load(&mut self, file: &File) -> io::Result<()> {
        let (mut input, mut stamps) = (BufReader::new(file), Vec::new());
        self.tree.next = protocol::read(&mut input)?.ok_or(io::ErrorKind::UnexpectedEof)?;
        while let Some(Record { id, node, stamp, content }) = protocol::read(&mut input)? {
            if let Some(length) = content {
                self.tree.keep_copy(id, input.by_ref().take(length), node.mode)?;
            }
            if let Some(place) = &node.place {
                self.tree.names.insert(place.clone(), id);
                stamps.push((id, stamp));
            }
            self.tree.nodes.insert(id, node);
        }
        for (id, stamp) in stamps {
            let place = self.tree.place(id);
            let now = place.and_then(|(folder, name)| {
                rustix::fs::statat(folder, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW)
            });
            if let (Ok(now), Some(node)) = (now, self.tree.nodes.get_mut(&id)) {
                node.identity = (now.st_dev, now.st_ino);
            }
            if stamp.is_some() && stamp != self.stamp(id) {
                let path = self.path(id);
                if !path.starts_with("/etc/") && !path.starts_with("/run/arc/") {
                    return Err(io::Error::other(format!("{path:?} was in use, and has changed")));
                }
                self.stale.push(wire::stale_node(id, true));
            }
        }
        Ok(())
    }

    fn stamp(&mut self, id: u64) -> Option<(i64, i64)> {
        let stat = self.tree.stat(id).ok()?;
        let is_regular = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
        is_regular.then_some((stat.st_size, stat.st_mtime))
    }

    fn path(&self, id: u64) -> String {
        let place = |id| self.tree.nodes.get(&id).filter(|_| id != ROOT)?.place.as_ref();
        let places = std::iter::successors(place(id), |(parent, _)| place(*parent));
        let prepend =
            |rest, (_, name): &(u64, Vec<u8>)| format!("/{}{rest}", String::from_utf8_lossy(name));
        places.take(self.tree.nodes.len()).fold(String::new(), prepend)
    }
}
