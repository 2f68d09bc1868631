//! `s3://` mounts, against a real server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use crate::lab::{Lab, eventually, noise};
use crate::providers::{New, Sample};
use crate::s3::{CURL, Server};

#[test]
fn a_bucket_passes_the_provider_suite_and_its_key_stays_outside() {
    let lab = Lab::with_computer();
    let Some(server) = Server::start(&lab) else { return };
    lab.write("noise", noise("bucket", 3 << 20));
    let set_up = format!(
        "echo made-up:made-up-secret | arc secret set --all KEY; arc mount c /noise noise
        arc mount c /s \"s3://shelf/files?endpoint=$TLS\" --ca s3.pem --secret KEY --allow write
        {CURL} -X PUT -d outside $AWS_ENDPOINT_URL/shelf/files2
        {CURL} -Z -X PUT -d '' \"$AWS_ENDPOINT_URL/shelf/files/many/[1000-2100]\""
    );
    server.host(&lab, &set_up).ok();

    let names = r#"'a b' 'a+b' 'a%20b' 'a&<b>' 'a?b#c' 'é😀' $'a\tb' a.txt a-"#;
    let script = format!(
        r#"cd /world/s; cp ../noise big; cmp big ../noise; mkdir -p odd/a/empty; cd odd
        for name in {names}; do echo "$name" >"$name"; done
        for name in {names}; do test "$(cat "$name")" = "$name"; done
        if touch 'a\b' || touch %2e%2e; then exit 1; fi
        ls -b | wc -l; ls a; ls ../many | uniq | wc -l; rmdir a 2>&1 || cd ..; rm -r odd; ls
        env; cat /world/README.md /world/.self/*"#
    );
    let out = lab.run("c", &script).ok();
    let wanted = "10\nempty\n1101\nrmdir: failed to remove 'a': Directory not empty\nbig\nmany\n";
    assert!(out.starts_with(wanted), "{out}");
    assert!(!format!("{out}{}", lab.arc("log c --json").ok()).contains("made-up"));
    lab.verify();

    lab.run(
        "c",
        "cd /world/s; mkdir -p suite/a suite/b; cd suite; echo the one >a/one; echo two >b/two",
    )
    .ok();
    lab.arc("unmount c /s").ok();
    let sample = Sample {
        source: &format!("s3://shelf/files/suite?endpoint={} --secret KEY", server.url()),
        explained: "### Buckets",
        file: ("a/one", "the one"),
        other: "b/two",
        new: Some(New { path: "a/new", content: "the first" }),
        ..Sample::default()
    };
    sample.passes(&lab);

    // The files outlive the computer, and the usual variable names the service.
    lab.arc("rm c --yes").ok();
    server.host(&lab, &format!("{CURL} $AWS_ENDPOINT_URL/shelf/files/big | cmp - noise")).ok();
    server.host(&lab, "arc create c; arc mount c /s s3://shelf --secret KEY").ok();
    let mut shell = lab.shell("c");
    assert_eq!(shell.ask("cat /world/s/files2"), "outside");
    for (secret, reason) in [("made-up:wrong", "403"), ("no-colon", "KEY_ID:SECRET")] {
        lab.host(&format!("echo {secret} | arc secret set c KEY")).ok();
        let said = shell.ask("while ls /world/s >/dev/null; do :; done");
        assert!(said.contains("Permission denied"), "{said}");
        eventually(reason, || shell.ask("ls /world/s; cat /world/.self/errors").contains(reason));
    }
    lab.arc("secret rm c KEY").ok();
    assert_eq!(shell.ask("until ls /world/s 2>/dev/null; do :; done"), "files\nfiles2");
}

#[test]
fn a_silent_server_times_out_alone_and_recovers() {
    let (lab, _) = Lab::mounted("");
    lab.write("f", "here");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    lab.arc(&format!("mount c /s s3://shelf?endpoint=http://{}", silent.local_addr().unwrap()))
        .ok();
    let mut shell = lab.shell("c");
    shell.ask("cat /world/s/f 2>/dev/null &");
    let _held = silent.accept().unwrap();
    assert_eq!(shell.ask("cat /world/p/f; echo; jobs -r | wc -l"), "here\n1");
    assert!(shell.ask("wait; cat /world/.self/errors").contains("gave no answer"));

    shell.ask("ls /world/s >~/out 2>&1 &");
    let (mut back, _) = silent.accept().unwrap();
    let listing = "<ListBucketResult><Contents><Key>f</Key><Size>1</Size></Contents>";
    back.read_exact(&mut [0]).unwrap();
    write!(back, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{listing}", listing.len()).unwrap();
    drop(silent);
    assert!(shell.ask("wait; cat ~/out").lines().any(|line| line == "f"));
}

#[test]
fn a_busy_server_is_asked_again_and_an_empty_page_is_not_the_last() {
    let lab = Lab::with_computer();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    lab.arc(&format!("mount c /s s3://shelf?endpoint=http://{address}")).ok();
    std::thread::spawn(move || {
        for (count, stream) in server.incoming().map(Result::unwrap).enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let (status, listed) = match count {
                0 => continue,
                1 => (503, ""),
                _ if head.starts_with("HEAD") => (404, ""),
                _ if head.contains("continuation-token=on") => {
                    (200, "<Contents><Key>d/f</Key><Size>1</Size></Contents>")
                }
                _ => (
                    200,
                    "<IsTruncated>true</IsTruncated><NextContinuationToken>on</NextContinuationToken>",
                ),
            };
            let head = format!("HTTP/1.1 {status} \r\nconnection: close\r\n\r\n");
            let _ = write!(&stream, "{head}<ListBucketResult>{listed}</ListBucketResult>");
        }
    });
    assert_eq!(lab.run("c", "stat -c %F /world/s/d").ok(), "directory");
}

#[test]
fn a_malformed_source_is_refused_and_not_quoted() {
    let lab = Lab::with_computer();
    for source in [
        "s3://",
        "s3://id:hunter2@shelf",
        "s3://shelf/a/../b",
        "s3://shelf?key=hunter2",
        "s3://shelf?endpoint=https://id:hunter2@a.test",
        "s3://shelf?endpoint=tcp://a.test:1",
        "s3://shelf?region=a.test/",
    ] {
        let done = lab.arc(&format!("mount c /s {source}")).fails(2, "an s3:// source");
        assert!(!done.err.contains("hunter2"), "{}", done.err);
    }
}

#[test]
fn a_marked_computer_sends_a_server_no_name() {
    let lab = Lab::with_computer();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    lab.host(&format!(
        "mkdir mail; touch mail/f; arc mount c /mail mail --sensitive
        arc mount c /s 's3://shelf?endpoint=http://{address}' --allow write
        arc mount c /db postgres://agent@{address}/shop
        arc mount c /cleared postgres://agent@{closed}/a --cleared
        arc mount c /private postgres://agent@{closed}/b --sensitive
        sqlite3 local.db 'create table t(a); insert into t values(7)'; arc mount c /local sqlite:local.db"
    ))
    .ok();
    let mut shell = lab.shell("c --workdir /world");
    shell.ask("cat mail/f");
    for command in ["stat s/secret", "mkdir s/secret", "cat db/t/secret.json"] {
        let said = shell.ask(command);
        assert!(said.contains("Permission denied"), "{command}: {said}");
    }
    assert!(shell.ask("tail -n 1 .self/errors").contains("not cleared"));
    for mount in ["cleared", "private"] {
        let said = shell.ask(&format!("cat {mount}/t/1.json; tail -n 1 .self/errors"));
        assert!(said.contains("refused") && !said.contains("not cleared"), "{said}");
    }
    assert!(shell.ask("cat local/t/1.json").contains('7'));
    drop(shell);
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
    assert_eq!(lab.log("--outcome denied")[0]["path"], "/s/secret");
    lab.verify();
}

#[test]
fn the_usual_variables_name_the_service_and_the_key() {
    let lab = Lab::with_computer();
    let Some(server) = Server::start(&lab) else { return };
    server.host(&lab, "arc run c --write s3://shelf/a -- sh -c 'echo one >/world/a/f'").ok();
    assert_eq!(lab.arc("secret ls c --json").json(), serde_json::json!([]));
    server.host(&lab, "arc mount c /s s3://shelf/a --allow write").ok();
    assert_eq!(lab.run("c", "cd /world/s; touch z; ls").ok(), "f\nz");
    let out = lab.run("c", "cat /world/s/f; env").ok();
    assert!(out.starts_with("one\n") && !out.contains("made-up"), "{out}");

    // An agent may have written a manifest, so that gets no key that it does not name.
    lab.write("arc.toml", "name = 'm'\n[mounts.s]\nsource = 's3://shelf/a'");
    let done = server.host(&lab, "arc apply --yes");
    assert!(done.err.contains(&format!("endpoint={}", server.url())), "{}", done.err);
    assert!(done.err.contains("has no key"), "{}", done.err);
}
