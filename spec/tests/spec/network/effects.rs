//! Requests whose outcome nobody knows, what a model may overspend, and picking up from a summary.

use arc_spec::{MAX_UNKNOWN, State};

use super::*;

fn unknown(host: &Host) -> Vec<u64> {
    host.state.unknown_effects().iter().map(|result| result.began.unwrap()).collect()
}

#[test]
fn a_crash_leaves_unknown_only_what_could_change_something() {
    let mut host = Host::new();
    let grant = host.open(site("m", "https://m.test"));
    let methods = ["GET", "POST", "HEAD", "OPTIONS", Net::WEBSOCKET, "DELETE"];
    let open = methods.map(|method| host.add(host.request(method, "/m", grant)).seq);
    for entry in host.state.loose_ends("the keeper died") {
        assert_eq!(host.add(entry).outcome, Outcome::Failed);
    }
    assert_eq!(unknown(&host), [open[1], open[5]]);
    assert_eq!(host.state.held(grant).unwrap().spent(), Cost::of(Meter::Calls, 6));
    assert!(host.state.loose_ends("again").is_empty());
    host.order(Order::Settle { began: open[1], happened: true });
    assert_eq!(unknown(&host), [open[5]]);
}

#[test]
fn a_crash_can_be_tidied_after_at_any_entry() {
    let lines = &sample().end.lines;
    let mut host = Host { now: START + 1, ..Host::new() };
    for line in &lines[2..] {
        host.state.replay(line.as_bytes()).unwrap();
        let mut next = host.clone();
        next.state.loose_ends("died").into_iter().for_each(|entry| drop(next.add(entry)));
        assert_eq!(next.state.unsettled().count(), 0);
    }
}

#[test]
fn a_request_that_never_left_is_free_and_known() {
    let mut host = Host::new();
    host.order(Order::Mount(site("m", "https://m.test")));
    let grant =
        host.grant(&Terms { budgets: vec![budget(Meter::Calls, 1, None)], ..writable("/m") });
    let first = host.add(host.request("POST", "/m", grant));
    host.refuses(host.request("POST", "/m", grant), "budget spent");
    host.add(first.sequel(Outcome::Failed));
    host.add(host.request("POST", "/m", grant));
    assert!(unknown(&host).is_empty());
}

#[test]
fn a_500_is_unknown_only_with_an_idempotency_key() {
    let mut host = Host::new();
    let grant = host.open(site("m", "https://m.test"));
    for key in [None, Some(Digest::of(b"key"))] {
        let post =
            host.add(with_net(host.request("POST", "/m", grant), |net| net.idempotency = key));
        let result = |unknown| with_net(answered(&post, 500), |net| net.unknown = unknown);
        host.refuses(result(key.is_none()), "`unknown` exactly");
        host.add(result(key.is_some()));
    }
}

#[test]
fn a_model_may_overspend_once_and_stops_only_what_could_run_it() {
    let (mut host, grants) = (sample().open.clone(), sample().grants);
    assert_eq!(host.state.held(grants.tokens).unwrap().spent()[Meter::Tokens], 100);
    host.add(host.request("GET", "/model/models", grants.tokens));
    host.now = START + 3599;
    host.refuses(host.request("POST", "/model/messages", grants.dollars), "budget spent");
    host.now += 1;
    host.add(host.request("POST", "/model/messages", grants.dollars));
    host.refuses(host.request("POST", "/model/messages", grants.tokens), "budget spent");
}

#[test]
fn too_many_unknown_effects_stop_more_until_one_is_settled() {
    let mut host = Host::new();
    let grant = host.open(site("m", "https://m.test"));
    let post = host.request("POST", "/m", grant);
    let late = host.add(post.clone());
    for _ in 0..MAX_UNKNOWN {
        let request = host.add(post.clone());
        host.add(lost(&request));
    }
    host.refuses(post.clone(), "are unknown and not settled");
    host.add(host.request("GET", "/m", grant));

    // The result of a request that has left must never be refused.
    host.add(Entry { reason: Some("€".repeat(10_000)), ..lost(&late) });
    let kept = host.state.unknown_effects().last().unwrap();
    assert_eq!(kept.reason, Some("€".repeat(341)));
    for began in unknown(&host).into_iter().take(2) {
        host.refuses(post.clone(), "are unknown and not settled");
        host.order(Order::Settle { began, happened: false });
    }
    host.add(post);
}

#[test]
fn what_a_replay_keeps_of_a_request_is_bounded() {
    let (host, grant) = (&sample().open, sample().grants.paste);
    host.refuses(host.request(&"M".repeat(65), "/paste", grant), "too long");
    let named = |net: &mut Net| net.usage.as_mut().unwrap().model = Some("m".repeat(257));
    host.refuses(with_net(completed(&sample().calling), named), "too long");
    let mounted =
        |options| host.ordered(Order::Mount(Mount { options, ..site("a", "https://a.test") }));
    host.refuses(
        mounted(Options { secret: Some("K".repeat(257)), ..Options::default() }),
        "longer than 256",
    );
    host.refuses(
        mounted(Options { ca: Some("A".repeat(128 << 10)), ..Options::default() }),
        "takes more than",
    );
}

#[test]
fn a_summary_taken_at_any_entry_goes_on_like_the_replay() {
    let end = &sample().end;
    let mut state = State::begin(end.lines[0].as_bytes()).unwrap();
    for line in &end.lines[1..] {
        state = serde_json::from_str(&serde_json::to_string(&state).unwrap()).unwrap();
        state.replay(line.as_bytes()).unwrap();
    }
    assert_eq!(serde_json::to_value(&state).unwrap(), serde_json::to_value(&end.state).unwrap());
}
