//! An HTTP mount reads as files, and has a program for other requests.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::upstream::{Upstream, drip, reply};
use super::{KEY, mounted};
use crate::backends::has;
use crate::lab::{Lab, eventually};
use crate::providers::Sample;

/// Answers with the request's line, or with the status that its path starts with.
fn mirror() -> Upstream {
    Upstream::new(|seen, out| {
        let status = seen.line.split('/').nth(1).and_then(|first| first.parse().ok());
        reply(out, status.unwrap_or(200), "location: /moved\r\n", &format!("{}\n", seen.line));
    })
}

#[test]
fn an_api_passes_the_provider_suite() {
    let upstream = mirror();
    let sample = Sample {
        source: &format!("http://api.test {}", upstream.flag()),
        explained: "### HTTP as files",
        file: ("a/one.json", "GET /a/one.json"),
        other: "b/two",
        is_unlisted: true,
        read_as: Some("net.request"),
        ..Sample::default()
    };
    sample.passes(&Lab::with_computer());
}

#[test]
fn replies_read_as_files_on_other_backends() {
    let reads = |flags: &str, names: &str| {
        let (upstream, lab) = (mirror(), Lab::new());
        lab.host(&format!(
            "arc create c {flags}; arc mount c /api http://api.test {}",
            upstream.flag()
        ))
        .ok();
        let read = lab.run("c --workdir /world/api", &format!("cat {names}")).ok();
        assert_eq!(read, "GET /a\nGET /a/b\nGET /a/b");
        assert_eq!(upstream.lines(), ["GET /a", "GET /a/b", "GET /a/b"], "{flags}");
    };
    if let Some(kernel) = crate::vm::kernel() {
        reads(&format!("--backend qemu --accel tcg --kernel {}", kernel.display()), "a a/b a/b?");
    }
    if has(&["runsc"]) {
        reads("--backend gvisor", "a? a/b?; sleep 1.1; cat a/b?");
    }
}

#[test]
fn a_reply_that_outgrows_its_budget_gives_no_byte() {
    let (lab, _) = mounted(&Upstream::new(|_, out| drip(out)), "--budget read=50");
    assert_eq!(lab.run("c", "cat /world/api/stream").fails(1, "Disk quota exceeded").out, "");
}

#[test]
fn each_read_is_one_get_and_looking_sends_nothing() {
    let upstream = mirror();
    let lab = Lab::with_computer();
    lab.arc(&format!("mount c /apis/a http://api.test/v1 {}", upstream.flag())).ok();
    let look = "cd /world/apis/a; ls -lR . users/7 x.json >/dev/null; stat a/b/c 'q?' >/dev/null; find . | sort";
    assert_eq!(lab.run("c", look).ok(), ".\n./.request");
    assert!(upstream.lines().is_empty());

    let read = r#"cd /world/apis/a; cat users users/7 users users/7/posts 'users?page=2&q=a b' users/? v1.0/a.json a%2Ejs/é
        read -r line <users/8; echo $line; python3 -c 'print(open("users/9").read(), end="")'"#;
    let wanted = "users users/7 users users/7/posts users?page=2&q=a%20b users/ v1.0/a.json a%2Ejs/%C3%A9 users/8 users/9";
    let wanted: Vec<_> = wanted.split(' ').map(|target| format!("GET /v1/{target}")).collect();
    assert_eq!(lab.run("c", read).ok(), wanted.join("\n"));
    assert_eq!(upstream.lines(), wanted);
    assert_eq!(lab.log("--action net.request --outcome ok").len(), wanted.len());
    assert!(lab.log("--path /apis/a --action file.read").is_empty());
    lab.verify();
}

#[test]
fn every_program_gets_a_fresh_and_whole_reply() {
    let count = AtomicUsize::new(0);
    let upstream = Upstream::new(move |seen, out| match seen.line.as_str() {
        "GET /count" => reply(out, 200, "", &"x".repeat(count.fetch_add(1, Ordering::Relaxed) % 3)),
        _ => reply(out, 200, "", &(0..60_000).map(|n| format!("{n}\n")).collect::<String>()),
    });
    let (lab, _) = mounted(&upstream, "");
    let script = r#"seq 0 59999 >want; for name in 'a/b?' a/b.json; do
            cat "/world/api/$name" >got; cmp got want; cp "/world/api/$name" got; cmp got want
            tar -C /world/api -c "$name" | tar -xO | cmp - want; wc -c "/world/api/$name" | cut -d' ' -f1
        done
        python3 -c 'print(*(len(open("/world/api/" + name).read()) for name in ["count?", "count"] for _ in range(6)))'"#;
    assert_eq!(lab.run("c", script).ok(), format!("348890\n348890\n{}", ["0 1 2"; 4].join(" ")));
    assert_eq!(upstream.lines().len(), 20);
}

