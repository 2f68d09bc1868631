//! The `memory` source: the computer's notes, and a tool that searches them.

mod index;
mod notebook;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use arc_afs::records::{About, Named, Records};
use arc_afs::{Path, Provider, Shelf};
use arc_spec::{Reach, WorldPath};
use async_trait::async_trait;
use serde_json::json;

use self::index::Index;
use self::notebook::Notebook;
pub use self::notebook::copy_notes;
use super::{Opening, Source, tool_file};
use crate::monitor::Door;
use crate::{Error, Result};

pub(super) const GUIDE: &str = "\
### Memory

A `search` program at the top of a mount makes it your memory: notes that last when your disk is reset, and go where you go.
Keep them as files in any folders, one subject to a file, of at most 1 MiB. A note is stored whole when you close it.
`search 'some words'` prints the notes that match best. Search before you start on something that you may have met before.
";

const HELP: &str = "\
Usage: search WORDS

Prints the 20 notes that match best, best first, as one JSON object to a line: {\"path\", \"excerpt\"}.
WORDS is plain text, with no operators. A note matches if its name or text has any of the words, in
any case or English inflection, and ranks higher for more and rarer ones.";

const SEARCH: &[u8] = b"search";

struct Memory {
    files: Arc<Shelf>,
    reader: Arc<Reader>,
    /// Each world has its own, of the notes that it is shown. Not even a rank tells of the others.
    index: Arc<tokio::sync::Mutex<Option<Index>>>,
}

/// The notes as one world has them.
struct Reader {
    notebook: Arc<Notebook>,
    door: Arc<Door>,
    top: WorldPath,
    tool: Vec<u8>,
}

pub(super) fn open(Opening { mount, store, door, .. }: Opening) -> Result<Arc<dyn Source>> {
    let top = mount.path;
    let search = WorldPath::from_bytes(&[&top.to_bytes()[..], b"/", SEARCH].concat());
    let tool = tool_file(&search.map_err(Error::input)?, HELP);
    let reader = Arc::new(Reader { notebook: Notebook::of(&store), door, top, tool });
    let files = Arc::new(Shelf::new(reader.clone()));
    Ok(Arc::new(Memory { files, reader, index: Arc::default() }))
}

#[async_trait]
impl Source for Memory {
    fn files(&self) -> Arc<dyn Provider> {
        self.files.clone()
    }

    async fn call(&self, tool: &Path, input: Vec<u8>) -> Result<Vec<u8>, String> {
        if !is_tool(tool) {
            return Err("it is not a tool".into());
        }
        let query = index::query(&String::from_utf8_lossy(&input))?;
        let (mut index, reader) = (self.index.clone().lock_owned().await, self.reader.clone());
        let found = tokio::task::spawn_blocking(move || reader.search(&mut index, &query)).await;
        let found = found.unwrap_or_else(|error| Err(error.into()));
        found.map(String::into_bytes).map_err(|error| format!("cannot search the notes: {error}"))
    }
}

impl Reader {
    fn search(&self, kept: &mut Option<Index>, query: &str) -> io::Result<String> {
        let mut notes = self.notebook.editions()?;
        notes.retain(|path, _| self.shown(path).is_some());
        // An index that failed half-way is not kept.
        let mut index = kept.take().map_or_else(Index::new, Ok).map_err(io::Error::other)?;
        index.update(&notes, |path| self.notebook.get(path))?;
        let hits = index.search(query).map_err(io::Error::other)?;
        *kept = Some(index);
        let line = |(path, excerpt): (Path, String)| {
            let path = String::from_utf8_lossy(&self.shown(&path)?.to_bytes()).into_owned();
            Some(format!("{}\n", json!({"path": format!("/world{path}"), "excerpt": excerpt})))
        };
        Ok(hits.into_iter().filter_map(line).collect())
    }

    /// Where a note is in the world, if it can be read there.
    fn shown(&self, note: &Path) -> Option<WorldPath> {
        let path = WorldPath::from_bytes(&[&self.top.to_bytes(), note.as_bytes()].concat()).ok()?;
        let reach = self.door.read(|state, subject| state.reach(subject, &path, false));
        (reach >= Reach::Read).then_some(path)
    }

    fn about_tool(&self) -> About {
        About::program(self.tool.len() as u64)
    }
}

impl Records for Reader {
    fn about(&self, path: &Path) -> io::Result<About> {
        if is_tool(path) { Ok(self.about_tool()) } else { self.notebook.about(path) }
    }

    fn get(&self, path: &Path) -> io::Result<Vec<u8>> {
        if is_tool(path) { Ok(self.tool.clone()) } else { self.notebook.get(path) }
    }

    fn page(&self, folder: &Path, after: Option<&[u8]>, limit: usize) -> io::Result<Vec<Named>> {
        let mut page = self.notebook.children(folder)?;
        page.extend(folder.is_root().then(|| (SEARCH.into(), self.about_tool())));
        page.retain(|(name, _)| after < Some(name.as_slice()));
        page.sort_by(|one, other| one.0.cmp(&other.0));
        page.truncate(limit);
        Ok(page)
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.notebook.put(note(path)?, bytes)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        self.notebook.make_folder(note(path)?)
    }

    fn delete(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        self.notebook.delete(note(path)?, is_folder)
    }

    fn rename(&self, from: &Path, to: &Path, _: bool) -> io::Result<()> {
        self.notebook.rename(note(from)?, note(to)?)
    }

    fn can_hold(&self, path: &Path) -> io::Result<()> {
        notebook::check_path(path)
    }

    fn vet(&self, path: &Path, start: &[u8]) -> io::Result<()> {
        self.notebook.check_room(note(path)?, start.len())
    }
}

fn is_tool(path: &Path) -> bool {
    path.as_bytes().strip_prefix(b"/") == Some(SEARCH)
}

fn note(path: &Path) -> io::Result<&Path> {
    let fixed = || io::Error::new(ErrorKind::PermissionDenied, "the tool cannot be changed");
    if is_tool(path) { Err(fixed()) } else { Ok(path) }
}
