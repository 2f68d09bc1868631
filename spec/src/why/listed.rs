//! The latest of a sandbox's inputs or requests, of which all but a few may be stored apart.

use std::collections::VecDeque;
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most that are given one by one.
const MAX_LISTED: usize = 10_000;
/// Fewer are not worth a page.
const MIN_PAGE: usize = 32;

/// The latest of some things, and how many earlier ones are left out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listed<T> {
    /// Oldest first.
    pub items: VecDeque<T>,
    /// How many came before them.
    pub omitted: u64,
    /// Where the latest of those are stored, if they are. That page is such a list again.
    page: Option<u64>,
}

impl<T: Serialize + DeserializeOwned> Listed<T> {
    pub(super) fn push(&mut self, item: T) {
        if self.items.len() >= MAX_LISTED {
            self.items.pop_front();
            self.omitted += 1;
        }
        self.items.push_back(item);
    }

    /// Moves those that will not change any more to a page, which `store` gives a place.
    pub(super) fn shed(
        &mut self,
        is_final: impl Fn(&T) -> bool,
        store: &mut dyn FnMut(&[u8]) -> io::Result<u64>,
    ) -> io::Result<()> {
        if self.items.iter().filter(|item| is_final(item)).count() >= MIN_PAGE {
            let items: VecDeque<T>;
            (items, self.items) = self.items.drain(..).partition(is_final);
            self.omitted += items.len() as u64;
            self.page =
                Some(store(&serde_json::to_vec(&Self { items, omitted: 0, page: self.page })?)?);
        }
        Ok(())
    }

    /// Takes back from its pages as many as are listed.
    pub(super) fn recall(
        &mut self,
        load: &mut dyn FnMut(u64) -> io::Result<Vec<u8>>,
    ) -> io::Result<()> {
        while let Some(place) = self.page.take().filter(|_| self.items.len() < MAX_LISTED) {
            let Self { items, page, .. } = serde_json::from_slice(&load(place)?)?;
            for item in items.into_iter().rev().take(MAX_LISTED - self.items.len()) {
                self.items.push_front(item);
                self.omitted = self.omitted.saturating_sub(1);
            }
            self.page = page;
        }
        Ok(())
    }
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), omitted: 0, page: None }
    }
}
