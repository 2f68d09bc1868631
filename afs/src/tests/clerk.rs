//! A gate with simple rules, which checks how it is used.

use std::collections::BTreeMap;

use parking_lot::{Mutex, MutexGuard};

use crate::{Change, Gate, Path, Reach, Reading, Refusal, Settlement, Ticket};

/// Every name that starts with `hid` is hidden. Otherwise the longest grant decides.
#[derive(Default)]
pub(super) struct Clerk(Mutex<Books>);

#[derive(Default)]
pub(super) struct Books {
    pub(super) grants: BTreeMap<Path, Reach>,
    pub(super) read_budget: Option<u64>,
    pub(super) write_budget: Option<u64>,
    /// The call, counted from 1, at which the log fails.
    pub(super) failing_call: Option<usize>,
    /// How many calls could have failed.
    pub(super) calls: usize,
    /// One line for each thing recorded.
    pub(super) log: Vec<String>,
    /// The hash last recorded for each path.
    pub(super) contents: BTreeMap<Path, Option<[u8; 32]>>,
    /// The unsettled tickets, with their paths and the bytes agreed to.
    pub(super) open: BTreeMap<u64, (Path, u64)>,
    tickets: u64,
}

impl Clerk {
    pub(super) fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock()
    }
}

impl Books {
    fn grant(&self, path: &Path) -> Option<(&Path, Reach)> {
        let hidden = path.as_bytes().split(|byte| *byte == b'/').any(|n| n.starts_with(b"hid"));
        let (top, reach) = self.grants.iter().rfind(|(top, _)| path.is_within(top))?;
        (!hidden).then_some((top, *reach))
    }

    fn is_failing(&mut self) -> bool {
        self.calls += 1;
        self.failing_call == Some(self.calls)
    }

    fn writable(&self, path: &Path) -> Result<&Path, Refusal> {
        match self.grant(path) {
            Some((top, Reach::Write)) => Ok(top),
            Some((_, Reach::Read)) => Err(Refusal::ReadOnly),
            _ => Err(Refusal::Absent),
        }
    }

    fn affords(&self, ticket: u64, bytes: u64) -> bool {
        let others = self.open.iter().filter(|(other, _)| **other != ticket);
        let reserved: u64 = others.map(|(_, (_, bytes))| bytes).sum();
        self.write_budget.is_none_or(|left| reserved + bytes <= left)
    }

    fn permit(&self, change: &Change<'_>) -> Result<(), Refusal> {
        let top = self.writable(change.path)?;
        if change.to.map(|to| self.writable(to)).transpose()?.is_some_and(|other| other != top) {
            return Err(Refusal::Across);
        }
        if self.affords(0, change.bytes) { Ok(()) } else { Err(Refusal::Budget) }
    }
}

impl Gate for Clerk {
    fn reach(&self, path: &Path, is_folder: bool) -> Reach {
        let books = self.books();
        match books.grant(path) {
            Some((_, reach)) => reach,
            None if is_folder && books.grants.keys().any(|top| top.is_within(path)) => {
                Reach::Passage
            }
            None => Reach::None,
        }
    }

    fn missed(&self, path: &Path, _: bool) {
        self.books().log.push(format!("missed {}", text(path)));
    }

    fn read(&self, reading: &Reading<'_>) -> Result<(), Refusal> {
        let mut books = self.books();
        if books.is_failing() {
            return Err(Refusal::Unrecorded);
        }
        books.grant(reading.path).ok_or(Refusal::Absent)?;
        if let Some(left) = &mut books.read_budget {
            *left = left.checked_sub(reading.bytes).ok_or(Refusal::Budget)?;
        }
        books.log.push(format!("read {} {}", text(reading.path), reading.bytes));
        books.contents.insert(reading.path.clone(), reading.content);
        Ok(())
    }

    fn begin(&self, change: &Change<'_>) -> Result<Ticket, Refusal> {
        let mut books = self.books();
        if books.is_failing() {
            return Err(Refusal::Unrecorded);
        }
        let to = change.to.map(|to| format!(" {}", text(to))).unwrap_or_default();
        let what = format!("{:?} {}{to}", change.act, text(change.path));
        if let Err(refusal) = books.permit(change) {
            books.log.push(format!("refused {what}"));
            return Err(refusal);
        }
        books.log.push(format!("begin {what}"));
        books.tickets += 1;
        let ticket = books.tickets;
        books.open.insert(ticket, (change.path.clone(), change.bytes));
        Ok(Ticket(ticket))
    }

    fn extend(&self, ticket: &Ticket, bytes: u64) -> bool {
        let mut books = self.books();
        let path = books.open[&ticket.0].0.clone();
        let agreed =
            !books.is_failing() && books.writable(&path).is_ok() && books.affords(ticket.0, bytes);
        if agreed {
            books.open.insert(ticket.0, (path, bytes));
        }
        agreed
    }

    fn settle(&self, ticket: Ticket, settlement: Settlement) {
        let mut books = self.books();
        let (path, agreed) = books.open.remove(&ticket.0).expect("a ticket is settled once");
        assert!(settlement.bytes <= agreed, "{settlement:?} costs more than {agreed}");
        if let Some(left) = &mut books.write_budget {
            *left -= settlement.bytes;
        }
        let outcome = if settlement.failure.is_some() { "failed" } else { "done" };
        books.log.push(format!("{outcome} {} {}", text(&path), settlement.bytes));
        books.contents.insert(path, settlement.content);
    }
}

fn text(path: &Path) -> String {
    path.as_bytes().escape_ascii().to_string()
}
