//! Targets that lose, alter or forge objects, and S3 servers that misbehave.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use arc_exports::Error;
use arc_exports::backup::{self, S3, Target};

use crate::backup::{Shelf, restore};
use crate::bundle::key;
use crate::refused;
use crate::trees::noise;

#[test]
fn a_missing_cut_altered_or_swollen_object_is_named() {
    let shelf = stocked();
    let listed = &shelf.list()[0];
    for path in [shelf.objects("pack-"), shelf.objects("map-")].concat() {
        let (good, name) = (fs::read(&path).unwrap(), path.file_name().unwrap().to_str().unwrap());
        let flipped = |at: usize| [&good[..at], &[!good[at]], &good[at + 1..]].concat();
        let spoilt = [flipped(15), flipped(good.len() - 1), good[..good.len() / 2].into(), vec![]];
        for bytes in spoilt.map(Some).into_iter().chain([Some(vec![0; 22 << 20]), None]) {
            bytes.map_or_else(|| fs::remove_file(&path), |it| fs::write(&path, it)).unwrap();
            let result = restore(&shelf.scratch, &shelf.target, listed);
            refused!(result, Error::Damaged(why) if why.contains(name));
        }
        fs::write(&path, good).unwrap();
    }
    restore(&shelf.scratch, &shelf.target, listed).unwrap();
}

#[test]
fn forged_extents_are_refused() {
    let shelf = stocked();
    let (listed, path) = (&shelf.list()[0], &shelf.objects("map-")[0]);
    let list_of_one_pack = fs::read(path).unwrap()[..8 + 4 + 16 + 32].to_vec();
    let forge = |fields: &[u32]| {
        let extents: Vec<u8> = fields.iter().flat_map(|field| field.to_be_bytes()).collect();
        fs::write(path, [list_of_one_pack.clone(), seal(&shelf, &extents)].concat()).unwrap();
        restore(&shelf.scratch, &shelf.target, listed)
    };
    let malformed: [&[u32]; 7] =
        [&[], &[0, 0], &[1, 0, 1], &[0, 0, 1, 1, 0, 1], &[0, 0, 0], &[0, !0, 2], &[0, 0, 8 << 20]];
    for fields in malformed {
        refused!(forge(fields), Error::Damaged(_));
    }
    refused!(forge(&[0, 0, 50_000]), Error::CutShort);
    refused!(forge(&[0, 0, 50_000, 0, 0, 100_000]), Error::Damaged(_) | Error::Outside(_));
}

#[test]
fn a_head_that_cannot_be_read_is_reported_beside_the_rest() {
    let shelf = stocked();
    let path = shelf.scratch.at(&format!("target/heads/{}-1-{}", "0".repeat(32), "0".repeat(16)));
    let fault = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let mut listing = backup::list(&shelf.target, &key(1)).unwrap();
        assert_eq!(listing.backups.len(), 1);
        listing.unreadable.pop().map_or(Ok(()), Err)
    };
    refused!(fault(&seal(&shelf, br#"{"arc_backup":2}"#)), Error::Newer { found: 2, .. });
    let long = format!(r#"{{"arc_backup":1,"microseconds":0,"bytes":0,"label":"{:513}"}}"#, "");
    for plain in [long.as_bytes(), br#"{"arc_backup":1}"#, &[b'['; 4000], &vec![b' '; 50 << 20]] {
        refused!(fault(&seal(&shelf, plain)), Error::Damaged(_));
    }
    refused!(fault(b"text"), Error::Damaged(_));
}

#[test]
fn pruning_removes_nothing_if_a_map_to_keep_is_damaged() {
    let shelf = stocked();
    let last = shelf.write(&shelf.scratch.at("source")).unwrap();
    fs::write(&shelf.objects(&format!("map-{}", last.id))[0], "damaged").unwrap();
    let before = shelf.objects("");
    refused!(shelf.prune(1), Error::Damaged(_));
    assert_eq!(shelf.objects(""), before);
}

#[test]
fn a_place_or_a_key_that_cannot_be_used_is_refused_unsent() {
    let s3 = || settings("http://127.0.0.1:1".into());
    for place in ["", "ftp://a/b", "s3://", "s3://a b/c", "s3://a/../b"] {
        refused!(Target::open(place, s3), Error::Invalid(_));
    }
    for s3 in [
        S3 { key_id: String::new(), ..s3() },
        S3 { key_id: "a\nb".into(), ..s3() },
        S3 { secret: String::new().into(), ..s3() },
        S3 { endpoint: Some("127.0.0.1:1".into()), ..s3() },
    ] {
        refused!(Target::open("s3://bucket", || s3), Error::Invalid(_));
    }
}

#[test]
fn a_server_that_stalls_redirects_or_refuses_is_reported() {
    let denial = "<Error><Code>AccessDenied</Code><Message>no\x1b[2J</Message></Error>";
    for (reply, said) in [
        (String::new(), "too slow"),
        ("HTTP/1.1 307 Go\r\nlocation: /other\r\ncontent-length: 0\r\n\r\n".into(), "307"),
        (
            format!("HTTP/1.1 403 No\r\ncontent-length: {}\r\n\r\n{denial}", denial.len()),
            r"AccessDenied: no\u{1b}",
        ),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let s3 = settings(format!("http://{}", listener.local_addr().unwrap()));
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(reply.as_bytes()).unwrap();
            stream
        });
        let result = backup::list(&Target::open("s3://bucket", || s3).unwrap(), &key(1));
        refused!(result, Error::Target { cause, .. } if cause.contains(said));
        server.join().unwrap();
    }
}

/// A shelf with one backup, of one pack.
fn stocked() -> Shelf {
    let shelf = Shelf::new();
    shelf.write(&shelf.scratch.tree("source", &[("a", &noise(1, 100_000))])).unwrap();
    shelf
}

/// Anyone who knows a recipient can do this.
fn seal(shelf: &Shelf, plain: &[u8]) -> Vec<u8> {
    let recipient: age::pq::Recipient = shelf.recipients()[0].parse().unwrap();
    age::encrypt(&recipient, &zstd::encode_all(plain, 1).unwrap()).unwrap()
}

fn settings(endpoint: String) -> S3 {
    S3 {
        endpoint: Some(endpoint),
        key_id: "made-up".into(),
        secret: "made-up".to_owned().into(),
        patience: Some(Duration::from_secs(2)),
        ..S3::default()
    }
}
