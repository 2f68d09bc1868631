//! Makes a tar from lines, so that a change to one byte spoils no length, checksum or hash.
//!
//! A line is an entry. Tabs part its fields: its type and mode, its name, its link, its content,
//! and any pax records. In a link, `@` is the path of a folder outside. In content, `|` is a newline
//! and `~` fills the block.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};

const BLOCK: usize = 512;
const CHECKSUM: std::ops::Range<usize> = 148..156;
const MAGIC: usize = 257;

/// The entries alone.
pub(super) fn plain(lines: &[u8], outside: &Path) -> Vec<u8> {
    let mut tar = Vec::new();
    add_lines(&mut tar, lines, outside);
    with_checksums([tar, vec![0; 2 * BLOCK]].concat())
}

/// The entries between a bundle's opening and a manifest that matches them.
pub(super) fn bundle(lines: &[u8], outside: &Path) -> Vec<u8> {
    let opening = json!({"arc_bundle": 1, "size": {"bytes": 1 << 20, "entries": 64}});
    let mut tar = Vec::new();
    add(&mut tar, b"0600", b"arc-bundle.json", b"", opening.to_string().as_bytes());
    let parts = add_lines(&mut tar, lines, outside);
    let mut tar = with_checksums(tar);
    let hash = blake3::hash(&tar).to_string();
    let manifest = json!({"arc_bundle": 1, "parts": parts, "blake3": hash, "about": null});
    add(&mut tar, b"0600", b"arc-manifest.json", b"", manifest.to_string().as_bytes());
    add(&mut tar, b"0600", b"arc-manifest.sig", b"", b"");
    with_checksums([tar, vec![0; 2 * BLOCK]].concat())
}

/// Gives each block that looks like a header its checksum.
pub(super) fn with_checksums(mut tar: Vec<u8>) -> Vec<u8> {
    for block in tar.chunks_exact_mut(BLOCK).filter(|block| block[MAGIC..].starts_with(b"ustar")) {
        block[CHECKSUM].fill(b' ');
        let sum: u32 = block.iter().copied().map(u32::from).sum();
        block[CHECKSUM].copy_from_slice(format!("{sum:07o}\0").as_bytes());
    }
    tar
}

/// Returns the labels of parts.
fn add_lines(tar: &mut Vec<u8>, lines: &[u8], outside: &Path) -> Vec<Value> {
    let mut labels = Vec::new();
    for line in lines.split(|byte| *byte == b'\n') {
        let mut fields = line.split(|byte| *byte == b'\t');
        let [kind, name, link, spelled] = [(); 4].map(|()| fields.next().unwrap_or_default());
        let link = link.split(|byte| *byte == b'@').collect::<Vec<_>>();
        let mut content = Vec::new();
        for byte in spelled {
            match byte {
                b'|' => content.push(b'\n'),
                b'~' => pad(&mut content),
                byte => content.push(*byte),
            }
        }
        let mut records = Vec::new();
        for record in fields {
            let label = record.strip_prefix(b"comment=").map(serde_json::from_slice::<Value>);
            labels.extend(label.and_then(Result::ok));
            records
                .extend([format!("{:06} ", record.len() + 8).as_bytes(), record, b"\n"].concat());
        }
        if !records.is_empty() {
            add(tar, b"x600", b"records", b"", &records);
        }
        add(tar, kind, name, &link.join(outside.as_os_str().as_bytes()), &content);
    }
    labels
}

fn add(tar: &mut Vec<u8>, kind: &[u8], name: &[u8], link: &[u8], content: &[u8]) {
    let (flag, mode) = kind.split_at(kind.len().min(1));
    let size = format!("{:o}", content.len());
    let mut header = [0; BLOCK];
    let fields: [(usize, usize, &[u8]); 9] = [
        (0, 100, name),
        (100, 8, mode),
        (124, 12, size.as_bytes()),
        (136, 12, b"1"),
        (156, 1, flag),
        (157, 100, link),
        (MAGIC, 8, b"ustar\x0000"),
        (329, 8, b"0"),
        (337, 8, b"0"),
    ];
    for (start, room, text) in fields {
        let length = text.len().min(room);
        header[start..start + length].copy_from_slice(&text[..length]);
    }
    tar.extend(header.iter().chain(content));
    pad(tar);
}

fn pad(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
}
