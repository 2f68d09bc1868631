//! What an inquiry says of one entry.

use arc_spec::why::{Inquiry, Why};

use super::*;

fn why(host: &Host, entry: &Entry) -> Why {
    let mut inquiry = Inquiry::new(entry.seq);
    for line in &host.lines {
        inquiry.replay(line.as_bytes()).unwrap();
    }
    inquiry.finish().unwrap()
}

fn inputs(why: &Why) -> Vec<&str> {
    why.activity.inputs.items.iter().map(|input| input.path.as_str()).collect()
}

fn chain(why: &Why) -> Vec<GrantId> {
    why.chain.iter().map(|grant| grant.id()).collect()
}

/// A running sandbox, with grants on the folder `/repo` and the site `/model`.
fn working() -> (Host, GrantId, GrantId) {
    let mut host = Host::new();
    let (repo, model) = (host.open(mount("repo")), host.open(site("model", "https://model.test")));
    let start = host.lifecycle(Action::SandboxStart, SESSION, None);
    host.add(Entry { image: Some("host".into()), ..start });
    host.add(host.lifecycle(Action::RunStart, SESSION, Some("r1")));
    (host, repo, model)
}

#[test]
fn a_write_has_all_that_its_sandbox_had_done_and_nothing_else() {
    let (mut host, repo, model) = working();
    let read = |host: &Host, at| host.act(Action::FileRead, at, repo, 7);
    host.add(read(&host, "/repo/a"));
    host.add(Entry { session: Some("side".into()), ..read(&host, "/repo/elsewhere") });
    host.add(Entry { via: Some("world".into()), ..read(&host, "/repo/on-the-host") });
    host.add(Entry { outcome: Outcome::Denied, ..host.act(Action::FileRead, "/repo/no", repo, 0) });
    for _ in 0..2 {
        let call = host.add(host.request("POST", "/model/messages", model));
        host.add(completed(&call));
    }
    let unsent = host.add(host.request("POST", "/model/unsent", model));
    host.add(unsent.sequel(Outcome::Failed));
    let write = host.add(host.act(Action::FileWrite, "/repo/b", repo, 0));
    host.add(read(&host, "/repo/later"));

    let why = why(&host, &write);
    assert_eq!((&why.entry, chain(&why)), (&write, vec![repo]));
    assert_eq!(inputs(&why), ["/repo/a", "/model/messages", "/model/messages"]);
    let activity = why.activity;
    assert_eq!(activity.image.as_deref(), Some("host"));
    assert_eq!(activity.command().unwrap()[0].as_str(), "make");
    let (calls, usage) = &activity.models["small-1"];
    assert_eq!((*calls, usage.input, usage.output, usage.cache_read), (2, 120, 20, 60));
    let sent =
        activity.outputs.items.iter().map(|sent| (sent.host.as_str(), sent.content, sent.bytes));
    assert_eq!(sent.collect::<Vec<_>>(), [("model.test", Some(Digest::of(b"hi")), 2); 2]);
    assert_eq!((activity.cost[Meter::Read], activity.cost[Meter::MicroUsd]), (17, 1000));
}

#[test]
fn a_reply_that_was_still_streaming_is_an_input() {
    let (mut host, repo, model) = working();
    let call = host.add(host.request("POST", "/model/messages", model));
    host.add(host.request(Net::WEBSOCKET, "/model/live", model));
    let write = host.add(host.act(Action::FileWrite, "/repo/b", repo, 0));
    let later = host.add(host.request("POST", "/model/later", model));
    host.add(completed(&later));
    host.add(completed(&call));
    let why = why(&host, &write);
    assert_eq!(inputs(&why), ["/model/messages", "/model/live"]);
    assert_eq!((why.activity.models["small-1"].0, why.activity.cost[Meter::Tokens]), (1, 100));
}

#[test]
fn a_new_sandbox_starts_with_nothing() {
    let (mut host, repo, _) = working();
    host.add(host.act(Action::FileRead, "/repo/old", repo, 1));
    for action in [Action::SandboxStop, Action::SandboxStart] {
        host.add(host.lifecycle(action, SESSION, None));
    }
    let read = host.add(host.act(Action::FileRead, "/repo/new", repo, 1));
    assert_eq!(inputs(&why(&host, &read)), ["/repo/new"]);
}

#[test]
fn a_result_keeps_its_chain_and_approval_after_a_revocation() {
    let (grants, mut host) = (sample().grants, sample().open.clone());
    let send =
        Entry { actor: key(AGENT).did(), ..host.request("POST", "/mail/send", grants.helper) };
    let send = host.approved(send);
    let sent = host.add(send);
    host.order(Order::Revoke(grants.mail));
    let result = host.add(answered(&sent, 200));
    let why = why(&host, &result);
    assert_eq!(chain(&why), [grants.mail, grants.helper]);
    let approval = why.approval.unwrap();
    assert_eq!((approval.request, approval.seq), (sent.seq - 2, sent.seq - 1));
}

#[test]
fn a_refusal_was_permitted_by_nothing_whatever_it_names() {
    let (mut host, repo, _) = working();
    let refusal =
        host.add(Entry { outcome: Outcome::Denied, ..host.act(Action::FileRead, "/etc", repo, 0) });
    assert_eq!(chain(&why(&host, &refusal)), []);
}

#[test]
fn a_late_result_is_never_put_on_another_run() {
    let (mut host, repo, _) = working();
    let write = Entry { run: Some("r1".into()), ..host.act(Action::FileWrite, "/repo/a", repo, 0) };
    let [first, second] = [(); 2].map(|()| host.add(write.clone()));
    host.add(host.lifecycle(Action::RunEnd, SESSION, Some("r1")));
    host.add(host.lifecycle(Action::RunStart, SESSION, Some("r2")));
    let first = host.add(first.sequel(Outcome::Ok));
    host.add(host.lifecycle(Action::RunEnd, SESSION, Some("r2")));
    let second = host.add(second.sequel(Outcome::Ok));
    assert_eq!(why(&host, &first).activity.runs[0].run, write.run);
    assert_eq!(why(&host, &second).activity.runs, []);
}

#[test]
fn only_the_latest_inputs_are_listed() {
    let (mut host, repo, _) = working();
    let read = host.act(Action::FileRead, "/repo/a", repo, 1);
    let last =
        std::iter::repeat_n(read, 10_002).fold(None, |_, read| Some(host.add(read))).unwrap();
    let activity = why(&host, &last).activity;
    assert_eq!((activity.inputs.items.len(), activity.inputs.omitted), (10_000, 2));
    assert_eq!((activity.inputs.items[9_999].seq, activity.cost[Meter::Read]), (last.seq, 10_002));
}

#[test]
fn an_inquiry_refuses_what_a_verifier_would_and_does_not_start_again() {
    let (host, repo, _) = working();
    let mut inquiry = Inquiry::new(host.state.size());
    for line in &host.lines {
        inquiry.replay(line.as_bytes()).unwrap();
    }
    let forged = line(&host.place(host.act(Action::FileRead, "/etc", repo, 0)));
    assert!(inquiry.replay(forged.as_bytes()).is_err());
    assert!(inquiry.replay(host.lines[0].as_bytes()).is_err());
    assert!(inquiry.finish().is_none());
}
