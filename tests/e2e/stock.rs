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
