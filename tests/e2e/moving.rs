//! A computer changes hosts, and keeps its DID, disk, grants, budgets, secrets and history.

use serde_json::{Value, json};

use crate::lab::Lab;
use crate::snapshots::{DESCRIBE, FILL};

fn show(lab: &Lab, host: &str) -> Value {
    lab.at(host, "arc show c --json").json()
}

/// An owner whose computer `c` has `work` at `/w`, with a budget of 10 bytes.
pub(crate) fn owner() -> Lab {
    let lab = Lab::with_computer();
    lab.host("mkdir work; arc mount c /w work --allow write --budget write=10").ok();
    lab.at("a", "arc host card >a.card").ok();
    lab.at("b", "arc host card >b.card").ok();
    lab
}

#[test]
fn a_computer_goes_owner_a_owner_b_with_one_unbroken_history() {
    let lab = owner();
    lab.host("mkdir gone; arc revoke c $(arc mount c /gone gone); echo made-up-key | arc secret set c KEY").ok();
    let (disk, did) = (
        lab.run("c", &format!("{FILL}; echo 12 >/world/w/own; {DESCRIBE}")).ok(),
        lab.show()["did"].clone(),
    );
    lab.write("check", format!("{DESCRIBE}; ls /world"));
    let works = |host: &str, epoch: u64, spent: u64| {
        assert_eq!(
            lab.at(host, r#"arc run c -- bash -ec "$(cat check)""#).ok(),
            format!("{disk}\nREADME.md\nw"),
            "{host}"
        );
        let (shown, grants) = (show(&lab, host), lab.at(host, "arc grants c --json").json());
        assert_eq!(
            json!([shown["did"], shown["epoch"], grants[0]["spent"]["write"], grants[1]["state"]]),
            json!([did, epoch, spent, "revoked"])
        );
        assert!(lab.at(host, "arc secret ls c").ok().contains("KEY"));
    };

    lab.host("arc start c; mkdir at-a at-b; arc export c --move --to a.card -o 1.arc")
        .fails(0, "has seen KEY")
        .fails(0, "work, which is /w");
    assert_eq!(lab.show()["state"], "moved");
    lab.arc("run c -- true").fails(125, "has moved");
    lab.arc("export c --to b.card -o never").fails(4, "another host");
    lab.at("b", "arc import 1.arc").fails(4, "not encrypted to");
    lab.at("a", "arc import 1.arc").fails(0, "arc bind c /w SOURCE");
    assert_eq!(lab.at("a", "arc run c -- ls /world; arc bind c /w at-a").ok(), "README.md");
    works("a", 2, 3);
    lab.at("a", "arc run c -- sh -c 'echo 12 >/world/w/f'; test -e at-a/f; test ! -e ../a/owner")
        .ok();
    lab.at("a", "arc grant c /w --allow write").fails(4, "owner's key");

    lab.at("a", "cp -a ../a ../stale; set -o pipefail; arc export c --move -o - | ARC_HOME=../arc arc import -").ok();
    lab.at("a", "arc run c -- true").fails(125, "has moved");
    lab.at("a", "arc rm c --yes; arc import 1.arc").fails(3, "older");
    works("arc", 3, 6);

    lab.arc("export c --to b.card -o 3.arc").ok();
    lab.at("b", "arc import 3.arc --bind /w=at-b").ok();
    works("b", 4, 6);
    lab.at("b", "arc run c -- sh -c 'echo 1234 >/world/w/f'").fails(1, "");

    lab.at("b", "arc prove c -o all; arc checkpoint c >latest").ok();
    let verified =
        lab.at("empty", &format!("arc verify all --json --owner {}", lab.arc("id").ok())).json();
    assert_eq!(
        verified["epochs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|epoch| &epoch["epoch"])
            .collect::<Vec<_>>(),
        [1, 2, 3, 4]
    );
    // A copy of A's old home still runs, and what it signs is no part of the owner's history.
    lab.host("arc checkpoint c >owners").ok();
    lab.at(
        "stale",
        "for n in 1 2 3; do arc run c -- true; done; arc prove c -o forked; arc verify forked",
    )
    .ok();
    lab.at("empty", "arc verify forked --checkpoint owners").fails(3, "checkpoint");
    lab.at("stale", "arc export c --move -o late.arc; ARC_HOME=../arc arc import late.arc")
        .fails(3, "the bundle");
}

#[test]
fn a_take_over_records_its_gap_replays_revocations_and_suspends_budgets() {
    let lab = owner();
    let late = lab.host("mkdir late; arc mount c /late late").ok();
    lab.host("arc start c; arc run c -- touch kept; arc export c -o backup.arc; arc export c --to a.card -o 1.arc").ok();
    lab.arc(&format!("revoke c {late}")).fails(4, "still in force there");
    lab.arc("import backup.arc").fails(3, "older");
    lab.at("a", "arc import 1.arc --take-over").fails(4, "owner's key");

    lab.arc("import backup.arc --take-over")
        .fails(0, "is revoked, as you had ordered")
        .fails(0, "arc renew c")
        .fails(0, "is kept as c-at-");
    assert_eq!(
        (&lab.show()["epoch"], lab.run("c", "ls ~ /world").ok()),
        (&3.into(), "/home/agent:\nkept\n\n/world:\nREADME.md".into())
    );
    let budgeted = lab.arc("grants c --json").json()[0].clone();
    assert_eq!(budgeted["state"], "suspended");
    lab.arc(&format!("renew c {}", budgeted["id"].as_str().unwrap())).ok();
    lab.run("c", "echo x >/world/w/f").ok();
    assert!(lab.host("arc prove c -o - | arc verify -").ok().contains("after a gap"));

    // The old operator knows a longer history, and still takes the owner's later one.
    lab.at("a", "arc import 1.arc; for n in $(seq 9); do arc run c -- true; done; arc rm c --yes")
        .ok();
    lab.arc("export c --to a.card -o 4.arc").ok();
    lab.at("a", "arc import 4.arc; arc export c --move -o 5.arc; ARC_HOME=../arc arc import 5.arc")
        .ok();
    assert_eq!(lab.show()["epoch"], 5);
}

#[test]
fn no_backup_and_no_fork_undoes_a_revocation() {
    let lab = owner();
    let grant = lab.arc("grant c /w").ok();
    lab.host(&format!("arc export c -o backup.arc; arc revoke c {grant}; arc rm c --yes; arc import backup.arc --take-over --bind /w=work")).ok();
    assert_eq!(lab.arc("grants c --json").json()[1]["state"], "revoked");
    let grant = lab.host("g=$(arc grant c /w); arc export c --to a.card -o 1.arc; echo $g").ok();
    assert_eq!(
        lab.host(&format!(
            "! arc revoke c {grant}; arc fork c f --with-grants >&2; arc grants f --json"
        ))
        .ok(),
        "[]"
    );
}

#[test]
fn a_bundle_made_without_moving_is_a_copy_to_read_and_fork() {
    let lab = owner();
    lab.run("c", "echo text >f").ok();
    assert_eq!(lab.arc("export c --dry-run --move --json").json()["moved"], false);
    lab.host("arc export c -o c.arc; arc import c.arc --name twin").ok();
    assert_eq!(
        (&lab.show()["state"], &lab.arc("show twin --json").json()["state"]),
        (&"stopped".into(), &"copy".into())
    );
    lab.arc("run twin -- true").fails(125, "is a copy");
    lab.arc("import c.arc --name other --take-over").fails(2, "holds that computer");
    assert_eq!(
        lab.host(
            "arc prove twin -o - | arc verify - >&2; arc fork twin new >&2; arc run new -- cat f"
        )
        .ok(),
        "text"
    );
}

#[test]
fn one_file_and_a_passphrase_restore_everything_on_an_empty_machine() {
    let lab = owner();
    lab.at(
        "arc",
        "arc run c -- touch kept; arc export c --with-owner --passphrase --move -o all.arc",
    )
    .ok();
    lab.at("arc", "arc export c --with-owner --passphrase --to a.card -o never")
        .fails(2, "cannot be used");
    lab.at("new", "ARC_PASSPHRASE=wrong arc import all.arc").fails(4, "passphrase is wrong");
    assert_eq!(
        lab.at(
            "new",
            "arc import all.arc >&2; arc mount c /more work >&2; arc run c -- ls; arc id"
        )
        .ok(),
        format!("kept\n{}", lab.arc("id").ok())
    );
}

#[test]
fn a_bad_bundle_has_its_own_message_and_installs_nothing() {
    let lab = owner();
    lab.host("arc run c -- sh -c 'head -c 1M /dev/urandom >f'; arc export c --to a.card -o good")
        .ok();
    lab.host("head -c 500000 good >cut; cp good altered; printf 'xxxx' | dd of=altered bs=1 seek=500000 conv=notrunc; echo text >other").ok();
    for (arguments, status, said) in [
        ("cut", 3, "cut short"),
        ("altered", 3, "altered"),
        ("other", 2, "not an arc bundle"),
        ("good --bind /x=work", 2, "no mount at /x"),
    ] {
        lab.at("a", &format!("arc import {arguments}")).fails(status, said);
        assert_eq!(lab.at("a", "ls -A ../a/computers").ok(), "");
    }
    lab.host("ulimit -f 100; trap '' XFSZ; arc export c -o partial").fails(5, "too large");
    assert_eq!(lab.host("ls -A | grep -c partial || true").ok(), "0");
    lab.at("a", "arc import good").ok();
}

#[test]
fn a_bundle_gets_no_secret_and_no_program_of_the_hosts() {
    let lab = owner();
    lab.write("../private/program", "#!/bin/sh\n");
    let manifest = format!(
        "name = \"c\"\ncommand = [{:?}]\n[mounts.api]\nsource = \"https://api.test\"\nsecret = \"KEY\"\n",
        lab.path("../private/program").canonicalize().unwrap()
    );
    lab.write("arc.toml", manifest);
    lab.host("chmod +x ../private/program; arc apply --yes; arc run c; arc export c --to a.card -o c.arc").ok();
    lab.at("a", "echo operators | arc secret set --all KEY; arc import c.arc").ok();
    lab.at("a", "arc run c").fails(127, "program");
    lab.at("a", "arc start c").fails(1, "program");
    // This is the list that both the gateway and a bundle take secrets from.
    assert_eq!(lab.at("a", "arc export c --dry-run --json").json()["secrets"], json!([]));
}

#[test]
fn looking_at_an_earlier_or_a_later_state_disturbs_nothing() {
    let lab = owner();
    lab.host(
        "arc run c -- touch old; arc export c -o old.arc; arc run c -- rm old; arc snapshot c good",
    )
    .ok();
    lab.arc("import old.arc --name trial").fails(3, "--as-copy");
    assert_eq!(
        lab.host("arc import old.arc --as-copy >&2; arc fork c-copy f >&2; arc run f -- ls").ok(),
        "old"
    );

    lab.host("arc export c --to a.card -o - | ARC_HOME=../a arc import -").ok();
    lab.at("a", "arc export c -o - | ARC_HOME=../arc arc import -").fails(0, "c-copy is a copy");
    lab.at("a", "arc export c --move -o - | ARC_HOME=../arc arc import -").ok();
    assert!(lab.arc("snapshots c").ok().contains("good"));
}

#[test]
fn a_change_of_secret_is_not_undone_by_a_move() {
    let lab = owner();
    lab.host("echo made-up-one | arc secret set --all KEY; arc mount c /api https://api.test --secret KEY").ok();
    lab.arc("export c --to a.card -o /dev/full").fails(5, "export it again");
    lab.host("arc export c --to a.card -o - | ARC_HOME=../a arc import -").ok();
    for change in ["echo made-up-two | arc secret set c KEY", "arc set c --env A=1"] {
        lab.host(change).fails(4, "has moved");
    }
    lab.host("echo made-up-two | arc secret set --all KEY").ok();
    lab.at("a", "arc export c --move -o - | ARC_HOME=../arc arc import -").ok();
    assert_eq!(lab.arc("secret ls c --json").json(), json!([{"name": "KEY", "scope": "all"}]));
}

#[test]
fn a_bundle_does_not_choose_how_a_returning_computer_is_isolated() {
    let lab = owner();
    lab.host("arc set c --backend qemu --pids 99; arc export c --to a.card -o 1.arc").ok();
    lab.at(
        "a",
        "arc import 1.arc; arc set c --backend namespace --pids none; arc export c --move -o 2.arc",
    )
    .ok();
    lab.arc("import 2.arc").fails(0, "keeps the backend");
    assert_eq!(json!([lab.show()["backend"], lab.show()["limits"]["pids"]]), json!(["qemu", 99]));
}
