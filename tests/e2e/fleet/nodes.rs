//! Any node answers for any computer.

use rustix::process::Signal;
use serde_json::json;

use super::{Fleet, Node};
use crate::lab::{Done, eventually, noise};
use crate::network::upstream::Upstream;
use crate::s3::CURL;

const BRIEF: &str = "--linger 1s";

#[test]
fn a_computer_wakes_on_any_node_with_all_that_it_had() {
    let Some(fleet) = Fleet::new() else { return };
    let (one, two, upstream) =
        (fleet.node("one", BRIEF), fleet.node("two", BRIEF), Upstream::plain());
    let set_up = format!(
        "arc create c; echo secret-needle | arc secret set c KEY; echo other | arc secret set --all SHARED
        arc mount c /api http://api.test --secret KEY --budget calls=2 {}
        arc mount c /m memory: --allow write
        arc run c -- sh -c 'echo disk-needle >file; ln -s file link; echo noted >/world/m/note; curl -s http://api.test/1'
        arc snapshot c first; arc run c -- sh -c 'echo later >>file'; arc run c --session other -- touch own",
        upstream.flag()
    );
    fleet.on(&one, &set_up).ok();
    one.lets_go();
    assert_eq!(fleet.on(&two, "arc ls --json").json()[0]["state"], "stopped");
    assert!(two.is_empty());

    let look = r#"arc run c -- sh -c 'cat link /world/m/note; for n in 2 3; do curl -so /dev/null -w "%{http_code} " -H "x-key: $KEY" http://api.test/$n; done'"#;
    assert_eq!(fleet.on(&two, look).ok(), "disk-needle\nlater\nnoted\n200 403");
    assert_eq!(upstream.seen()[1].header("x-key"), "secret-needle");
    assert!(fleet.on(&two, "arc secret ls c").ok().contains("SHARED"));
    fleet.on(&two, "arc restore c first; arc sessions c --rm other --yes").ok();
    two.lets_go();
    assert_eq!(fleet.on(&one, "arc run c -- cat file").ok(), "disk-needle");
    assert_eq!(fleet.on(&one, "arc sessions c --json").json().as_array().unwrap().len(), 1);
    fleet.verify(&one);
    let did = fleet.on(&one, "arc show c --json").json()["did"].as_str().unwrap().to_owned();
    fleet.lab.host(&format!("grep -r -l -e needle -e {did} -e net.request s3")).fails(1, "");

    fleet.on(&two, "arc rm c --yes").ok();
    fleet.on(&one, "arc show c").fails(2, "no computer named c");
    let list = format!("{CURL} \"$AWS_ENDPOINT_URL/shelf?prefix=f%2F\"");
    let left = fleet.store.host(&fleet.lab, &list).ok();
    assert!(left.contains("<Key>f/heads/") && !left.contains("<Key>f/data/"), "{left}");
    fleet.on(&one, "arc create c; arc run c -- test ! -e file").ok();
}

#[test]
fn a_request_reaches_the_node_that_has_the_computer_also_through_its_restart() {
    let Some(fleet) = Fleet::new() else { return };
    let (mut one, two) = (fleet.node("one", ""), fleet.node("two", ""));
    let grant = "arc create c >&2; arc start c; arc run c -- touch /tmp/here; arc mount c /m memory: --allow write";
    let grant = fleet.on(&one, grant).ok();
    assert_eq!(
        fleet
            .on(&two, "echo typed | arc run c -- sh -c 'cat; ls /tmp /world/m'")
            .ok()
            .lines()
            .next(),
        Some("typed")
    );
    fleet
        .on(&two, &format!("arc revoke c {grant}; arc run c -- test -e /tmp/here -a ! -e /world/m"))
        .ok();
    fleet.on(&two, "arc create c").fails(2, "already a computer named c");
    assert!(two.is_empty());

    for death in [Signal::TERM, Signal::KILL] {
        one.signal(death);
        one.server.process.wait().unwrap();
        one.server = crate::server::Server::of(fleet.serve("", "one", ""), one.server.key.clone());
        fleet.on(&two, "arc run c -- test -e /tmp/here").ok();
    }
    fleet.verify(&two);

    // A key that one node makes works on the others at once, and ends there when it is revoked.
    let key =
        fleet.lab.at("two", &format!("arc token create --owner {}", fleet.lab.arc("id").ok())).ok();
    assert_eq!(one.server.call_as(&fleet.lab, &key, "GET /v1/key", None).0, 200);
    let id = fleet.call(&one, "GET /v1/key", None).1["id"].clone();
    fleet.lab.at("two", &format!("arc token rm {id}")).ok();
    eventually("the key is refused", || fleet.call(&one, "GET /v1/key", None).0 == 401);
}

