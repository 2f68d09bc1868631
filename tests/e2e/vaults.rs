//! Vaults on their owner's own host. `server/remote/attestation.rs` has them on another's.

use serde_json::Value;

use crate::lab::Lab;
use crate::providers::{New, Sample};
use crate::tools::from_conda;

/// The sandbox puts it together, so that it is in no command either.
const WRITE: &str = "printf '%s-%s' needle 4711 >/world/v/note";
const NEEDLE: &str = "needle-4711";

fn with_vault() -> Lab {
    let lab = Lab::with_computer();
    lab.arc("mount c /v vault:v --allow write").ok();
    lab.run("c", WRITE).ok();
    lab
}

fn state(lab: &Lab) -> Value {
    lab.arc("vault ls c --json").json()[0]["open"].clone()
}

#[test]
fn a_vault_passes_the_provider_suite() {
    let lab = Lab::with_computer();
    lab.arc("mount c /seed vault:v --allow write").ok();
    lab.run("c", "cd /world/seed; mkdir in; echo one >in/file; echo two >other").ok();
    lab.arc("unmount c /seed").ok();
    let sample = Sample {
        source: "vault:v",
        explained: "encrypted wherever they are stored",
        file: ("in/file", "one"),
        other: "other",
        is_unlisted: false,
        read_as: None,
        new: Some(New { path: "new", content: "the first" }),
        tool: None,
    };
    sample.passes(&lab);
}

#[test]
fn no_plaintext_is_on_disk_or_in_a_bundle_and_the_owner_reads_it_with_stock_age() {
    let Some(age) = from_conda("age", "age") else { return };
    let lab = with_vault();
    assert_eq!(lab.run("c", "cat /world/v/note").ok(), NEEDLE);
    assert_eq!(state(&lab), false);
    let hash = blake3::hash(NEEDLE.as_bytes());
    let key = lab.arc("vault key c v").ok();
    let search = format!(
        "arc snapshot c >/dev/null; arc export c -o ../c.arc; mkdir ../opened
        {0} -d -i <(arc id age-key) ../c.arc | zstd -d | tar -x -C ../opened
        test -s ../opened/vaults/v/note
        ! grep -r -l -e {NEEDLE} -e {hash} -e {key} $ARC_HOME ../opened &&
        {0} -d -i <(arc vault key c v) ../opened/vaults/v/note",
        age.display()
    );
    assert_eq!(lab.host(&search).ok(), NEEDLE);
    lab.arc("mount c /kept vault:v --keep").fails(2, "keep");
    lab.verify();
}

#[test]
fn closing_takes_it_from_a_running_sandbox_and_a_changed_file_is_not_read() {
    let lab = with_vault();
    let mut shell = lab.shell("c");
    assert_eq!((shell.ask("cat /world/v/note"), state(&lab)), (NEEDLE.into(), true.into()));
    lab.arc("vault close c v").ok();
    assert!(shell.ask("cat /world/v/note").contains("No such file"));
    lab.arc("vault open c v").ok();
    assert_eq!(shell.ask("cat /world/v/note"), NEEDLE);
    lab.arc("stop c --all").ok();
    lab.host("printf x >>$ARC_HOME/computers/c/vaults/v/note").ok();
    lab.run("c", "cat /world/v/note").fails(1, "Input/output error");
    lab.verify();
}

#[test]
fn it_stays_locked_for_an_operator_and_opens_again_for_its_owner() {
    let lab = with_vault();
    lab.at("operator", "arc host card >card").ok();
    lab.arc("export c --move --to card -o there.arc").ok();
    let tried = lab.at("operator", "arc import there.arc; arc run c -- cat /world/v/note");
    tried.fails(1, "the vault v is locked");
    lab.at("operator", "arc vault open c v").fails(4, "owner");
    lab.at("operator", "arc export c --move -o back.arc").ok();
    lab.host("arc import back.arc; arc fork c twin --with-grants").ok();
    for name in ["c", "twin"] {
        assert_eq!(lab.run(name, "cat /world/v/note").ok(), NEEDLE);
    }
    lab.verify();
}

#[test]
fn it_outlives_a_new_key_and_a_lost_home() {
    let lab = with_vault();
    lab.host("arc id rotate; arc backup c --to ../shelf; mv $ARC_HOME/owner/recovery.key ..").ok();
    assert_eq!(lab.run("c", "cat /world/v/note").ok(), NEEDLE);
    let recover = "arc id recover ../recovery.key >&2; arc import ../shelf --take-over >&2
        rm -f $ARC_HOME/owner/recovered.key; arc run c -- cat /world/v/note";
    assert_eq!(lab.at("new", recover).ok(), NEEDLE);
}

#[test]
fn a_machine_that_has_had_one_open_does_not_hibernate() {
    let Some(kernel) = crate::vm::kernel() else { return };
    let flags = format!("--backend qemu --accel tcg --kernel {}", kernel.display());
    let lab = with_vault();
    lab.host(&format!("arc set c {flags}; arc start c")).ok();
    assert_eq!(lab.run("c", "cat /world/v/note").ok(), NEEDLE);
    lab.arc("vault close c v").ok();
    lab.arc("hibernate c").fails(5, "may hold a vault's files");
    assert_eq!(lab.show()["state"], "running");
}
