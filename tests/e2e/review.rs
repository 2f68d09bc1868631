//! `--review`, `--scratch`, and `diff`, `accept` and `discard`.

use serde_json::{Value, json};

use crate::files::as_plain_user;
use crate::lab::{Lab, as_root};

/// Every name, mode, link target and hash beneath the current folder.
pub(crate) const TREE: &str =
    "find . -printf '%p %y %m %l\\n' | sort; find . -type f -print0 | sort -z | xargs -0r md5sum";
pub(crate) const GIT: &str = "git() { command git -c user.name=n -c user.email=n@a.test \"$@\"; }";

/// A project with a little of everything.
pub(crate) fn project() -> Lab {
    let lab = Lab::with_computer();
    lab.host(
        "mkdir -p src/deep gone swap; seq 40 >src/long; echo a >src/deep/a; echo b >gone/b
        printf bare >bare; echo x >tool; echo f >turns; echo s >swap/s; ln -s bare link; : >empty",
    )
    .ok();
    lab
}

/// Changes to [`project`] of every kind.
pub(crate) const HAVOC: &str = r#"
    sed -i '3s/.*/three/; 20d; 38a more' src/long; echo more >>src/deep/a; echo ' end' >>bare
    python3 -c 'import os; os.rename("src/deep", "moved")'; rm -r gone empty; chmod +x tool
    ln -sfn tool link; rm turns; mkdir turns; echo in >turns/in; rm -r swap; echo file >swap
    printf 'cr\rlf\r\n' >'a b'; echo odd >$'q"\n\xff'; : >blank; echo t >temp; rm temp"#;

