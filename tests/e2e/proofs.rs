//! What an auditor gets: the account of one action, its payloads, and signed files.

use serde_json::{Value, json};

use crate::lab::Lab;

#[test]
fn a_proof_of_why_answers_as_the_log_does_and_reveals_no_more() {
    let (lab, _) = Lab::mounted("--allow write --keep --purpose summarise");
    lab.write("input", "what was read");
    lab.write("unrelated", "another matter");
    lab.run("c", "cat /world/p/unrelated").ok();
    lab.run("c", "tr a-z A-Z </world/p/input >/world/p/output").ok();
    let mut from_log = lab.arc("why c /p/output --json --payloads").json();
    let seq = &from_log["entry"]["seq"];
    lab.host(&format!(
        "arc prove c --why {seq} -o bare; arc prove c --why {seq} --disclose -o full"
    ))
    .ok();
    assert!(!lab.read("full").contains("unrelated"));

    let from_proof = |file: &str| {
        lab.at("empty", &format!("arc why --proof {file} /p/output --json --payloads")).json()
    };
    from_log["scope"] = "inclusion".into();
    assert_eq!(from_proof("full"), from_log);
    assert_eq!(from_log["produced_by"]["inputs"][0]["payload"], "what was read");
    assert_eq!(from_proof("bare")["produced_by"]["inputs"][0]["payload"], Value::Null);
    assert!(lab.arc("why --proof bare /p/output").ok().contains("others may be left out"));

    lab.arc("prove c --disclose -o all").ok();
    assert!(lab.arc("verify all --json").json()["payloads"].as_u64() >= Some(2));
    lab.write("altered", lab.read("full").replace("d2hhdCB3YXMg", "d2hhdCBoYXMg"));
    lab.arc("verify altered").fails(3, "not the payload");
    lab.arc("prove c --why 9999 -o none").fails(2, "no entry");
    lab.arc("prove c 9999 -o none").fails(2, "no entry");
}

#[test]
fn a_signed_file_verifies_with_nothing_but_its_credential() {
    let (lab, _) = Lab::mounted("--allow write");
    lab.run(
        "c",
        "cd /world/p; echo findings >report; arc sign ./report >signed; arc sign report >again",
    )
    .ok();
    let verified = lab
        .at(
            "empty",
            &format!("arc verify again --file report --json --owner {}", lab.arc("id").ok()),
        )
        .json();
    let entry = &lab.log("--action file.sign")[1];
    assert_eq!(
        json!([
            verified["did"],
            verified["file"]["name"],
            verified["file"]["seq"],
            entry["content"]
        ]),
        json!([lab.show()["did"], "report", entry["seq"], blake3::hash(b"findings\n").to_string()])
    );
    lab.verify();

    let credential: Value = serde_json::from_str(&lab.read("signed")).unwrap();
    lab.write("pretty", format!("{credential:#}").replace('\n', "\r\n"));
    lab.arc("verify pretty").ok();
    lab.arc("verify signed --file again").fails(3, "not the file that was signed");
    for (field, value) in [
        ("/credentialSubject/name", "other"),
        ("/proof/created", "2020-01-01T00:00:00Z"),
        ("/evidence/inclusion", ""),
    ] {
        let mut altered = credential.clone();
        *altered.pointer_mut(field).unwrap() = value.into();
        lab.write("altered", altered.to_string());
        lab.arc("verify altered").fails(3, "does not hold");
    }
    lab.run("c", "arc sign absent").fails(2, "cannot read");
    lab.run("c", "arc sign one two").fails(2, "name one file");
}
