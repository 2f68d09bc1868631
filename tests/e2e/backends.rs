//! One suite passes on every backend, and a backend that cannot work says why.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::lab::{ARC, Done, Lab, PATH, as_root, is_running};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/backend-bwrap");

/// Whether the host has all of these. If not, says that the test cannot run, or fails in CI.
pub(crate) fn has(programs: &[&str]) -> bool {
    programs.iter().all(|name| crate::tools::from_system(name).is_some())
}

/// `arc`, with the toolchain, the example and the lab's own plug-ins on its `PATH`.
pub(crate) fn arc(lab: &Lab, arguments: &str) -> Done {
    let folder = |program| Path::new(program).parent().unwrap().display();
    let (own, toolchain) = (lab.path("../bin"), folder(env!("CARGO")));
    let path = format!("{}:{}:{toolchain}:{EXAMPLE}:{PATH}", own.display(), folder(ARC));
    Done::of(lab.prepare(arguments).env("PATH", path))
}

/// Runs the whole suite, and checks that each row passed.
fn passes(arguments: &str) {
    let done = arc(&Lab::new(), &format!("backend check {arguments} --json --quiet 2s"));
    let report: Value = serde_json::from_str(&done.out).unwrap_or_else(|_| panic!("{done:?}"));
    let rows = report["rows"].as_array().unwrap();
    let lacks_root = |row: &Value| {
        let is_limit = row["row"].as_str().unwrap().starts_with("limits/");
        is_limit && row["result"] == "not tested" && !as_root("a cgroup limit")
    };
    let others: Vec<_> =
        rows.iter().filter(|row| row["result"] != "passed" && !lacks_root(row)).collect();
    assert!(others.is_empty() && rows.len() > 50 && done.status == 0, "{others:#?}");
}

/// A lab whose computer `c` has this script for its backend.
fn with_plugin(script: &str) -> Lab {
    let lab = Lab::new();
    lab.write("../bin/arc-backend-mine", format!("#!/bin/sh\n{script}\n"));
    lab.host("chmod 755 ../bin/arc-backend-mine").ok();
    arc(&lab, "create c --backend mine").ok();
    lab
}

#[test]
fn the_suite_passes_in_namespaces() {
    passes("namespace");
}

#[test]
fn the_suite_passes_under_gvisor() {
    if has(&["runsc"]) {
        passes("gvisor");
    }
}

#[test]
fn the_suite_passes_under_qemu() {
    if let Some(kernel) = crate::vm::kernel() {
        passes(&format!("qemu --accel tcg --kernel {}", kernel.display()));
    }
}

#[test]
fn the_suite_passes_on_the_example_plugin() {
    if has(&["bwrap"]) {
        passes("bwrap");
    }
}

#[test]
fn the_suite_fails_a_plugin_that_loses_the_home() {
    if !has(&["bwrap"]) {
        return;
    }
    let lab = with_plugin(
        r#"root=$2; shift 2; exec bwrap --dev-bind "$root" / --tmpfs /home/agent --proc /proc \
        --unshare-pid --as-pid-1 --cap-add ALL -- "$@""#,
    );
    let done = arc(&lab, "backend check mine --only lifecycle/stop,world/rename");
    let out = done.fails(1, "1 row failed").out;
    assert!(out.contains("passed      world/rename\nfailed      lifecycle/stop"), "{out}");
    arc(&lab, "backend check mine --only nothing").fails(2, "no row or group");
}

#[test]
fn a_missing_program_is_named() {
    let lab = Lab::new();
    lab.arc("create c --backend gvisor").ok();
    let without = |arguments| Done::of(lab.prepare(arguments).env("PATH", "/nowhere"));
    without("run c -- true").fails(125, "runsc, which is not on PATH");
    assert!(without("doctor --backend gvisor").fails(1, "").out.contains("install the package"));
    lab.arc("set c --backend absent").fails(2, "arc-backend-NAME");
}

#[test]
fn a_plugin_that_ends_is_quoted_and_has_seen_nothing_of_the_users() {
    let lab = with_plugin("");
    let script = format!(
        "#!/bin/sh\necho \"$1 $2 $3\" $(env | grep -c ARC_HOME) $(ls {} {} 2>&- | wc -l) >&2; exit 3",
        lab.home().display(),
        lab.path("").display()
    );
    lab.write("../bin/arc-backend-mine", script);
    let said = "arc-backend-mine ended with status 3: arc-backend/1 /guest /run/arc/guest 0 0";
    arc(&lab, "run c -- true").fails(125, said);
    arc(&lab, "backend check mine").fails(1, said);

    let report = arc(&lab, "doctor --json").json();
    let of = |name: &str| {
        let mut checks = report["checks"].as_array().unwrap().iter();
        checks.find(|check| check["backend"] == name).unwrap_or_else(|| panic!("{report}"))
    };
    assert_eq!((&of("mine")["ok"], &of("namespace")["ok"]), (&false.into(), &true.into()));
    for other in ["gvisor", "qemu", "firecracker"] {
        assert_eq!(of(other)["required"], false);
    }
}

#[test]
fn a_guest_that_never_boots_is_given_up_on() {
    let (lab, began) = (with_plugin("echo stuck here >&2; exec sleep 999.875"), Instant::now());
    arc(&lab, "run c -- true").fails(125, "stuck here");
    assert!(began.elapsed() < Duration::from_secs(30) && !is_running("999.875"));
}

#[test]
fn too_little_memory_to_boot_is_reported_as_that() {
    if has(&["runsc"]) && crate::lab::as_root("a cgroup limit") {
        let lab = Lab::new();
        lab.arc("create c --backend gvisor --memory 6MiB").ok();
        lab.arc("run c -- true").fails(125, "ran out of memory");
    }
}