fn changes(lab: &Lab, paths: &str) -> Vec<String> {
    let all = lab.arc(&format!("diff c {paths} --json")).json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |one: &Value| {
        let conflict = if one["conflict"] == true { "!" } else { "" };
        format!("{} {}{conflict}", text(&one["change"]), text(&one["path"]))
    };
    all.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn the_patch_and_accept_both_give_what_the_agent_saw() {
    let lab = project();
    let before = lab.host(TREE).ok();
    let seen = lab.run("c --review .", &format!("{HAVOC}; {TREE}")).ok();
    assert_eq!(lab.host(TREE).ok(), before);
    assert_eq!(lab.run("c --review .", TREE).ok(), seen, "a later run goes on from there");
    let patched = format!("cp -a . ../copy; cd ../copy; arc diff c | git apply; {TREE}");
    assert_eq!(lab.host(&patched).ok(), seen);
    lab.arc("accept c").ok();
    assert_eq!(lab.host(TREE).ok(), seen);
    assert_eq!(lab.arc("diff c").ok(), "");
    assert!(lab.arc("log c --action mount.add").ok().contains("under review"));
    assert_eq!(lab.log("--action review.accept")[0]["path"], "/project");
    lab.verify();
}

#[test]
fn some_paths_are_accepted_and_some_discarded() {
    let lab = project();
    lab.arc("mount c /p . --review").ok();
    lab.run(
        "c",
        "mkdir -p new/er; echo 1 >new/er/one; echo 2 >new/two; rm -r src; printf '\\0' >bin",
    )
    .ok();
    assert!(lab.arc("diff c /p/bin").ok().contains("# Binary files /dev/null and b/bin differ"));
    let accepted = lab.arc("accept c /p/new/er/one --json").json();
    assert_eq!(accepted["accepted"], json!(["/p/new", "/p/new/er", "/p/new/er/one"]));
    lab.arc("discard c /p/src/deep/a /p/bin").ok();
    assert_eq!(changes(&lab, ""), ["added /p/new/two", "deleted /p/src/long"]);
    assert_eq!(lab.run("c", "find new src -type f | sort").ok(), "new/er/one\nnew/two\nsrc/deep/a");
    assert!(!lab.path("new/two").exists());
    lab.arc("accept c /q").fails(2, "/q is in no folder under review");
    lab.arc("discard c").ok();
    assert_eq!(lab.run("c", TREE).ok(), lab.host(TREE).ok());
    lab.arc("mount c /f bare --review").fails(2, "are for a folder");
}

#[test]
fn what_the_owner_changed_meanwhile_is_a_conflict() {
    let lab = project();
    lab.run(
        "c --review .",
        "for f in bare tool new src/long swap/s; do echo agent >$f; done; rm -r gone turns",
    )
    .ok();
    lab.host(
        "cp -p bare ../t; printf BARE >bare; touch -r ../t bare; echo own >new; echo own >turns; touch tool
        echo own >gone/own; mv swap ../outside; ln -s ../outside swap",
    )
    .ok();
    assert_eq!(changes(&lab, "/project/bare"), ["modified /project/bare!"]);
    lab.arc("accept c")
        .fails(1, "4 changes could not be accepted")
        .fails(1, "/project/bare (conflict");
    let all = lab.host("cat bare new turns gone/* tool src/long ../outside/s").ok();
    assert_eq!(all, "BAREown\nown\nown\nagent\nagent\ns");
    assert_eq!(changes(&lab, "").len(), 4);
    lab.arc("discard c").ok();
    assert_eq!(lab.run("c --review .", "cat new").ok(), "own");
}

#[test]
fn git_works_under_review_and_its_folder_is_one_unit() {
    let lab = project();
    lab.host(&format!("{GIT}; git init -qb main; git add .; git commit -qm one")).ok();
    let commit = format!(
        "{GIT}; git switch -qc x; git mv src lib; echo n >>bare; git commit -qam two; git fsck"
    );
    lab.run("c --review .", &commit).ok();
    assert_eq!(lab.host("git branch --format='%(refname:short)'").ok(), "main");
    lab.host("arc diff c | git apply --check").ok();
    lab.host("cp .git/HEAD ../HEAD; echo 'ref: refs/heads/other' >.git/HEAD").ok();
    let before = lab.host(TREE).ok();
    lab.arc("accept c /project/.git/refs").fails(1, "/project/.git/HEAD (conflict");
    assert_eq!(lab.host(TREE).ok(), before);
    lab.host("cp ../HEAD .git/HEAD; arc accept c /project/.git/refs").ok();
    assert_eq!(lab.host("git fsck; git log --format=%s; test -d src").ok(), "two\none");
    lab.arc("accept c").ok();
    assert_eq!(lab.host("git status --short").ok(), "");
    lab.run("c --review .", "echo 'exit 1' >.git/hooks/pre-commit").ok();
    assert!(lab.arc("diff c").err.contains("git runs hooks"));
    assert!(lab.arc("diff c /project/.git").ok().contains("+exit 1"));
}

#[test]
fn hidden_files_stay_where_they_are() {
    let lab = project();
    lab.write("src/.env", "hidden");
    lab.run("c --review . --hide .env", "mv src lib; ! echo x >lib/.env").ok();
    assert!(!lab.arc("diff c").ok().contains(".env"));
    lab.arc("accept c").ok();
    assert_eq!(lab.host("find src lib -type f | sort").ok(), "lib/deep/a\nlib/long\nsrc/.env");
}

#[test]
fn the_stage_is_shared_and_can_be_decided_while_the_sandbox_runs() {
    let lab = project();
    lab.arc("mount c /p . --review").ok();
    let mut shell = lab.shell("c");
    assert_eq!(shell.ask("i=$(stat -c %i tool); exec 3<tool 4>>tool; echo y >&4; cat <&3"), "x\ny");
    assert_eq!(shell.ask("mv tool kit; test $i = $(stat -c %i kit) && echo same"), "same");
    lab.run("c --session side", "grep -q y kit; echo side >side").ok();
    assert_eq!(
        shell.ask(
            "arc spawn --grant /p:write -- sh -c 'echo sub >>/world/p/side' </dev/null; cat side"
        ),
        "side\nsub"
    );
    lab.arc("accept c /p/kit /p/tool").ok();
    assert!(shell.ask("echo late >&4").contains("Stale file handle"));
    lab.write("kit", "owner\n");
    assert_eq!(shell.ask("echo again >>kit; cat kit"), "owner\nagain");
    lab.kill_keeper();
    shell.end();
    assert_eq!(changes(&lab, ""), ["modified /p/kit", "added /p/side"]);
}

#[test]
fn staged_changes_are_never_lost_in_silence() {
    let lab = project();
    lab.write("arc.toml", "name = 'c'\n[mounts.p]\nsource = '.'\nreview = true\nscratch = ['out']");
    lab.arc("apply --yes").ok();
    lab.run("c", "echo n >new; echo o >out").ok();
    for command in ["export c -o ../bundle", "fork c d", "unmount c /p"] {
        lab.arc(command).fails(0, "1 change staged for");
    }
    lab.host("cd ..; mv project away; mkdir project; rmdir project; arc diff c | grep -x +n; ! arc accept c; mv away project").ok();
    lab.host("arc export c --move -o ../bundle; arc import ../bundle").ok();
    lab.arc("rm c").fails(2, "removing c loses the 1 change staged");
    lab.arc("accept c /p").ok();
    assert_eq!(lab.read("new"), "n\n");
}

#[test]
fn scratch_is_on_the_disk_and_in_neither_review_nor_undo() {
    for flag in ["--review", "--write"] {
        let lab = project();
        lab.write("target/own", "host");
        lab.write("../user/.config/arc/config.toml", "scratch = ['*.o']");
        let flags = format!("c {flag} . --scratch target/");
        // As cargo makes it.
        let build = "test ! -e target; mkdir targetXY; echo t >targetXY/tag
            python3 -c 'import os; os.rename(\"targetXY\", \"target\"); os.mkdir(\"target/debug\")'
            echo o >src/deep/a.o; mv src/deep src/er; ! rmdir src/er; echo bin >target/bin; mv target/bin bin";
        lab.run(&flags, build).ok();
        assert_eq!(
            lab.run(&flags, "echo target/* src/er/*").ok(),
            "target/debug target/tag src/er/a src/er/a.o"
        );
        lab.arc("accept c").ok();
        assert_eq!(lab.host("echo target*/* src/er/*; cat bin").ok(), "target/own src/er/a\nbin");
        lab.arc("undo c").ok();
        assert_eq!(lab.path("bin").exists(), flag == "--review");
        assert_eq!(lab.run(&flags, "cat target/tag").ok(), "t");
        lab.arc("reset c").ok();
        lab.run(&flags, "test ! -e target").ok();
    }
    Lab::with_computer().run("c --read . --scratch x", "true").fails(125, "--scratch fits none");
}

#[test]
fn read_only_folders_stop_neither_accept_nor_undo_for_a_plain_user() {
    if !as_root("becoming another user") {
        return;
    }
    let script = "mkdir ro; echo a >ro/f; chmod 555 ro
        ~/arc run --review . -- sh -ec 'echo b >>ro/f; mkdir -p n/m x; echo c >n/m/f; : >x/f; chmod -R a-w n x'
        ~/arc discard /project/x; ~/arc accept
        ~/arc run --write . -- sh -ec 'chmod -R u+w .; rm -r ./*'; ~/arc undo
        cat ro/f n/m/f; stat -c '%a %n' * n/m n/m/f; ~/arc rm --yes; chmod -R u+w .";
    assert_eq!(as_plain_user(&Lab::new(), script), "a\nb\nc\n555 n\n555 ro\n555 n/m\n444 n/m/f");
}
