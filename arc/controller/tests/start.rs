//! What the controller refuses before it reaches anything. `tests/e2e/fleet` has the rest.

use std::process::Command;

#[test]
fn a_template_that_is_no_pod_is_refused_by_name() {
    let template = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let mut controller = Command::new(env!("CARGO_BIN_EXE_arc-controller"));
    controller.env_clear().args([
        "--store=s3://none",
        "--host-keys=none",
        "--pod-template",
        template,
    ]);
    let done = controller.output().unwrap();
    assert_eq!(done.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&done.stderr).contains("Cargo.toml is not a pod"), "{done:?}");
}
