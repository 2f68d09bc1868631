use std::fs;
use std::io::Seek;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::tree::ROOT;
use super::*;

/// A server on a folder that holds `d/f`, and the node of `d`.
fn served() -> (TempDir, Server, u64) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("d")).unwrap();
    fs::write(folder.path().join("d/f"), "text").unwrap();
    let mut server = Server::new(folder.path(), folder.path()).unwrap();
    let d = look_up(&mut server, ROOT, "d").unwrap();
    (folder, server, d)
}

fn look_up(server: &mut Server, parent: u64, name: &str) -> Result<u64> {
    let entry = server.perform(wire::LOOKUP, parent, Fields(format!("{name}\0").as_bytes()))?;
    Fields(&entry.0).u64()
}

#[test]
fn no_name_or_link_leads_out_of_the_root() {
    let (folder, mut server, d) = served();
    for name in ["..", ".", "", "d/f", "/etc"] {
        assert_eq!(look_up(&mut server, d, name), Err(Errno::INVAL), "{name}");
    }
    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("secret"), "text").unwrap();
    symlink(outside.path(), folder.path().join("folder")).unwrap();
    symlink(outside.path().join("secret"), folder.path().join("file")).unwrap();
    let [to_folder, to_file] =
        ["folder", "file"].map(|name| look_up(&mut server, ROOT, name).unwrap());
    assert_eq!(look_up(&mut server, to_folder, "secret"), Err(Errno::NOTDIR));
    assert_eq!(server.read(to_file, 0, 4).err(), Some(Errno::BADF));
}

#[test]
fn a_forgotten_folder_stays_until_all_in_it_is_forgotten() {
    let (_folder, mut server, d) = served();
    let f = look_up(&mut server, d, "f").unwrap();
    server.tree.forget(d, 1);
    assert_eq!([look_up(&mut server, ROOT, "d"), look_up(&mut server, d, "f")], [Ok(d), Ok(f)]);
    server.tree.forget(d, 1);
    server.tree.forget(f, 2);
    assert_eq!((server.tree.nodes.len(), server.tree.names.len()), (1, 0));
}

#[test]
fn nothing_is_made_in_the_jails_own_memory() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("tmp")).unwrap();
    let mut server = Server::new(folder.path(), folder.path()).unwrap();
    let tmp = look_up(&mut server, ROOT, "tmp").unwrap();
    assert_eq!(server.create(tmp, 0o644, b"f").err(), Some(Errno::ROFS));
    assert_eq!(server.make_folder(tmp, 0o755, b"d").err(), Some(Errno::ROFS));
}

#[test]
fn a_request_of_any_length_and_content_gets_its_own_answer() {
    let (_folder, mut server, d) = served();
    let f = look_up(&mut server, d, "f").unwrap();
    let answered = |operation: &u32| ![wire::FORGET, wire::BATCH_FORGET].contains(operation);
    for (operation, node) in (0..60).filter(answered).flat_map(|o| [d, f, 99].map(|n| (o, n))) {
        for (length, byte) in (0..100).flat_map(|length| [0, 0x7f, 0xff].map(|b| (length, b))) {
            let header = Body::default().u32s(&[0, operation]).u64s(&[7, node, 0, 0]);
            let reply = server.answer(&header.bytes(&vec![byte; length]).0).unwrap();
            let mut fields = Fields(&reply);
            assert_eq!(fields.u32().unwrap() as usize, reply.len());
            assert_eq!(fields.skip(4).unwrap().u64(), Ok(7));
        }
    }
}

#[test]
fn open_files_carry_on_over_a_copy_unless_one_has_changed() {
    let (folder, mut server, d) = served();
    fs::write(folder.path().join("gone"), "kept").unwrap();
    let f = look_up(&mut server, d, "f").unwrap();
    let gone = look_up(&mut server, ROOT, "gone").unwrap();
    server.remove(ROOT, b"gone", AtFlags::empty()).unwrap();
    server.rename((ROOT, b"d"), (ROOT, b"e"), RenameFlags::empty()).unwrap();
    let mut tables = tempfile::tempfile().unwrap();
    server.save(&tables).unwrap();

    let copy = tempfile::tempdir().unwrap();
    let mut cp = std::process::Command::new("cp");
    assert!(cp.arg("-a").arg(folder.path().join("e")).arg(copy.path()).status().unwrap().success());
    let mut load = || {
        let mut server = Server::new(copy.path(), copy.path()).unwrap();
        tables.rewind().unwrap();
        server.load(&tables).map(|()| server)
    };
    let mut woken = load().unwrap();
    assert_eq!([f, gone].map(|node| woken.read(node, 0, 9).unwrap().0), [b"text", b"kept"]);

    fs::write(copy.path().join("e/f"), "other text").unwrap();
    assert_eq!(load().err().unwrap().to_string(), r#""/e/f" was in use, and has changed"#);
}
