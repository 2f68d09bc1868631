//! Which sessions may be awake: a limit, a queue before it, and who gives way to whom.
//!
//! A seat is taken before a sandbox starts, and freed only by a later report that it is down. So
//! whatever is awake is counted, also if this server did not start it.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

/// A session gives way to any of a higher rank.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// It is a pool's.
    #[default]
    Spare,
    /// Its agent only waits for a message.
    Idle,
    /// It has work, at its computer's priority.
    Working(i32),
}

/// A computer's folder, and one of its sessions.
type Key = (PathBuf, String);

#[derive(Clone)]
pub(super) struct Room(Arc<Mutex<Seats>>);

/// A claim on a session's seat, or on its place in the queue.
pub(super) struct Ticket {
    room: Room,
    key: Key,
    seated: watch::Receiver<bool>,
}

/// A moment in the room's own order of events.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

struct Seats {
    limit: Option<usize>,
    /// Until what was awake already has been counted, a limited room seats nobody.
    is_open: bool,
    all: HashMap<Key, Seat>,
    clock: Tick,
    /// How many seats have been taken.
    wakes: u64,
    /// Takes the folder of each computer for which something has changed.
    stir: mpsc::UnboundedSender<PathBuf>,
}

#[derive(Default)]
struct Seat {
    rank: Rank,
    /// While this is false, the session is in the queue.
    seated: watch::Sender<bool>,
    tickets: usize,
    arrived: Tick,
    /// When its last ticket was given back.
    used: Tick,
    demand: Demand,
}

/// Whether a seat is wanted for another.
#[derive(Clone, Copy, Default, PartialEq)]
enum Demand {
    #[default]
    None,
    Asked,
    /// Its keeper has refused, so others are asked meanwhile.
    Refused,
}

impl Room {
    pub(super) fn new(limit: Option<usize>, stir: mpsc::UnboundedSender<PathBuf>) -> Self {
        let (all, clock, wakes) = Default::default();
        Self(Arc::new(Mutex::new(Seats { limit, is_open: false, all, clock, wakes, stir })))
    }

    pub(super) fn open(&self) {
        self.change(|seats| seats.is_open = true);
    }

    /// Seats a session or queues it, unless `bound` others wait that are of its rank or above.
    pub(super) fn take(
        &self,
        computer: &Path,
        session: &str,
        rank: Rank,
        bound: usize,
    ) -> Option<Ticket> {
        let key = (computer.to_owned(), session.to_owned());
        let seated = self.change(|seats| {
            let (now, is_new) = (seats.tick(), !seats.all.contains_key(&key));
            if is_new && seats.is_full(rank, bound) {
                return None;
            }
            let seat = seats.all.entry(key.clone());
            let seat = seat.or_insert_with(|| Seat { arrived: now, ..Seat::default() });
            (seat.rank, seat.tickets) = (rank, seat.tickets + 1);
            if is_new && seats.limit.is_none() {
                seats.wakes += seat.sit();
            }
            Some(seat.seated.subscribe())
        })?;
        Some(Ticket { room: self.clone(), key, seated })
    }

    pub(super) fn now(&self) -> Tick {
        self.0.lock().tick()
    }

    /// Frees the seats of a computer's sessions that have not been up since `since`.
    pub(super) fn vacate(&self, computer: &Path, since: Tick, up: &[(String, Rank)]) {
        self.change(|seats| seats.remove(computer, since, up, Seat::is_seated));
    }

    /// Says which sessions of a computer were up at some time after `since`. Any other that has no
    /// ticket loses its seat, or its place in the queue.
    pub(super) fn report(&self, computer: &Path, since: Tick, up: &[(String, Rank)]) {
        self.change(|seats| {
            seats.remove(computer, since, up, |_| true);
            for (session, rank) in up {
                let seat = seats.all.entry((computer.into(), session.clone()));
                let seat = seat.or_insert_with(|| Seat { used: since, ..Seat::default() });
                seat.rank = *rank;
                seats.wakes += seat.sit();
            }
        });
    }

