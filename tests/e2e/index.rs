//! A long log is asked through its index, and answers as a proof of all of it does.

use serde_json::Value;

use crate::lab::{Lab, eventually};

const INDEX: &str = "../arc/computers/c/index";

/// Its second sandbox spans several segments, reads in all of them, and has a sub-agent.
fn long() -> Lab {
    let (lab, _) = Lab::mounted("--allow write --budget write=1GB");
    lab.host("mkdir in; for n in $(seq 400); do echo $n >in/$n; done").ok();
    lab.run("c", "cd /world/p; cat in/1 >first; mv first moved").ok();
    let work = "for n in $(seq 400); do read <in/$n; echo $n >>long; echo $n >out$n; done";
    let script = format!(
        "cd /world/p; {work}; arc spawn --grant /p:write -- sh -c 'cat /world/p/in/* >/world/p/sub'; echo >last"
    );
    lab.run("c", &script).ok();
    lab.run("c", "cat /world/p/moved /world/p/out7").ok();
    assert!(lab.show()["log"]["size"].as_u64().unwrap() > 3 * 512);
    lab
}

#[track_caller]
fn why(lab: &Lab, source: &str, subject: &str) -> Value {
    let mut answer = lab.arc(&format!("why {source} {subject} --json")).json();
    answer["scope"].take();
    answer
}

#[test]
fn every_answer_is_that_of_a_whole_proof() {
    let lab = long();
    eventually("the keeper has made the index", || lab.path(INDEX).join("head").exists());
    lab.arc("prove c -o ../all").ok();
    let size = lab.show()["log"]["size"].as_u64().unwrap();
    let paths = ["first", "moved", "long", "out7", "out400", "in/1", "in/399", "in", "sub", "last"];
    let seqs = [0, 3, 511, 512, 513, 1023, 1024, 1300, size - 1].map(|seq| seq.to_string());
    for subject in paths.map(|name| format!("/p/{name}")).iter().chain(&seqs) {
        assert_eq!(why(&lab, "c", subject), why(&lab, "--proof ../all", subject), "{subject}");
    }
    lab.arc("why c /p/never").fails(2, "no entry");
    lab.arc(&format!("why c {size}")).fails(2, "no entry");

    let last = why(&lab, "c", "/p/last");
    assert_eq!(last["produced_by"]["inputs"].as_array().unwrap().len(), 800);
    lab.arc(&format!("prove c --why {} -o ../some", last["entry"]["seq"])).ok();
    assert_eq!(why(&lab, "--proof ../some", "/p/last"), last);
    lab.arc(&format!("prove c {} -o ../chosen", seqs.join(" "))).ok();
    assert_eq!(lab.arc("verify ../chosen --json").json()["entries"], seqs.len());
}

#[test]
fn a_damaged_index_is_made_anew_and_a_changed_entry_is_refused() {
    let lab = long();
    let wanted = why(&lab, "c", "/p/out300");
    for damage in [
        "rm -r $I",
        "echo >$I/head",
        "truncate -s 50 $I/marks",
        "truncate -s 0 $I/keys",
        ": >$I/notes",
        "rm -r $I; touch $I",
    ] {
        lab.host(&format!("I={INDEX}; {damage}")).ok();
        assert_eq!(why(&lab, "c", "/p/out300"), wanted, "{damage}");
    }
    lab.host(&format!(
        "rm {INDEX}; arc why c 0; sed -i s,/p/out300,/p/OUT300, ../arc/computers/c/log.jsonl"
    ))
    .ok();
    lab.arc("why c /p/out300").fails(3, "was changed");
    lab.arc(&format!("prove c {} -o -", wanted["entry"]["seq"])).fails(3, "was changed");
}
