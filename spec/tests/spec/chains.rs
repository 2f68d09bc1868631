//! No chain of grants allows more than its parent: random trees of grants, beside a plain model.

use arc_spec::{
    Action, Allow, Cost, Denial, Entry, GrantId, Meter, Order, Outcome, Request, Subject, Terms,
};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};

use crate::host::*;
use crate::{Seen, for_all};

const NAMES: &[&str] = &["a", "b", "ab", "k.pem"];
const PATTERNS: &[&str] = &["b", "/a", "*.pem", "a/b"];

type Parts = Vec<&'static str>;

#[derive(Debug, Clone)]
enum Op {
    /// Derives a grant from one of the latest.
    Derive(Index, Wish),
    /// Acts at or near a grant's path.
    Act {
        grant: Index,
        place: Place,
        meter: Meter,
        bytes: u64,
    },
    Revoke(Index),
    Wait(i64),
}

/// A path, as steps from a grant's own: one up, perhaps, then down.
#[derive(Debug, Clone)]
struct Place {
    up: bool,
    down: Parts,
}

#[derive(Debug, Clone)]
struct Wish {
    place: Place,
    allow: Allow,
    patterns: Parts,
    /// Seconds from now. Without it, the parent's end.
    life: Option<i64>,
    budget: Option<(Meter, u64)>,
}

#[derive(Debug)]
struct Link {
    id: GrantId,
    holder: u8,
    parent: Option<usize>,
    top: Parts,
    terms: Terms,
    spent: Cost,
    revoked: bool,
}

struct World<'a> {
    host: Host,
    links: Vec<Link>,
    seen: &'a Seen,
}

#[test]
fn no_chain_allows_more_than_its_parent() {
    let seen = Seen::default();
    for_all(120, (wish(), vec(op(), 60)), |(root, ops)| {
        let mut world = World::new(&root, &seen);
        for op in ops {
            world.apply(op);
        }
        assert!(verify(world.host.proof(), &Default::default()).is_ok());
    });
    seen.at_least(20, &["derived", "wider path", "wider actions", "wider life", "wider budget"]);
    seen.at_least(20, &["allowed", "allowed three deep", "outside", "read-only", "expired"]);
    seen.at_least(20, &["hidden", "over budget", "revoked"]);
    seen.at_least(20, &["only above: hidden", "only above: over budget", "only above: revoked"]);
}

#[test]
fn a_chain_has_at_most_sixteen_grants() {
    let mut host = Host::new();
    host.mount("m");
    let mut parent = host.grant(&readable("/m"));
    for length in 2..=17 {
        let terms = Terms { parent: Some(parent), ..readable("/m") };
        let added = host.try_add(host.delegated(&terms, HOST, &host.did()));
        assert_eq!(added.is_ok(), length <= 16);
        parent = added.map_or(parent, |entry| entry.grant.unwrap());
    }
}

#[test]
fn a_further_condition_binds_every_descendant() {
    let mut host = Host::new();
    host.mount("m");
    let mut delegation = host.owners_grant(&writable("/m")).delegation().clone();
    // Keys may be changed but not read, which a rename would get around.
    delegation.pol.push(ipld_core::ipld!([
        "or",
        [["==", ".action", "write"], ["not", ["like", ".path", "*.pem"]]]
    ]));
    let grant = delegation.sign(&key(OWNER)).unwrap().try_into().unwrap();
    let parent = host.order(Order::Grant(grant)).grant;
    let child = host.add(host.delegated(&Terms { parent, ..writable("/m") }, HOST, &host.did()));
    let read = |at| host.act(Action::FileRead, at, child.grant.unwrap(), 0);
    assert!(host.clone().try_add(read("/m/a")).is_ok());
    assert!(host.clone().try_add(read("/m/k.pem")).is_err());
    assert_eq!(host.ask(Action::FileRename, &["/m/k.pem", "/m/a"], false), Err(Denial::Hidden));
}

