//! A sandbox's kernel keeps a granted folder's names, listings and pages for minutes. These tests
//! give up sooner than that, so each passes only if the kernel is told.

use std::time::Duration;

use crate::lab::{Lab, Shell, eventually};

/// All that a program can see of the folder.
const LOOK: &str = "(cd $P; find . -mindepth 1 -printf '%p %y %m %s %l\\n' | grep -v ' d ' | sort; find . -type d | sort; grep -rs . | sort; cat new d/new 2>&1)";

fn warm(lab: &Lab, flags: &str) -> Shell {
    let mut shell = lab.shell(flags);
    assert!(has_shortcut(&mut shell), "the folder is not cached for long");
    (0..3).for_each(|_| drop(shell.ask(&format!("P=/world/p; {LOOK}"))));
    shell
}

fn has_shortcut(shell: &mut Shell) -> bool {
    shell.ask("grep -c ' /world/p fuse ' /proc/mounts") == "1"
}

#[track_caller]
fn agrees(lab: &Lab, shell: &mut Shell, after: &str) {
    let on_host = lab.host(&format!("export LANG=C.UTF-8; P=.; {LOOK} || true")).ok();
    eventually(&format!("the sandbox sees `{after}`"), || shell.ask(LOOK) == on_host);
    shell.ask(LOOK);
}

#[test]
fn every_kind_of_host_edit_shows() {
    let (lab, _) = Lab::mounted("--allow write");
    lab.host("mkdir -p d/e ../out; for f in f g d/f d/e/f; do echo old >$f; done; ln g ../out/g; ln -s f link").ok();
    let mut shell = warm(&lab, "c");
    for edit in [
        "echo longer >f",
        "cp -p f ../out/time; echo others >f; touch -r ../out/time f",
        "echo by another name >../out/g",
        "cp -p g ../out/time; echo BY ANOTHER NAME >../out/g; touch -r ../out/time g",
        "python3 -c 'import mmap; f = open(\"d/f\", \"r+b\"); mmap.mmap(f.fileno(), 0)[:3] = b\"map\"'",
        "ln d/f twin; echo by a new name >>twin",
        "echo made >new; echo made >d/new",
        "echo replaced >draft; mv draft d/e/f",
        "chmod 600 f; ln -sfn g link",
        "rm new",
        "mv d moved",
        "echo again >moved/e/f; mkdir d; echo other >d/new",
        "mv moved ../out",
        "rm -r d; mkdir d",
        "echo anew >d/new",
    ] {
        lab.host(edit).ok();
        agrees(&lab, &mut shell, edit);
    }
}

#[test]
fn edits_show_though_their_events_were_lost() {
    let (lab, _) = Lab::mounted("");
    lab.host("mkdir d; touch a b; echo old >f; echo old >d/f").ok();
    let mut shell = warm(&lab, "c");
    let flood = "import os; [os.utime('ab'[n % 2]) for n in range(int(open('/proc/sys/fs/inotify/max_queued_events').read()) + 9)]";
    let keeper = &lab.show()["keeper_pid"];
    lab.host(&format!(
        r#"trap 'kill -CONT {keeper}' EXIT; kill -STOP {keeper}; python3 -c "{flood}"; echo newer >f; rm d/f; echo made >d/new"#
    ))
    .ok();
    agrees(&lab, &mut shell, "a flood");
}

#[test]
fn a_run_sees_all_that_the_host_did_before_it() {
    let (lab, _) = Lab::mounted("--allow write");
    lab.arc("start c").ok();
    for turn in 0..20 {
        lab.write("f", format!("{turn:02}"));
        assert_eq!(lab.run("c", "cat /world/p/f; seq 99 >/world/p/own").ok(), format!("{turn:02}"));
    }
}

#[test]
fn so_does_a_program_that_is_told_of_it() {
    let (lab, _) = Lab::mounted("--allow write");
    let mut shell = warm(&lab, "c");
    for turn in 0..100 {
        lab.write("draft", format!("{turn} "));
        std::fs::rename(lab.path("draft"), lab.path("f")).unwrap();
        assert_eq!(
            shell.ask("echo more >>/world/p/f; echo $(</world/p/f)"),
            format!("{turn} more")
        );
        assert_eq!(lab.read("f"), format!("{turn} more\n"));
    }
}

#[test]
fn an_open_file_is_lost_when_the_host_moves_it_out_of_reach() {
    let (lab, _) = Lab::mounted("--allow write --hide secret");
    lab.host("mkdir d; echo text >f; echo text >d/f; echo text >g").ok();
    let mut shell = warm(&lab, "c");
    shell.ask("cd /world/p; exec 3<f 4>>d/f 5>>g; echo in >&4; echo in >&5");
    lab.host("mv f secret; mv d ../out; mkdir d; rm g").ok();
    for line in ["read -u 3", "echo out >&4", "echo nowhere >&5"] {
        assert!(shell.ask(line).contains("Stale file handle"), "{line}");
    }
    assert_eq!(lab.read("../out/f"), "text\nin\n");
}

#[test]
fn sandboxes_see_each_others_edits() {
    let (lab, _) = Lab::mounted("--allow write");
    lab.host("mkdir d; echo old >f").ok();
    let (mut one, mut other) = (warm(&lab, "c"), warm(&lab, "c --session other"));
    one.ask("cd /world/p; echo newer >f; echo made >d/new");
    agrees(&lab, &mut other, "another sandbox's edit");
    agrees(&lab, &mut one, "its own edit");
}

