//! Tokens that are not grants, and input that is past a limit.

use std::collections::BTreeMap;

use arc_spec::checkpoint::{self, LogKey};
use arc_spec::identity::Birth;
use arc_spec::ucan::{Delegation, Policy, Token};
use arc_spec::{Action, Entry, Grant, GrantId, Hide, MAX_LINE, Meter, Terms, WorldPath};
use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signer, SigningKey};
use ipld_core::ipld;
use ipld_core::ipld::Ipld;

use crate::host::*;

const ED25519: [u8; 8] = [0x34, 0x01, 0xed, 0x01, 0xed, 0x01, 0x13, 0x71];
const TAG: &str = "ucan/dlg@1.0.0";

/// The name of each token, words that its refusal has, and its base64.
#[rustfmt::skip]
pub(crate) fn tokens() -> Vec<(&'static str, &'static str, String)> {
    let terms = Terms { budgets: vec![budget(Meter::Read, 1, None)], ..readable("/repo") };
    let good = Host::new().owners_grant(&terms).delegation().clone();
    let payload = |delegation: &Delegation| ipld_core::serde::to_ipld(delegation).unwrap();
    let with_field = |name: &str, value: Option<Ipld>| {
        let Ipld::Map(mut fields) = payload(&good) else { panic!("a payload is a map") };
        fields.remove(name);
        fields.extend(value.map(|value| (name.into(), value)));
        envelope(&ED25519, TAG, Ipld::Map(fields))
    };
    let with_statement = |index: usize, statement| {
        let mut pol = good.pol.clone();
        pol.splice(index..pol.len().min(index + 1), [statement]);
        with_field("pol", Some(Ipld::List(pol)))
    };
    let bytes = envelope(&ED25519, TAG, payload(&good));
    assert_eq!(bytes, good.sign(&key(OWNER)).unwrap().as_bytes());
    [
        ("a byte after the end", "malformed", [&bytes[..], &[0]].concat()),
        ("a length in two bytes", "a UCAN is", [&[0x98, 2], &bytes[1..]].concat()),
        ("another algorithm", "not signed with Ed25519", envelope(&ED25519[..7], TAG, payload(&good))),
        ("another version", "not a ucan/dlg@1.0.0", envelope(&ED25519, "ucan/dlg@1.0.0-rc.1", payload(&good))),
        ("no exp", "must have `sub` and `exp`", with_field("exp", None)),
        ("an exp past 53 bits", "53 bits", with_field("exp", Some(ipld!(1_i64 << 53)))),
        ("an unknown field", "unknown field", with_field("can", Some(ipld!("*")))),
        ("every command", "command must be", with_field("cmd", Some(ipld!("/")))),
        ("an empty policy", "arc's terms", with_field("pol", Some(ipld!([])))),
        ("any mount but one", "arc's terms", with_statement(0, ipld!(["!=", ".mount", "repo"]))),
        ("a pattern wider than the path", "arc's terms", with_statement(1, ipld!(["or", [["==", ".path", "/repo"], ["like", ".path", "/*"]]]))),
        ("an unresolved path", "`..` part", with_statement(1, ipld!(["or", [["==", ".path", "/repo/.."], ["like", ".path", "/repo/../*"]]]))),
        ("writing without reading", "arc's terms", with_statement(2, ipld!(["or", [["==", ".action", "write"]]]))),
        ("a floor for a budget", "arc's terms", with_statement(3, ipld!([">=", ".spent.read.total", 1]))),
        ("an empty period", "empty period", with_statement(3, ipld!(["<=", ".spent.read.per_0", 1]))),
        ("an unknown operator", "does not know", with_statement(4, ipld!(["match", ".path", "a"]))),
        ("an index in a selector", "only dotted names", with_statement(4, ipld!(["==", ".path[0]", "a"]))),
    ]
    .map(|(name, reason, bytes)| (name, reason, BASE64_STANDARD.encode(bytes)))
    .into()
}

fn envelope(header: &[u8], tag: &str, payload: Ipld) -> Vec<u8> {
    let fields = BTreeMap::from([("h", Ipld::Bytes(header.into())), (tag, payload)]);
    let signed = serde_ipld_dagcbor::to_vec(&fields).unwrap();
    let signature = SigningKey::from_bytes(&[OWNER; 32]).sign(&signed);
    serde_ipld_dagcbor::to_vec(&(Ipld::Bytes(signature.to_bytes().into()), fields)).unwrap()
}

