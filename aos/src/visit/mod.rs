//! What an agent that lives outside asks of a world, which it sees by no mount.

mod search;

use std::io;
use std::sync::Arc;

use arc_afs::{Child, Kind, Path, World};
use arc_spec::{Did, Entry, Outcome, Text, WorldPath};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use self::search::{Findings, Match, Query};
use crate::worlds::View;

/// The `via` of a visit's entries.
pub(crate) const VIA: &str = "mcp";
/// The most bytes that one task carries, either way.
pub const MAX_BYTES: usize = 1 << 20;
/// The most names in one listing.
const PAGE: usize = 500;

/// One thing to do at a path.
#[derive(Debug, Serialize, Deserialize)]
pub struct Task(pub WorldPath, pub Deed);

/// What is done there.
#[derive(Debug, Serialize, Deserialize)]
pub enum Deed {
    /// Lists a folder, beyond this cursor.
    List(u64),
    /// Reads up to so many bytes, from an offset.
    Read(u64, usize),
    /// Makes or replaces a file.
    Write(ByteBuf),
    /// Adds to the end of a file.
    Append(ByteBuf),
    /// Removes a file or an empty folder.
    Delete,
    /// Looks through a file, or all that is beneath a folder.
    Search(Query),
    /// Calls a tool.
    Call(ByteBuf),
}

/// What a task came to.
#[derive(Debug, Serialize, Deserialize)]
pub enum Yield {
    /// A change was made.
    Done,
    /// Some of a folder's names, and the cursor of the rest if there are more.
    Names(Vec<Name>, Option<u64>),
    /// Some bytes, and the length of the whole that they are from.
    Bytes(ByteBuf, u64),
    /// What a search found.
    Found(Findings),
}

/// One name in a folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Name {
    /// The name.
    pub name: Text,
    /// `file`, `program`, `folder`, `link` or `special`.
    pub kind: String,
    /// A file's length, as far as a listing tells.
    pub size: u64,
}

/// Whether the `agent` of `session`, inside or visiting, may be told of `entry`. Refusals are for
/// the owner alone, and so is what the owner did.
pub fn may_know(entry: &Entry, agent: &Did, session: &str) -> bool {
    entry.actor == *agent
        && entry.outcome != Outcome::Denied
        && entry.via.as_deref().is_none_or(|via| via == VIA)
        && entry.session.as_deref() == Some(session)
}

impl Task {
    /// Does it. Dropping the future interrupts a call or a search. An error is fit for the agent.
    pub(crate) async fn perform(self, view: &View) -> Result<Yield, String> {
        let Self(path, deed) = self;
        if let Deed::Call(input) = deed {
            return call(view, &path, input.into_vec()).await;
        }
        let (world, wanted) = (view.world.clone(), Arc::new(()));
        let path = Path::new(&path.to_bytes()).ok_or("that is not a path")?;
        let asker = Arc::downgrade(&wanted);
        let work = move || on_files(&world, &path, deed, &|| asker.strong_count() > 0);
        let outcome = tokio::task::spawn_blocking(work).await.map_err(|_| "it was interrupted")?;
        outcome.map_err(|error| reason(&error))
    }
}

async fn call(view: &View, tool: &WorldPath, input: Vec<u8>) -> Result<Yield, String> {
    match view.call(tool, input).await {
        Ok(mut answer) => {
            let length = answer.len() as u64;
            answer.truncate(MAX_BYTES);
            Ok(Yield::Bytes(answer.into(), length))
        }
        Err(error) => Err(abridge(&error.told(), MAX_BYTES).into()),
    }
}

fn on_files(
    world: &World,
    path: &Path,
    deed: Deed,
    is_wanted: &dyn Fn() -> bool,
) -> io::Result<Yield> {
    match deed {
        Deed::List(after) => {
            list(world, path, after).map(|(names, next)| Yield::Names(names, next))
        }
        Deed::Read(offset, length) => {
            let (bytes, size) = world.read_at(path, offset, length.min(MAX_BYTES))?;
            Ok(Yield::Bytes(bytes.into(), size))
        }
        Deed::Write(bytes) => world.write_at(path, &bytes, false).map(|()| Yield::Done),
        Deed::Append(bytes) => world.write_at(path, &bytes, true).map(|()| Yield::Done),
        Deed::Delete => world.delete_at(path).map(|()| Yield::Done),
        Deed::Search(query) => query.run(world, path, is_wanted).map(Yield::Found),
        Deed::Call(_) => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// One page of a folder, and the cursor of the next if there is one.
pub(crate) fn list(world: &World, path: &Path, after: u64) -> io::Result<(Vec<Name>, Option<u64>)> {
    let mut children = world.list_at(path, after, PAGE + 1)?;
    let has_more = children.len() > PAGE;
    children.truncate(PAGE);
    let next = children.last().map(|child| child.cursor).filter(|_| has_more);
    children.sort_by(|one, other| one.name.cmp(&other.name));
    Ok((children.iter().map(name).collect(), next))
}

fn name(child: &Child) -> Name {
    let kind = match child.kind {
        Kind::File if child.executable => "program",
        Kind::File => "file",
        Kind::Folder => "folder",
        Kind::Symlink => "link",
        Kind::Special => "special",
    };
    let size = if child.kind == Kind::File { child.size } else { 0 };
    Name { name: Text::from_bytes(&child.name), kind: kind.into(), size }
}

pub(crate) fn reason(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::StaleNetworkFileHandle {
        return "it has changed meanwhile; start again".into();
    }
    let text = error.to_string();
    abridge(text.split(" (os error").next().unwrap_or_default(), MAX_BYTES).into()
}

fn abridge(text: &str, room: usize) -> &str {
    &text[..text.floor_char_boundary(room)]
}
