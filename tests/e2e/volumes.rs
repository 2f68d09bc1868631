//! Volumes are shared between computers, outlive them, and stay behind unless they are carried.

use std::thread;

use serde_json::json;

use crate::lab::Lab;
use crate::moving::owner;
use crate::providers::{New, Sample};

#[test]
fn a_volume_passes_the_provider_suite() {
    let lab = Lab::with_computer();
    lab.run("c --write volume:v", "cd /world/v; mkdir a b; echo the one >a/one; echo two >b/two")
        .ok();
    let sample = Sample {
        source: "volume:v",
        explained: "### Volumes",
        file: ("a/one", "the one"),
        other: "b/two",
        new: Some(New { path: "a/new", content: "the first" }),
        ..Sample::default()
    };
    sample.passes(&lab);
}

#[test]
fn two_computers_write_one_volume_at_once_and_it_outlives_both() {
    let lab = Lab::with_computer();
    lab.host("arc create d; arc mount c /v volume:shared --allow write").ok();
    let write = |flags: &str, name: &str| {
        let script = format!("for n in $(seq 200); do echo {name}$n >>/world/{name}/log; done");
        lab.run(flags, &script).ok()
    };
    thread::scope(|scope| {
        scope.spawn(|| write("c", "v"));
        write("d --write volume:shared", "shared");
    });
    assert_eq!(lab.run("c", "sort -u /world/v/log | wc -l").ok(), "400");
    let listed = lab.arc("volume ls --json").json();
    assert_eq!(listed[0]["mounts"], json!([{"computer": "c", "path": "/v"}]));
    assert!(listed[0]["bytes"].as_u64().unwrap() > 2000, "{listed}");
    lab.arc("volume rm shared --yes").fails(5, "arc unmount c /v");
    lab.verify();

    lab.arc("rm c --yes").fails(0, "not removed: its volume shared");
    lab.arc("rm d --yes").ok();
    assert_eq!(lab.run("--read volume:shared", "wc -l </world/shared/log").ok(), "400");
    lab.arc("volume rm shared").fails(2, "--yes");
    lab.arc("volume rm shared --yes").ok();
    assert_eq!(lab.arc("volume ls --json").json(), json!([]));
    lab.arc("volume rm shared --yes").fails(2, "there is no volume:shared");
}

#[test]
fn a_volume_opens_nothing_else_of_the_home() {
    let lab = Lab::with_computer();
    for name in ["", "..", "../host", "a/b", ".hidden"] {
        lab.arc(&format!("mount c /v volume:{name}")).fails(2, "not a name for a volume");
        lab.arc(&format!("volume rm volume:{name} --yes")).fails(2, "not a name for a volume");
    }
    lab.arc("mount c /v volume:v --secret KEY").fails(2, "does not fit");
    lab.arc("mount c /v volume:v --allow write").ok();
    lab.run("c", "ln -s ../../host /world/v/up; cat /world/v/up/key").fails(1, "No such file");
    lab.arc("mount c /all ../arc/volumes").fails(2, "arc's own state");
    lab.host("arc unmount c /v; arc volume rm v --yes; test -e ../arc/host/key").ok();
}

#[test]
fn a_volume_stays_behind_unless_it_is_carried_and_replaces_none() {
    let lab = owner();
    lab.arc("mount c /v volume:notes --allow write").ok();
    lab.run("c", "echo mine >/world/v/f").ok();
    lab.at("a", "arc run --write volume:notes -- sh -c 'echo theirs >/world/notes/f'").ok();

    lab.arc("export c --to a.card -o bare.arc").fails(0, "volume:notes, which is /v");
    lab.at("a", "arc import bare.arc").fails(0, "/v is not bound");
    lab.at("a", "arc run c -- cat /world/v/f").fails(1, "No such file");
    lab.at("a", "arc bind c /v .").fails(2, "only to a volume");
    assert_eq!(
        lab.at("a", "arc bind c /v volume:notes; arc run c -- cat /world/v/f").ok(),
        "theirs"
    );

    let report = lab.at("a", "arc export c --move --with-mounts -o full.arc --json").json();
    assert_eq!(report["carried"], json!(["/v"]));
    lab.arc("import full.arc").fails(0, "are at volume:notes-");
    assert_eq!(lab.run("c", "cat /world/v/f").ok(), "theirs");
    assert_eq!(lab.run("--read volume:notes", "cat /world/notes/f").ok(), "mine");
    lab.verify();
}
