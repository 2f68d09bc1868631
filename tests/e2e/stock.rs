//! A bundle opens without arc.

use crate::lab::Lab;
use crate::snapshots::{DESCRIBE, FILL};
use crate::tools::{from_conda, from_system};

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
