//! A manifest takes effect through `apply`, and in no other way.

use crate::lab::{Lab, eventually};

const MANIFEST: &str = r#"name = "c"
command = ["sh", "-c", "echo $GREETING >>/world/repo/out; exec sleep 555"]
env = { GREETING = "hello" }

[mounts.repo]
source = "./prøjekt"
allow = ["write"]
hide = [".env"]
purpose = "fix failing tests"
expires = "30d"
budget = { write = "1MB/day" }
"#;

fn lab_with(manifest: &str) -> Lab {
    let lab = Lab::new();
    lab.write("prøjekt/.env", "");
    lab.write("arc.toml", manifest);
    lab
}

#[test]
fn a_later_version_is_refused_before_its_keys_are() {
    lab_with(&format!("version = 1\n{MANIFEST}")).arc("apply --yes").ok();
    let later = lab_with(&format!("novelty = true\nversion = 2\n{MANIFEST}"));
    later.arc("apply --yes").fails(2, "line 2: this arc reads only `version = 1`");
}

#[test]
fn apply_shows_its_plan_and_needs_a_yes() {
    let lab = lab_with(MANIFEST);
    lab.arc("apply")
        .fails(2, "--yes")
        .fails(2, "read,write; hides .env; budget write=1.0 MB/1d; for 30d");
    assert!(!lab.home().exists());
    assert_eq!(
        lab.host("cd /; arc apply --yes --json -f \"$OLDPWD/arc.toml\"").json()["created"],
        true
    );
    lab.host("arc start; arc start").ok();
    eventually("the command has run", || {
        lab.path("prøjekt/out").exists() && lab.read("prøjekt/out") == "hello\n"
    });
    assert_eq!(lab.arc("ps --json").json().as_array().unwrap().len(), 1);
    lab.verify();
}

#[test]
fn applying_again_keeps_what_a_grant_has_spent() {
    let lab = lab_with(MANIFEST);
    lab.arc("apply --yes").ok();
    lab.run("c", "echo abc >/world/repo/f").ok();
    let before = lab.arc("grants c --json").json();
    for variant in [MANIFEST.into(), format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n"))] {
        lab.write("arc.toml", variant);
        assert_eq!(lab.arc("apply --json").json()["changes"], serde_json::json!([]));
    }
    assert_eq!(
        (&before[0]["spent"]["write"], &before),
        (&4.into(), &lab.arc("grants c --json").json())
    );
}

#[test]
fn an_edit_does_nothing_until_it_is_applied() {
    let lab = lab_with(MANIFEST);
    lab.host("arc apply --yes; arc mount c /extra .").ok();
    lab.write("arc.toml", MANIFEST.replace(r#"[".env"]"#, "[]"));
    assert_eq!(lab.run("c", "ls -A /world/repo").ok(), "");
    let done = lab.arc("apply --yes");
    assert!(
        ["revoke", "unmount  /extra", "grant"].iter().all(|step| done.err.contains(step)),
        "{done:#?}"
    );
    assert_eq!(lab.run("c", "ls -A /world/repo; test ! -e /world/extra").ok(), ".env");
}

#[test]
fn a_wrong_manifest_names_its_line_and_makes_nothing() {
    for (old, new, line, said) in [
        ("hide =", "hdie =", 8, "the nearest known key is `hide`"),
        ("command =", "comand =", 2, "the nearest known key is `command`"),
        ("\"30d\"", "30", 10, "30d"),
        ("[\"write\"]", "[\"delete\"]", 7, "delete"),
        ("./prøjekt", "./missing", 6, "missing"),
        ("1MB/day", "1MB/fortnight", 11, "fortnight"),
        ("name = \"c\"", "name = \"a/b\"", 1, "valid name"),
        ("name = \"c\"", "memory = \"1KB\"", 1, "at least"),
        ("mounts.repo", "mounts.\".self\"", 5, "nothing can be mounted"),
        ("tests\"", "tests", 9, ""),
    ] {
        let lab = lab_with(&MANIFEST.replace(old, new));
        lab.arc("apply --yes").fails(2, &format!("line {line}:")).fails(2, said);
        assert!(!lab.home().exists(), "{new}");
    }
    let lab = lab_with(&MANIFEST.replace("fix failing tests", &"x".repeat(2000)));
    lab.arc("apply --yes").fails(2, "purpose");
    assert_eq!(lab.arc("ls --json").ok(), "[]");
}
