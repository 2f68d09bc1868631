//! Looks through a world by names and by text. Each file that it opens is read, recorded and
//! charged like any other.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;

use arc_afs::{Kind, Path, World};
use arc_spec::{Hide, Text};
use serde::{Deserialize, Serialize};

use super::{MAX_BYTES, PAGE, abridge};

const MAX_MATCHES: usize = 200;
/// The most names that one search looks at, and the most bytes that it reads.
const MAX_NAMES: usize = 20_000;
const MAX_READ: u64 = 64 << 20;
/// How many bytes of a line are given, around the match.
const EXCERPT: usize = 300;

/// What to look for. With both a name and a text, a file must have both.
#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    /// A pattern for paths, in gitignore syntax.
    pub name: Option<String>,
    /// What a line holds, in either case of its ASCII letters.
    pub text: Option<String>,
}

/// What a search found.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// Those nearest the top come first.
    pub matches: Vec<Match>,
    /// How many files and folders were too large, or could not be read.
    pub skipped: u64,
    /// Whether it stopped at one of its limits.
    pub truncated: bool,
}

/// A path, or one line of a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Match {
    /// Where it is, as a sandbox would spell that.
    pub path: Text,
    /// The line's number, from 1.
    pub line: Option<usize>,
    /// The line, or the part of it around the text.
    pub text: Option<String>,
}

struct Search<'a> {
    world: &'a World,
    pattern: Option<Hide>,
    text: Option<String>,
    findings: Findings,
    read: u64,
}

impl Query {
    /// Symbolic links beneath `top` are not followed.
    pub(super) fn run(
        self,
        world: &World,
        top: &Path,
        is_wanted: &dyn Fn() -> bool,
    ) -> io::Result<Findings> {
        let pattern = self.name.map(|name| Hide::new(vec![name])).transpose();
        let mut search = Search {
            world,
            pattern: pattern.map_err(|error| io::Error::other(error.to_string()))?,
            text: self.text.map(|text| text.to_ascii_lowercase()),
            findings: Findings::default(),
            read: 0,
        };
        let flow = match world.list_at(top, 0, 0) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => search.look_in(top),
            listed => listed.map(|_| search.descend(top, is_wanted))?,
        };
        Ok(Findings { truncated: flow.is_break(), ..search.findings })
    }
}

impl Search<'_> {
    fn descend(&mut self, top: &Path, is_wanted: &dyn Fn() -> bool) -> ControlFlow<()> {
        let (mut ahead, mut names) = (VecDeque::from([(top.clone(), 0)]), 0);
        while let Some((folder, after)) = ahead.pop_front() {
            let Ok(children) = self.world.list_at(&folder, after, PAGE) else {
                self.findings.skipped += 1;
                continue;
            };
            if let Some(last) = children.get(PAGE - 1) {
                ahead.push_front((folder.clone(), last.cursor));
            }
            for child in children {
                names += 1;
                if names > MAX_NAMES || !is_wanted() {
                    return ControlFlow::Break(());
                }
                let Some(path) = Path::new(&[stem(&folder), b"/", &child.name].concat()) else {
                    continue;
                };
                let beneath = Text::from_bytes(&path.as_bytes()[stem(top).len() + 1..]);
                let is_folder = child.kind == Kind::Folder;
                let fits = self.pattern.iter().all(|glob| glob.hides(beneath.as_str(), is_folder));
                // A search's own reads would be found in the history, and so by the next search.
                if is_folder && path.as_bytes() != b"/.self" {
                    ahead.push_back((path.clone(), 0));
                }
                match (child.kind, &self.text) {
                    _ if !fits => {}
                    (_, None) => self.note(&path, None, None)?,
                    (Kind::File, _) if child.size > MAX_BYTES as u64 => self.findings.skipped += 1,
                    (Kind::File, _) => self.look_in(&path)?,
                    _ => {}
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn look_in(&mut self, file: &Path) -> ControlFlow<()> {
        let Some(wanted) = self.text.clone() else { return self.note(file, None, None) };
        if self.read >= MAX_READ {
            return ControlFlow::Break(());
        }
        let read = self.world.read_at(file, 0, MAX_BYTES);
        let is_whole = read.as_ref().is_ok_and(|(_, size)| *size <= MAX_BYTES as u64);
        let (bytes, size) = read.unwrap_or_default();
        self.findings.skipped += u64::from(!is_whole);
        self.read = self.read.saturating_add(size);
        if bytes.contains(&0) {
            return ControlFlow::Continue(());
        }
        for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
            if let Some(at) = line.to_ascii_lowercase().find(&wanted) {
                let start = line.floor_char_boundary(at.saturating_sub(EXCERPT / 3));
                self.note(file, Some(number), Some(abridge(&line[start..], EXCERPT).into()))?;
            }
        }
        ControlFlow::Continue(())
    }

    fn note(&mut self, path: &Path, line: Option<usize>, text: Option<String>) -> ControlFlow<()> {
        if self.findings.matches.len() == MAX_MATCHES {
            return ControlFlow::Break(());
        }
        let path = Text::from_bytes(&[crate::backend::WORLD.as_bytes(), path.as_bytes()].concat());
        self.findings.matches.push(Match { path, line, text });
        ControlFlow::Continue(())
    }
}

/// The bytes to which a slash and a name can be added.
fn stem(path: &Path) -> &[u8] {
    path.as_bytes().strip_suffix(b"/").unwrap_or(path.as_bytes())
}
