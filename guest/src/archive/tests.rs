use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

use tar::{EntryType, Header};
use tempfile::tempdir;

use super::*;

fn packed(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack(path, &mut bytes).unwrap();
    bytes
}

/// A stream of empty entries, each with a kind, a path and a link target.
fn forged(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (kind, path, target) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o6755);
        header.set_size(if kind.is_gnu_longname() { 1 << 40 } else { 0 });
        header.set_cksum();
        bytes.extend(header.as_bytes());
    }
    [bytes, vec![0; 2 * BLOCK]].concat()
}

fn count(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_tree_arrives_as_it_was() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let odd = OsStr::from_bytes(b"new\nline \xff\x1b[0m");
    let deep = Path::new("top").join("d".repeat(200));
    let target = format!("/a//b/./{}/", "t".repeat(150));
    fs::create_dir_all(from.path().join(&deep)).unwrap();
    let file = from.path().join(&deep).join(odd);
    fs::write(&file, [7; 1000]).unwrap();
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000);
    for (path, mode) in [(file, 0o4751), (from.path().join(&deep), 0o750)] {
        File::open(&path).unwrap().set_modified(time).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    }
    symlink(&target, from.path().join("top/link")).unwrap();

    let bytes = packed(&from.path().join("top"));
    unpack(bytes.as_slice(), to.path(), Some("top".as_ref())).unwrap();

    let file = to.path().join(&deep).join(odd);
    assert_eq!(fs::read(&file).unwrap(), [7; 1000]);
    for (path, mode) in [(file, 0o751), (to.path().join(&deep), 0o750)] {
        let stat = fs::metadata(path).unwrap();
        assert_eq!((stat.mode() & 0o7777, stat.mtime()), (mode, 1_000_000));
    }
    assert_eq!(fs::read_link(to.path().join("top/link")).unwrap().as_os_str(), target.as_str());
    assert_eq!(tar::Archive::new(bytes.as_slice()).entries().unwrap().flatten().count(), 4);
}

#[test]
fn the_destination_is_chosen_as_by_cp() {
    let from = tempdir().unwrap();
    fs::create_dir(from.path().join("src")).unwrap();
    fs::write(from.path().join("src/f"), "text").unwrap();
    for (source, dest, expected) in [
        ("src", "", Some("src/f")),
        ("src/", "new", Some("new/f")),
        ("src/.", "", Some("f")),
        ("src/.", "new/", Some("new/f")),
        ("src/f", "", Some("f")),
        ("src/f", "g", Some("g")),
        ("src/f", "missing/", None),
        ("src", "missing/new", None),
    ] {
        let (to, source) = (tempdir().unwrap(), from.path().join(source));
        let bytes = packed(&source);
        let result = unpack(bytes.as_slice(), &to.path().join(dest), Some(top_name(&source)));
        assert_eq!(result.is_ok(), expected.is_some(), "{source:?} to {dest:?}");
        if let Some(expected) = expected {
            assert_eq!(fs::read(to.path().join(expected)).unwrap(), b"text");
        }
    }
}

#[test]
fn links_at_the_destination_are_replaced_and_not_followed() {
    use EntryType::{Directory, Regular};
    let (to, outside) = (tempdir().unwrap(), tempdir().unwrap());
    fs::create_dir(to.path().join("top")).unwrap();
    symlink(outside.path(), to.path().join("top/d")).unwrap();
    symlink(outside.path().join("f"), to.path().join("top/f")).unwrap();
    let entries =
        [(Directory, "top"), (Directory, "top/d"), (Regular, "top/d/x"), (Regular, "top/f")];
    let bytes = forged(&entries.map(|(kind, path)| (kind, path, "")));
    assert!(unpack(bytes.as_slice(), &to.path().join("top/d"), None).is_err());
    unpack(bytes.as_slice(), to.path(), None).unwrap();
    assert_eq!(count(outside.path()), 0);
    assert_eq!(fs::symlink_metadata(to.path().join("top/f")).unwrap().mode(), 0o100_755);
}

#[test]
fn a_forged_stream_stays_inside_its_one_name() {
    use EntryType::{Char, Directory, GNULongName, Link, Regular, Symlink, XHeader};
    let top = (Directory, "top", "");
    for entries in [
        &[][..],
        &[(Regular, "other", "")],
        &[(Directory, ".", ""), (Regular, "./other", "")],
        &[(Regular, "../other", "")],
        &[top, (Regular, "other", "")],
        &[top, (Regular, "other/x", "")],
        &[top, (Regular, "top/../other", "")],
        &[top, (Regular, "/top/x", "")],
        &[top, (Symlink, "top/up", ".."), (Regular, "top/up/other", "")],
        &[(Symlink, "top", "."), (Regular, "top/other", "")],
        &[top, (Link, "top/hard", "top")],
        &[top, (Char, "top/device", "")],
        &[top, (XHeader, "top/pax", "")],
        &[top, (GNULongName, "huge", "")],
    ] {
        let root = tempdir().unwrap();
        let to = root.path().join("to");
        fs::create_dir(&to).unwrap();
        let result = unpack(forged(entries).as_slice(), &to, Some("top".as_ref()));
        assert!(result.is_err(), "{entries:?}");
        assert!(count(root.path()) == 1 && !to.join("other").exists(), "{entries:?}");
    }
}

#[test]
fn a_cut_or_damaged_stream_is_an_error() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    fs::write(from.path().join("n".repeat(120)), [1; 700]).unwrap();
    let mut bytes = packed(from.path());
    for length in (0..bytes.len()).step_by(128) {
        let error = unpack(&bytes[..length], to.path(), None).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof, "at {length}");
    }
    bytes[0] ^= 1;
    let error = unpack(bytes.as_slice(), to.path(), None).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidData);
}
