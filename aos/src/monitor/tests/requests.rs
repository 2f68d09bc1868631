//! Requests that are to leave.

use arc_spec::{Cost, Denial, Net, Outcome, Url};

use super::*;
use crate::monitor::{Choice, Price, Stop};

const API: &str = "https://api.test";

fn price(tokens: u64) -> Price {
    let sure = Cost::of(Meter::Calls, 1);
    let least = sure.plus(Cost::of(Meter::Tokens, 1));
    Price { sure, least, guess: Cost::of(Meter::Tokens, tokens) }
}

/// Decides a POST that could be read as any of these paths.
fn post_for(door: &Door, readings: &[&str], is_meant_for: impl Fn(&Mount) -> bool) -> Choice {
    let urls: Vec<Url> = readings.iter().map(|at| format!("{API}{at}").parse().unwrap()).collect();
    let net = Net { method: "POST".into(), url: urls[0].to_string(), ..Net::default() };
    door.choose(net, &urls, price(0), is_meant_for)
}

fn post(door: &Door, readings: &[&str]) -> Choice {
    post_for(door, readings, |_| false)
}

/// The mount that was chosen, and why it refuses.
fn chosen(choice: Choice) -> (String, Option<Denial>) {
    (choice.mount.map(|mount| mount.id).unwrap_or_default(), choice.verdict.err())
}

#[test]
fn a_request_holds_part_of_a_model_s_budget_until_it_lands() {
    let rig = Rig::new();
    let [model, other] = [("model", API), ("other", "https://other.test")]
        .map(|(name, source)| rig.mount(name, source, Options::default()));
    rig.grant(&limited("/model", Meter::Tokens, 100));
    assert!(rig.door.is_limited(&model, &[Meter::Tokens]));
    assert!(!rig.door.is_limited(&model, &[Meter::Calls]));
    assert!(!rig.door.is_limited(&other, &[Meter::Tokens]));

    let entry = post(&rig.door, &["/v1"]).entry;
    assert!(rig.door.can_pay(&entry, price(500)) && !rig.door.is_reserved(&model));
    let began = rig.door.send(entry.clone(), price(500)).unwrap();
    assert_eq!((rig.last().seq, rig.last().reserved[Meter::Tokens]), (began, 100));
    assert!(rig.door.is_reserved(&model) && !rig.door.is_reserved(&other));
    assert!(!rig.door.can_pay(&entry, price(1)));
    assert_eq!(rig.door.send(entry, price(1)), Err(Stop::Denied(Denial::Budget)));

    let freeings = rig.monitor.freeings();
    let cost = Cost::of(Meter::Calls, 1).plus(Cost::of(Meter::Tokens, 130));
    rig.door.land(began, cost, Some("cut off".into()), |net| net.status = Some(200));
    let entry = rig.last();
    assert_eq!((entry.outcome, entry.reason.as_deref()), (Outcome::Failed, Some("cut off")));
    assert_eq!(entry.cost, cost, "a model's use counts in full, even past the budget");
    assert!(freeings.has_changed().unwrap() && !rig.door.is_reserved(&model));
}

#[test]
fn a_request_under_no_model_s_budget_holds_up_no_other() {
    let rig = Rig::new();
    let api = rig.mount("api", API, Options::default());
    rig.grant(&limited("/api", Meter::Read, 10));
    let began = rig.door.send(post(&rig.door, &["/"]).entry, price(500)).unwrap();
    assert!(!rig.door.is_reserved(&api));
    assert_eq!(rig.door.carry(began, Meter::Read, 10), Ok(()));
    assert_eq!(rig.door.carry(began, Meter::Read, 11), Err(Stop::Denied(Denial::Budget)));
}

#[test]
fn a_session_has_only_its_own_sites() {
    let rig = Rig::new();
    rig.give(API, terms("/api"));
    rig.mount("bare", "https://bare.test", Options::default());
    let own = Mount { run: Some("r".into()), ..mount("own", "https://own.test", <_>::default()) };
    rig.order(Order::Mount(own), Some("other"));
    let sites: Vec<_> = rig.door.sites().iter().map(|(site, is)| format!("{site} {is}")).collect();
    assert_eq!(sites, ["https://api.test true", "https://bare.test false"]);
}

#[test]
fn a_limit_is_not_escaped_by_a_second_mount_of_the_same_host() {
    for (limits, denial) in [
        (limited("/b", Meter::Calls, 0), Denial::Budget),
        (Terms { ask: ALL, ..terms("/b") }, Denial::Unapproved),
    ] {
        let rig = Rig::new();
        rig.give(API, terms("/a"));
        rig.give(API, limits);
        assert_eq!(chosen(post(&rig.door, &["/"])), ("b".into(), Some(denial)));
    }
}

#[test]
fn the_first_mount_that_allows_a_request_or_else_the_closest_is_chosen() {
    let rig = Rig::new();
    assert_eq!(chosen(post(&rig.door, &["/"])), (String::new(), Some(Denial::NotMounted)));
    rig.mount("bare", API, Options::default());
    for name in ["/first", "/second"] {
        rig.give(API, readable(name));
    }
    assert_eq!(chosen(post(&rig.door, &["/"])), ("first".into(), Some(Denial::ReadOnly)));
    rig.give(API, terms("/open"));
    assert_eq!(chosen(post(&rig.door, &["/"])), ("open".into(), None));
    rig.give(API, limited("/spent", Meter::Calls, 0));
    rig.give(API, limited("/fresh", Meter::Calls, 1));
    assert_eq!(chosen(post(&rig.door, &["/"])), ("fresh".into(), None));
}

#[test]
fn a_sensitive_mount_comes_first_and_then_the_one_whose_secret_is_sent() {
    let rig = Rig::new();
    rig.give(API, terms("/plain"));
    rig.give(API, terms("/keyed"));
    let keyed = |readings| chosen(post_for(&rig.door, readings, |mount| mount.id == "keyed"));
    assert_eq!(chosen(post(&rig.door, &["/"])).0, "plain");
    assert_eq!(keyed(&["/"]).0, "keyed");
    rig.mount("private", &format!("{API}/private"), sensitive());
    assert_eq!(keyed(&["/private"]), ("private".into(), Some(Denial::NotGranted)));
    assert_eq!(keyed(&["/public", "/private"]).0, "private");
}

#[test]
fn every_reading_of_a_url_must_be_allowed_and_the_first_is_recorded() {
    for (ask, usual) in [(Allow::default(), None), (ALL, Some(Denial::Unapproved))] {
        let rig = Rig::new();
        rig.give(API, Terms { ask, hide: Hide::new(vec!["key".into()]).unwrap(), ..terms("/api") });
        let choice = post(&rig.door, &["/a", "/b", "/c"]);
        assert_eq!((choice.entry.path, choice.verdict.err()), (Some(place("/api/a")), usual));
        for readings in [["/key", "/b", "/c"], ["/a", "/key", "/c"], ["/a", "/b", "/key"]] {
            assert_eq!(post(&rig.door, &readings).verdict, Err(Denial::Hidden), "{readings:?}");
        }
    }
}
