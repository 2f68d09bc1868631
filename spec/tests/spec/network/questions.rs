//! How long questions to the owner last, and how many there can be.

use arc_spec::MAX_QUESTIONS;

use super::*;

const DAY: i64 = 86400;

#[test]
fn an_approval_lasts_a_day_from_the_asking() {
    let (s, mut host) = (sample(), sample().open.clone());
    let send = using(&s.questions.approved, host.request("POST", "/mail/send", s.grants.mail));
    host.now += DAY - 1;
    host.clone().add(send.clone());
    host.now += 1;
    host.refuses(send, "did not approve");
    host.refuses(host.ordered(Order::Approve(hash(&s.questions.waiting))), "no open request");
}

#[test]
fn an_approval_does_not_carry_over_to_another_secret() {
    let (s, mut host) = (sample(), sample().open.clone());
    host.order(Order::Unmount("mail".into()));
    let options = Options { secret: Some("ADMIN_KEY".into()), ..Options::default() };
    let grant = host.open(Mount { options, ..site("mail", "https://mail.test") });
    let send = host.request("POST", "/mail/send", grant);
    host.refuses(using(&s.questions.approved, send), "did not approve");
}

#[test]
fn an_approval_serves_a_retry_with_other_incidental_headers() {
    let (s, mut host) = (sample(), sample().open.clone());
    let retry = host.request("POST", "/mail/send", s.grants.mail);
    let retry = with_net(retry, |net| net.head = Some(Digest::of(b"x-request-id: 2")));
    let sent = host.add(using(&s.questions.approved, retry));
    host.refuses(with_net(answered(&sent, 200), |net| net.head = None), "not the change");
}

#[test]
fn reading_needs_no_approval() {
    let mut host = sample().open.clone();
    host.add(host.request("GET", "/mail/inbox", sample().grants.mail));
}

#[test]
fn a_yes_to_a_plea_closes_it_and_grants_nothing() {
    let mut host = Host::new();
    let asked = host.add(host.plea("install pytest"));
    host.order(Order::Approve(hash(&asked)));
    assert_eq!((host.state.questions(host.time()).count(), host.state.grants().len()), (0, 0));
}

#[test]
fn questions_are_bounded_in_number_and_size_and_forgotten() {
    let mut host = Host::new();
    let grant = host.open(site("m", "https://m.test"));
    host.refuses(host.plea(&"x".repeat(16 << 10)), "too long");
    let kinds = [host.plea("more"), question(&host.request("POST", "/m", grant))];
    for asking in &kinds {
        let asked: Vec<Entry> = (0..MAX_QUESTIONS).map(|_| host.add(asking.clone())).collect();
        host.refuses(asking.clone(), "wait for the owner");
        host.order(Order::Deny(hash(&asked[0])));
        host.add(asking.clone());
    }
    host.now += DAY;
    host.add(kinds[0].clone());
    let summary = serde_json::to_value(&host.state).unwrap();
    assert_eq!(summary["questions"].as_array().unwrap().len(), 1);
}
