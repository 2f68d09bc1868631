//! After a sensitive read, nothing leaves but to what is cleared.

use super::upstream::{Upstream, drip, reply};
use super::{mounted, refused};
use crate::lab::Lab;

#[test]
fn a_sensitive_read_closes_all_that_is_not_cleared_until_the_owner_lifts_it() {
    let upstream = Upstream::new(|request, out| {
        if request.line == "GET /drip" { drip(out) } else { reply(out, 200, "", "ok") }
    });
    let (lab, _) = mounted(&upstream, "--allow write");
    lab.write("private/diary", "dear diary");
    lab.write("open/note", "note");
    lab.host("mkdir trusted; arc mount c /private private --sensitive --allow write; arc mount c /open open --allow write").ok();
    lab.host(&format!("arc mount c /trusted trusted --cleared --allow write; arc mount c /model http://model.test --cleared {}", upstream.flag())).ok();

    let mut shell = lab.shell("c");
    assert_eq!(shell.ask("ls -l /world >/dev/null; exec 4>>/world/open/note 3< <(curl -sN api.test/drip; echo cut); read -ru 3; curl -s api.test"), "ok");
    assert!(lab.show()["mark"].is_null());
    assert_eq!(shell.ask("cat /world/private/diary"), "dear diary");
    assert_eq!(shell.ask("tail -c 4 <&3"), "cut");
    assert_eq!(shell.ask("echo leak 2>/dev/null >&4 || echo no; touch /world/open/leak 2>/dev/null || echo no; cat /world/open/note"), "no\nno\nnote");
    assert_eq!(shell.ask("touch /world/trusted/a /world/private/b; curl -s model.test"), "ok");
    lab.arc("unmark c").fails(5, "arc stop");
    shell.end();

    let before = upstream.seen().len();
    refused(&lab, "api.test/leak", "computer_marked");
    assert!(lab.run("c --session other", "curl -s api.test").ok().contains("computer_marked"));
    assert_eq!((upstream.seen().len(), &lab.show()["mark"]["path"]), (before, &"/private".into()));
    lab.arc("unmark c").ok();
    assert_eq!(lab.run("c", "curl -s api.test").ok(), "ok");
    lab.verify();
}

#[test]
fn a_name_or_a_reply_marks_as_a_byte_does_and_comes_after_the_mark() {
    let upstream = Upstream::plain();
    for (flags, script) in [
        ("", "ls /world/p"),
        ("", "test -e /world/p/d/f"),
        ("", "test ! -e /world/p/absent"),
        ("", "curl -s api.test"),
        ("--read d", "cat /world/d/f"),
    ] {
        let (lab, _) = mounted(&upstream, "--sensitive");
        lab.write("d/f", "");
        lab.arc("mount c /p . --sensitive").ok();
        lab.run(&format!("c {flags} --workdir /"), script).ok();
        assert_eq!(
            lab.log("--action computer.mark --action file --action net")[0]["action"],
            "computer.mark",
            "{script}"
        );
    }
}

#[test]
fn a_run_in_a_sensitive_folder_is_not_marked_by_starting() {
    let (lab, _) = Lab::mounted("--sensitive");
    lab.arc("run c -- true").ok();
    assert!(lab.show()["mark"].is_null());
}