    /// The sessions of a computer that should give way.
    pub(super) fn wanted(&self, computer: &Path) -> Vec<(String, Rank)> {
        let seats = self.0.lock();
        let wanted = seats.all.iter().filter(|(_, seat)| seat.demand == Demand::Asked);
        let own = wanted.filter(|(key, _)| key.0 == computer);
        own.map(|(key, seat)| (key.1.clone(), seat.rank)).collect()
    }

    /// Says whether a session should be passed over when a seat is wanted.
    pub(super) fn excuse(&self, computer: &Path, session: &str, is_excused: bool) {
        self.change(|seats| {
            if let Some(seat) = seats.all.get_mut(&(computer.into(), session.into())) {
                seat.demand = if is_excused { Demand::Refused } else { Demand::None };
            }
        });
    }

    /// How many sessions have a seat, wait for one, and have ever been given one.
    pub(super) fn count(&self) -> [u64; 3] {
        let seats = self.0.lock();
        [seats.seated().count() as u64, seats.queued(Rank::Idle) as u64, seats.wakes]
    }

    fn change<T>(&self, change: impl FnOnce(&mut Seats) -> T) -> T {
        let mut seats = self.0.lock();
        let outcome = change(&mut seats);
        seats.settle();
        outcome
    }
}

impl Ticket {
    pub(super) fn session(&self) -> &str {
        &self.key.1
    }

    pub(super) fn is_seated(&self) -> bool {
        *self.seated.borrow()
    }

    pub(super) async fn seated(&mut self) {
        // A seat outlives its tickets.
        let _ = self.seated.wait_for(|seated| *seated).await;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut seats = self.room.0.lock();
        let now = seats.tick();
        if let Some(seat) = seats.all.get_mut(&self.key) {
            (seat.tickets, seat.used) = (seat.tickets - 1, now);
        }
        let _ = seats.stir.send(self.key.0.clone());
    }
}

impl Seats {
    fn tick(&mut self) -> Tick {
        self.clock.0 += 1;
        self.clock
    }

    /// Removes those of a computer that are down, that nothing has claimed lately, and that `count`.
    fn remove(
        &mut self,
        computer: &Path,
        since: Tick,
        up: &[(String, Rank)],
        counts: fn(&Seat) -> bool,
    ) {
        self.all.retain(|(folder, session), seat| {
            folder != computer
                || !counts(seat)
                || seat.tickets > 0
                || seat.used > since
                || up.iter().any(|(name, _)| name == session)
        });
    }

    fn seated(&self) -> impl Iterator<Item = &Seat> {
        self.all.values().filter(|seat| seat.is_seated())
    }

    fn queued(&self, lowest: Rank) -> usize {
        self.all.values().filter(|seat| !seat.is_seated() && seat.rank >= lowest).count()
    }

    /// A seat that can be had by pre-emption counts as free.
    fn is_full(&self, rank: Rank, bound: usize) -> bool {
        let Some(limit) = self.limit else { return false };
        let firm = self.seated().filter(|seat| seat.rank >= rank || seat.demand == Demand::Refused);
        self.queued(rank) >= bound.saturating_add(limit.saturating_sub(firm.count()))
    }

    /// Fills the free seats from the queue, and asks for one more for each that still waits.
    fn settle(&mut self) {
        let Some(limit) = self.limit.filter(|_| self.is_open) else { return };
        let (mut seated, mut queue): (Vec<_>, Vec<_>) =
            self.all.iter_mut().partition(|(_, seat)| seat.is_seated());
        queue.sort_by_key(|(_, seat)| (Reverse(seat.rank), seat.arrived));
        let (next, left) = queue.split_at(limit.saturating_sub(seated.len()).min(queue.len()));
        for (key, seat) in next {
            self.wakes += seat.sit();
            let _ = self.stir.send(key.0.clone());
        }
        // Of those that can be asked, the lowest goes first, and among equals the longest unused.
        seated.retain(|(_, seat)| match seat.demand {
            Demand::None => seat.tickets == 0,
            demand => demand == Demand::Asked,
        });
        seated.sort_by_key(|(_, seat)| (seat.demand == Demand::None, seat.rank, seat.used));
        let mut waiting = left.iter().map(|(_, seat)| seat.rank).peekable();
        for (key, seat) in seated {
            let is_wanted = waiting.next_if(|rank| *rank > seat.rank).is_some();
            if is_wanted && seat.demand == Demand::None {
                let _ = self.stir.send(key.0.clone());
            }
            seat.demand = if is_wanted { Demand::Asked } else { Demand::None };
        }
    }
}

