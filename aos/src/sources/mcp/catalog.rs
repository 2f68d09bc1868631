//! What a server lists, arranged as files. The server chose every name and every text in it.

use std::collections::BTreeMap;
use std::ops::Bound;

use arc_afs::Path;
use arc_afs::records::{About, Named};
use arc_spec::{Digest, WorldPath, printable};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::sources::tool_file;

/// The most names in one section, folders included, and the most bytes that they may take.
const MAX_ITEMS: usize = 20_000;
const MAX_BYTES: usize = 16 << 20;
/// The most bytes of a description, and of a schema, in a tool's help.
const MAX_HELP: usize = 64 << 10;
const MAX_NAME: usize = 200;
const MAX_DEPTH: usize = 16;
/// What is escaped in a name. What is left means nothing to a shell or a terminal.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// The name, in its folder, of a resource that has others beneath it. No escaped name has an `@`.
const ITSELF: &str = "@self";

/// One of a mount's folders, in the order of their names.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Section {
    Prompts,
    Resources,
    Tools,
}

/// One section's files.
#[derive(Default)]
pub(super) struct Catalog {
    /// By their folders and their names.
    items: BTreeMap<(String, String), Item>,
    bytes: usize,
}

/// Each has the server's own name for it.
pub(super) enum Item {
    Folder,
    /// A tool, or a prompt that takes arguments.
    Program {
        name: String,
        file: Vec<u8>,
    },
    Prompt(String),
    Resource(String),
}

impl Section {
    pub(super) const ALL: [Self; 3] = [Self::Prompts, Self::Resources, Self::Tools];

    /// The one that `path` is, or is in.
    pub(super) fn of(path: &Path) -> Option<Self> {
        let first = path.as_bytes().split(|byte| *byte == b'/').nth(1)?;
        Self::ALL.into_iter().find(|section| section.name().as_bytes() == first)
    }

    /// Its name, here and in the protocol.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Tools => "tools",
        }
    }
}

impl Catalog {
    /// Adds one entry of a server's list, for the mount at `top`. One with no name is left out, and
    /// so is the later of two with the same.
    pub(super) fn add(
        &mut self,
        section: Section,
        entry: &Value,
        top: &WorldPath,
    ) -> Result<(), String> {
        let folder = format!("/{}", section.name());
        let has_arguments = entry["arguments"].as_array().is_some_and(|all| !all.is_empty());
        match (section, entry["name"].as_str(), entry["uri"].as_str()) {
            (Section::Resources, _, Some(uri)) => self.add_resource(folder, uri),
            (Section::Resources, ..) | (_, None, _) => {}
            (Section::Prompts, Some(name), _) if !has_arguments => {
                self.insert((folder, escape(name)), Item::Prompt(name.into()));
            }
            (_, Some(name), _) => {
                let escaped = escape(name);
                if let Ok(path) = format!("{top}{folder}/{escaped}").parse() {
                    let file = tool_file(&path, &help(section, &escaped, entry));
                    self.insert((folder, escaped), Item::Program { name: name.into(), file });
                }
            }
        }
        if self.items.len() > MAX_ITEMS || self.bytes > MAX_BYTES {
            let name = section.name();
            return Err(format!(
                "its {name} take more than {MAX_ITEMS} names or {MAX_BYTES} bytes"
            ));
        }
        Ok(())
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Item> {
        let (folder, name) = str::from_utf8(path.as_bytes()).ok()?.rsplit_once('/')?;
        self.items.get(&(folder.into(), name.into()))
    }

    pub(super) fn page(&self, folder: &Path, after: Option<&[u8]>, limit: usize) -> Vec<Named> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let start = (text(folder.as_bytes()), text(after.unwrap_or_default()));
        let rest = self.items.range((Bound::Excluded(&start), Bound::Unbounded));
        let inside = rest.take_while(|((parent, _), _)| *parent == start.0).take(limit);
        inside.map(|((_, name), item)| (name.clone().into(), item.about())).collect()
    }

    /// `scheme://host/a/b` is at `scheme/host/a/b`, so that a grant can be for a part of them.
    fn add_resource(&mut self, mut folder: String, uri: &str) {
        let (scheme, rest) = uri.split_once(':').unwrap_or(("", uri));
        let parts = [scheme].into_iter().chain(rest.splitn(MAX_DEPTH, '/'));
        let mut names: Vec<String> = parts.filter(|part| !part.is_empty()).map(escape).collect();
        let Some(last) = names.pop() else { return };
        for name in names {
            let place = (folder, name);
            folder = format!("{}/{}", place.0, place.1);
            self.bytes += folder.len();
            if let Some(file @ Item::Resource(_)) = self.items.insert(place, Item::Folder) {
                self.insert((folder.clone(), ITSELF.into()), file);
            }
        }
        let mut place = (folder, last);
        if matches!(self.items.get(&place), Some(Item::Folder)) {
            place = (format!("{}/{}", place.0, place.1), ITSELF.into());
        }
        self.insert(place, Item::Resource(uri.into()));
    }

    fn insert(&mut self, place: (String, String), item: Item) {
        self.bytes += place.0.len();
        self.bytes += match &item {
            Item::Folder => 0,
            Item::Program { name, file } => name.len() + file.len(),
            Item::Prompt(name) | Item::Resource(name) => name.len(),
        };
        self.items.entry(place).or_insert(item);
    }
}

impl Item {
    pub(super) fn about(&self) -> About {
        match self {
            Self::Folder => About::Folder,
            Self::Program { file, .. } => About::program(file.len() as u64),
            Self::Prompt(_) | Self::Resource(_) => {
                About::File { size: None, modified: None, executable: false }
            }
        }
    }
}

/// A file name that no other name has, so that a grant on it stays with one tool.
fn escape(name: &str) -> String {
    let escaped = utf8_percent_encode(name, ESCAPED).to_string();
    let escaped = match escaped.as_bytes() {
        [] => return "%".into(),
        [first @ (b'.' | b'-'), ..] => format!("%{first:02X}{}", &escaped[1..]),
        _ => escaped,
    };
    if escaped.len() <= MAX_NAME {
        return escaped;
    }
    format!("{escaped:.160}+{:.32}", Digest::of(name.as_bytes()).to_string())
}

fn help(section: Section, name: &str, entry: &Value) -> String {
    let shown = |text: &str| {
        let lines = text[..text.floor_char_boundary(MAX_HELP)].lines().map(printable);
        lines.collect::<Vec<_>>().join("\n")
    };
    let (what, shape) = match section {
        Section::Tools => ("Its input schema", &entry["inputSchema"]),
        _ => ("Its arguments, each of which is a string", &entry["arguments"]),
    };
    // Indenting can make a deep schema a hundred times longer.
    let flat = shape.to_string();
    let shape = if flat.len() < MAX_HELP / 16 { format!("{shape:#}") } else { flat };
    let description = entry["description"].as_str().or(entry["title"].as_str()).unwrap_or_default();
    format!(
        "Usage: {name} JSON\n\n{}\n\nIt takes one JSON object, as its argument or on standard input. {what}:\n{}",
        shown(description),
        shown(&shape)
    )
}
