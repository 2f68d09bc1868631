//! Counts repeated refusals, so that a loop cannot fill the log with them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use arc_spec::{Action, Did, Entry, WorldPath};

/// How long a count runs before it is written.
const WINDOW: Duration = Duration::from_secs(10);
/// How many different refusals get entries of their own in that time. The rest lose their paths.
const MAX_DISTINCT: usize = 1000;

#[derive(Default)]
pub(super) struct Tally {
    repeats: BTreeMap<Key, Entry>,
    since: Option<Instant>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key(Did, Action, [Option<WorldPath>; 2], [Option<String>; 5]);

impl Tally {
    /// Gives the refusal back if it is the first of its kind, and so to be written now.
    pub(super) fn count(&mut self, mut refusal: Entry) -> Option<Entry> {
        self.since.get_or_insert_with(Instant::now);
        if self.repeats.len() >= MAX_DISTINCT && !self.repeats.contains_key(&Key::of(&refusal)) {
            let net = refusal.net.as_ref().map(|_| Box::default());
            refusal = Entry { path: None, to: None, kind: None, net, ..refusal };
        }
        let mut first = None;
        self.repeats
            .entry(Key::of(&refusal))
            .and_modify(|repeats| *repeats.count.get_or_insert(0) += 1)
            .or_insert_with(|| first.insert(refusal).clone());
        first
    }

    /// One entry for each refusal that was repeated. Counting starts again.
    pub(super) fn drain(&mut self) -> Vec<Entry> {
        std::mem::take(self).repeats.into_values().filter(|entry| entry.count.is_some()).collect()
    }

    pub(super) fn is_due(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= WINDOW)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.repeats.is_empty()
    }
}

impl Key {
    fn of(entry: &Entry) -> Self {
        let Entry { actor, action, path, to, session, run, via, reason, net, .. } = entry;
        let request = &net.as_ref().map(|net| format!("{} {}", net.method, net.url));
        Self(
            actor.clone(),
            *action,
            [path, to].map(Clone::clone),
            [session, run, via, reason, request].map(Clone::clone),
        )
    }
}

#[cfg(test)]
mod tests {
    use arc_spec::{FileKind, Net, Outcome, SecretKey};

    use super::*;

    #[test]
    fn a_flood_of_refusals_is_counted_in_full_and_written_in_part() {
        let actor = SecretKey::from_seed(&[1; 32]).did();
        let refusal = |number: usize| Entry {
            path: Some(format!("/{number}").parse().unwrap()),
            to: Some(format!("/{number}.new").parse().unwrap()),
            kind: Some(FileKind::Folder),
            net: Some(Box::new(Net { url: number.to_string(), ..Net::default() })),
            ..Entry::new(actor.clone(), Action::FileRename, Outcome::Denied)
        };
        let mut tally = Tally::default();
        let names = (0..3 * MAX_DISTINCT).chain([7; 5]);
        let mut written: Vec<Entry> =
            names.filter_map(|number| tally.count(refusal(number))).collect();
        assert_eq!(written.len(), MAX_DISTINCT + 1);
        assert_eq!(written[MAX_DISTINCT].kind, None);

        tally.since = Instant::now().checked_sub(WINDOW);
        assert!(tally.is_due());
        let counts = tally.drain();
        assert_eq!(counts.len(), 2);
        assert!(counts.contains(&Entry { count: Some(5), ..refusal(7) }));
        written.extend(counts);
        let total: u64 = written.iter().map(|entry| entry.count.unwrap_or(1)).sum();
        assert_eq!(total, 3 * MAX_DISTINCT as u64 + 5);
        assert!(tally.is_empty());
    }
}