impl Seat {
    /// Returns 1 if it had been waiting.
    fn sit(&self) -> u64 {
        (!self.seated.send_replace(true)).into()
    }

    fn is_seated(&self) -> bool {
        *self.seated.borrow()
    }
}

#[cfg(test)]
mod tests {
    use super::Rank::Working;
    use super::*;

    fn room(limit: usize) -> Room {
        let room = Room::new(Some(limit), mpsc::unbounded_channel().0);
        room.open();
        room
    }

    fn take(room: &Room, computer: &str, rank: Rank) -> Option<Ticket> {
        room.take(computer.as_ref(), "main", rank, 2)
    }

    fn report(room: &Room, computer: &str, up: Option<Rank>) {
        let up = Vec::from_iter(up.map(|rank| ("main".into(), rank)));
        room.report(computer.as_ref(), room.now(), &up);
    }

    fn is_wanted(room: &Room, computer: &str) -> bool {
        !room.wanted(computer.as_ref()).is_empty()
    }

    #[test]
    fn the_queue_goes_by_rank_and_then_by_arrival_and_is_bounded() {
        let room = room(1);
        report(&room, "up", Some(Working(9)));
        let [first, second] =
            ["first", "second"].map(|name| take(&room, name, Working(0)).unwrap());
        assert!(take(&room, "third", Working(0)).is_none());
        assert!(take(&room, "second", Working(0)).is_some_and(|again| !again.is_seated()));
        let urgent = take(&room, "urgent", Working(1)).unwrap();
        assert_eq!(room.count(), [1, 3, 1]);
        let mut leaving = "up";
        for (name, ticket) in [("urgent", urgent), ("first", first), ("second", second)] {
            assert!(!ticket.is_seated());
            report(&room, leaving, None);
            assert!(ticket.is_seated() && room.count()[0] == 1, "{name}");
            leaving = name;
        }
    }

    #[test]
    fn a_report_from_before_a_start_frees_no_seat() {
        let room = room(1);
        let (starting, next) =
            (take(&room, "a", Working(0)), take(&room, "b", Working(0)).unwrap());
        let since = room.now();
        drop(starting);
        room.report("a".as_ref(), since, &[]);
        assert!(!next.is_seated());
        report(&room, "a", None);
        assert!(next.is_seated());
    }

    #[test]
    fn one_lower_session_is_asked_to_give_way_for_each_that_waits() {
        let room = room(3);
        for (name, rank) in [("equal", Working(5)), ("low", Working(1)), ("spare", Rank::Spare)] {
            report(&room, name, Some(rank));
        }
        let wanted = || ["equal", "low", "spare"].map(|name| is_wanted(&room, name));
        let waiting = take(&room, "a", Working(5));
        assert_eq!(wanted(), [false, false, true]);
        room.excuse("spare".as_ref(), "main", true);
        assert_eq!(wanted(), [false, true, false]);
        room.excuse("low".as_ref(), "main", true);
        assert_eq!(wanted(), [false; 3]);
        room.excuse("low".as_ref(), "main", false);
        assert_eq!(wanted(), [false, true, false]);
        drop(waiting);
        report(&room, "a", None);
        assert_eq!(wanted(), [false; 3]);
    }

    #[test]
    fn nobody_is_seated_before_what_is_awake_has_been_counted() {
        let room = Room::new(Some(1), mpsc::unbounded_channel().0);
        let early = take(&room, "early", Working(0)).unwrap();
        report(&room, "up", Some(Working(0)));
        room.open();
        assert!(!early.is_seated());
    }
}
