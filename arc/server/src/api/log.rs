//! The log, as it is stored and as it grows.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use arc_aos::log::Lines;
use arc_aos::{Error, Result, Store};
use arc_owner::reports::{self, Filter};
use arc_owner::words;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use futures_util::stream;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use super::streams::{self, CHUNK};
use super::{Named, items};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::Answer;
use crate::tokens::Scope;
use crate::watcher::Watch;

const MAX_LAST: usize = 10_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Asked {
    /// Only from this RFC 3339 time, or from this long ago, such as `10m`.
    since: Option<String>,
    /// Only at or beneath this path.
    path: Option<String>,
    /// Only these actions or families, such as `file.write,net`.
    action: Option<String>,
    /// Only these outcomes, such as `denied,failed`.
    outcome: Option<String>,
    /// Only this session's.
    session: Option<String>,
    /// Only this run's, by its ID or the start of it.
    run: Option<String>,
    /// Only from this `seq` on.
    from: Option<u64>,
    /// Only before this `seq`.
    before: Option<u64>,
    /// Of those that there are now, only the last so many.
    #[param(minimum = 0, maximum = 10_000)]
    last: Option<usize>,
    /// Goes on as entries are added.
    follow: Option<bool>,
    /// Gives each as `{"entry", "detail"}`, with the words of `arc log`.
    detail: Option<bool>,
}

/// A place in a log, and what is wanted from there on.
struct Reader {
    store: Store,
    lines: Lines,
    /// The `seq` of the next line.
    seq: u64,
    range: Range<u64>,
    filter: Filter,
    detail: bool,
}

/// Read the log
///
/// As `arc log --json`: the stored entries, byte for byte. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/log", params(Named, Asked), responses((status = 200,
    description = "An entry on each line", body = Object, content_type = "application/x-ndjson")))]
pub(super) async fn read(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Query(asked): Query<Asked>,
) -> Answer<Response> {
    let computer = client.computer(Scope::Read, &name)?;
    let Asked { since, path, action, outcome, session, run, from, before, last, follow, detail } =
        asked;
    if last > Some(MAX_LAST) {
        return Err(Error::input(format!("`last` is at most {MAX_LAST}")).into());
    }
    let filter = Filter {
        since: since.as_deref().map(words::since).transpose()?,
        path: path.map(|path| words::world_path(path.as_ref())).transpose()?,
        action: items(action, words::action)?,
        outcome: items(outcome, |word| word.parse().map_err(Error::input))?,
        session,
        run,
    };
    let store = computer.store().clone();
    let watch = (follow == Some(true)).then(|| app.watcher.watch(&store.log())).transpose()?;
    let range = from.unwrap_or(0)..before.unwrap_or(u64::MAX);
    let (file, lines) = (identity(&store), Lines::open(&store, 0)?);
    let mut reader = Reader { store, lines, seq: 0, range, filter, detail: detail == Some(true) };
    let reader = blocking(move || {
        // This closes what a dead keeper left open. A damaged log is shown as far as it goes.
        let _ = computer.history(app.launcher());
        last.map_or(Ok(()), |last| reader.skip_to_last(last)).map(|()| reader)
    });
    let next = move |(mut reader, mut watch): (Reader, Option<Watch>)| async move {
        loop {
            let chunk;
            (chunk, reader) = blocking(move || (reader.chunk(), reader)).await;
            let chunk = chunk?;
            if !chunk.is_empty() {
                return Ok(Some((chunk, (reader, watch))));
            }
            // Another computer may take the name, with a log of its own.
            let may_grow = reader.seq < reader.range.end && identity(&reader.store) == file;
            let Some(watch) = watch.as_mut().filter(|_| may_grow) else { return Ok(None) };
            watch.changed().await;
        }
    };
    Ok(streams::lines(stream::try_unfold((reader.await?, watch), next)))
}

impl Reader {
    /// The next entries that are wanted, or none at the end.
    fn chunk(&mut self) -> Result<Vec<u8>> {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK && self.seq < self.range.end {
            let Some(line) = self.lines.next_line()? else { break };
            self.seq += 1;
            if self.seq <= self.range.start || !self.filter.admits(line)? {
                continue;
            }
            if self.detail {
                let entry = reports::parse(line)?;
                let detail = reports::detail(&entry);
                chunk.extend(streams::line(&json!({"entry": entry, "detail": detail}))?);
            } else {
                chunk.extend(line.iter().chain(b"\n"));
            }
        }
        Ok(chunk)
    }

    fn skip_to_last(&mut self, most: usize) -> Result<()> {
        let mut places = VecDeque::new();
        while self.seq < self.range.end {
            let offset = self.lines.offset();
            let Some(line) = self.lines.next_line()? else { break };
            if self.seq >= self.range.start && self.filter.admits(line)? {
                places.push_back((self.seq, offset));
            }
            if places.len() > most {
                places.pop_front();
            }
            self.seq += 1;
        }
        if let Some(&(seq, offset)) = places.front() {
            (self.seq, self.lines) = (seq, Lines::open(&self.store, offset)?);
        }
        Ok(())
    }
}

fn identity(store: &Store) -> Option<u64> {
    store.log().metadata().ok().map(|file| file.ino())
}
