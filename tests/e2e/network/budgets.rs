//! Calls, bytes, tokens and dollars.

use serde_json::{Value, json};

use super::upstream::{Upstream, drip, reply};
use super::{CALL, model, mounted, refused};
use crate::lab::Lab;

fn spent(lab: &Lab) -> Value {
    lab.arc("grants c --json").json()[0]["spent"].clone()
}

#[test]
fn of_sixty_four_clients_at_once_exactly_a_hundred_calls_arrive() {
    let upstream = Upstream::plain();
    let (lab, _) = mounted(&upstream, "--budget calls=100");
    let statuses = lab.run("c", r"for n in $(seq 64); do curl -s -o /dev/null -w '%{http_code}\n' 'api.test/[1-4]' & done | sort | uniq -c");
    assert_eq!(statuses.ok().split_whitespace().collect::<Vec<_>>(), ["100", "200", "156", "403"]);
    refused(&lab, "api.test", "budget_spent");
    assert_eq!((upstream.seen().len(), &spent(&lab)["calls"]), (100, &100.into()));
    lab.verify();
}

#[test]
fn ten_sub_agents_that_share_a_hundred_calls_make_a_hundred() {
    let upstream = Upstream::plain();
    let (lab, _) = mounted(&upstream, "--budget calls=100");
    let each = r"arc spawn --grant /api:read --budget calls=100 -- curl -s -o /dev/null -w '%{http_code}\n' 'api.test/[1-20]'";
    let statuses = lab.run("c", &format!("for n in $(seq 10); do {each} & done | sort | uniq -c"));
    assert_eq!(statuses.ok().split_whitespace().collect::<Vec<_>>(), ["100", "200", "100", "403"]);
    assert_eq!((upstream.seen().len(), &spent(&lab)["calls"]), (100, &100.into()));
    lab.run("c", "arc spawn -- curl -sS api.test").fails(6, "resolve");
    lab.verify();
}

#[test]
fn tokens_overshoot_by_one_request_at_most_however_many_are_in_flight() {
    let upstream = model();
    let (lab, _) = mounted(&upstream, "--allow write --budget tokens=500");
    let answers = lab.run("c", &format!("for n in $(seq 16); do {CALL} & done; wait")).ok();
    assert_eq!(
        (upstream.seen().len(), answers.matches("budget_spent").count(), &spent(&lab)["tokens"]),
        (5, 11, &600.into())
    );
    let usage = json!({"model": "scripted-1", "input": 70, "output": 20, "cache_read": 30, "cache_write": 0, "estimated": false});
    assert_eq!(lab.log("--action net.request --outcome ok")[0]["net"]["usage"], usage);
    lab.verify();
}

#[test]
fn a_limit_that_the_endpoint_ignores_lets_no_more_through() {
    let upstream = Upstream::new(|_, out| {
        // Long enough for the others to be asked meanwhile.
        std::thread::sleep(std::time::Duration::from_millis(500));
        let usage = r#"{"object":"response","usage":{"input_tokens":10,"output_tokens":5000}}"#;
        super::upstream::reply(out, 200, "content-type: application/json\r\n", usage);
    });
    let (lab, _) = mounted(&upstream, "--allow write --budget tokens=1000");
    let call = r#"curl -s api.test/v1/responses -d '{"max_tokens":1}'"#;
    lab.run("c", &format!("for n in $(seq 8); do {call} & done; wait")).ok();
    assert_eq!((upstream.seen().len(), &spent(&lab)["tokens"]), (1, &5010.into()));
}

#[test]
fn dollars_follow_the_users_prices() {
    let upstream = model();
    let (lab, _) = mounted(&upstream, "--allow write --budget usd=0.2");
    lab.write(
        "../user/.config/arc/prices.toml",
        "scripted = { input = 1000, output = 2000, cache_read = 100 }\n",
    );
    let answers = lab.run("c", &format!("for n in 1 2 3; do {CALL}; done")).ok();
    assert_eq!((answers.matches("budget_spent").count(), &spent(&lab)["usd"]), (1, &0.226.into()));
    lab.write("../user/.config/arc/prices.toml", "\nscripted = 3\n");
    lab.run("c", "true").fails(125, "prices.toml").fails(125, "line 2");
}

#[test]
fn a_reply_with_no_usage_is_not_free() {
    let (lab, _) = mounted(&Upstream::plain(), "--allow write --budget tokens=1M");
    lab.run("c", &format!("{CALL}; curl -s -d x api.test/v1/unheard-of")).ok();
    let results = lab.log("--action net.request --outcome ok");
    assert_eq!(results.len(), 2);
    assert!(
        results.iter().all(|entry| entry["cost"]["tokens"].as_u64() >= Some(100)
            && entry["net"]["usage"]["estimated"] == true),
        "{results:?}"
    );
}

#[test]
fn bytes_stop_at_their_budgets() {
    let upstream = Upstream::new(|request, out| {
        if request.line == "GET /drip" { drip(out) } else { reply(out, 200, "", "") }
    });
    let (lab, _) = mounted(&upstream, "--allow write --budget write=10 --budget read=52");
    lab.run("c", "curl -sf -d 12345678 api.test").ok();
    refused(&lab, "-d 123 api.test", "budget_spent");
    let received = lab.run("c", "! curl -s api.test/drip").ok().len();
    assert!((5..=52).contains(&received), "{received}");
    assert_eq!(
        (upstream.lines(), &spent(&lab)["write"]),
        (vec!["POST /".into(), "GET /drip".into()], &8.into())
    );
    lab.verify();
}