#[test]
fn a_failure_is_an_error_with_a_reason() {
    let upstream = mirror();
    let (lab, _) = mounted(&upstream, "");
    let mut shell = lab.shell("c");
    for (status, error, reason) in [
        (404, "No such file", "HTTP 404 Not Found"),
        (403, "Permission denied", "HTTP 403"),
        (500, "Input/output error", "GET /500/x"),
        (302, "Input/output error", "Location: /moved"),
    ] {
        let said = shell.ask(&format!("cat /world/api/{status}/x || cat /world/.self/errors"));
        assert!(said.contains(error) && said.contains(reason), "{said}");
    }
    assert_eq!(
        shell.ask("cat /world/api/404/x 2>/dev/null; test -d /world/api/404/x && echo on"),
        "on"
    );
    assert_eq!(upstream.lines().len(), 5);
    assert!(shell.ask("echo >/world/api/a.json").contains("Read-only"));
    for (input, reason) in [
        (r#"{"path": "/500"}"#, "HTTP 500"),
        (r#"{"url": "/"}"#, "unknown field"),
        (r#"{"path": "/", "method": "GET /"}"#, "method"),
        (r#"{"path": "/", "headers": {"a": "b\r\nc: d"}}"#, "cannot be sent"),
    ] {
        let said = shell.ask(&format!("/world/api/.request '{input}' || echo failed"));
        assert!(said.contains(reason) && said.ends_with("failed"), "{said}");
    }
    assert_eq!(upstream.lines().len(), 6);
}

#[test]
fn the_program_sends_any_request_and_the_secret_stays_outside() {
    let upstream = Upstream::new(|seen, out| {
        reply(
            out,
            200,
            "",
            &format!("{}|{}\n", seen.header("authorization"), seen.header("x-api-key")),
        );
    });
    let (lab, _) = mounted(&upstream, "--allow write --secret KEY");
    lab.host(&format!("echo {KEY} | arc secret set c KEY")).ok();
    let script = r#"cd /world/api; cat me; ./.request '{"path": "users?a=1", "body": {"n": 12345678901234567890123}}'
        echo '{"method": "put", "path": "/users/7", "headers": {"X-Api-Key": "'$KEY'"}, "body": "text"}' | ./.request"#;
    let stars = "*".repeat(KEY.len());
    assert_eq!(lab.run("c", script).ok(), format!("Bearer {stars}|\nBearer {stars}|\n|{stars}"));
    let seen = upstream.seen();
    assert_eq!(upstream.lines(), ["GET /me", "POST /users?a=1", "PUT /users/7"]);
    assert_eq!(seen[0].header("authorization"), format!("Bearer {KEY}"));
    assert_eq!(seen[1].header("content-type"), "application/json");
    assert_eq!([&seen[1].body, &seen[2].body], [r#"{"n":12345678901234567890123}"#, "text"]);
    assert!(lab.log("--action tool.call").is_empty());

    let child =
        "arc spawn --grant /api/users:read -- sh -c 'cat /world/api/users/7; cat /world/api/me'";
    assert_eq!(lab.run("c", child).fails(1, "No such file").out, format!("Bearer {stars}|\n"));
    lab.verify();
}

#[test]
fn files_and_the_program_are_held_to_the_terms_of_requests() {
    let upstream = mirror();
    let (lab, _) = mounted(&upstream, "--allow none");
    let grant = lab.arc("grant c /api/v/users --hide admin --budget calls=3").ok();
    let mut shell = lab.shell("c");
    let mut says = |line: &str, wanted: &str| {
        let said = shell.ask(&format!("(cd /world/api; {line})"));
        assert!(said.contains(wanted), "{line}: {said}");
    };
    for name in ["other", "v", "'v?'", "v/users/admin", "'v/users/%61dmin?a'", "v/users/%2E%2E/x"] {
        says(&format!("cat {name}"), "No such file");
    }
    says(r#"./.request '{"path": "/v/users/../x"}'"#, "not_granted");
    says(r#"./.request '{"path": "/v/users", "method": "DELETE"}'"#, "read_only");
    says("cat v/users", "GET /v/users");
    says(r#"./.request '{"path": "/v/users/1"}'"#, "GET /v/users/1");
    says("curl -s api.test/v/users/2", "GET /v/users/2");
    says("cat v/users/3", "quota");
    says(r#"./.request '{"path": "/v/users/3"}'"#, "budget_spent");
    assert_eq!(upstream.lines().len(), 3);

    lab.arc(&format!("revoke c {grant}")).ok();
    assert_eq!(shell.ask("ls /world"), "README.md");
    lab.arc("grant c /api --allow write --ask write").ok();
    shell.ask(r#"/world/api/.request '{"path": "/mail", "body": "hi"}' >out &"#);
    eventually("it waits for the owner", || lab.show()["requests"] == 1);
    assert_eq!(upstream.lines().len(), 3);
    lab.arc("approve c").ok();
    assert_eq!(shell.ask("wait; cat out"), "POST /mail");

    lab.host("mkdir mail; touch mail/f; arc mount c /mail mail --sensitive").ok();
    let said = shell.ask("cat /world/mail/f /world/api/a /world/.self/errors");
    assert!(said.contains("computer_marked") && upstream.lines().len() == 4, "{said}");
    lab.verify();
}