#[test]
fn a_revocation_empties_the_caches_and_a_new_grant_fills_them() {
    let (lab, grant) = Lab::mounted("");
    lab.host("mkdir d; echo text >d/f; ln -s f d/link").ok();
    let mut shell = warm(&lab, "c");
    shell.ask("cd /world/p/d; exec 3<f; readlink link");
    lab.arc(&format!("revoke c {grant}")).ok();
    for line in ["cat f", "ls", "stat f", "readlink -v link", "read -u 3", "cat /world/p/d/f"] {
        assert!(shell.ask(line).contains("No such file"), "{line}");
    }
    lab.host("echo other >d/f; arc grant c /p").ok();
    assert!(has_shortcut(&mut shell));
    assert_eq!(shell.ask("cat /world/p/d/f"), "other");
}

#[test]
fn listings_follow_the_grants() {
    let (lab, _) = Lab::mounted("--hide secret");
    lab.host("echo text >plain; echo text >secret").ok();
    let (mut shell, look) = (warm(&lab, "c"), "echo $(ls /world/p) $(cat /world/p/secret 2>&1)");
    let without = shell.ask(look);
    assert!(without.starts_with("plain cat: ") && without.contains("No such file"), "{without}");
    let wider = lab.arc("grant c /p").ok();
    (0..3).for_each(|_| assert_eq!(shell.ask(look), "plain secret text"));
    lab.arc(&format!("revoke c {wider}")).ok();
    assert_eq!(shell.ask(look), without);
}

#[test]
fn an_expiry_empties_them_too() {
    let (lab, _) = Lab::mounted("--hide f");
    lab.write("f", "text");
    let mut shell = warm(&lab, "c");
    // On a slow machine, a short grant can end before it is used.
    for seconds in [2, 10, 60] {
        lab.arc(&format!("grant c /p/f --expires {seconds}s")).ok();
        if shell.ask("cat /world/p/f && exec 3</world/p/f") == "text" {
            break;
        }
    }
    eventually("it is gone", || shell.ask("cat /world/p/f").contains("No such file"));
    assert!(shell.ask("read -u 3").contains("No such file"));
    assert_eq!(shell.ask("ls /world/p"), "");
}

#[test]
fn its_own_changes_cost_a_sandbox_no_working_folder() {
    let (lab, _) = Lab::mounted("--allow write");
    let script = "for n in $(seq 150); do cd /world/p; rm -rf d; mkdir -p e/in; mv e d; cd d/in; touch f; /bin/pwd >/dev/null; done";
    lab.run("c", script).ok();
}

#[test]
fn an_open_file_outlasts_its_replacement() {
    let (lab, _) = Lab::mounted("");
    lab.write("f", "old\nrest\n");
    let mut shell = warm(&lab, "c");
    assert_eq!(shell.ask("exec 3</world/p/f; read -u 3; echo $REPLY"), "old");
    lab.host("echo new >draft; mv draft f").ok();
    agrees(&lab, &mut shell, "a replacement");
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(shell.ask("read -u 3; echo $REPLY"), "rest");
}

#[test]
fn each_version_that_is_written_has_its_entry_before_what_is_read_next() {
    let (lab, _) = Lab::mounted("--allow write");
    lab.host("echo a >before; echo b >after").ok();
    lab.run("c", "cd /world/p; cat before; echo 1 >out; echo 2 >out; cat after").ok();
    let hashes: Vec<_> = lab.log("--action file.write --outcome ok");
    let hashes: Vec<_> = hashes.iter().map(|entry| entry["content"].as_str().unwrap()).collect();
    assert_eq!(hashes, [b"1\n", b"2\n"].map(|text| blake3::hash(text).to_string()));
    let inputs = lab.arc("why c /p/out --json").json()["produced_by"]["inputs"].take();
    assert_eq!((inputs.as_array().unwrap().len(), &inputs[0]["path"]), (1, &"/p/before".into()));
}

#[test]
fn what_the_host_writes_next_is_not_the_sandboxs() {
    let (lab, _) = Lab::mounted("--allow write");
    let mut shell = warm(&lab, "c");
    shell.ask("echo own >/world/p/f");
    lab.write("f", "the host's");
    shell.end();
    let content = lab.log("--action file.write --outcome ok")[0]["content"].clone();
    assert!(content.is_null() || content == blake3::hash(b"own\n").to_string(), "{content}");

    let mut shell = warm(&lab, "c");
    shell.ask("exec 3>/world/p/both; echo AAAA >&3");
    lab.host("sleep 0.02; printf Z 1<>both").ok();
    shell.ask("echo BBBB >&3");
    shell.end();
    let last = lab.log("--action file.write --outcome ok").pop().unwrap();
    assert_eq!(last["content"], blake3::hash(b"ZAAA\nBBBB\n").to_string());
}

#[test]
fn descriptors_stay_bounded() {
    let (lab, _) = Lab::mounted("--allow write");
    lab.host("for n in $(seq 1000); do echo text >$n; done").ok();
    let mut shell = warm(&lab, "c");
    assert_eq!(shell.ask("cd /world/p; for n in $(seq 1000); do echo text >new$n; done"), "");
    let open = std::fs::read_dir(format!("/proc/{}/fd", lab.show()["keeper_pid"])).unwrap();
    assert!(open.count() < 350);
}
