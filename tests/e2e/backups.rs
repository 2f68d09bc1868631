//! Backups send only what changed, are closed to the operator who makes them, and outlive the owner's home.

use serde_json::{Value, json};

use crate::lab::Lab;
use crate::moving::owner;
use crate::s3::Server;
use crate::snapshots::{DESCRIBE, FILL};

#[test]
fn backups_are_incremental_and_any_of_them_comes_back() {
    let lab = Lab::with_computer();
    let disk = lab.run("c", &format!("{FILL}; {DESCRIBE}")).ok();
    let first = lab.arc("backup c --to shelf --json").json();
    lab.host("arc start c; arc run c -- touch later").ok();
    let second = lab.arc("backup c --to shelf --json").json();
    assert!(sent(&first) > 3 << 20 && sent(&second) < 3 << 19, "{first} {second}");
    let listed = lab.arc("backups shelf --json").json();
    assert_eq!(
        json!([listed[0]["id"], listed[1]["id"], listed[1]["name"], listed[1]["did"]]),
        json!([second["id"], first["id"], "c", lab.show()["did"]])
    );

    let old = format!("import shelf --backup {}", first["id"].as_str().unwrap());
    lab.host(
        "arc rm c --yes; arc import shelf --take-over; arc run c -- test -e later; arc rm c --yes",
    )
    .ok();
    lab.arc(&old).fails(3, "older");
    lab.arc(&format!("{old} --take-over")).ok();
    assert_eq!(lab.run("c", DESCRIBE).ok(), disk);
    lab.verify();

    assert_eq!(lab.arc("backup c --to shelf --keep 1 --json").json()["dropped"], 2);
    assert_eq!(lab.arc("backups shelf").ok().lines().count(), 2);
    lab.arc("import shelf --name twin").fails(0, "is a copy");
}

#[test]
fn a_recovery_key_and_an_operators_backup_outlive_the_owners_home() {
    let lab = owner();
    let (did, id) = (lab.show()["did"].clone(), lab.arc("id").ok());
    lab.write("fill", format!("{FILL}; {DESCRIBE}"));
    lab.arc("export c --to a.card -o c.arc").ok();
    let disk = lab.at("a", r#"arc import c.arc >&2; arc run c -- bash -ec "$(cat fill)""#).ok();
    lab.at("a", "arc backup c --to shelf").ok();
    lab.at("a", "arc import shelf --name peek").fails(4, "other keys");
    assert_eq!(lab.at("a", "arc backups shelf --json").fails(0, "other keys").ok(), "[]");

    lab.host("mv $(find ../arc -name 'recovery*key') recovery.key; rm -r ../arc ../a").ok();
    lab.arc("id recover recovery.key shelf").ok();
    assert_eq!(
        (lab.run("c", DESCRIBE).ok(), lab.show()["did"].clone(), lab.arc("id").ok()),
        (disk, did, id)
    );
    lab.host("arc mount c /more work; arc backup c --to shelf; arc import shelf --name twin").ok();
    lab.verify();
}

#[test]
fn import_never_guesses_and_installs_nothing_that_is_damaged() {
    let lab = Lab::with_computer();
    lab.host("mkdir empty; arc create d; arc backup c --to shelf; arc backup d --to shelf").ok();
    for (arguments, said) in [
        ("import empty", "no backup"),
        ("import shelf", "--backup"),
        ("import shelf --backup e", "no backup"),
        ("backups missing", "missing"),
        ("backup c --to ftp://host/x", "not a folder or s3://"),
        ("backup c --to ../arc/inside", "arc's own"),
        ("backup c --to shelf --keep 0", "--keep"),
    ] {
        lab.arc(arguments).fails(2, said);
    }
    let copy = lab.arc("import shelf --backup c --name twin --json").json();
    assert_eq!(copy["did"], lab.show()["did"]);
    lab.arc("backup twin --to shelf").fails(4, "only a copy");

    lab.host("arc backup c --to one; truncate -s -9 one/*/pack-*").ok();
    lab.arc("import one --name bad").fails(3, "pack-");
    let id = lab.arc("backup c --to one").ok();
    lab.host("id=$(arc backup c --to one); truncate -s 9 one/heads/*-$id").ok();
    lab.arc("import one --name bad").fails(3, "--backup");
    assert_eq!(lab.host("ls -A ../arc/computers").ok(), "c\nd\ntwin");
    lab.arc(&format!("import one --name good --backup {id}")).ok();
}

#[test]
fn a_real_s3_server_keeps_backups() {
    let lab = Lab::with_computer();
    let Some(s3) = Server::start(&lab) else { return };
    let backup = "arc backup c --to s3://shelf/some/prefix --json";
    lab.run("c", &format!("{FILL}; head -c 9M /dev/urandom >more")).ok();
    assert!(sent(&s3.host(&lab, backup).json()) > 12 << 20);
    let disk = lab.run("c", &format!("rm more; {DESCRIBE}")).ok();
    let secure = format!("AWS_ENDPOINT_URL_S3=$TLS AWS_CA_BUNDLE=s3.pem {backup}");
    assert!(sent(&s3.host(&lab, &secure).json()) < 2 << 20);
    assert_eq!(s3.host(&lab, &format!("{backup} --keep 1")).json()["dropped"], 2);
    assert_eq!(s3.host(&lab, "arc backups s3://shelf/some/prefix/").ok().lines().count(), 2);

    for (change, status, said) in [
        ("AWS_SECRET_ACCESS_KEY=wrong", 1, "SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID=", 2, "AWS_ACCESS_KEY_ID"),
        ("AWS_ENDPOINT_URL=$TLS", 1, "certificate"),
    ] {
        s3.host(&lab, &format!("{change} {backup}")).fails(status, said);
    }
    lab.arc("rm c --yes").fails(0, "s3://shelf/some/prefix");
    s3.host(&lab, "arc import s3://shelf/some/prefix --take-over").ok();
    assert_eq!(lab.run("c", DESCRIBE).ok(), disk);
}

fn sent(report: &Value) -> u64 {
    report["sent"].as_u64().unwrap()
}
