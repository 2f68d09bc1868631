//! Kills, a full disk and damage lose nothing, and let nothing go unrecorded.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::lab::{Lab, as_root, eventually, is_running, noise, signal};

#[test]
fn a_hundred_kills_during_writes_leave_every_change_in_a_valid_log() {
    let (lab, _) = Lab::mounted("--allow write --budget write=10GB");
    lab.arc("start c").ok();
    for (round, delay) in noise("kills", 100).into_iter().enumerate() {
        let work = format!(
            "mkdir {round}; cd {round}; for ((n = 0; ; n++)); do echo $n >f$n; echo more >>f$n; ((n % 3)) || mv f$n g$n; done"
        );
        // Every other round has a mount of its own, which its keeper does not live to end.
        let flags = if round % 2 == 0 { "" } else { "--write ." };
        let mut run = lab
            .prepare(&format!("run c {flags} -- bash -c"))
            .arg(work)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("the run writes", || lab.path(round.to_string()).exists());
        let keeper = lab.show()["keeper_pid"].as_u64().unwrap();
        std::thread::sleep(Duration::from_micros(u64::from(delay) * 50));
        signal(keeper.try_into().unwrap(), Signal::KILL);
        assert_eq!(run.wait().unwrap().code(), Some(125));
        assert_eq!(lab.run("c", "ls /world").ok(), "README.md\np", "after kill {round}");
    }
    lab.verify();

    let entries = lab.log("--action file");
    let names = entries
        .iter()
        .flat_map(|entry| [&entry["path"], &entry["to"]])
        .filter_map(|path| path.as_str());
    let recorded: BTreeSet<&str> = names.filter_map(|path| path.splitn(3, '/').nth(2)).collect();
    let found = lab.host("find . -mindepth 1 -printf '%P\n'").ok();
    assert!(found.lines().count() > 200);
    assert_eq!(found.lines().find(|path| !recorded.contains(path)), None);
    let count = |test: &dyn Fn(&serde_json::Value) -> bool| {
        entries.iter().filter(|entry| test(entry)).count()
    };
    let began = count(&|entry| entry["outcome"] == "pending" && entry["began"].is_null());
    assert_eq!(began, count(&|entry| entry["outcome"] != "pending" && !entry["began"].is_null()));
    assert!(count(&|entry| entry["reason"] == "the keeper died") > 0);
}

#[test]
fn a_sandbox_dies_with_its_keeper() {
    let lab = Lab::with_computer();
    lab.arc("run c --detach -- sleep 7654321").ok();
    eventually("it sleeps", || is_running("7654321"));
    lab.kill_keeper();
    eventually("it is gone", || !is_running("7654321"));
    assert_eq!(lab.show()["state"], "stopped");
    assert_eq!(lab.log("--action run.end")[0]["outcome"], "failed");
}

#[test]
fn what_cannot_be_recorded_is_refused() {
    if !as_root("filling a file system") {
        return;
    }
    let script = r#"
        mkdir "$ARC_HOME"; mount -t tmpfs -o size=1m tmpfs "$ARC_HOME"
        arc create c; arc mount c /p . --allow write; echo old >kept
        coproc arc run c -- bash; exec 3>&"${COPROC[1]}" 4<&"${COPROC[0]}"; run=$COPROC_PID
        echo 'echo up' >&3; read -r <&4
        cat /dev/zero >"$ARC_HOME/filler" || true
        echo 'for n in $(seq 100); do echo x >f$n || break; done; rm kept || cat kept || exit' >&3
        wait $run || true
        arc run c -- touch never || test $? = 125
        arc grant c /p || test $? = 5
        rm "$ARC_HOME/filler"
        arc run c -- touch after; arc prove c -o ../proof; arc verify ../proof"#;
    let lab = Lab::new();
    let done =
        crate::lab::Done::of(lab.command("unshare").args(["--mount", "bash", "-ec", script]));
    assert!(
        done.err.contains("Input/output error")
            && done.err.contains("No space left")
            && !done.out.contains("old"),
        "{done:#?}"
    );
    done.ok();
    assert_eq!(
        ["kept", "after", "never", "f100"].map(|name| lab.path(name).exists()),
        [true, true, false, false]
    );
    let proof = lab.read("../proof");
    for name in lab.host("ls f* 2>/dev/null || true").ok().lines() {
        assert!(proof.contains(&format!(r#""path":"/p/{name}""#)), "{name} has no entry");
    }
}

#[test]
fn a_torn_line_and_a_bad_summary_are_mended() {
    let lab = Lab::with_computer();
    lab.host(
        r#"cd "$ARC_HOME/computers/c"; printf '{"seq":2,"pr' >>log.jsonl; echo junk >>summary"#,
    )
    .ok();
    lab.verify();
    lab.arc("run c -- true").ok();
    lab.verify();
}

#[test]
fn a_log_that_lost_a_revocation_does_not_run() {
    let (lab, grant) = Lab::mounted("");
    let log = lab.home().join("computers/c/log.jsonl");
    let before = fs::read(&log).unwrap();
    lab.arc(&format!("revoke c {grant}")).ok();
    fs::write(&log, before).unwrap();
    lab.arc("run c -- true").fails(125, "damaged");
    lab.arc("show c").fails(3, "damaged");
    lab.arc("rm c --yes").ok();
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let lab = Lab::with_computer();
    lab.host(r#"sed -i 's/"version": 1/"version": 2/' "$ARC_HOME/computers/c/settings.json""#).ok();
    lab.arc("show c").fails(1, "version 2");
    let head = &lab.arc("create d --json").json()["log"]["head"];
    let line = format!(r#"{{"seq":2,"prev":{head},"format":2}}"#);
    lab.host(&format!(r#"echo '{line}' >>"$ARC_HOME/computers/d/log.jsonl""#)).ok();
    lab.arc("show d").fails(1, "format 2").fails(1, "upgrade arc");
}
