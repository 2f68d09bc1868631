//! Bundles that are well formed, and hold too much. Anyone can make one for a host's card.

use serde_json::json;

use super::{capped, check};
use crate::lab::Lab;
use crate::tools::{from_conda, from_system};

const PARTS: [&str; 2] = ["log.jsonl", "checkpoint"];

#[test]
fn a_small_bundle_with_a_huge_part_is_not_read_into_memory() {
    let (Some(age), Some(_)) = (from_conda("age", "age"), from_system("zstd")) else { return };
    let lab = Lab::with_computer();
    lab.host("arc log c --json >log.jsonl; arc checkpoint c >checkpoint").ok();
    let recipient = &lab.arc("host card").json()["recipient"];
    let rows =
        [(PARTS[0], 3, "does not hold"), (PARTS[1], 3, "checkpoint is missing or malformed")];
    check(&rows, |huge| {
        lab.write("tar", tar(&lab, huge));
        lab.host(&format!("zstd <tar | {age:?} -r {recipient} >bundle")).ok();
        capped(&lab, "arc import bundle")
    });
    assert_eq!(lab.host("ls -A $ARC_HOME/computers").ok(), "c");
}

/// The lab's files as the parts of a bundle, but for `huge`, which is a hole of 1 GiB.
fn tar(lab: &Lab, huge: &str) -> Vec<u8> {
    let opening = json!({"arc_bundle": 1, "size": {"bytes": 2_u64 << 30, "entries": 2}});
    let mut tar = entry(&["path=arc-bundle.json"], opening.to_string().as_bytes());
    let parts = PARTS.map(|name| json!({"name": name, "version": 1, "required": true}));
    for (name, part) in PARTS.iter().zip(&parts) {
        let label = format!("comment={part}");
        tar.extend(if *name == huge {
            let name = format!("GNU.sparse.name={name}");
            let sparse =
                ["GNU.sparse.major=1", "GNU.sparse.minor=0", "GNU.sparse.realsize=1073741824"];
            entry(&[&sparse[..], &[&name, &label]].concat(), &padded(b"0\n"))
        } else {
            entry(&[&format!("path={name}"), &label], lab.read(name).as_bytes())
        });
    }
    let hash = blake3::hash(&tar).to_string();
    let manifest = json!({"arc_bundle": 1, "parts": parts, "blake3": hash, "about": null});
    tar.extend(entry(&["path=arc-manifest.json"], manifest.to_string().as_bytes()));
    tar.extend(entry(&["path=arc-manifest.sig"], b"unsigned"));
    [tar, vec![0; 1024]].concat()
}

/// A file, after its pax records.
fn entry(records: &[&str], data: &[u8]) -> Vec<u8> {
    let records: String = records.iter().map(|it| format!("{:04} {it}\n", it.len() + 6)).collect();
    let blocks = |kind: u8, data: &[u8]| {
        let numbers =
            format!("0000600\0{0:07}\0{0:07}\0{1:011o}\0{0:011}\0{2:8}", 0, data.len(), "");
        let mut header = padded(b"file");
        header[100..156].copy_from_slice(numbers.as_bytes());
        header[156] = kind;
        header[257..265].copy_from_slice(b"ustar\x0000");
        let sum: u32 = header.iter().map(|byte| u32::from(*byte)).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
        [header, padded(data)].concat()
    };
    [blocks(b'x', records.as_bytes()), blocks(b'0', data)].concat()
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().next_multiple_of(512), 0);
    padded
}
