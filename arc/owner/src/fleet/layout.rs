//! Which files of a computer's folder go to the store, and how. All others are rebuilt or are one
//! node's own.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use arc_aos::Store;
use arc_spec::MAX_LINE;

/// Small files that go with the trees, since they name what is in them or change every second.
pub(super) const LATE_PAPERS: [&str; 3] = ["checkpoint", "snapshots.json", "summary"];
const TREES: [&str; 6] = ["kept", "memory/notes", "staged", "store", "undo", "vaults"];

/// The small files, each folder listed only when its turn comes.
///
/// What is written later is read earlier: a timer's firing before its message, and a message before
/// it has moved to the finished ones. So no effect is stored without its cause. The log comes last.
pub(super) fn papers(folder: &Path) -> impl Iterator<Item = io::Result<String>> {
    type Wanted = fn(&str) -> bool;
    let of_session = |session: String| -> [(String, Wanted); 3] {
        [
            (format!("{session}/"), |name| name.ends_with(".json")),
            (format!("{session}/mail/open/"), |_| true),
            (format!("{session}/mail/done/"), |_| true),
        ]
    };
    let own: [(&str, Wanted); 3] = [
        ("", |name| {
            name.ends_with(".json") || ["checkpoint", "copy", "foreign", "summary"].contains(&name)
        }),
        ("secrets/", |name| name.ends_with(".age")),
        ("asked/", |name| !name.contains('.')),
    ];
    let own = own.into_iter().flat_map(move |(at, wanted)| within(folder, at, wanted));
    let sessions = std::iter::once(()).flat_map(move |()| within(folder, "sessions/", |_| true));
    own.chain(sessions.flat_map(move |session| {
        let (places, failure) = match session {
            Ok(session) => (Some(of_session(session)), None),
            Err(error) => (None, Some(Err(error))),
        };
        let places = places.into_iter().flatten();
        places.flat_map(move |(at, wanted)| within(folder, &at, wanted)).chain(failure)
    }))
}

/// The trees that are there, each with the session whose disk it is.
pub(super) fn trees(store: &Store) -> Vec<(String, Option<String>)> {
    let of_session = |session: String| {
        let at = |name| format!("sessions/{session}/{name}");
        [(at("memory"), None), (at("disk"), Some(session.clone()))]
    };
    let all = TREES.iter().map(|name| ((*name).to_owned(), None));
    let all = all.chain(store.sessions().into_iter().flat_map(of_session));
    all.filter(|(name, _)| store.folder().join(name).is_dir()).collect()
}

/// Where the last whole line of a log ends.
pub(super) fn log_end(path: &Path) -> io::Result<u64> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    for most in [1, MAX_LINE + 1] {
        let start = length.saturating_sub(most as u64);
        let mut last = vec![0; most];
        let read = file.read_at(&mut last, start)?;
        if let Some(place) = last[..read].iter().rposition(|byte| *byte == b'\n') {
            return Ok(start + place as u64 + 1);
        }
    }
    Err(io::Error::other("it has no whole line"))
}

/// The paths of what is `wanted` in the folder `at`, which ends with a slash and need not exist.
pub(super) fn within(top: &Path, at: &str, wanted: fn(&str) -> bool) -> Vec<io::Result<String>> {
    match fs::read_dir(top.join(at)).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => vec![Err(error)],
        Ok(entries) => {
            let names = entries.into_iter().filter_map(|it| it.file_name().into_string().ok());
            names.filter(|name| wanted(name)).map(|name| Ok(format!("{at}{name}"))).collect()
        }
    }
}
