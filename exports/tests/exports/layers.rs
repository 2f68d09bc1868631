//! The upper folder of an overlay, as a plain user's sandbox leaves it.

use std::fs;

use arc_exports::{Store, Take};
use rustix::fs::{CWD, FileType, Mode, XattrFlags};

use crate::bundle::{pack, unpack};
use crate::trees::{Scratch, describe, set_mode, unprivileged, whiteout};

#[test]
fn whiteouts_opaque_folders_and_shut_modes_come_back() {
    unprivileged(|| {
        let scratch = Scratch::new();
        let upper = scratch.tree("upper", &[("etc/shadow", b"shut"), ("opt/new", b"")]);
        whiteout(&upper.join("etc/gone"));
        fs::hard_link(upper.join("etc/gone"), upper.join("gone")).unwrap();
        fs::hard_link(upper.join("etc/shadow"), upper.join("opt/shadow")).unwrap();
        for (path, name, value) in [("opt", "opaque", "y"), ("etc/shadow", "origin", "")] {
            let (path, name) = (upper.join(path), format!("user.overlay.{name}"));
            rustix::fs::setxattr(path, name, value.as_bytes(), XattrFlags::empty()).unwrap();
        }
        for path in ["etc/shadow", "etc", "opt"] {
            set_mode(&upper.join(path), 0);
        }
        let before = describe(&upper);
        assert_eq!(before.values().filter(|text| text.ends_with("device 0")).count(), 2);

        let mut store = Store::open(&scratch.at("store")).unwrap();
        let root = store.snapshot(&upper, &Take::default()).unwrap().root;
        store.restore(root, &scratch.at("back"), None).unwrap();
        unpack(&scratch, &pack(&upper)[..]).unwrap();
        for tree in ["upper", "back", "staging/disks/main"] {
            assert_eq!(describe(&scratch.at(tree)), before, "{tree}");
        }
    });
}

#[test]
fn other_devices_are_left_out() {
    let scratch = Scratch::new();
    let upper = scratch.tree("upper", &[]);
    let null = rustix::fs::makedev(1, 3);
    match rustix::fs::mknodat(CWD, upper.join("null"), FileType::CharacterDevice, Mode::RUSR, null)
    {
        // A plain user cannot have one to begin with.
        Err(errno) => assert_eq!(errno, rustix::io::Errno::PERM),
        Ok(()) => assert_eq!(arc_exports::bundle::measure(&upper, &[]).unwrap().entries, 1),
    }
}