#[test]
fn a_node_fetches_only_what_it_lacks() {
    let Some(fleet) = Fleet::new() else { return };
    // The operator's own key sees a node's figures.
    let owner = |name: &str| {
        format!("mkdir -m 700 ../{name}; cp -a $ARC_HOME/owner $ARC_HOME/home.json ../{name}")
    };
    fleet.lab.host(&format!("arc id; {}", owner("one"))).ok();
    let (one, two) = (fleet.node("one", BRIEF), fleet.node("two", BRIEF));
    let fetched = |node: &Node| {
        let text = fleet.call(node, "GET /v1/metrics", None).1;
        let line = |line: &str| {
            line.strip_prefix(r#"arc_store_requests_total{verb="get",of="data"} "#)?.parse().ok()
        };
        text.as_str().unwrap().lines().find_map(line).unwrap_or(0u64)
    };
    fleet.lab.write("big", noise("big", 40 << 20));
    let run = |node: &Node, script: &str| {
        let said = fleet.on(node, &format!("arc run c --read $PWD -- sh -c '{script}'")).ok();
        node.lets_go();
        said
    };
    fleet.on(&one, "arc create c").ok();
    run(&one, "cp /world/project/big .");
    run(&two, "cmp big /world/project/big; echo two >small");
    assert_eq!((fetched(&one), fetched(&two)), (0, 3));
    assert_eq!(run(&one, "cmp big /world/project/big; cat small"), "two");
    assert_eq!(fetched(&one), 1);
}

#[test]
fn timers_and_webhooks_wake_a_computer_that_no_node_has() {
    let Some(fleet) = Fleet::new() else { return };
    let mut one = fleet.node("one", BRIEF);
    fleet.on(&one, "arc create c --on-message 'tee -a seen'").ok();
    let hook = fleet.on(&one, "arc trigger add c --webhook --json").json();
    fleet.on(&one, "arc trigger add c --at 3s --message timer,").ok();
    one.signal(Signal::TERM);
    assert!(one.server.process.wait().unwrap().success() && one.is_empty());

    let two = fleet.node("two", BRIEF);
    eventually("the timer brings it", || !two.is_empty());
    two.lets_go();
    let path = hook["url"].as_str().unwrap().strip_prefix(&one.server.url).unwrap();
    let post = |path: &str| {
        let sign =
            format!("printf hook | openssl dgst -sha256 -hmac {} -r | cut -c-64", hook["secret"]);
        let url = &two.server.url;
        fleet.lab.host(&format!("curl -so /dev/null -w '%{{http_code}}' -H \"x-hub-signature-256: sha256=$({sign})\" -d hook {url}{path}")).ok()
    };
    assert_eq!((post(&format!("{path}0")), two.is_empty()), ("401".into(), true));
    assert_eq!(post(path), "202");
    eventually("both are seen", || fleet.on(&two, "arc run c -- cat seen").out == "timer,hook");
}

#[test]
fn a_computer_moves_in_and_out_and_no_lease_is_used_twice() {
    let Some(fleet) = Fleet::new() else { return };
    let (one, two) = (fleet.node("one", BRIEF), fleet.node("two", BRIEF));
    let crate::server::Server { url, key, .. } = &two.server;
    let early =
        format!("arc create early; ARC_TOKEN={key} arc move early --to {url} --with-mounts");
    fleet.lab.host(&early).fails(2, "leave --with-mounts out");
    fleet.lab.run("early", "true").ok();
    fleet.on(&two, "arc create taken; arc host card >card").ok();
    fleet
        .lab
        .host("arc create c; arc run c -- touch first; arc export c --move --to card -o c.arc")
        .ok();
    two.lets_go();
    fleet.on(&one, "arc import c.arc --name taken").fails(2, "already a computer named taken");
    fleet.on(&one, "arc import c.arc").ok();
    one.lets_go();
    fleet.on(&two, "arc import c.arc --name twin").fails(2, "in epoch 2 already");
    assert_eq!(fleet.on(&two, "arc ls --json").json().as_array().unwrap().len(), 2);

    fleet
        .on(&two, "arc run c -- touch second; arc snapshot c kept; arc export c --move -o back.arc")
        .ok();
    two.lets_go();
    assert_eq!(fleet.on(&one, "arc run c -- true").status, 125);
    fleet
        .lab
        .host(&format!(
            "arc import back.arc; arc run c -- touch third; ARC_TOKEN={key} arc move c --to {url}"
        ))
        .ok();
    two.lets_go();
    assert_eq!(fleet.on(&one, "arc run c -- ls").ok(), "first\nsecond\nthird");
    fleet.verify(&one);
}

#[test]
fn a_home_joins_with_its_computers_and_then_only_its_server_changes_them() {
    let Some(fleet) = Fleet::new() else { return };
    let (lab, own) = (&fleet.lab, "--store s3://shelf/f --linger 1s");
    lab.host("arc create c; arc run c -- touch file; arc start c; arc host card").ok();
    Done::of(&mut fleet.serve("", "arc", own)).fails(5, "joins a fleet only at rest");
    lab.host("arc stop c; arc mount c /v volume:v").ok();
    Done::of(&mut fleet.serve("", "arc", own)).fails(2, "arc unmount c /v");
    lab.arc("unmount c /v").ok();
    let one = fleet.node("arc", own);
    one.lets_go();
    lab.arc("run c -- true").fails(125, &format!("set ARC_HOST={}", one.server.url));
    drop(one);
    lab.arc("serve --listen 127.0.0.1:0").fails(2, "name its store with --store");
    lab.arc("token create").fails(5, "server does not answer");
    Done::of(&mut fleet.serve("", "arc", "--store s3://shelf/other"))
        .fails(2, "a node of another store");
    Done::of(&mut fleet.serve("", "stranger", own)).fails(4, "made with other host keys");

    let two = fleet.node("two", &format!("{own} --host-keys ../arc/host"));
    fleet.on(&two, "arc run c -- test -e file").ok();
    fleet.on(&two, "arc mount c /v volume:v").fails(2, "one node of the fleet alone");
    let (status, said) = fleet.call(&two, "POST /sandboxes", Some(json!({"templateID": "c"})));
    assert!(status == 400 && said.to_string().contains("does not serve E2B"), "{status} {said}");
}

#[test]
fn a_reader_on_a_front_keeps_no_computer_from_the_node_that_runs_it() {
    let Some(fleet) = Fleet::new() else { return };
    let front = fleet.node("front", "--front");
    fleet
        .on(&front, "arc create c --on-message cat; arc trigger add c --at 1s --message timer")
        .ok();
    let crate::server::Server { url, key, .. } = &front.server;
    let mut follow = fleet.lab.prepare(&format!("--host {url} log c --follow"));
    let log = std::fs::File::create(fleet.lab.path("followed")).unwrap();
    let mut follower = follow.env("ARC_TOKEN", key).stdout(log).spawn().unwrap();
    let runner = fleet.node("runner", BRIEF);
    eventually("the timer is answered", || fleet.lab.read("followed").contains("message.reply"));
    follower.kill().and_then(|()| follower.wait()).unwrap();
    runner.lets_go();
    fleet.on(&front, "arc show c").ok();
    assert!(!front.is_empty());
    assert_eq!(fleet.on(&front, "arc send c text --wait").ok(), "text");
    fleet.verify(&front);
}
