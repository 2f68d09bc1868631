//! Lists a folder page by page, and goes on from a cursor without having kept what came before.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Shelf, Stage};
use crate::Path;
use crate::provider::{Entry, Visitor};
use crate::records::{About, Named};

const PAGE: usize = 1000;
/// A kernel takes a few dozen entries at a time, so the rest of a page is kept for a moment.
const MAX_PAGES: usize = 8;
const PAGE_LIFETIME: Duration = Duration::from_secs(1);
/// How many of the latest cursors are sure to be known. An older one is searched for.
const MAX_MARKS: usize = 32_768;

#[derive(Default)]
pub(super) struct Listings {
    /// The newer and the older generation.
    marks: [HashMap<u64, Mark>; 2],
    pub(super) pages: VecDeque<Arc<Page>>,
}

/// The name that a cursor stands for. Files that are only in memory are listed first.
#[derive(Clone)]
enum Mark {
    Unstored(Vec<u8>),
    Stored(Vec<u8>),
}

pub(super) struct Page {
    folder: Path,
    entries: Vec<Named>,
    fetched: Instant,
}

impl Shelf {
    pub(super) fn list(
        &self,
        folder: &Path,
        after: u64,
        visit: &mut Visitor<'_>,
    ) -> io::Result<()> {
        let mark = if after == 0 { None } else { Some(self.mark(folder, after)?) };
        let mut offer = |mark: Mark, about| {
            let (Mark::Unstored(name) | Mark::Stored(name)) = &mark;
            let Some(path) = folder.child(name) else { return true };
            let (cursor, stat) = (cursor(folder, name), self.describe(&path, about));
            let is_taken = visit(Entry { name, cursor, stat }).is_continue();
            self.0.known.lock().listings.remember(cursor, mark);
            is_taken
        };
        if after == 0 {
            self.await_empties(folder)?;
        }
        let unstored = self.unstored_in(folder);
        let is_due = |name: &&Vec<u8>| match &mark {
            None => true,
            Some(Mark::Unstored(last)) => *name > last,
            Some(Mark::Stored(_)) => false,
        };
        let mut due = unstored.iter().filter(is_due);
        if !due.all(|name| offer(Mark::Unstored(name.clone()), About::file(0))) {
            return Ok(());
        }
        let last = if let Some(Mark::Stored(name)) = mark { Some(name) } else { None };
        self.walk(folder, last, &mut |(name, about)| {
            unstored.contains(name) || offer(Mark::Stored(name.clone()), *about)
        })
    }

    /// An empty file is stored after its `close` has returned. If that ended during a listing, its
    /// name would come twice.
    fn await_empties(&self, folder: &Path) -> io::Result<()> {
        for path in self.unstored_in(folder).iter().filter_map(|name| folder.child(name)) {
            let sheet = self.sheet(&path)?;
            if sheet.state.lock().unstored().is_some_and(|draft| draft.stage == Stage::Emptied) {
                drop(self.turn(&sheet)?);
            }
        }
        Ok(())
    }

    /// Visits what the source has beyond the name `last`, for as long as `visit` says to go on.
    fn walk(
        &self,
        folder: &Path,
        mut last: Option<Vec<u8>>,
        visit: &mut dyn FnMut(&Named) -> bool,
    ) -> io::Result<()> {
        let mut kept = last.as_ref().and_then(|last| self.0.known.lock().listings.at(folder, last));
        loop {
            let (page, start) = match kept.take() {
                Some(kept) => kept,
                None => (self.page(folder, last.clone())?, 0),
            };
            if !page.entries[start..].iter().all(&mut *visit) || page.entries.len() < PAGE {
                return Ok(());
            }
            let end = page.entries.last().map(|(name, _)| name.clone());
            if start == 0 && end == last {
                return Err(self.line().note(folder, io::Error::other("its pages go in a circle")));
            }
            last = end;
        }
    }

    fn page(&self, folder: &Path, after: Option<Vec<u8>>) -> io::Result<Arc<Page>> {
        let era = self.0.known.lock().era;
        let mut entries = self
            .line()
            .ask(folder, move |records, folder| records.page(folder, after.as_deref(), PAGE))?;
        entries.truncate(PAGE);
        let page = Arc::new(Page { folder: folder.clone(), entries, fetched: Instant::now() });
        let mut known = self.0.known.lock();
        if known.era == era {
            known.listings.pages.truncate(MAX_PAGES - 1);
            known.listings.pages.push_front(page.clone());
        }
        Ok(page)
    }

    fn mark(&self, folder: &Path, wanted: u64) -> io::Result<Mark> {
        let known = self.0.known.lock();
        let mut mark = known.listings.marks.iter().find_map(|half| half.get(&wanted)).cloned();
        drop(known);
        if mark.is_none() {
            self.walk(folder, None, &mut |(name, _)| {
                mark = (cursor(folder, name) == wanted).then(|| Mark::Stored(name.clone()));
                mark.is_none()
            })?;
        }
        mark.ok_or_else(|| ErrorKind::StaleNetworkFileHandle.into())
    }

    /// The sorted names of the files in `folder` that the source does not have.
    pub(super) fn unstored_in(&self, folder: &Path) -> Vec<Vec<u8>> {
        let sheets = self.0.sheets.lock();
        let unstored = sheets.iter().filter(|(_, sheet)| sheet.state.lock().unstored().is_some());
        let places = unstored.filter_map(|(path, _)| path.split());
        places.filter(|(above, _)| above == folder).map(|(_, name)| name.to_vec()).collect()
    }
}

impl Listings {
    fn remember(&mut self, cursor: u64, mark: Mark) {
        let [newer, older] = &mut self.marks;
        if newer.len() >= MAX_MARKS {
            *older = std::mem::take(newer);
        }
        newer.insert(cursor, mark);
    }

    /// A recent page that has `name`, and the place after it.
    fn at(&self, folder: &Path, name: &[u8]) -> Option<(Arc<Page>, usize)> {
        let is_usable =
            |page: &&Arc<Page>| page.folder == *folder && page.fetched.elapsed() < PAGE_LIFETIME;
        self.pages.iter().filter(is_usable).find_map(|page| {
            Some((page.clone(), page.entries.iter().position(|(other, _)| other == name)? + 1))
        })
    }
}

/// It comes from the name alone, so it tells nothing of the names that were left out.
fn cursor(folder: &Path, name: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (folder, name).hash(&mut hasher);
    (hasher.finish() >> 3) + 1
}
