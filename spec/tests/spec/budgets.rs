//! Reservations and periods, and picking up again from a summary or after a crash.

use arc_spec::Action::{self, FileRead, FileWrite};
use arc_spec::{Entry, GrantId, Meter, Order, Outcome, State, Terms, Time};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::host::*;
use crate::{Seen, for_all};

fn with_budgets(budgets: &[(u64, Option<u32>)]) -> (Host, GrantId) {
    let mut host = Host::new();
    host.mount("m");
    let budgets = budgets.iter().map(|(limit, period)| budget(Meter::Write, *limit, *period));
    let grant = host.grant(&Terms { budgets: budgets.collect(), ..writable("/m") });
    (host, grant)
}

fn left(host: &Host, grant: GrantId) -> u64 {
    host.state.headroom(grant, Meter::Write, host.time()).unwrap()
}

fn begin(host: &mut Host, grant: GrantId, bytes: u64) -> Option<Entry> {
    host.try_add(host.act(FileWrite, "/m/f", grant, bytes)).ok()
}

fn reserve(host: &mut Host, change: &Entry, bytes: u64) -> bool {
    host.try_add(Entry { reserved: written(bytes), ..change.sequel(Outcome::Pending) }).is_ok()
}

fn settle(host: &mut Host, change: &Entry, bytes: u64) -> bool {
    host.try_add(Entry { cost: written(bytes), ..change.sequel(Outcome::Ok) }).is_ok()
}

fn spend(host: &mut Host, grant: GrantId, bytes: u64) -> bool {
    begin(host, grant, bytes).is_some_and(|change| settle(host, &change, bytes))
}

fn summary(state: &State) -> String {
    serde_json::to_string(state).unwrap()
}

#[test]
fn a_reservation_counts_until_it_is_settled() {
    let (mut host, grant) = with_budgets(&[(100, None)]);
    let first = begin(&mut host, grant, 60).unwrap();
    assert!(begin(&mut host, grant, 41).is_none());
    let second = begin(&mut host, grant, 40).unwrap();
    assert!(!reserve(&mut host, &second, 41));
    assert!(reserve(&mut host, &first, 50));
    assert!(reserve(&mut host, &second, 50));
    assert_eq!(left(&host, grant), 0);
    assert!(!settle(&mut host, &first, 51));
    assert!(settle(&mut host, &first, 20));
    assert_eq!(left(&host, grant), 30);
}

#[test]
fn a_spent_budget_stops_only_what_costs_on_its_meter() {
    let (mut host, grant) = with_budgets(&[(0, None)]);
    assert!(!spend(&mut host, grant, 1));
    assert!(!spend(&mut host, grant, u64::MAX));
    assert!(host.try_add(host.act(Action::FileDelete, "/m/f", grant, 0)).is_ok());
    assert!(host.try_add(host.act(FileRead, "/m/f", grant, u64::MAX)).is_ok());
}

#[test]
fn without_a_budget_a_change_need_not_reserve() {
    let (mut host, grant) = with_budgets(&[]);
    let change = begin(&mut host, grant, 0).unwrap();
    assert!(settle(&mut host, &change, 500));
    assert_eq!(host.state.grants()[0].spent(), written(500));
}

#[test]
fn a_period_counts_from_the_grants_entry_and_saves_nothing_up() {
    let mut host = Host::new();
    host.now += 7;
    host.mount("m");
    let budgets = vec![budget(Meter::Write, 10, Some(60)), budget(Meter::Write, 25, None)];
    let grant = host.grant(&Terms { budgets, ..writable("/m") });
    assert!(spend(&mut host, grant, 10));
    host.now += 59;
    assert!(!spend(&mut host, grant, 1));
    host.now += 1;
    assert_eq!(left(&host, grant), 10);
    host.now += 600;
    assert!(!spend(&mut host, grant, 11));
    assert!(spend(&mut host, grant, 10));
    host.now += 60;
    assert_eq!(left(&host, grant), 5);
}

#[test]
fn a_reservation_carries_into_the_period_that_settles_it() {
    let (mut host, grant) = with_budgets(&[(10, Some(60))]);
    let change = begin(&mut host, grant, 8).unwrap();
    host.now += 60;
    assert_eq!(left(&host, grant), 2);
    assert!(settle(&mut host, &change, 7));
    assert_eq!(left(&host, grant), 3);
}

#[test]
fn a_clock_set_back_revives_neither_a_period_nor_a_grant() {
    let (mut host, grant) = with_budgets(&[(10, Some(60))]);
    let brief = host.grant(&Terms { expires: Some(START + 30), ..writable("/m") });
    assert_eq!(host.state.next_expiry(host.time()), Some(Time::from_seconds(START + 30)));
    host.now += 60;
    assert!(spend(&mut host, grant, 10));
    host.now -= 60;
    assert!(!spend(&mut host, grant, 1));
    assert!(!spend(&mut host, brief, 1));
}

#[test]
fn the_oldest_grant_that_can_pay_does() {
    let (mut host, first) = with_budgets(&[(10, None)]);
    let second = host.grant(&writable("/m"));
    let payer = |bytes| {
        let subject = arc_spec::Subject { actor: &host.did(), session: SESSION, time: host.time() };
        let (path, cost) = (&path("/m/f"), written(bytes));
        let request = arc_spec::Request { cost, ..arc_spec::Request::new(FileWrite, path) };
        host.state.authorize(subject, &request)
    };
    assert_eq!((payer(10), payer(11)), (Ok(first), Ok(second)));
}

