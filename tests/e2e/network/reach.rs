//! Grants apply by host, method and path, and nothing else can be reached.

use super::upstream::{Upstream, drip, reply};
use super::{mounted, refusal, refused};
use crate::lab::{Done, Lab, as_root};

#[test]
fn only_the_granted_host_method_and_prefix_arrive() {
    let (upstream, lab) = (Upstream::plain(), Lab::with_computer());
    lab.arc(&format!("mount c /api http://api.test/v1/ {} --hide /admin", upstream.flag())).ok();
    lab.arc("grant c /api/notes --allow write --hide /admin").ok();
    let allowed = "curl -s 'api.test/v1/@a%2fb?q=%41' -H 'Host: other.test'; curl -s -X PUT api.test/v1/notes/1 -d text";
    assert_eq!(lab.run("c", allowed).ok(), "okok");
    for path in ["v2", "v1x", "v1/admin/x", "v1/%61dmin", "v1/../v2", "v1/%2e%2e/v2", "v2/../v1/a"]
    {
        refused(&lab, &format!("--path-as-is api.test/{path}"), "not_granted");
    }
    refused(&lab, "-d x api.test/v1/a", "read_only");
    refused(&lab, "--path-as-is -d x api.test/v1/notes/../a", "read_only");
    lab.run("c", "curl -sS other.test").fails(6, "resolve");
    lab.run("c", "curl -sS api.test:81").fails(7, "connect");
    assert_eq!(upstream.lines(), ["GET /v1/@a%2fb?q=%41", "PUT /v1/notes/1"]);
    assert_eq!(upstream.seen()[0].header("host"), "api.test");

    let sent = &lab.log("--action net.request --outcome ok")[1];
    assert_eq!(
        (&sent["path"], &sent["net"]["url"], &sent["net"]["status"]),
        (&"/api/notes/1".into(), &"http://api.test/v1/notes/1".into(), &200.into())
    );
    assert_eq!(
        (&sent["cost"], &sent["net"]["sent"]),
        (
            &serde_json::json!({"read": 2, "write": 4, "calls": 1}),
            &blake3::hash(b"text").to_string().into()
        )
    );
    let refusals = lab.arc("log c --outcome denied").ok();
    assert!(
        refusals.contains("dns:other.test")
            && refusals.contains("GET http://api.test/v2  (not mounted)"),
        "{refusals}"
    );
    assert!(!lab.arc("log c --json").ok().contains("q=%41\""));
    lab.verify();
}

#[test]
fn a_redirect_to_an_ungranted_host_arrives_nowhere() {
    let other = Upstream::plain();
    let location = format!("location: http://127.0.0.1:{}/\r\n", other.port);
    let (lab, _) = mounted(&Upstream::new(move |_, out| reply(out, 302, &location, "")), "");
    lab.run("c", "curl -sSL api.test").fails(7, "connect");
    assert!(other.seen().is_empty());
}

#[test]
fn the_web_and_wildcards_open_many_names() {
    let (upstream, lab) = (Upstream::plain(), Lab::with_computer());
    assert_eq!(
        lab.run(
            &format!("c --read web {}", upstream.flag()),
            "curl -s a.test/x b.test; curl -s -d x a.test | grep -o read_only"
        )
        .ok(),
        "okokread_only"
    );
    lab.run(
        &format!("c --write http://*.a.test {}", upstream.flag()),
        "curl -s -d x b.a.test; curl -sS a.test",
    )
    .fails(6, "resolve");
    let paths: Vec<_> = lab
        .log("--action net.request --outcome ok")
        .iter()
        .map(|entry| entry["path"].clone())
        .collect();
    assert_eq!(paths, ["/web/a.test/x", "/web/b.test", "/a.test/b.a.test"]);
    lab.verify();
}

#[test]
fn localhost_and_tunnels_come_and_go_under_a_running_program() {
    let (upstream, lab) = (Upstream::plain(), Lab::with_computer());
    let mut shell = lab.shell("c");
    let local = format!("curl -s localhost:{} || echo closed", upstream.port);
    assert_eq!(shell.ask(&local), "closed");
    lab.arc(&format!("mount c /local http://localhost:{}", upstream.port)).ok();
    lab.arc(&format!("mount c /raw tcp://raw.test:2222 {}", upstream.flag())).ok();
    assert_eq!(shell.ask(&format!("{local}; curl -s -X DELETE raw.test:2222")), "okok");
    assert_eq!(
        shell.ask("ls /world; grep -c 'tcp://raw.test:2222' /world/README.md"),
        "README.md\nlocal\n1"
    );
    lab.arc("unmount c /local").ok();
    assert_eq!(shell.ask(&local), "closed");
    shell.end();
    assert_eq!(
        lab.log("--path /raw --outcome ok --action net.request")[0]["net"]["method"],
        "CONNECT"
    );
    lab.verify();
}

#[test]
fn revocation_cuts_an_open_stream() {
    let (lab, grant) = mounted(&Upstream::new(|_, out| drip(out)), "");
    let mut shell = lab.shell("c");
    assert_eq!(
        shell.ask("exec 3< <(curl -sN api.test; echo status $?); read -ru 3; echo $REPLY"),
        "drip"
    );
    lab.arc(&format!("revoke c {grant}")).ok();
    let last = shell.ask("tail -1 <&3");
    assert!(last.starts_with("status") && last != "status 0", "{last}");
    assert!(shell.ask("curl -sS api.test").contains("resolve"));
    lab.verify();
}

