//! What every provider that holds ordinary files must do.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::time::{Duration, UNIX_EPOCH};

use super::scene::{Scene, path};
use crate::provider::{Access, Edit, Extent, Form, Moment, New, Rename};
use crate::{Folder, Path, Provider};

/// Each check is given an empty provider.
const SUITE: [fn(&dyn Provider); 6] = [
    keeps_bytes,
    keeps_attributes,
    follows_no_link,
    moves_names_and_keeps_identities,
    keeps_odd_names,
    lists_each_entry_once_while_it_changes,
];

#[test]
fn a_folder_passes_the_suite() {
    for check in SUITE {
        let scene = Scene::new();
        check(&Folder::open(&scene.host("w"), &[]).unwrap());
    }
}

fn keeps_bytes(provider: &dyn Provider) {
    let file = provider.make(&path("/f"), New::File(0o400)).unwrap().object;
    let extent = |offset, length| Extent { offset, length, keep_size: false };
    for (edit, expected) in [
        (Edit::Write(2, b"abc"), b"\0\0abc".as_slice()),
        (Edit::Append(b"de"), b"\0\0abcde"),
        (Edit::Resize(4), b"\0\0ab"),
        (Edit::Reserve(extent(3, 3)), b"\0\0ab\0\0"),
        (Edit::Punch(extent(3, 9)), b"\0\0a\0\0\0"),
    ] {
        file.edit(edit).unwrap();
        assert_eq!(provider.find(&path("/f")).unwrap().object.read(0, 99).unwrap(), expected);
    }
    file.sync(false).unwrap();
    file.hold(Access::Read).unwrap();
    provider.remove(&path("/f"), false).unwrap();
    assert_eq!((file.read(2, 1).unwrap(), file.read(9, 1).unwrap()), (b"a".to_vec(), vec![]));
    assert_eq!(file.stat().unwrap().links, 0);
    let again = [(); 2].map(|()| provider.make(&path("/f"), New::File(0o600)).map(drop));
    assert_eq!(
        again.map(|made| made.err().map(|e| e.kind())),
        [None, Some(ErrorKind::AlreadyExists)]
    );
}

fn keeps_attributes(provider: &dyn Provider) {
    let news = [New::File(0o777), New::Folder(0o777), New::Pipe(0o777), New::Socket(0o777)];
    for (index, new) in news.into_iter().enumerate() {
        let made = provider.make(&path(&format!("/{index}")), new).unwrap();
        assert_eq!((made.stat.form, made.stat.mode), (new.form(), 0o777));
        made.object.set_mode(0o750).unwrap();
        for time in [UNIX_EPOCH + Duration::new(5, 6), UNIX_EPOCH - Duration::new(5, 6)] {
            made.object.set_times(None, Some(Moment::At(time))).unwrap();
            let stat = made.object.stat().unwrap();
            assert_eq!(
                (stat.mode, stat.modified, stat.accessed),
                (0o750, time, made.stat.accessed)
            );
        }
    }
    for mode in [0, 0o755] {
        provider.find(&Path::root()).unwrap().object.set_mode(mode).unwrap();
    }
    assert!(provider.space().unwrap().bytes > 0);
}

fn follows_no_link(provider: &dyn Provider) {
    provider.make(&path("/d"), New::Folder(0o755)).unwrap();
    provider.make(&path("/d/f"), New::File(0o644)).unwrap();
    provider.make(&path("/l"), New::Symlink(b"d")).unwrap();
    let link = provider.find(&path("/l")).unwrap();
    assert_eq!((link.stat.form, link.object.target().unwrap()), (Form::Symlink, b"d".to_vec()));
    assert_eq!(provider.find(&path("/l/f")).err().unwrap().kind(), ErrorKind::NotFound);
    assert!(provider.make(&path("/l/g"), New::File(0o644)).is_err());
    assert!(provider.remove(&path("/l/f"), false).is_err());
    assert!(provider.rename(&path("/d/f"), &path("/l/g"), Rename::Replace).is_err());
    assert!(link.object.list(0, &mut |_| ControlFlow::Continue(())).is_err());
    assert!(link.object.set_mode(0).is_err());
    link.object.set_times(None, Some(Moment::At(UNIX_EPOCH))).unwrap();
    assert_eq!(link.object.stat().unwrap().modified, UNIX_EPOCH);
    provider.link(&path("/l"), link.stat.identity, &path("/m")).unwrap();
    assert_eq!(provider.find(&path("/m")).unwrap().stat.form, Form::Symlink);
    let folder = provider.find(&path("/d")).unwrap().stat;
    assert!(folder.mode == 0o755 && folder.modified != UNIX_EPOCH);
}

fn moves_names_and_keeps_identities(provider: &dyn Provider) {
    let at = |name| provider.find(&path(name)).ok().map(|found| found.stat.identity);
    let [a, b] = ["/a", "/b"].map(|name| provider.make(&path(name), New::File(0o644)).unwrap());
    let [a, b] = [a.stat.identity, b.stat.identity];
    assert!(provider.rename(&path("/a"), &path("/b"), Rename::Keep).is_err());
    provider.rename(&path("/a"), &path("/b"), Rename::Exchange).unwrap();
    assert_eq!([at("/a"), at("/b")], [Some(b), Some(a)]);
    assert!(provider.link(&path("/a"), a, &path("/c")).is_err());
    provider.link(&path("/a"), b, &path("/c")).unwrap();
    provider.rename(&path("/b"), &path("/a"), Rename::Replace).unwrap();
    assert_eq!([at("/a"), at("/b"), at("/c")], [Some(a), None, Some(b)]);
    assert!(provider.remove(&Path::root(), true).is_err());
}

fn keeps_odd_names(provider: &dyn Provider) {
    let mut odd = [b"\n".as_slice(), b"\x1b[2J", b"\xff\xfe", b"...", b" ", &[b'n'; 255]];
    for name in odd {
        provider.make(&Path::root().join(name).unwrap(), New::File(0o644)).unwrap();
    }
    let mut names = Vec::new();
    let mut visit = |entry: crate::provider::Entry<'_>| {
        names.push(entry.name.to_vec());
        ControlFlow::Continue(())
    };
    provider.find(&Path::root()).unwrap().object.list(0, &mut visit).unwrap();
    names.sort();
    odd.sort();
    assert_eq!(names, odd);
}

fn lists_each_entry_once_while_it_changes(provider: &dyn Provider) {
    for index in 0..50 {
        provider.make(&path(&format!("/{index}")), New::File(0o644)).unwrap();
    }
    let first_after = |after| {
        let mut first = None;
        let mut visit = |entry: crate::provider::Entry<'_>| {
            first = Some((entry.cursor, Path::root().join(entry.name).unwrap()));
            ControlFlow::Break(())
        };
        provider.find(&Path::root()).unwrap().object.list(after, &mut visit).unwrap();
        first
    };
    let (mut after, mut removed) = (0, 0);
    while let Some((cursor, entry)) = first_after(after) {
        provider.remove(&entry, false).unwrap();
        (after, removed) = (cursor, removed + 1);
        if removed % 7 == 0 {
            first_after(0);
        }
    }
    assert_eq!((removed, first_after(0)), (50, None));
}
