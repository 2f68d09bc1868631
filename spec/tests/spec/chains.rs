//! No chain of grants allows more than its parent: random trees of grants, beside a plain model.

use arc_spec::{
    Action, Allow, Cost, Denial, Entry, GrantId, Meter, Order, Outcome, Permission, Request,
    Subject, Terms,
};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};

use crate::host::*;
use crate::network::{answered, site};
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
        approved: bool,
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
    asks: bool,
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
    /// Whether the mount is a site, and not a folder.
    is_site: bool,
    links: Vec<Link>,
    seen: &'a Seen,
}

#[test]
fn no_chain_allows_more_than_its_parent() {
    let seen = explore(false, &[Meter::Read, Meter::Write]);
    seen.at_least(20, &["derived", "wider path", "wider actions", "wider life", "wider budget"]);
    seen.at_least(20, &["allowed", "allowed three deep", "outside", "read-only", "expired"]);
    seen.at_least(20, &["hidden", "over read", "over write", "revoked", "unapproved"]);
    seen.at_least(20, &["only above: hidden", "only above: revoked", "only above: unapproved"]);
    seen.at_least(10, &["only above: over read", "only above: over write"]);
}

#[test]
fn no_chain_sends_more_than_its_parent() {
    let seen = explore(true, &[Meter::Calls, Meter::Tokens, Meter::MicroUsd]);
    seen.at_least(20, &["allowed three deep", "wider budget", "hidden", "read-only"]);
    seen.at_least(20, &["approved", "unapproved", "only above: unapproved"]);
    for meter in ["calls", "tokens", "microusd"] {
        seen.at_least(10, &[&format!("over {meter}"), &format!("only above: over {meter}")]);
    }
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

fn explore(is_site: bool, meters: &'static [Meter]) -> Seen {
    let seen = Seen::default();
    for_all(120, (wish(meters), vec(op(meters), 60)), |(root, ops)| {
        let mut world = World::new(&root, is_site, &seen);
        for op in ops {
            world.apply(op);
        }
        assert!(verify(world.host.proof(), &Default::default()).is_ok());
    });
    seen
}

impl<'a> World<'a> {
    fn new(root: &Wish, is_site: bool, seen: &'a Seen) -> Self {
        let mut host = Host::new();
        host.order(Order::Mount(if is_site { site("m", "https://m.test") } else { mount("m") }));
        let terms =
            Terms { allow: Allow { write: true, ..root.allow }, ..root.terms(&["m"], None) };
        let id = host.grant(&terms);
        let (top, spent) = (vec!["m"], Cost::default());
        let link = Link { id, holder: HOST, parent: None, top, terms, spent, revoked: false };
        Self { host, is_site, links: vec![link], seen }
    }

    fn apply(&mut self, op: Op) {
        let count = self.links.len();
        match op {
            Op::Derive(parent, wish) => self.derive(count - 1 - parent.index(count.min(3)), &wish),
            Op::Act { grant, place, meter, bytes, approved } => {
                let index = grant.index(count);
                let parts = place.from(&self.links[index].top);
                let (entry, cost) = self.attempt(index, &parts, meter, bytes, approved);
                self.act(index, &parts, entry, cost);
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

    /// The first entry of an action, and all that it will cost.
    fn attempt(
        &mut self,
        index: usize,
        parts: &[&str],
        meter: Meter,
        amount: u64,
        approved: bool,
    ) -> (Entry, Cost) {
        let (link, at) = (&self.links[index], format!("/{}", parts.join("/")));
        let actor = self.host.name_of(link.holder);
        if !self.is_site {
            let action = if meter == Meter::Read { Action::FileRead } else { Action::FileWrite };
            return (
                Entry { actor, ..self.host.act(action, &at, link.id, amount) },
                Cost::of(meter, amount),
            );
        }
        let mut cost = Cost::of(meter, amount);
        cost[Meter::Calls] = 1;
        let method = if meter == Meter::Calls && amount < 5 { "GET" } else { "POST" };
        let entry = Entry { actor, reserved: cost, ..self.host.request(method, &at, link.id) };
        (if approved { self.host.approved(entry) } else { entry }, cost)
    }

    fn act(&mut self, index: usize, parts: &[&str], entry: Entry, cost: Cost) {
        let mut request = Request::of(&entry, cost).unwrap();
        if self.is_site && request.permission == Permission::Write {
            for meter in [Meter::Tokens, Meter::MicroUsd] {
                request.cost[meter] = cost[meter].max(1);
            }
        }
        let allowed: Vec<bool> =
            self.chain(index).map(|link| self.allows(link, &request)).collect();
        assert!(allowed.is_sorted(), "a grant allows what its parent does not: {allowed:?}");

        let objections: Vec<_> =
            self.chain(index).map(|link| link.objection(parts, &request, self.host.now)).collect();
        let objection = objections.iter().flatten().next();
        assert_eq!(allowed[0], objection.is_none(), "{objections:?}");
        self.seen.note(match (objection, &objections[0]) {
            (None, _) if allowed.len() >= 3 => "allowed three deep".into(),
            (None, _) => "allowed".into(),
            (Some(why), None) => format!("only above: {why}"),
            (Some(why), Some(_)) => why.to_string(),
        });

        let added = self.host.try_add(entry);
        assert_eq!(added.is_ok(), allowed[0], "the replay disagrees with the monitor");
        let Ok(entry) = added else { return };
        if entry.approval.is_some() {
            self.seen.note("approved");
        }
        if self.is_site {
            self.host.add(Entry { cost, ..answered(&entry, 200) });
        } else if entry.outcome == Outcome::Pending {
            self.host.add(Entry { cost, ..entry.sequel(Outcome::Ok) });
        }
        let mut next = Some(index);
        while let Some(index) = next {
            self.links[index].spent = self.links[index].spent.plus(cost);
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
    fn objection(&self, parts: &[&str], request: &Request<'_>, now: i64) -> Option<String> {
        let Some(relative) = parts.strip_prefix(&self.top[..]) else {
            return Some("outside".into());
        };
        let hides = |pattern: &String| match pattern.as_str() {
            "b" => relative.contains(&"b"),
            "/a" => relative.starts_with(&["a"]),
            "*.pem" => relative.contains(&"k.pem"),
            _ => relative.starts_with(&["a", "b"]),
        };
        let changes = request.permission == Permission::Write;
        let objections = [
            (self.revoked, "revoked"),
            (self.has_expired(now), "expired"),
            (changes && !self.terms.allow.write, "read-only"),
            (self.terms.hide.patterns().iter().any(hides), "hidden"),
            (changes && self.terms.ask.write && !request.approved, "unapproved"),
        ];
        let total = self.spent.plus(request.cost);
        let over = self.terms.budgets.iter().find(|budget| total[budget.meter] > budget.limit);
        let objection = objections.into_iter().find_map(|(holds, why)| holds.then(|| why.into()));
        objection.or(over.map(|budget| format!("over {}", budget.meter)))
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
            ask: Allow { write: self.asks, exec: false },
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

fn place(deepest: usize) -> impl Strategy<Value = Place> {
    (prop::bool::weighted(0.15), vec(select(NAMES), 0..=deepest))
        .prop_map(|(up, down)| Place { up, down })
}

fn wish(meters: &'static [Meter]) -> impl Strategy<Value = Wish> {
    let allow = (prop::bool::weighted(0.7), prop::bool::weighted(0.1))
        .prop_map(|(write, exec)| Allow { write, exec });
    let (life, budget) = (weighted(0.3, 1..20_i64), weighted(0.5, (select(meters), 0..40_u64)));
    // A request costs one call, where it may cost nine of anything else.
    let budget = budget.prop_map(|budget| {
        budget.map(|(meter, limit)| (meter, if meter == Meter::Calls { limit / 5 } else { limit }))
    });
    (place(1), allow, prop::bool::weighted(0.15), subsequence(PATTERNS, 0..2), life, budget)
        .prop_map(|(place, allow, asks, patterns, life, budget)| Wish {
            place,
            allow,
            asks,
            patterns,
            life,
            budget,
        })
}

fn op(meters: &'static [Meter]) -> impl Strategy<Value = Op> {
    prop_oneof![
        16 => (any::<Index>(), wish(meters)).prop_map(|(parent, wish)| Op::Derive(parent, wish)),
        40 => (any::<Index>(), place(2), select(meters), 0..10_u64, prop::bool::weighted(0.3))
            .prop_map(|(grant, place, meter, bytes, approved)| Op::Act { grant, place, meter, bytes, approved }),
        1 => any::<Index>().prop_map(Op::Revoke),
        4 => (1..6_i64).prop_map(Op::Wait),
    ]
}
