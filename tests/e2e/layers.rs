//! Dependencies point only down, and only the command line meets the environment.

use std::process::Command;

use serde_json::Value;

use crate::lab::Done;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// From the ground up. Crates on one floor know nothing of each other.
const FLOORS: [&[&str]; 5] = [
    &["arc-afs", "arc-exports", "arc-gateway", "arc-guest", "arc-images", "arc-spec"],
    &["arc-aos"],
    &["arc-owner", "arc-witness"],
    &["arc-server"],
    &["arc", "arc-bench", "arc-controller", "arc-fuzz", "arc-page"],
];

#[test]
fn dependencies_point_down() {
    let metadata = Done::of(
        Command::new(env!("CARGO"))
            .args(["metadata", "--no-deps", "--format-version=1"])
            .current_dir(ROOT),
    )
    .json();
    let floor = |package: &Value| {
        let found =
            FLOORS.iter().position(|floor| floor.iter().any(|name| package["name"] == *name));
        found.unwrap_or_else(|| panic!("{} is on no floor", package["name"]))
    };
    for package in metadata["packages"].as_array().unwrap() {
        let own = floor(package);
        for dependency in package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|dependency| dependency["path"].is_string())
        {
            assert!(
                floor(dependency) < own,
                "{} depends on {}",
                package["name"],
                dependency["name"]
            );
        }
    }
}

#[test]
fn libraries_neither_exit_nor_read_the_environment() {
    let search = |folders: &str| {
        let mut grep = Command::new("grep");
        grep.args([
            "-rlE",
            r"env::(var|args|current_dir|home_dir)|process::exit",
            "--exclude=tests.rs",
            "--exclude-dir=tests",
        ]);
        Done::of(grep.args(folders.split(' ')).current_dir(ROOT))
    };
    assert!(!search("arc/cli/src").ok().is_empty());
    assert_eq!(
        search("spec/src afs/src exports/src gateway/src images/src aos/src arc/owner/src arc/witness/src arc/server/src")
            .fails(1, "")
            .out,
        ""
    );
}