impl<'a> World<'a> {
    fn new(root: &Wish, seen: &'a Seen) -> Self {
        let mut host = Host::new();
        host.mount("m");
        let terms =
            Terms { allow: Allow { write: true, ..root.allow }, ..root.terms(&["m"], None) };
        let id = host.grant(&terms);
        let (top, spent) = (vec!["m"], Cost::default());
        let link = Link { id, holder: HOST, parent: None, top, terms, spent, revoked: false };
        Self { host, links: vec![link], seen }
    }

    fn apply(&mut self, op: Op) {
        let count = self.links.len();
        match op {
            Op::Derive(parent, wish) => self.derive(count - 1 - parent.index(count.min(3)), &wish),
            Op::Act { grant, place, meter, bytes } => {
                let index = grant.index(count);
                self.act(index, &place.from(&self.links[index].top), meter, bytes);
            }
            Op::Revoke(grant) => {
                let index = grant.index(count);
                let in_force = self.chain(index).all(|link| !link.revoked);
                let order = self.host.ordered(Order::Revoke(self.links[index].id));
                assert_eq!(self.host.try_add(order).is_ok(), in_force);
                self.links[index].revoked |= in_force;
            }
            Op::Wait(seconds) => self.host.now += seconds,
        }
    }

    fn derive(&mut self, index: usize, wish: &Wish) {
        let (parent, now) = (&self.links[index], self.host.now);
        let top = wish.place.from(&parent.top);
        let mut terms = wish.terms(&top, Some(parent));
        terms.expires = wish.life.map(|life| now + life).or(parent.terms.expires);
        let (asked, held) = (terms.allow, parent.terms.allow);
        let larger = |(meter, limit)| {
            parent.terms.budgets.iter().any(|above| above.meter == meter && above.limit < limit)
        };
        let objections = [
            (!top.starts_with(&parent.top), "wider path"),
            ((asked.write && !held.write) || (asked.exec && !held.exec), "wider actions"),
            (parent.terms.expires.is_some_and(|end| terms.expires.unwrap() > end), "wider life"),
            (wish.budget.is_some_and(larger), "wider budget"),
            (self.chain(index).any(|link| link.revoked || link.has_expired(now)), "dead parent"),
            (self.chain(index).count() == 16, "too long"),
        ];
        let objection = objections.into_iter().find_map(|(holds, why)| holds.then_some(why));
        self.seen.note(objection.unwrap_or("derived"));
        let holder = 10 + u8::try_from(self.links.len()).unwrap();
        let added =
            self.host.try_add(self.host.delegated(&terms, parent.holder, &key(holder).did()));
        assert_eq!(added.is_ok(), objection.is_none(), "{objection:?}: {added:?}");
        if let Ok(Entry { grant: Some(id), .. }) = added {
            let (parent, spent) = (Some(index), Cost::default());
            self.links.push(Link { id, holder, parent, top, terms, spent, revoked: false });
        }
    }

    fn act(&mut self, index: usize, parts: &[&str], meter: Meter, bytes: u64) {
        let action = if meter == Meter::Read { Action::FileRead } else { Action::FileWrite };
        let (at, cost) = (format!("/{}", parts.join("/")), Cost::of(meter, bytes));
        let place = path(&at);
        let request = Request { cost, ..Request::new(action, &place) };
        let allowed: Vec<bool> =
            self.chain(index).map(|link| self.allows(link, &request)).collect();
        assert!(allowed.is_sorted(), "a grant allows what its parent does not: {allowed:?}");

        let objections: Vec<_> = self
            .chain(index)
            .map(|link| link.objection(parts, meter, bytes, self.host.now))
            .collect();
        let objection = objections.iter().flatten().next();
        assert_eq!(allowed[0], objection.is_none(), "{objections:?}");
        self.seen.note(match (objection, objections[0]) {
            (None, _) if allowed.len() >= 3 => "allowed three deep".into(),
            (None, _) => "allowed".into(),
            (Some(why), None) => format!("only above: {why}"),
            (Some(why), Some(_)) => why.to_string(),
        });

        let link = &self.links[index];
        let actor = self.host.name_of(link.holder);
        let added =
            self.host.try_add(Entry { actor, ..self.host.act(action, &at, link.id, bytes) });
        assert_eq!(added.is_ok(), allowed[0], "the replay disagrees with the monitor");
        let Ok(entry) = added else { return };
        if entry.outcome == Outcome::Pending {
            self.host.add(Entry { cost, ..entry.sequel(Outcome::Ok) });
        }
        let mut next = Some(index);
        while let Some(index) = next {
            self.links[index].spent[meter] += bytes;
            next = self.links[index].parent;
        }
        let spent = self.host.state.grants().into_iter().map(|held| held.spent());
        assert!(spent.eq(self.links.iter().map(|link| link.spent)));
    }

