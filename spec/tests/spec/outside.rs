//! The vectors that the standards' own projects publish. They are not kept in this repository.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use arc_spec::ucan::{Delegation, Policy, Token};
use arc_spec::{Did, Hashes, Invalid, SecretKey, Subtrees, Time, Tree, credential, webvh};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use ipld_core::ipld::Ipld;
use serde_json::{Value, json};

/// The folder of one set. Without it, a developer's run goes on and CI's does not.
fn set(name: &str) -> Option<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/vectors");
    let folder = std::env::var_os("ARC_VECTORS").map_or_else(beside, PathBuf::from).join(name);
    if folder.is_dir() {
        return Some(folder);
    }
    let notice = format!("NOT CHECKED: {} is missing; set ARC_VECTORS", folder.display());
    assert!(std::env::var_os("CI").is_none(), "{notice}");
    // The test harness would swallow what `eprintln!` prints.
    std::io::stderr().write_all(format!("{notice}\n").as_bytes()).unwrap();
    None
}

fn load(file: PathBuf) -> Value {
    fs::read_to_string(&file).unwrap_or_else(|error| panic!("{file:?}: {error}")).parse().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn folders(parent: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(parent).unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn did_key() {
    let Some(set) = set("did-key-ed25519") else { return };
    let vectors = load(set.join("test-vectors/ed25519-x25519.json"));
    let vectors = vectors.as_object().unwrap();
    for (did, vector) in vectors {
        let seed = hex::decode(text(&vector["seed"])).unwrap();
        let key = SecretKey::from_seed(&seed.try_into().unwrap());
        assert_eq!(key.did().as_str(), did);
        assert_eq!(did.parse::<Did>().unwrap().key(), Ok(key.public()));
    }
    assert_eq!(vectors.len(), 5);
}

/// Logs that the set calls valid, and that did-webvh 1.0.1 and didwebvh-ts 2.8.0 refuse too.
const DISPUTED: [(&str, &str); 4] = [
    // The witnesses are bare keys, not `did:key`s.
    ("witness-threshold/rust", "No valid LogEntry"),
    ("witness-update/rust", "No valid LogEntry"),
    // The entry that lowers the threshold from two to one has only one witness.
    ("witness-update/python", "threshold (2) was not met"),
    ("witness-update/ts", "threshold (2) was not met"),
];

#[test]
fn did_webvh() {
    let Some(set) = set("didwebvh") else { return };
    let (mut agreed, mut refused) = (0, 0);
    for folder in folders(set.join("vectors")).flat_map(folders) {
        let log = fs::read_to_string(folder.join("did.jsonl")).unwrap();
        let witnesses = fs::read_to_string(folder.join("did-witness.json")).ok();
        let resolved = webvh::resolve(&log, witnesses.as_deref());
        if let Some((_, words)) = DISPUTED.iter().find(|(name, _)| folder.ends_with(name)) {
            assert!(resolved.unwrap_err().to_string().contains(words), "{folder:?}");
            refused += 1;
            continue;
        }
        let resolved = resolved.unwrap_or_else(|reason| panic!("{folder:?}: {reason}"));
        assert_resolves_to(&resolved, &load(folder.join("resolutionResult.json")), &folder);
        let earlier = [1, 2].map(|number| folder.join(format!("resolutionResult.{number}.json")));
        for result in earlier.into_iter().filter(|file| file.exists()).map(load) {
            // The name is no guide: the Python implementation's two both hold version 3.
            let version = result["didDocumentMetadata"]["versionNumber"].as_u64().unwrap();
            let start = Vec::from_iter(log.lines().take(version.try_into().unwrap())).join("\n");
            assert_resolves_to(&webvh::resolve(&start, None).unwrap(), &result, &folder);
        }
        // A bad last entry must not leave the entries before it standing.
        let (start, end) = log.rsplit_once("/did/v1").unwrap();
        let altered = format!("{start}/did/v2{end}");
        assert!(webvh::resolve(&altered, witnesses.as_deref()).is_err(), "{folder:?}");
        assert!(witnesses.is_none() || webvh::resolve(&log, None).is_err(), "{folder:?}");
        agreed += 1;
    }
    assert_eq!((agreed, refused), (35, 4));
}

fn assert_resolves_to(resolved: &webvh::Resolved, result: &Value, folder: &Path) {
    // A resolver on the web adds two services of its own, which are not in the log.
    let declared = |document: &Value| {
        let mut document = document.as_object().unwrap().clone();
        let services = document.remove("service").unwrap_or(json!([]));
        let added = |id: &str| id.ends_with("#files") || id.ends_with("#whois");
        let own = list(&services).iter().filter(|service| !added(text(&service["id"]))).cloned();
        (document, Vec::from_iter(own))
    };
    let metadata = &result["didDocumentMetadata"];
    assert_eq!(
        resolved.did.scid(),
        text(&result["didDocument"]["id"]).split(':').nth(2),
        "{folder:?}"
    );
    assert_eq!(resolved.deactivated, metadata["deactivated"] == true, "{folder:?}");
    assert_eq!(declared(&resolved.document), declared(&result["didDocument"]), "{folder:?}");
}

#[test]
fn ucan_delegation() {
    let Some(set) = set("ucan-1.0.0") else { return };
    let vectors = load(set.join("fixtures/1.0.0/delegation.json"));
    let keys = vectors["principals"].as_object().unwrap().values().map(|key| {
        let tagged = BASE64_STANDARD.decode(text(key)).unwrap();
        SecretKey::from_seed(tagged.strip_prefix(&[0x80, 0x26]).unwrap().try_into().unwrap())
    });
    let keys: Vec<SecretKey> = keys.collect();
    let [vector] = list(&vectors["valid"]) else { panic!("the set has changed") };
    let token = Token::decode(&BASE64_STANDARD.decode(text(&vector["token"])).unwrap()).unwrap();
    assert_eq!(token.id().to_string(), text(&vector["cid"]));
    let delegation = token.delegation().unwrap();
    let mut payload = json!(delegation);
    payload["nonce"] = json!(BASE64_STANDARD.encode(&delegation.nonce));
    assert_eq!(payload, vector["envelope"]["payload"]);
    for key in &keys {
        let is_issuer = key.did() == delegation.iss;
        assert_eq!(token.verify(&key.public()).is_ok(), is_issuer);
        assert_eq!(delegation.sign(key).unwrap() == token, is_issuer);
    }
    assert!(keys.iter().any(|key| key.did() == delegation.iss));
}

#[test]
fn ucan_invocation() {
    let Some(set) = set("ucan-1.0.0") else { return };
    let vectors = load(set.join("fixtures/1.0.0/invocation.json"));
    for vector in list(&vectors["valid"]).iter().chain(list(&vectors["invalid"])) {
        assert_eq!(invoke(vector).err(), vector["error"]["name"].as_str(), "{}", vector["name"]);
    }
    assert_eq!((list(&vectors["valid"]).len(), list(&vectors["invalid"]).len()), (7, 13));
}

/// arc has no invocations, so this judges one with the crate's checks of tokens and chains.
fn invoke(vector: &Value) -> Result<(), &'static str> {
    let token = |value: &Value| {
        let bytes = BASE64_STANDARD_NO_PAD.decode(text(&value["/"]["bytes"]).trim_end_matches('='));
        Token::decode(&bytes.unwrap()).unwrap()
    };
    let require = |holds: bool, error| if holds { Ok(()) } else { Err(error) };
    let signed = |token: &Token, by: &Did| {
        require(token.verify(&by.key().unwrap()).is_ok(), "InvalidSignature")
    };
    let time = Time::from_seconds(vector["time"].as_i64().unwrap());
    let invocation = token(&vector["invocation"]);
    let field = |name: &str| invocation.payload().get(name).unwrap().unwrap().clone();
    let did = |name| ipld_core::serde::from_ipld::<Did>(field(name)).unwrap();
    let (invoker, subject) = (did("iss"), did("sub"));
    signed(&invocation, &invoker)?;
    require(
        !matches!(field("exp"), Ipld::Integer(end) if end <= time.seconds().into()),
        "Expired",
    )?;

    let proofs: Vec<Token> = list(&vector["proofs"]).iter().map(token).collect();
    let Ipld::List(links) = field("prf") else { panic!("`prf` is a list") };
    let mut parent: Option<Delegation> = None;
    for link in links {
        let Ipld::Link(cid) = link else { panic!("`prf` holds links") };
        let proof = proofs.iter().find(|proof| proof.id().to_string() == cid.to_string());
        let proof = proof.ok_or("UnavailableProof")?;
        let delegation = proof.delegation().unwrap();
        signed(proof, &delegation.iss)?;
        let error = if delegation.nbf > Some(time.seconds()) { "TooEarly" } else { "Expired" };
        require(delegation.is_active(time), error)?;
        let name = |reason: Invalid| match reason.to_string().contains("subject") {
            true if delegation.sub.is_none() => "InvalidClaim",
            true => "InvalidSubject",
            false => "InvalidAudience",
        };
        delegation.follows(parent.as_ref(), &subject).map_err(name)?;
        require(Policy::parse(&delegation.pol).unwrap().allows(&field("args")), "MatchError")?;
        parent = Some(delegation);
    }
    match parent {
        Some(last) => require(last.aud == invoker, "InvalidAudience"),
        None => require(subject == invoker, "InvalidClaim"),
    }
}

#[test]
fn ucan_policy() {
    let Some(set) = set("ucan-policy-rs-ucan") else { return };
    let vectors = load(set.join("policy.json"));
    for (group, expected, count) in [("valid", true, 17), ("invalid", false, 8)] {
        let mut checked = 0;
        for vector in list(&vectors[group]) {
            let args: Ipld = serde_json::from_value(vector["args"].clone()).unwrap();
            for policy in list(&vector["policies"]) {
                let statements: Vec<Ipld> = serde_json::from_value(policy.clone()).unwrap();
                assert_eq!(Policy::parse(&statements).unwrap().allows(&args), expected, "{policy}");
                checked += 1;
            }
        }
        assert_eq!(checked, count);
    }
}

#[test]
fn eddsa_jcs_2022() {
    let Some(set) = set("vc-di-eddsa/TestVectors") else { return };
    let pair = load(set.join("keyPair.json"));
    let key = SecretKey::from_exposed(text(&pair["privateKeyMultibase"])).unwrap();
    assert_eq!(*key.expose(), text(&pair["privateKeyMultibase"]));
    assert_eq!(key.public().to_string(), text(&pair["publicKeyMultibase"]));
    let mut signed = load(set.join("eddsa-jcs-2022/signedJCS.json"));
    let method = &format!("{}#{}", key.did(), key.public());
    let time = text(&signed["proof"]["created"]).parse().unwrap();
    assert_eq!(
        credential::sign(load(set.join("unsigned.json")), &key, method, time).unwrap(),
        signed
    );
    assert_eq!(credential::verify(&signed, &key.public(), method), Ok(()));
    signed["name"] = json!("Another Credential");
    assert!(credential::verify(&signed, &key.public(), method).is_err());
    let other_suite = load(set.join("eddsa-rdfc-2022/signedDataInt.json"));
    assert!(credential::verify(&other_suite, &key.public(), method).is_err());
}

#[test]
fn rfc6962() {
    let Some(set) = set("rfc6962-merkle/testdata") else { return };
    // The set gives only hashes. These are the leaves that Certificate Transparency's tests share.
    let leaves = [
        "",
        "00",
        "10",
        "2021",
        "3031",
        "40414243",
        "5051525354555657",
        "606162636465666768696a6b6c6d6e6f",
    ];
    let mut checked = 0;
    for folder in folders(set).flat_map(folders) {
        let vector = load(folder.join("happy-path.json"));
        for (size, root) in [("treeSize", "root"), ("size1", "root1"), ("size2", "root2")] {
            let Some(size) = vector[size].as_u64() else { continue };
            let (mut tree, mut hashes) = (Tree::default(), Hashes::default());
            for leaf in &leaves[..usize::try_from(size).unwrap()] {
                tree.push(&hex::decode(leaf).unwrap());
                hashes.push(&hex::decode(leaf).unwrap());
            }
            assert_eq!(BASE64_STANDARD.encode(tree.root()), text(&vector[root]), "{folder:?}");
            let path = match (root, vector["leafIdx"].as_u64(), vector["size1"].as_u64()) {
                ("root", Some(leaf), _) => hashes.inclusion(leaf),
                ("root2", _, Some(old)) => hashes.consistency(old),
                _ => continue,
            };
            let path: Vec<_> =
                path.unwrap().iter().map(|hash| BASE64_STANDARD.encode(hash)).collect();
            assert_eq!(path, vector["proof"].as_array().cloned().unwrap_or_default(), "{folder:?}");
            checked += 1;
        }
    }
    assert_eq!(checked, 10);
}
