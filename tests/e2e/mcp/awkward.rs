//! Servers that misbehave, and mounts that make no sense.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{Started, awkward_server, mount};
use crate::lab::{Lab, eventually};

fn mounted(arguments: &str) -> Lab {
    let lab = Lab::with_computer();
    mount(&lab, "/s", &format!("mcp:{} {arguments}", awkward_server(&lab)), "--allow exec").ok();
    lab
}

/// The awkward server as `tools.test`, with its port. The computer has its token as `TOKEN`.
fn serve_https(lab: &Lab, arguments: &[&str]) -> (Started, String) {
    lab.host("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout server.key -out server.pem \
        -subj /CN=test -addext subjectAltName=DNS:tools.test -addext basicConstraints=CA:FALSE").ok();
    let mut python = lab.command(awkward_server(lab));
    python.arg("https").args(arguments);
    let mut server = Started(python.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    lab.host("echo made-up-token | arc secret set c TOKEN").ok();
    (server, port)
}

#[test]
fn any_name_is_one_harmless_file_and_lists_are_paged_and_kept_up() {
    let lab = mounted("");
    let mut shell = lab.shell("c");
    let names = shell.ask("cd /world/s; ls -A tools");
    assert_eq!(names.lines().count(), 18, "{names}");
    assert!(names.chars().all(|c| c.is_ascii_alphanumeric() || "%+._-\n".contains(c)), "{names}");
    let odd = shell.ask("for t in %2E.%2Fup a%2Fb a%252Fb % %2Drf; do tools/$t {}; done");
    assert_eq!(odd, "\"../up\"\n\"a/b\"\n\"a%2Fb\"\n\"\"\n\"-rf\"");
    assert_eq!(shell.ask("for t in tools/xx*; do $t {} | wc -c; done | sort"), "303\n304");
    assert!(!shell.ask("cat tools/name").contains('\x1b'));

    let files = shell.ask("cd resources/t/h; cat a/@self a/b %2E./%2E./up; cd /world/s");
    assert_eq!(files, "t://h/at://h/a/bt://h/../../up");
    assert_eq!(shell.ask("od -An -tx1 resources/file/blob; ls prompts"), " 00 ff");
    assert!(shell.ask("tools/fail {}; echo $?").ends_with("\"fail\"\n1"));
    assert_eq!(shell.ask("tools/grow {} >/dev/null; tools/grown {}"), "\"grown\"");
}

#[test]
fn a_call_can_be_interrupted_and_a_dead_or_frozen_server_is_started_again() {
    let lab = mounted("");
    let mut shell = lab.shell("c");
    shell.ask("cd /world/s/tools; ./wait {} &");
    eventually("the server has the call", || shell.ask("./cancelled {}") == "0 of 1");
    shell.ask("kill $!; wait");
    eventually("the server is told", || shell.ask("./cancelled {}") == "1 of 1");
    assert_eq!(lab.log("--action tool.call --outcome failed")[0]["reason"], "interrupted");

    assert!(shell.ask("./huge {}").contains("over the limit"));
    let death = shell.ask("./die {}; echo $?");
    assert!(
        death.contains("its server ended") && !death.contains("dying") && death.ends_with("\n1"),
        "{death}"
    );
    assert!(lab.read("../arc/computers/c/mcp.err").contains("dying words"));
    assert_eq!(shell.ask("./cancelled {}"), "0 of 0");

    shell.ask("./freeze {} &");
    eventually("it is called", || !lab.log("--path /s/tools/freeze --outcome pending").is_empty());
    eventually("it is frozen", || shell.ask("timeout 1 ./name {}; echo $?") == "124");
    assert_eq!(shell.ask("./name {}; kill $!"), "\"name\"");
    shell.end();
    lab.verify();
}

#[test]
fn a_server_may_know_only_the_newest_protocol() {
    assert_eq!(mounted("modern").run("c", "/world/s/tools/name {}").ok(), "\"name\"");
}

#[test]
fn a_server_gets_no_more_than_the_computer_holds_and_a_moved_one_arrives_unbound() {
    let lab = Lab::with_computer();
    awkward_server(&lab);
    lab.arc("mount c /p .").ok();
    mount(&lab, "/s", "mcp:../server/awkward.py", "--allow exec --with /p:write").ok();
    assert_ne!(lab.run("c", "ls /world/s/tools").status, 0);
    assert!(lab.read("../arc/computers/c/mcp.err").contains("/p"));
    lab.arc("grant c /p --allow write").ok();
    lab.run("c", "/world/s/tools/name {}").ok();

    lab.host("ARC_PASSPHRASE=made-up arc export c --move --with-owner --passphrase -o ../c.arc")
        .ok();
    let arrival = lab.at("far", "arc import ../c.arc; arc run c -- ls /world; arc rm c --yes");
    assert!(
        arrival.err.contains("/s is not bound") && arrival.err.contains("shows /"),
        "{arrival:?}"
    );
    assert!(!arrival.ok().lines().any(|name| name == "s"));
}

#[test]
fn a_host_shows_no_program_to_another_owners_server() {
    let lab = mounted("");
    lab.at("far", "arc host card >far.card").ok();
    lab.arc("export c --move --to far.card -o ../c.arc").ok();
    let bind = format!("--bind /s=mcp:{}", awkward_server(&lab));
    let script = format!("arc import ../c.arc {bind}; arc run c -- ls /world; arc rm c --yes");
    let arrival = lab.at("far", &script).fails(0, "on another owner's word");
    assert!(!arrival.out.lines().any(|name| name == "s"), "{arrival:?}");
}

#[test]
fn a_server_reaches_a_host_only_by_a_mount_that_it_is_given() {
    let lab = Lab::with_computer();
    let (_server, port) = serve_https(&lab, &[]);
    lab.arc(&format!("mount c /api https://tools.test --allow write --secret TOKEN --ca server.pem --connect-to 127.0.0.1:{port}")).ok();
    // It passes each message on to the server at that host.
    let relay = r#"mcp:sh -c 'while read -r m; do curl -sS -H "Authorization: Bearer $TOKEN" -d "$m" https://tools.test || exit; echo; done'"#;
    mount(&lab, "/with", relay, "--allow exec --with /api:write").ok();
    mount(&lab, "/without", relay, "--allow exec").ok();
    assert_eq!(lab.run("c", "/world/with/tools/token {}").ok(), "Bearer *************");
    assert_ne!(lab.run("c", "ls /world/without/tools").status, 0);
    assert!(lab.read("../arc/computers/c/mcp.err").contains("Could not resolve"));
}

#[test]
fn https_is_verified_and_its_token_never_shows() {
    let lab = Lab::with_computer();
    let (_server, port) = serve_https(&lab, &[]);
    for (path, flags) in [
        ("/s", "--ca server.pem --secret TOKEN"),
        ("/keyless", "--ca server.pem"),
        ("/unverified", "--secret TOKEN"),
    ] {
        let flags = format!("--allow exec --connect-to 127.0.0.1:{port} {flags}");
        mount(&lab, path, "mcp+https://tools.test/mcp", &flags).ok();
    }
    let mut shell = lab.shell("c");
    assert_eq!(shell.ask("/world/s/tools/token {}"), "Bearer *************");
    assert!(shell.ask("/world/s/tools/huge {}").contains("over the limit"));
    let mut through = |top| {
        shell.ask(&format!(
            "sed s,/s/,/{top}/, /world/s/tools/name >/tmp/t; chmod +x /tmp/t; /tmp/t {{}}"
        ))
    };
    assert!(through("keyless").contains("HTTP 401"));
    let refusal = through("unverified");
    assert!(refusal.contains("certificate"), "{refusal}");
    shell.end();
    assert!(!lab.arc("log c --json").ok().contains("made-up-token"));
}

#[test]
fn a_server_over_http_may_want_a_slash_or_the_newest_protocol_and_its_refusals_are_told() {
    let lab = Lab::with_computer();
    let (_server, port) = serve_https(&lab, &["modern"]);
    let flags =
        format!("--allow exec --connect-to 127.0.0.1:{port} --ca server.pem --secret TOKEN");
    for path in ["/mcp", "/bare", "/old", "/busy"] {
        mount(&lab, path, &format!("mcp+https://tools.test{path}"), &flags).ok();
    }
    let mut shell = lab.shell("c");
    for (top, said) in [
        ("mcp", "\"name\""),
        ("bare", "\"name\""),
        ("old", "mount the URL that it has moved to"),
        ("busy", "429 Too Many Requests: the quota is used up"),
    ] {
        let answer = shell.ask(&format!(
            "sed s,/mcp/,/{top}/, /world/mcp/tools/name >/tmp/t; chmod +x /tmp/t; /tmp/t {{}}"
        ));
        assert!(answer.contains(said), "{top}: {answer}");
    }
}

#[test]
fn mounts_that_make_no_sense_are_refused() {
    let lab = Lab::with_computer();
    for (source, flags, said) in [
        ("mcp:", "", "names no program"),
        ("mcp:A=b", "", "names no program"),
        ("mcp:cat 'a", "", "quote"),
        ("mcp:cat", "--secret KEY", "--with"),
        ("mcp:cat", "--with docs", "not a path"),
        ("mcp:cat", "--tool no-such-tool", "cannot find"),
        ("mcp+https://user:word@a.test/mcp", "", "no user"),
        ("mcp+https://a.test/mcp?key=1", "", "no query"),
        ("mcp+https://*.a.test/mcp", "", "one server"),
        ("mcp+https://a.test/mcp", "--with /p", "mcp: server"),
        (".", "--tool node", "mcp: server"),
    ] {
        mount(&lab, "/s", source, flags).fails(2, said);
    }
    mount(&lab, "/s", "mcp:no-such-server", "--allow exec")
        .fails(0, "this host has no no-such-server");
    assert_ne!(lab.run("c", "ls /world/s/tools").status, 0);
    assert!(lab.read("../arc/computers/c/mcp.err").contains("127"));
}

#[test]
fn a_sub_agent_can_be_given_one_tool_without_what_its_server_has() {
    let lab = Lab::with_computer();
    lab.arc("mount c /p .").ok();
    mount(&lab, "/s", &format!("mcp:{}", awkward_server(&lab)), "--allow exec --with /p").ok();
    let script = "ls /world; find /world/s -type f; /world/s/tools/name {}";
    let said = lab.run("c", &format!("arc spawn --grant /s/tools/name:exec -- sh -c '{script}'"));
    assert_eq!(said.ok(), "README.md\ns\n/world/s/tools/name\n\"name\"");
    lab.verify();
}

#[test]
fn calls_that_wait_hold_up_no_pipe_and_no_other_server() {
    let lab = mounted("");
    mount(&lab, "/other", &format!("mcp:{}", awkward_server(&lab)), "--allow exec").ok();
    let mut shell = lab.shell("c");
    // Each reads its input before the one that is to write it has started.
    let pipes = "cd /world/s/tools; for n in $(seq 20); do
        { sleep 0.5; timeout 20 ./name {} >/dev/null && echo {}; } | ./name & done | grep -c name";
    assert_eq!(shell.ask(pipes), "20");
    assert_eq!(lab.log("--action tool.call --outcome ok").len(), 40);
    shell.ask("for n in $(seq 16); do ./wait {} & done");
    eventually("all wait", || lab.log("--path /s/tools/wait --outcome pending").len() == 16);
    assert_eq!(shell.ask("timeout 20 /world/other/tools/name {}; kill $(jobs -p)"), "\"name\"");
}

#[test]
fn a_run_can_bring_a_server_and_says_why_one_did_not_start() {
    let lab = Lab::with_computer();
    let (server, tool) = (awkward_server(&lab), "/world/awkward.py/tools/name {}");
    assert_eq!(lab.arc(&format!("run c --write mcp:{server} -- {tool}")).ok(), "\"name\"");
    lab.arc(&format!("run c --read mcp:{server} -- {tool}")).fails(4, "--allow exec");
    mount(&lab, "/script", &format!("mcp:python3 {server}"), "--allow exec").ok();
    assert_eq!(lab.run("c", "/world/script/tools/name {}").ok(), "\"name\"");
    mount(&lab, "/s", &format!("mcp:cat {server}"), "--allow exec")
        .fails(0, "is not in the server's sandbox");
    let done = lab.arc("run c -- /world/s/tools/name {}");
    assert!(done.status != 0 && done.err.contains("mcp.err"), "{done:?}");
}
