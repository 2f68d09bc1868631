//! What a release stored opens with every later arc. `tests/make-home.sh` made the home.

use crate::lab::{Done, Lab, as_root};

const VECTORS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../spec/vectors");

#[test]
fn a_stored_computer_of_format_1_imports() {
    let lab = Lab::new();
    let import = lab.host(&format!("ARC_PASSPHRASE=made-up arc import {VECTORS:?}/computer-1.age"));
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
fn stored_proofs_of_format_1_verify() {
    let lab = Lab::new();
    for name in ["history", "inclusion", "leases", "network", "pairings"] {
        let verified = lab.host(&format!("arc verify {VECTORS:?}/{name}.jsonl --json")).json();
        assert_eq!(verified["valid"], true, "{name}");
    }
}

#[test]
fn a_stored_home_of_format_1_opens_whole() {
    // Its folders must be where they were.
    if !as_root("opening a stored home") {
        return;
    }
    let steps = [
        ("ls", "gone     moved"),
        ("grants c", "revoked"),
        ("grants c", "write=1.0 MB (1.0 MB left); \"keep the plan\""),
        ("secret ls c", "KEY     computer\nSHARED  all"),
        ("messages c", "ANSWERED"),
        ("trigger ls c", "morning"),
        ("token ls", "doorbell"),
        ("requests c", "run the plan"),
        ("diff c", "-old\n+otter"),
        (
            "run c -- sh -c 'echo $MOOD $(cat ~/plan /world/*/plan)'",
            "calm later otter otter new otter otter",
        ),
        ("send c again --wait", "AGAIN"),
        ("restore c first --yes; arc run c -- cat /home/agent/plan", "otter"),
        ("accept c; cat ../draft/plan", "otter"),
        ("undo; cat plan", "old"),
        ("prove c -o - | arc verify - --owner $(arc id)", "every action permitted"),
        ("export gone --move -o - | arc import -; arc run gone -- echo back", "back"),
    ];
    let mut script = format!(
        "set -o pipefail; exec 3<{VECTORS:?}/home-1.tar.zst; mount -t tmpfs tmpfs /srv; cd /srv
        zstd -d <&3 | tar -xp --xattrs; export ARC_HOME=/srv/arc; cd project; trap 'arc stop c' EXIT"
    );
    script.extend(steps.iter().map(|(step, _)| format!("\narc {step}; echo ====")));
    let lab = Lab::new();
    let printed = Done::of(lab.command("unshare").args(["--mount", "bash", "-ec", &script])).ok();
    for ((step, wanted), printed) in steps.iter().zip(printed.split("====")) {
        assert!(printed.contains(wanted), "arc {step} printed {printed}");
    }
}