    fn allows(&self, link: &Link, request: &Request<'_>) -> bool {
        let actor = &self.host.name_of(link.holder);
        let subject = Subject { actor, session: SESSION, time: self.host.time() };
        self.host.state.authorize(subject, request).is_ok()
    }

    fn chain(&self, index: usize) -> impl Iterator<Item = &Link> {
        std::iter::successors(Some(&self.links[index]), |link| Some(&self.links[link.parent?]))
    }
}

impl Link {
    fn has_expired(&self, now: i64) -> bool {
        self.terms.expires.is_some_and(|end| end <= now)
    }

    /// What this link alone has against an action.
    fn objection(
        &self,
        parts: &[&str],
        meter: Meter,
        bytes: u64,
        now: i64,
    ) -> Option<&'static str> {
        let Some(relative) = parts.strip_prefix(&self.top[..]) else { return Some("outside") };
        let hides = |pattern: &String| match pattern.as_str() {
            "b" => relative.contains(&"b"),
            "/a" => relative.starts_with(&["a"]),
            "*.pem" => relative.contains(&"k.pem"),
            _ => relative.starts_with(&["a", "b"]),
        };
        let mut budgets = self.terms.budgets.iter().filter(|budget| budget.meter == meter);
        let objections = [
            (self.revoked, "revoked"),
            (self.has_expired(now), "expired"),
            (meter == Meter::Write && !self.terms.allow.write, "read-only"),
            (self.terms.hide.patterns().iter().any(hides), "hidden"),
            (budgets.any(|budget| self.spent[meter] + bytes > budget.limit), "over budget"),
        ];
        objections.into_iter().find_map(|(holds, why)| holds.then_some(why))
    }
}

impl Place {
    fn from(&self, top: &[&'static str]) -> Parts {
        let kept = top.len() - usize::from(self.up && top.len() > 1);
        [&top[..kept], &self.down].concat()
    }
}

impl Wish {
    fn terms(&self, top: &[&str], parent: Option<&Link>) -> Terms {
        Terms {
            allow: self.allow,
            hide: hide(&self.patterns),
            budgets: self
                .budget
                .iter()
                .map(|(meter, limit)| budget(*meter, *limit, None))
                .collect(),
            parent: parent.map(|parent| parent.id),
            ..readable(&format!("/{}", top.join("/")))
        }
    }
}

fn meter() -> impl Strategy<Value = Meter> {
    select(&Meter::ALL[..])
}

fn place(deepest: usize) -> impl Strategy<Value = Place> {
    (prop::bool::weighted(0.15), vec(select(NAMES), 0..=deepest))
        .prop_map(|(up, down)| Place { up, down })
}

fn wish() -> impl Strategy<Value = Wish> {
    let allow = (prop::bool::weighted(0.7), prop::bool::weighted(0.1))
        .prop_map(|(write, exec)| Allow { write, exec });
    let (life, budget) = (weighted(0.3, 1..20_i64), weighted(0.5, (meter(), 0..40_u64)));
    (place(1), allow, subsequence(PATTERNS, 0..2), life, budget).prop_map(
        |(place, allow, patterns, life, budget)| Wish { place, allow, patterns, life, budget },
    )
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        16 => (any::<Index>(), wish()).prop_map(|(parent, wish)| Op::Derive(parent, wish)),
        40 => (any::<Index>(), place(2), meter(), 0..10_u64)
            .prop_map(|(grant, place, meter, bytes)| Op::Act { grant, place, meter, bytes }),
        1 => any::<Index>().prop_map(Op::Revoke),
        4 => (1..6_i64).prop_map(Op::Wait),
    ]
}
