//! No rename brings a hidden file into view, and what a grant shows of the way to it.

use arc_spec::Action::{FileExchange, FileRead, FileRename, FileWrite};
use arc_spec::{Denial, Reach, Subject, Terms};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::host::*;
use crate::{Seen, for_all};

const NAMES: [&str; 3] = ["a", "b", "a "];

fn hiding(patterns: &[&str]) -> Host {
    let mut host = Host::new();
    host.mount("m");
    host.grant(&Terms { hide: hide(patterns), ..writable("/m") });
    host
}

/// Tries each move between folders one or two deep, and looks two deep beneath those that pass.
fn assert_moves_uncover_nothing(patterns: &[&str], seen: &Seen) {
    let (host, hide) = (hiding(patterns), hide(patterns));
    let deeper = NAMES.iter().flat_map(|top| NAMES.map(|name| format!("{top}/{name}")));
    let paths: Vec<String> = NAMES.map(String::from).into_iter().chain(deeper).collect();
    let hidden_beneath = |folder: &String| -> Vec<[bool; 2]> {
        let both = |path: String| [false, true].map(|is_folder| hide.hides(&path, is_folder));
        paths.iter().map(|rest| both(format!("{folder}/{rest}"))).collect()
    };
    let views: Vec<_> =
        paths.iter().map(|folder| (format!("/m/{folder}"), hidden_beneath(folder))).collect();
    for (index, (from, before)) in views.iter().enumerate() {
        for (to, after) in &views[index + 1..] {
            match host.ask(FileRename, &[from, to], true) {
                Ok(_) => {
                    assert_eq!(before, after, "{patterns:?}: {from:?} to {to:?}");
                    seen.note(if before.contains(&[true; 2]) { "moved hidden" } else { "moved" });
                }
                Err(denial) => seen.note(denial),
            }
        }
    }
}

#[test]
fn an_allowed_move_changes_nothing_beneath_the_folder() {
    let parts =
        &["a", "b", "a ", "*", "**", "[ab]", "{a,b}", "{a/b,b}", "{**,b}", "a[!x]b", "a[+-9]b"];
    let pattern = (
        select(&["", "", "/", "!"][..]),
        vec(select(&parts[..]), 1..4),
        select(&["", "", "/"][..]),
    )
        .prop_map(|(start, parts, end)| format!("{start}{}{end}", parts.join("/")));
    let seen = Seen::default();
    for_all(200, vec(pattern, 1..3), |patterns| {
        assert_moves_uncover_nothing(&Vec::from_iter(patterns.iter().map(String::as_str)), &seen);
    });
    seen.at_least(100, &["moved", "moved hidden", "hidden", "would move hidden paths"]);
}

#[test]
fn patterns_that_pass_through_folders_unseen_pin_them() {
    let cases: [&[&str]; 5] =
        [&["a/**", "!*/"], &["a /b"], &["/a[+-9]b"], &["/a[!x]b"], &["a\\/b"]];
    for patterns in cases {
        let seen = Seen::default();
        assert_moves_uncover_nothing(patterns, &seen);
        seen.at_least(1, &["would move hidden paths"]);
    }
}

#[test]
fn everyday_patterns_let_folders_move() {
    let host = hiding(&[".env", "*.{pem,key}", "*.py[cod]", "id_[a-z]*", "**/secrets/", "/top"]);
    assert!(host.ask(FileRename, &["/m/a", "/m/b/c"], true).is_ok());
}

#[test]
fn either_end_of_an_exchange_may_be_the_pinned_folder() {
    let host = hiding(&["conf/key"]);
    for names in [["/m/conf", "/m/a"], ["/m/a", "/m/conf"]] {
        for is_folder in [false, true] {
            assert_eq!(host.ask(FileExchange, &names, is_folder), Err(Denial::Pinned));
        }
    }
}