#[test]
fn a_websocket_is_no_way_round_a_read_only_grant_or_a_budget() {
    let upgrade = "-H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' -H 'Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==' api.test";
    let upstream = Upstream::plain();
    for (terms, status) in [
        ("", 403),
        ("--allow write --budget tokens=5", 426),
        ("--allow write --budget calls=5", 426),
        ("--ask write", 426),
    ] {
        assert_eq!(refusal(&mounted(&upstream, terms).0, upgrade).0, status, "{terms}");
    }
    assert!(upstream.seen().is_empty());
}

#[test]
fn the_hosts_own_proxy_is_used() {
    if !as_root("a network namespace") {
        return;
    }
    let lab = Lab::with_computer();
    lab.write("proxy.py", r#"
import fcntl, socket, struct, subprocess, sys
server = socket.socket()
fcntl.ioctl(server, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
server.bind(("127.0.0.1", 3128)); server.listen(); server.settimeout(60)
run = subprocess.Popen(sys.argv[1:])
client = server.accept()[0]
print(client.recv(4096).split()[:2], flush=True)
client.send(b"HTTP/1.1 200 X\r\n\r\n"); client.recv(4096); client.send(b"HTTP/1.1 200 X\r\ncontent-length: 7\r\n\r\nproxied")
sys.exit(run.wait())
"#);
    // In a namespace with only loopback, so that not even a failure looks the name up outside.
    let mut command = lab.command("unshare");
    command.args(
        "--net python3 proxy.py arc run c --read http://api.test -- curl -s api.test".split(' '),
    );
    assert_eq!(
        Done::of(command.env("HTTP_PROXY", "http://127.0.0.1:3128")).ok(),
        "[b'CONNECT', b'api.test:80']\nproxied"
    );
}

#[test]
fn terms_that_could_not_hold_are_refused() {
    let lab = Lab::with_computer();
    lab.write("key.pem", "-----BEGIN PRIVATE KEY-----\n");
    for (arguments, said) in [
        ("web --allow write", "only be read"),
        ("web --secret KEY", "named"),
        (". --secret KEY", "named"),
        (". --ask write", "only HTTP"),
        (". --budget calls=1", "files have only"),
        ("tcp://a.test:22 --allow read", "both ways"),
        ("tcp://a.test:22 --budget usd=1", "only on HTTP"),
        ("tcp://a.test", "port"),
        ("ftp://a.test", "https://"),
        ("https://u:hunter2@a.test", "password"),
        ("https://a.test/?key=hunter2", "query"),
        ("https://a.test --secret hunter2!", "not a name"),
        ("https://a.test --ca key.pem", "certificate"),
        ("https://a.test --connect-to nowhere", "port"),
        ("https://a.test --ask read", "approval"),
    ] {
        assert!(
            !lab.arc(&format!("mount c /x {arguments}")).fails(2, said).err.contains("hunter2")
        );
    }
    lab.arc("mount c --preset nope").fails(2, "claude");
    lab.arc("run c --write . --budget usd=1 -- true").fails(125, "fits none");
    assert_eq!(lab.show()["mounts"], serde_json::json!([]));
}

#[test]
fn a_manifest_mounts_sites_and_presets_and_shows_where_secrets_go() {
    let (upstream, lab) = (Upstream::plain(), Lab::new());
    let manifest = "name = \"c\"\npreset = [\"pypi\"]\n[mounts.model]\nsource = \"http://api.test\"\nallow = [\"write\"]\nsecret = \"KEY\"\nbudget = { usd = 1.5, calls = \"10/day\" }\n";
    lab.write("arc.toml", format!("{manifest}connect-to = \"127.0.0.1:{}\"\n", upstream.port));
    let done = lab
        .arc("apply --yes")
        .fails(0, "secret KEY; connects to 127.0.0.1")
        .fails(0, "https://pypi.org");
    assert!(
        done.err.contains("arc secret set c KEY") && done.err.contains("usd=$1.50"),
        "{done:#?}"
    );
    assert_eq!(
        lab.host("echo made-up | arc secret set c KEY; arc run -- curl -s api.test").ok(),
        "ok"
    );
    assert_eq!(lab.arc("apply --json").json()["changes"], serde_json::json!([]));
    lab.write("arc.toml", format!("{manifest}connect-to = \"127.0.0.1:1\"\n"));
    lab.arc("apply").fails(2, "connects to 127.0.0.1:1");
    assert!(lab.arc("presets --json").json().as_array().unwrap().len() >= 7);
}

#[test]
fn a_wider_mount_undoes_no_budget_approval_or_mark() {
    let upstream = Upstream::plain();
    let (lab, _) = mounted(&upstream, "--allow write");
    let run = |flags: &str, script: &str| lab.run(&format!("c {flags}"), script).ok();
    let spent = run(
        &format!("--write http://api.test --budget calls=1 {}", upstream.flag()),
        "curl -s api.test api.test",
    );
    assert!(spent.starts_with("ok{") && spent.contains("budget_spent"), "{spent}");

    lab.arc(&format!("mount c /pay http://api.test/pay --ask write {}", upstream.flag())).ok();
    run("--detach", "curl -d x api.test/pay/now");
    crate::lab::eventually("it waits", || lab.show()["requests"] == 1);
    lab.arc("grant c /api/x --ask write").fails(0, "does not ask");

    lab.arc(&format!("mount c /mail http://mail.w.test/inbox --sensitive {}", upstream.flag()))
        .ok();
    lab.host(&format!(
        "echo made-up | arc secret set c KEY; arc mount c /all 'http://*.w.test' --secret KEY {}",
        upstream.flag()
    ))
    .ok();
    run("", r#"curl -s mail.w.test/inbox/1 -u "x:$KEY""#);
    assert_eq!(
        (&lab.show()["mark"]["path"], upstream.lines()),
        (&"/mail".into(), vec!["GET /".into(), "GET /inbox/1".into()])
    );
}