#[test]
fn a_change_under_a_revoked_child_still_settles_with_the_parent() {
    let (mut host, parent) = with_budgets(&[(100, None)]);
    let terms = Terms { parent: Some(parent), ..writable("/m") };
    let child = host.add(host.delegated(&terms, HOST, &host.did())).grant.unwrap();
    let change = begin(&mut host, child, 60).unwrap();
    host.order(Order::Revoke(child));
    assert_eq!(left(&host, parent), 40);
    assert!(!reserve(&mut host, &change, 61));
    assert!(!settle(&mut host, &change, 61));
    assert!(settle(&mut host, &change, 30));
    assert_eq!(left(&host, parent), 70);
}

#[test]
fn a_crash_costs_all_that_was_reserved() {
    let (mut host, grant) = with_budgets(&[(100, None)]);
    begin(&mut host, grant, 60).unwrap();
    let [end] = &host.state.loose_ends("the keeper died")[..] else { panic!() };
    assert_eq!(host.add(end.clone()).outcome, Outcome::Failed);
    assert_eq!((host.state.grants()[0].spent(), left(&host, grant)), (written(60), 40));
}

#[test]
fn a_run_leaves_nothing_in_the_summary() {
    let mut host = Host::new();
    host.mount_for_run("m", SESSION, "r1");
    host.mount_for_run("n", "other", "r1");
    host.grant(&writable("/m"));
    host.add(host.lifecycle(Action::RunEnd, SESSION, Some("r1")));
    assert!(host.state.grants().is_empty());
    assert!(host.state.mount("m").is_none() && host.state.mount("n").is_some());
}

/// Something that a keeper might try. Much of it is refused, which changes nothing.
#[derive(Debug, Clone)]
struct Attempt {
    kind: u8,
    pick: Index,
    session: &'static str,
    run: &'static str,
    bytes: u64,
}

fn attempts() -> impl Strategy<Value = Vec<Attempt>> {
    let (session, run) = (select(&[SESSION, SESSION, "other"][..]), select(&["r1", "r2"][..]));
    let attempt = (0..16_u8, any::<Index>(), session, run, 0..20_u64)
        .prop_map(|(kind, pick, session, run, bytes)| Attempt { kind, pick, session, run, bytes });
    vec(attempt, 40)
}

impl Attempt {
    fn make(&self, host: &mut Host) -> Option<Entry> {
        let Self { kind, pick, session, run, bytes } = *self;
        let grants = host.state.grants();
        let (id, terms) = (pick.get(&grants).id(), pick.get(&grants).terms().clone());
        let changes: Vec<_> =
            (0..host.state.size()).filter_map(|seq| host.state.pending(seq)).collect();
        let change = (!changes.is_empty()).then(|| *pick.get(&changes));
        let at = format!("{}/f", terms.path);
        let entry = match kind {
            0 => host.lifecycle(Action::SandboxStart, session, None),
            1 => host.lifecycle(Action::SandboxStop, session, None),
            2 => host.lifecycle(Action::RunStart, session, Some(run)),
            3 => host.lifecycle(Action::RunEnd, session, Some(run)),
            4 | 5 => {
                let name = format!("m{}", host.state.size());
                host.mount_for_run(&name, session, run);
                let budgets = vec![budget(Meter::Write, 30, Some(5))];
                let terms =
                    Terms { budgets, hide: hide(&["*.pem"]), ..writable(&format!("/{name}")) };
                host.ordered(Order::Grant(host.owners_grant(&terms)))
            }
            6 => host.delegated(&Terms { parent: Some(id), ..terms }, HOST, &host.did()),
            7 => host.ordered(Order::Revoke(id)),
            8 => Entry { reserved: written(bytes), ..change?.sequel(Outcome::Pending) },
            9 => Entry { cost: written(bytes), ..change?.sequel(Outcome::Ok) },
            10 => host.act(FileRead, &at, id, bytes),
            _ => host.act(FileWrite, &at, id, bytes),
        };
        host.now += 1;
        host.try_add(entry).ok()
    }
}

#[test]
fn a_summary_continues_as_the_whole_log_does() {
    let seen = Seen::default();
    for_all(30, attempts(), |attempts| {
        let (mut straight, _) = with_budgets(&[(100, None), (30, Some(5))]);
        let mut resumed = straight.clone();
        for attempt in attempts {
            resumed.state = serde_json::from_str(&summary(&resumed.state)).unwrap();
            let added = attempt.make(&mut straight);
            assert_eq!(attempt.make(&mut resumed), added);
            seen.note(added.map_or("refused", |entry| entry.outcome.name()));
        }
        let mut replayed = State::begin(straight.lines[0].as_bytes()).unwrap();
        straight.lines[1..].iter().for_each(|line| replayed.replay(line.as_bytes()).unwrap());
        assert_eq!(summary(&resumed.state), summary(&replayed));
    });
    seen.at_least(100, &["ok", "pending", "refused"]);
}

#[test]
fn loose_ends_close_everything_wherever_the_keeper_dies() {
    let seen = Seen::default();
    for_all(30, attempts(), |attempts| {
        let (mut host, _) = with_budgets(&[(100, None), (30, Some(5))]);
        for attempt in attempts {
            attempt.make(&mut host);
            let mut next = Host { state: host.state.clone(), lines: Vec::new(), now: host.now + 3 };
            for end in host.state.loose_ends("the keeper died") {
                seen.note(next.add(end).action);
            }
            assert_eq!(next.state.loose_ends(""), []);
            assert!(next.state.mounts().iter().all(|mounted| mounted.mount.run.is_none()));
            for held in next.state.grants() {
                assert!(held.budgets(next.time()).all(|(budget, used)| used <= budget.limit));
            }
        }
    });
    seen.at_least(100, &["file.write", "run.end", "sandbox.stop"]);
}
