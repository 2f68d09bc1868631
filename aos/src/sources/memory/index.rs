//! Ranks notes by BM25. The index is only in memory, and is made from the notes at first use.

use std::collections::{BTreeMap, HashMap};
use std::io;

use arc_afs::Path;
use rusqlite::Connection;

const MAX_WORDS: usize = 64;
const MAX_QUERY: usize = 4096;
const MAX_HITS: u32 = 20;
/// The most characters in an excerpt, since one word can be a whole note.
const MAX_EXCERPT: usize = 400;

/// A space of no width, which parts words in the index and is taken out of excerpts.
const GAP: char = '\u{200b}';

pub(super) struct Index {
    database: Connection,
    /// The notes that are in it, by their editions, which are the numbers of their rows.
    notes: HashMap<i64, Path>,
}

/// An FTS5 query for any of the words in `text`. Each is quoted, so none is an operator.
pub(super) fn query(text: &str) -> Result<String, String> {
    let words = text.split(|it: char| it.is_whitespace() || it.is_control());
    let quote = |word: &str| format!("\"{}\"", parted(word).replace('"', "\"\""));
    let words: Vec<_> = words.filter(|it| !it.is_empty()).take(MAX_WORDS + 1).map(quote).collect();
    if words.is_empty() || words.len() > MAX_WORDS || text.len() > MAX_QUERY {
        return Err(format!("give 1 to {MAX_WORDS} words to find, in at most {MAX_QUERY} bytes"));
    }
    Ok(words.join(" OR "))
}

/// Chinese and Japanese have no spaces, so each character is a word, and a word is found as a phrase.
fn parted(text: &str) -> String {
    let mut parted = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' => {
                parted.extend([GAP, character, GAP])
            }
            _ => parted.push(character),
        }
    }
    parted
}

impl Index {
    pub(super) fn new() -> rusqlite::Result<Self> {
        let database = Connection::open_in_memory()?;
        database.execute_batch(
            "PRAGMA temp_store = MEMORY; CREATE VIRTUAL TABLE notes \
             USING fts5(name, text, tokenize = 'porter unicode61 remove_diacritics 2')",
        )?;
        Ok(Self { database, notes: HashMap::new() })
    }

    /// Makes it hold these editions and no others.
    pub(super) fn update(
        &mut self,
        wanted: &BTreeMap<Path, i64>,
        read: impl Fn(&Path) -> io::Result<Vec<u8>>,
    ) -> io::Result<()> {
        let changes = self.database.transaction().map_err(io::Error::other)?;
        for (row, _) in self.notes.extract_if(|row, path| wanted.get(path) != Some(row)) {
            changes
                .execute("DELETE FROM notes WHERE rowid = ?", [row])
                .map_err(io::Error::other)?;
        }
        for (path, row) in wanted {
            if self.notes.contains_key(row) {
                continue;
            }
            let bytes = match read(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                bytes => bytes?,
            };
            let [name, text] =
                [path.as_bytes(), &bytes].map(|it| parted(&String::from_utf8_lossy(it)));
            let insert = "INSERT INTO notes (rowid, name, text) VALUES (?, ?, ?)";
            changes.execute(insert, (row, name, text)).map_err(io::Error::other)?;
            self.notes.insert(*row, path.clone());
        }
        changes.commit().map_err(io::Error::other)
    }

    /// The best matches, each with an excerpt. A word in a note's name counts double.
    pub(super) fn search(&self, query: &str) -> rusqlite::Result<Vec<(Path, String)>> {
        let mut best = self.database.prepare(
            "SELECT rowid, snippet(notes, 1, '', '', '…', 24) FROM notes \
             WHERE notes MATCH ? AND rank MATCH 'bm25(2.0, 1.0)' ORDER BY rank LIMIT ?",
        )?;
        let hits = best.query_map((query, MAX_HITS), |row| {
            let excerpt = String::from_utf8_lossy(row.get_ref(1)?.as_bytes().unwrap_or_default());
            let excerpt =
                excerpt.trim().chars().filter(|it| *it != GAP).take(MAX_EXCERPT).collect();
            Ok(self.notes.get(&row.get(0)?).map(|path| (path.clone(), excerpt)))
        })?;
        hits.filter_map(Result::transpose).collect()
    }
}
