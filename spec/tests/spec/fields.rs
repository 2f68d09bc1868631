//! An entry that is allowed is refused with any one field wrong.

use arc_spec::Action::*;
use arc_spec::{Action, Cost, Digest, Entry, Meter, Order, Outcome, State, Terms, Usage};

use crate::host::*;
use crate::network::{answered, sensitive, site, with_net};
use crate::sample::sample;

type Change<'a> = (&'a str, &'a dyn Fn(&mut Entry));

/// Checks that `good` may come next, and that each change has it refused in those words.
#[track_caller]
fn only(host: &Host, good: Entry, changes: &[Change<'_>]) {
    let good = host.place(good);
    host.state.check(good.clone()).unwrap();
    for (words, change) in changes {
        let mut entry = good.clone();
        change(&mut entry);
        assert_refused(host.state.check(entry), words);
    }
}

#[test]
fn an_entry_has_one_place() {
    let host = Host::new();
    only(
        &host,
        host.lifecycle(SandboxStart, SESSION, None),
        &[
            ("where 2 belongs", &|it| it.seq += 1),
            ("`prev` is not", &|it| it.prev = Digest::default()),
            ("only the first entry", &|it| it.birth = Some(Box::new(birth(OWNER, 0)))),
        ],
    );
    let first = Entry::parse(host.lines[0].as_bytes()).unwrap();
    let begin = |entry| State::begin(line(&entry).as_bytes());
    assert_refused(begin(Entry { prev: Digest::of(b""), ..first.clone() }), "must be zeros");
    assert_refused(begin(Entry { actor: host.did(), ..first }), "not the owner");
}

#[test]
fn a_change_has_the_fields_of_its_action_and_its_stage() {
    let s = sample();
    only(
        &s.host,
        s.host.act(FileWrite, "/repo/a", s.repo, 1),
        &[
            ("has no `reason`", &|it| it.reason = Some("why".into())),
            ("only a pending entry reserves", &|it| it.outcome = Outcome::Ok),
            ("only a result has a cost", &|it| it.cost = written(1)),
            ("does not have the paths", &|it| it.to = Some(path("/repo/b"))),
            ("does not have the paths", &|it| it.action = FileRename),
            ("belong to a run", &|it| it.status = Some(0)),
            ("has a `parent`", &|it| it.parent = Some(key(AGENT).did())),
            ("has a `plea`", &|it| it.plea = s.host.plea("").plea),
            ("costs only bytes", &|it| it.reserved[Meter::Calls] = 1),
            ("uses no approval", &|it| (it.outcome, it.approval) = (Outcome::Denied, Some(1))),
        ],
    );
}

#[test]
fn the_computer_alone_reports_on_its_sandbox() {
    let mut host = Host::new();
    only(
        &host,
        host.lifecycle(SandboxStart, SESSION, None),
        &[
            ("does not have the fields", &|it| it.session = None),
            ("belong to an action", &|it| it.cost = written(1)),
            ("not the computer or a sub-agent", &|it| it.actor = host.owner()),
        ],
    );
    host.add(host.lifecycle(SandboxStart, SESSION, None));
    only(
        &host,
        host.lifecycle(SandboxPause, SESSION, None),
        &[
            ("does not have the fields", &|it| it.path = Some(path("/a"))),
            ("not the computer", &|it| it.actor = key(AGENT).did()),
        ],
    );
    only(
        &host,
        Entry { content: Some(Digest::of(b"")), ..host.lifecycle(DiskSnapshot, SESSION, None) },
        &[
            ("does not have the fields", &|it| it.content = None),
            ("does not have the fields", &|it| it.actor = host.owner()),
        ],
    );
    only(
        &host,
        Entry {
            sender: Some("owner".into()),
            message: Some(1),
            ..host.lifecycle(MessageReply, SESSION, None)
        },
        &[("does not have the fields", &|it| it.outcome = Outcome::Denied)],
    );
}

#[test]
fn an_entry_about_a_grant_says_what_the_grant_does() {
    let mut host = Host::new();
    host.mount("m");
    let parent = Some(host.grant(&writable("/m")));
    let part = Terms { parent, ..readable("/m/a") };
    only(
        &host,
        host.delegated(&part, HOST, &key(AGENT).did()),
        &[("what its grant says", &|it| it.path = Some(path("/m/b")))],
    );
    only(
        &host,
        Entry { outcome: Outcome::Denied, ..host.own(GrantIssue) },
        &[
            ("needs the owner's signature", &|it| it.outcome = Outcome::Ok),
            ("its actor is neither", &|it| it.actor = host.owner()),
        ],
    );
    host.refuses(host.ordered(Order::Grant(host.owners_grant(&part))), "has no parent");
    let unissued = host.owners_grant(&readable("/m")).id();
    host.refuses(host.ordered(Order::Revoke(unissued)), "not in force");
}

#[test]
fn a_request_has_the_fields_of_its_stage() {
    let mut host = Host::new();
    let grant = host.open(site("api", "https://api.test"));
    let request = host.request("GET", "/api/a", grant);
    only(
        &host,
        request.clone(),
        &[
            ("every request has one", &|it| it.net = None),
            ("may lack a method", &|it| *it = with_net(it.clone(), |net| net.method.clear())),
            ("too long", &|it| *it = with_net(it.clone(), |net| net.method = "M".repeat(65))),
            ("only a result says", &|it| *it = with_net(it.clone(), |net| net.status = Some(200))),
            ("reserves one call", &|it| it.reserved = Cost::default()),
        ],
    );
    let request = host.add(request);
    let usage = Some(Usage { input: 1, ..Usage::default() });
    only(
        &host,
        answered(&request, 200),
        &[
            ("costs one call", &|it| it.cost = Cost::default()),
            ("its usage", &|it| *it = with_net(it.clone(), |net| net.usage.clone_from(&usage))),
        ],
    );
    only(
        &host,
        request.sequel(Outcome::Failed),
        &[
            ("costs one call", &|it| it.cost[Meter::Read] = 1),
            ("costs one call", &|it| it.cost[Meter::Write] = 1),
        ],
    );
}

#[test]
fn a_result_has_other_content_than_its_start_unless_that_was_an_approved_request() {
    let mut host = Host::new();
    let grant = host.open(site("api", "https://api.test"));
    let content = Some(Digest::of(b"a request"));
    let request = Entry { content, ..host.request("POST", "/api/a", grant) };
    let result = |request: &Entry| Entry { content: None, ..answered(request, 200) };
    let plain = host.add(request.clone());
    host.add(result(&plain));
    let approved = host.approved(request);
    let approved = host.add(approved);
    host.refuses(result(&approved), "not the change that began");
}

#[test]
fn a_mark_comes_from_the_computer_or_with_a_disk_that_had_one() {
    let mut host = Host::new();
    host.open(sensitive(mount("private")));
    only(&host, host.mark("/private"), &[("fields of a mark", &|it| it.actor = host.owner())]);

    let restore = host.lifecycle(DiskRestore, SESSION, None);
    host.add(restore.clone());
    assert_eq!(host.state.mark(), None);
    host.add(Entry { path: Some(path("/gone")), ..restore });
    assert_eq!(host.state.mark().unwrap().path, path("/gone"));
}

#[test]
fn what_is_closed_for_a_dead_keeper_says_why() {
    let mut host = sample().host;
    let ends = host.state.loose_ends("it died");
    assert_eq!(
        ends.iter().map(|end| end.action).collect::<Vec<Action>>(),
        [FileWrite, SandboxStop]
    );
    assert!(ends.iter().all(|end| end.reason.as_deref() == Some("it died")));

    for session in ["a", "b"] {
        host.add(host.lifecycle(SandboxStart, session, None));
        host.add(host.lifecycle(RunStart, session, Some("r")));
        host.add(host.lifecycle(SandboxHibernate, session, None));
    }
    assert!(host.state.never_woken(SESSION, "").is_empty());
    for (end, asleep) in host.state.never_woken("a", "").into_iter().zip([&["a", "b"][..], &["b"]])
    {
        host.add(end);
        assert_eq!(host.state.asleep(), asleep);
    }
}