#[test]
fn deep_nesting_is_refused_before_the_stack_ends() {
    let token = [&[0x82, 0x40, 0xa1, 0x61, b'h'][..], &[0x81; 60_000], &[0]].concat();
    assert_refused(Token::decode(&token), "malformed");
    let nested = |depth| (0..depth).fold(ipld!(["and", []]), |inner, _| ipld!(["not", inner]));
    assert!(Policy::parse(&[nested(15)]).is_ok());
    assert_refused(Policy::parse(&[nested(16)]), "nested");
    let first = &Host::new().lines[0];
    let deep =
        first.replace(r#""credential":"#, &format!(r#""credential":{}"#, "[".repeat(60_000)));
    assert_refused(Entry::parse(deep.as_bytes()), "recursion limit");
}

#[test]
fn a_length_is_not_believed() {
    for major in [0x5b, 0x7b, 0x9b, 0xbb] {
        let token = [&[0x82, 0x40, 0xa1, 0x61, b'h', major, 0x7f][..], &[0xff; 7]].concat();
        assert_refused(Token::decode(&token), "malformed");
    }
}

#[test]
fn sizes_are_limited() {
    assert!("/ab".repeat(2048).parse::<WorldPath>().is_ok());
    assert_refused("/a".repeat(2049).parse::<WorldPath>(), "parts");
    assert_refused(format!("/{}", "a".repeat(32 << 10)).parse::<WorldPath>(), "longer");
    assert_refused(Hide::new(vec!["a".into(); 257]), "more than 256");
    assert_refused(Hide::new(vec!["a".repeat(513)]), "longer than 512");
    assert_refused(Hide::new(vec!["a".repeat(512); 33]), "take more than");
    assert_refused(BASE64_STANDARD.encode(vec![0; 65537]).parse::<Grant>(), "larger");
    assert_refused(Entry::parse(&vec![b' '; MAX_LINE + 1]), "longer");
    let mut host = Host::new();
    let start = host.lifecycle(Action::SandboxStart, &"s".repeat(257), None);
    assert_refused(host.try_add(start), "longer than 256");
}

#[test]
fn an_endless_line_is_not_read_to_its_end() {
    let endless = std::io::BufReader::new(std::io::repeat(b'a'));
    assert_refused(
        arc_spec::proof::verify(endless, &Default::default()),
        "line 1: the line is longer",
    );
}

#[test]
fn a_grant_id_has_one_spelling() {
    let id = Host::new().owners_grant(&readable("/repo")).id();
    assert_eq!(id.to_string().parse(), Ok(id));
    let disguised = "bafyrei/ipfs/QmXhVjFG6EBTosDastaaHMRypm2qSv4SMGctADsx878Yux";
    for other in [&id.to_string().to_uppercase(), disguised] {
        assert_refused(other.parse::<GrantId>(), "not a grant's ID");
    }
}

#[test]
fn a_reason_prints_as_text() {
    let mut host = Host::new();
    let grant = host.owners_grant(&readable("/repo")).id();
    let entry = host.act(Action::FileRead, "/\x1b[2J\nvalid", grant, 0);
    assert_refused(host.try_add(entry), r"on /\u{1b}[2J\nvalid:");
}

#[test]
fn a_key_that_is_not_the_named_one_is_refused() {
    let host = Host::new();
    assert_refused(checkpoint::sign(&host.state, &key(STRANGER)), "does not hold");
    let log = birth(OWNER, 0).owner_log.join("\n");
    let born = Birth::new(&log, &key(STRANGER), &key(HOST).public(), [0; 8], host.time());
    assert_refused(born, "not the one that");
    let verifier = LogKey::current(&host.state).unwrap().to_string();
    assert!(verifier.parse::<LogKey>().is_ok());
    assert_refused(format!("another{verifier}").parse::<LogKey>(), "not the verifier key");
}

#[test]
fn a_policy_compares_exactly() {
    let holds = |statement, value| Policy::parse(&[statement]).unwrap().allows(&value);
    assert!(!holds(ipld!(["<=", ".", 1_u64 << 53]), ipld!((1_u64 << 53) + 1)));
    let is_like = |text| holds(ipld!(["like", ".", "a"]), ipld!(text));
    assert!(is_like("a") && !is_like("ab"));
    assert_ne!(hide(&["a"]), hide(&["b"]));
}

#[test]
fn a_token_has_one_spelling() {
    let header = [&[0x61, b'h', 0x48][..], &ED25519].concat();
    let token =
        |fields: &[&[u8]]| Token::decode(&[&[0x82, 0x40, 0xa2], &fields.concat()[..]].concat());
    let tag = [0x61, b't'];
    token(&[&header, &tag, &[1]]).unwrap();
    // The keys out of order, a number in two bytes, and 1.5 in 32 bits.
    assert_refused(token(&[&tag, &[1], &header]), "a UCAN is");
    assert_refused(token(&[&header, &tag, &[0x18, 1]]), "a UCAN is");
    assert_refused(token(&[&header, &tag, &[0xfa, 0x3f, 0xc0, 0, 0]]), "a UCAN is");
}
