//! The address rule, the path normaliser and the scrubber, with no connection made.

use std::net::SocketAddr;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::scrub::{Echoes, Scrubber};
use crate::{address, path};

fn allows(addresses: &str) -> bool {
    let parse = |address: &str| SocketAddr::new(address.parse().unwrap(), 443);
    address::check("name.test", &addresses.split(' ').map(parse).collect::<Vec<_>>()).is_ok()
}

#[test]
fn only_public_addresses_pass() {
    let refused = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.9.9.9 \
        169.254.0.1 172.16.0.1 172.31.255.255 192.0.0.1 192.168.1.1 198.19.0.1 224.0.0.1 \
        255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 \
        64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2002:c0a8:101::1 2001::1 2001:db8::1 \
        fc00::1 fd12::1 fe80::1 fec0::1 ff02::1";
    for address in refused.split(' ') {
        assert!(!allows(address), "{address}");
    }
    let public = "11.0.0.1 100.128.0.1 172.32.0.1 2600::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1";
    assert!(allows(public));
    assert!(!allows(&format!("{public} 10.0.0.1")));
}

#[test]
fn paths_are_normalised_with_their_other_readings() {
    for (raw, expected) in [
        ("/", "/"),
        ("//a///b/", "/a/b"),
        ("/a\\b%5Cc", "/a/b/c"),
        ("/@scope%2fname", "/@scope/name"),
        ("/100%/%2541", "/100%/%41"),
        ("/compare/a...b/..c", "/compare/a...b/..c"),
        ("/a/b/../../c", "/c /a/b"),
        ("/a/%2e%2E/c", "/c /a"),
        ("/../a", "/a /"),
        ("/a;v=1/b", "/a;v=1/b /a/b"),
        ("/a;x%2fy/b", "/a;x/y/b /a/y/b /a/b"),
    ] {
        let readings = path::read(raw).unwrap();
        let all = [vec![readings.normal], readings.others].concat().join(&b' ');
        assert_eq!(String::from_utf8(all).unwrap(), expected);
    }
}

#[test]
fn ambiguous_paths_are_refused() {
    let paths = "/a/..%2fb /a%2fb/../c /a\\../b /a//../b /a;x/../b /a/..;/b /a/%252e%252e/b \
        /a/..%252fb /a/%25252e%25252e /a%00 /a/.%09./b /a/..%20/b /a/%c0%ae%c0%ae/b \
        /a/%u002e%u002e/b /a/../x/%2e%2e/a";
    for raw in paths.split(' ') {
        assert_eq!(path::read(raw).unwrap_err().kind, "ambiguous_path", "{raw}");
    }
}

/// How a server with these habits would read `raw`.
fn served(raw: &str, decodes_first: bool, drops_parameters: bool, resolves: bool) -> Vec<String> {
    let decode = |text: &str| String::from_utf8(path::percent_decode(text.as_bytes())).unwrap();
    let text = if decodes_first { decode(raw).replace('\\', "/") } else { raw.into() };
    let mut segments = Vec::new();
    for segment in text.split('/').skip(1) {
        match if drops_parameters { segment.split(';').next().unwrap() } else { segment } {
            "." if resolves => {}
            ".." if resolves => drop(segments.pop()),
            segment => segments.push(decode(segment)),
        }
    }
    let flat = segments.join("/").replace('\\', "/");
    flat.split('/').filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_server_leaves_a_prefix_that_every_reading_is_in(
        pieces in prop::collection::vec(
            select(&["/", "/", "/g", "/g", "/x", "/..", "/.", "/%2e%2e", "%2f", "\\", ";", ".", "%25"][..]),
            0..7,
        ),
        habits: (bool, bool, bool),
    ) {
        let raw = format!("/g{}", pieces.concat());
        let Ok(readings) = path::read(&raw) else { return Ok(()) };
        let all = [vec![readings.normal], readings.others].concat();
        for reading in all.iter().filter(|reading| *reading != b"/") {
            let mut segments = reading[1..].split(|&byte| byte == b'/');
            prop_assert!(segments.all(|segment| !matches!(segment, b"" | b"." | b"..")));
        }
        if all.iter().all(|reading| reading == b"/g" || reading.starts_with(b"/g/")) {
            let served = served(&raw, habits.0, habits.1, habits.2);
            prop_assert_eq!(served.first().map(String::as_str), Some("g"), "{}", raw);
        }
    }

    #[test]
    fn a_split_stream_is_scrubbed_like_a_whole_one(
        forms in prop::collection::vec("[ab]{1,6}", 1..3),
        chunks in prop::collection::vec("[abc]{0,5}", 0..12),
    ) {
        let whole = chunks.concat();
        let mut expected = whole.clone().into_bytes();
        let mut echoes = Echoes::default();
        for form in &forms {
            echoes.add_exact(form.clone().into_bytes());
            for at in (0..whole.len()).filter(|&at| whole[at..].starts_with(form)) {
                expected[at..at + form.len()].fill(b'*');
            }
        }
        let mut scrubber = Scrubber::new(&echoes);
        let (mut released, mut pushed) = (Vec::new(), 0);
        for chunk in chunks {
            pushed += chunk.len();
            released.extend(scrubber.push(chunk.into()));
            let held = &whole[released.len()..pushed];
            prop_assert!(forms.iter().any(|form| form[..form.len() - 1].contains(held)));
        }
        released.extend(scrubber.finish());
        prop_assert_eq!(released, expected);
    }
}
