//! A bundle opens without arc, and a stored one opens with every later arc.

use crate::lab::Lab;
use crate::snapshots::{DESCRIBE, FILL};
use crate::tools::{from_conda, from_system};

const VECTOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../spec/vectors/computer-1.age");

#[test]
fn stock_age_zstd_and_tar_recover_the_files() {
    let (Some(age), Some(_)) = (from_conda("age", "age"), from_system("zstd")) else { return };
    let lab = Lab::with_computer();
    lab.write("work/f", "mounted");
    lab.run("c", FILL).ok();
    lab.host(&format!(
        "arc mount c /w work; arc export c --with-mounts -o c.arc; mkdir out; set -o pipefail
        {age:?} -d -i <(arc id age-key) c.arc | zstd -d | tar -xp --xattrs -C out"
    ))
    .ok();
    // A bundle has no owners.
    let script = DESCRIBE.replace(" %u", "");
    let describe = |disk: &str| lab.host(&format!("HOME=$PWD/{disk}; {script}")).ok();
    assert_eq!(
        describe("out/disks/main/home"),
        describe("../arc/computers/c/sessions/main/disk/home")
    );
    assert_eq!(lab.host("cat out/mounts/*/f").ok(), "mounted");
    assert_eq!(lab.read("out/log.jsonl"), lab.arc("log c --json").out);
}

#[test]
fn a_stored_computer_of_format_1_imports() {
    let lab = Lab::new();
    let import = lab.host(&format!("ARC_PASSPHRASE=made-up arc import {VECTOR:?}"));
    if std::env::consts::ARCH != "x86_64" {
        import.fails(2, "made on x86_64");
        return;
    }
    import.fails(0, "in epoch 2");
    assert_eq!(lab.run("c", "cat ~/kept /world/w/f; ls /world").ok(), "disk\n12\nREADME.md\nw");
    let grants = lab.arc("grants c --json").json();
    assert_eq!((&grants[0]["spent"]["write"], &grants[1]["state"]), (&3.into(), &"revoked".into()));
    assert!(lab.arc("secret ls c").ok().contains("KEY"));
    lab.arc("grant c /w").ok();
    lab.verify();
}

#[test]
fn a_bundle_for_a_hosts_card_cannot_bring_it_an_owner() {
    let (Some(age), Some(_)) = (from_conda("age", "age"), from_system("script")) else { return };
    let lab = Lab::with_computer();
    let card = lab.at("a", "arc host card").json();
    lab.at("arc", "arc export c --with-owner --passphrase --move -o all.arc").ok();
    // age takes a passphrase only from a terminal.
    lab.host(&format!(
        "echo made-up | script -qec '{} -d -o plain all.arc' /dev/null; {age:?} -r {} -o planted plain",
        age.display(),
        card["recipient"]
    ))
    .ok();
    lab.at("a", "arc import planted").fails(3, "brings an owner");
    lab.host("test ! -e ../a/owner").ok();
}
