//! Stops each change to a store at each of its writes.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_exports::{Error, Result, Root, Store, remove_tree, tree_root};

use crate::store::{cached, open, take};
use crate::trees::{Scratch, noise, set_time};

#[test]
fn a_stopped_snapshot_loses_nothing() {
    sweep(|scratch, store, _| {
        let source = scratch.tree("new", &[("a", &noise(7, 600_000)), ("b", &noise(1, 3000))]);
        Ok(store.snapshot(&source, &cached(scratch))?.root)
    });
}

#[test]
fn a_stopped_copy_loses_nothing() {
    let far = Scratch::new();
    let mut other = open(&far);
    let root = take(&mut other, &far.tree("new", &[("a", &noise(7, 600_000))]));
    sweep(|_, store, _| other.copy_to(root, store).map(|()| root));
}

#[test]
fn a_stopped_collection_loses_nothing() {
    sweep(|_, store, kept| store.gc(&[kept]).map(|_| kept));
}

/// `change` returns a root that the store must then hold.
fn sweep(change: impl Fn(&Scratch, &mut Store, Root) -> Result<Root>) {
    // A kill fails every later write too, so nothing is cleaned up. A full disk may fail only one.
    for killed in [true, false] {
        for stop in 0.. {
            let scratch = Scratch::new();
            let mut store = open(&scratch);
            let roots = history(&scratch, &mut store, stop);
            let kept = roots[3];
            let writes = AtomicUsize::new(0);
            store.before_each_write(move || match writes.fetch_add(1, Ordering::Relaxed) {
                now if now == stop || killed && now > stop => Err(ErrorKind::StorageFull.into()),
                _ => Ok(()),
            });
            match change(&scratch, &mut store, kept) {
                Ok(_) if stop > 5 => break,
                Ok(_) => panic!("the sweep saw only {stop} writes"),
                Err(Error::Io { error, .. }) if error.kind() == ErrorKind::StorageFull => {}
                Err(error) => panic!("at write {stop}: {error}"),
            }
            if killed {
                drop(store);
                store = open(&scratch);
            }
            for root in roots.into_iter().filter(|root| *root == kept || store.has(*root)) {
                assert_whole(&scratch, &store, root);
            }
            let root = change(&scratch, &mut store, kept).unwrap();
            drop(store);
            let store = open(&scratch);
            assert_whole(&scratch, &store, root);
            assert_whole(&scratch, &store, kept);
            assert!(!scratch.at("store/draft").exists());
        }
    }
}

/// Four snapshots. Keeping the last leaves one pack dead, two mixed and one live.
fn history(scratch: &Scratch, store: &mut Store, salt: usize) -> [Root; 4] {
    [[1, 2], [3, 4], [5, 6], [1, 3]].map(|seeds| {
        let [a, b] = seeds.map(|seed| noise(seed, 3000));
        let source = scratch.tree("source", &[("a", &a), ("b", &b)]);
        // The time varies the packs' names, and so which of two copies the index prefers.
        for name in ["", "a", "b"] {
            set_time(&source.join(name), (salt.try_into().unwrap(), 0));
        }
        take(store, &source)
    })
}

fn assert_whole(scratch: &Scratch, store: &Store, root: Root) {
    store.restore(root, &scratch.at("back"), None).unwrap();
    assert_eq!(tree_root(&scratch.at("back"), &[]).unwrap(), root);
    remove_tree(&scratch.at("back")).unwrap();
}