#[test]
fn a_folder_with_hidden_files_stays_out_of_a_grant_that_would_show_them() {
    let mut host = hiding(&[".env"]);
    assert!(host.ask(FileRename, &["/m/a", "/m/public/a"], true).is_ok());
    host.grant(&readable("/m/public"));
    assert_eq!(host.ask(FileRename, &["/m/a", "/m/public/a"], true), Err(Denial::Pinned));

    let parent = Some(host.state.grants()[0].id());
    let agent = key(AGENT).did();
    let derived = host.add(host.delegated(&Terms { parent, ..writable("/m") }, HOST, &agent));
    let rename = arc_spec::Entry {
        actor: agent,
        to: Some(path("/m/public/a")),
        kind: Some(arc_spec::FileKind::Folder),
        ..host.act(FileRename, "/m/a", derived.grant.unwrap(), 0)
    };
    assert!(host.try_add(rename).unwrap_err().to_string().contains("would move hidden"));
}

#[test]
fn a_rename_between_grants_is_told_to_copy_only_if_a_copy_is_allowed() {
    let mut host = Host::new();
    host.mount("m");
    host.grant(&Terms { hide: hide(&[".env"]), ..writable("/m/a") });
    host.grant(&writable("/m/b"));
    host.grant(&readable("/m/c"));
    for (names, denial) in [
        (["/m/a/f", "/m/b/f"], Denial::Across),
        (["/m/a/.env", "/m/b/f"], Denial::Hidden),
        (["/m/a/f", "/m/c/f"], Denial::ReadOnly),
        (["/m/a/f", "/m/d/f"], Denial::NotGranted),
        (["/m/a/f", "/n/f"], Denial::NotMounted),
    ] {
        assert_eq!(host.ask(FileRename, &names, false), Err(denial), "{names:?}");
    }
}

#[test]
fn a_file_cannot_take_the_name_of_a_hidden_folder() {
    let host = hiding(&["build/"]);
    assert!(host.ask(FileRead, &["/m/build"], false).is_ok());
    assert_eq!(host.ask(FileWrite, &["/m/build"], false), Err(Denial::Hidden));
}

#[test]
fn only_the_way_to_a_grant_exists_and_only_in_its_session() {
    let mut host = Host::new();
    host.mount_for_run("m", SESSION, "r1");
    host.grant(&Terms { hide: hide(&[".env"]), ..readable("/m/a/b") });
    host.grant(&writable("/m/a/b/out"));
    let reach = |session, at| {
        host.state.reach(
            Subject { actor: &host.did(), session, time: host.time() },
            &path(at),
            true,
        )
    };
    for (at, expected) in [
        ("/", Reach::Passage),
        ("/m/a", Reach::Passage),
        ("/m/b", Reach::None),
        ("/m/a/b", Reach::Read),
        ("/m/a/b/.env", Reach::None),
        ("/m/a/b/out/x", Reach::Write),
    ] {
        assert_eq!(reach(SESSION, at), expected, "{at}");
        assert_eq!(reach("other", at), Reach::None, "{at}");
    }
}

#[test]
fn only_a_grant_that_would_show_more_after_a_move_stops_it() {
    let rename = |host: &Host| host.ask(FileRename, &["/m/a", "/m/b"], true).err();
    let mut host = hiding(&[".env"]);
    host.grant(&readable("/m/elsewhere"));
    host.grant(&Terms { expires: Some(START), ..readable("/m/b") });
    host.grant(&Terms { hide: hide(&["b/"]), ..readable("/m") });
    host.grant(&Terms { hide: hide(&["a/", "b/"]), ..readable("/m") });
    assert_eq!(rename(&host), None);
    assert_eq!(host.ask(FileExchange, &["/m/a", "/m/b"], true).err(), Some(Denial::Pinned));
    assert!(host.ask(FileExchange, &["/m/c", "/m/d"], true).is_ok());
    host.grant(&Terms { hide: hide(&["a/"]), ..readable("/m") });
    assert_eq!(rename(&host), Some(Denial::Pinned));
}
