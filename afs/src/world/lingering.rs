//! Stands in for the opening and closing that a shortcut's kernel does not tell of: the files that
//! were read or written last count as open.

use std::collections::VecDeque;
use std::sync::Arc;

use super::World;
use super::item::{Item, PINS_FOR_SPEED, PINS_IN_ALL};
use crate::provider::{Access, Object};

/// The least recently used first.
#[derive(Default)]
pub(super) struct Lingering {
    readers: VecDeque<Arc<Item>>,
    writers: VecDeque<Arc<Item>>,
}

impl Lingering {
    fn of(&mut self, access: Access) -> &mut VecDeque<Arc<Item>> {
        if access == Access::Read { &mut self.readers } else { &mut self.writers }
    }

    fn take(&mut self, item: &Item, access: Access) -> Option<Arc<Item>> {
        let all = self.of(access);
        all.remove(all.iter().rposition(|one| std::ptr::eq(&**one, item))?)
    }
}

impl World {
    /// Settles what has been written by now, before the sandbox learns or sends anything more, so
    /// that a file's result comes before what can have had no part in it.
    ///
    /// A file that is then written further is still open, and is left alone from there on.
    pub fn conclude(&self) {
        for (shortcut, item) in self.inconclusive() {
            if let Some(mut turn) = item.change.try_lock() {
                item.usage.lock().is_concluded = true;
                shortcut.finish(&item, &mut turn, None);
            }
        }
    }

    /// Whether there is nothing to [conclude](Self::conclude). This does not block.
    pub fn is_concluded(&self) -> bool {
        self.inconclusive().is_empty()
    }

    /// Counts a file or a folder as open, in a shortcut.
    pub(super) fn linger(&self, item: &Arc<Item>, object: &Arc<dyn Object>, access: Access) {
        let Some(lean) = &self.lean else { return };
        let mut lingering = lean.lingering.lock();
        let is_held = lingering.take(item, access).is_some();
        if is_held || self.hold(item, object, access, PINS_IN_ALL).is_ok() {
            lingering.of(access).push_back(item.clone());
        }
    }

    /// Closes the files that are too many. It is for the time after a reply.
    pub(crate) fn tidy(&self) {
        let Some(lean) = &self.lean else { return };
        for access in [Access::Write, Access::Read] {
            let excess = || {
                let mut lingering = lean.lingering.lock();
                let all = lingering.of(access);
                if all.len() > PINS_FOR_SPEED { all.pop_front() } else { None }
            };
            std::iter::from_fn(excess).for_each(|item| self.close_item(&item, access));
        }
    }

    /// Closes a file, if it lingers.
    pub(super) fn let_go(&self, item: &Arc<Item>) {
        if self.lean.is_some() && item.usage.lock().handles > 0 {
            [Access::Write, Access::Read].into_iter().for_each(|it| self.let_go_for(item, it));
        }
    }

    pub(super) fn let_go_for(&self, item: &Item, access: Access) {
        let taken = self.lean.as_ref().and_then(|lean| lean.lingering.lock().take(item, access));
        taken.into_iter().for_each(|item| self.close_item(&item, access));
    }

    /// Closes the files whose changes are settled. The host cannot execute one until then.
    pub(super) fn let_go_of_settled(&self) {
        for item in self.lingering_writers() {
            if item.change.lock().is_none() {
                self.let_go_for(&item, Access::Write);
            }
        }
    }

    pub(super) fn lingering_writers(&self) -> VecDeque<Arc<Item>> {
        self.lean.as_ref().map(|lean| lean.lingering.lock().writers.clone()).unwrap_or_default()
    }

    fn inconclusive(&self) -> Vec<(Arc<Self>, Arc<Item>)> {
        let main = self.lean.as_ref().and_then(|lean| lean.main.upgrade());
        let mut all = Vec::new();
        for shortcut in main.as_deref().unwrap_or(self).shortcuts() {
            let mut items = shortcut.changing();
            items.retain(|item| !item.usage.lock().is_concluded);
            all.extend(items.into_iter().map(|item| (shortcut.clone(), item)));
        }
        all
    }
}
