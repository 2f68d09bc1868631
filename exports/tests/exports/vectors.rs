//! A stored bundle, store and backup of each format version must always open.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use arc_exports::backup::{Target, list};
use arc_exports::{Root, Store, bundle, tree_root};

use crate::backup::restore;
use crate::bundle::{key, sign, unpack};
use crate::trees::{Scratch, describe, noise, plant_sample, set_mode, set_time};

const SAMPLE_ROOT: &str = "16a7277145e905cc5d5718c3f27fcc8a13c023dc8dff9d040ff1e5e05f727a33";
const CHUNKED_ROOT: &str = "0f4c6b89c39a0343ee51c914140bdc9712404905a478e2b5ed4fa255c3f800df";
const IDENTITY: &str =
    "AGE-SECRET-KEY-PQ-1QYQSZQGPQYQSZQGPQYQSZQGPQYQSZQGPQYQSZQGPQYQSZQGPQYQSCTK5KM";

#[test]
fn a_store_of_version_1_opens() {
    let scratch = Scratch::new();
    plant_sample(&scratch.at("sample"));
    assert_eq!(hex(tree_root(&scratch.at("sample"), &[]).unwrap()), SAMPLE_ROOT);
    let copy =
        Command::new("cp").arg("-r").arg(vector("store-1")).arg(scratch.at("store")).status();
    assert!(copy.unwrap().success());
    let root = blake3::Hash::from_hex(SAMPLE_ROOT).unwrap().into();
    Store::open(&scratch.at("store")).unwrap().restore(root, &scratch.at("back"), None).unwrap();
    assert_eq!(describe(&scratch.at("back")), describe(&scratch.at("sample")));
}

#[test]
fn chunk_boundaries_never_move() {
    let scratch = Scratch::new();
    let source = scratch.tree("source", &[("noise", &noise(1, 4 << 20))]);
    for path in [source.join("noise"), source.clone()] {
        set_mode(&path, 0o700);
        set_time(&path, (0, 0));
    }
    assert_eq!(hex(tree_root(&source, &[]).unwrap()), CHUNKED_ROOT);
}

#[test]
fn a_bundle_of_version_1_opens() {
    assert_eq!(*bundle::identity_from_seed(&[1; 32]).0, IDENTITY);
    let scratch = Scratch::new();
    let unpacked = unpack(&scratch, File::open(vector("bundle-1.age")).unwrap()).unwrap();
    assert_eq!(unpacked.signature, sign(&unpacked.manifest));
    assert_eq!(fs::read(scratch.at("staging/log.jsonl")).unwrap(), b"{}\n");
    assert_eq!(hex(tree_root(&scratch.at("staging/disks/main"), &[]).unwrap()), SAMPLE_ROOT);
}

#[test]
fn a_backup_of_version_1_opens() {
    let target = Target::open(vector("backup-1").to_str().unwrap(), || unreachable!()).unwrap();
    let backups = list(&target, &key(1)).unwrap().backups;
    assert_eq!(backups.iter().map(|one| &one.label).collect::<Vec<_>>(), ["second", "first"]);
    for (backup, has_noise) in backups.iter().zip([true, false]) {
        let scratch = Scratch::new();
        let unpacked = restore(&scratch, &target, backup).unwrap();
        assert_eq!(unpacked.signature, sign(&unpacked.manifest));
        assert_eq!(hex(tree_root(&scratch.at("staging/disks/main"), &[]).unwrap()), SAMPLE_ROOT);
        let found = fs::read(scratch.at("staging/log.jsonl")).unwrap();
        let first = b"{}\n".repeat(400_000);
        assert!(found == if has_noise { [first, noise(1, 100)].concat() } else { first });
    }
}

fn vector(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../spec/vectors").join(name)
}

fn hex(root: Root) -> String {
    blake3::Hash::from_bytes(root).to_string()
}
