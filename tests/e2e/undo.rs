//! `arc undo`.

use crate::review::{GIT, HAVOC, TREE, project};

#[test]
fn a_bad_run_is_reversed_even_rm_rf() {
    // On another file system than arc's home, nothing can be kept by a link.
    for elsewhere in [None, tempfile::tempdir_in("/dev/shm").ok()] {
        let lab = project();
        let folder = elsewhere.as_ref().map_or(lab.path(""), |folder| folder.path().into());
        let at = |script: &str| lab.host(&format!("cd {}; {script}", folder.display())).ok();
        at(&format!("test . -ef {0} || cp -a {0}/. .", lab.path("").display()));
        at(&format!(
            "{GIT}; git init -q; git add .; git commit -qm one; ln tool twin; mkfifo pipe"
        ));
        let (before, flags) = (at(TREE), format!("c --write {}", folder.display()));
        let held = "exec 3>>bare; rm bare; echo late >&3; echo twin >>twin; chmod 700 src; mv turns t; mv tool turns; mv t tool";
        for script in [HAVOC, held, "rm -rf .git ./*"] {
            lab.run(&flags, &format!("cd /world/{:?}; {script}", folder.file_name().unwrap())).ok();
            assert_ne!(at(TREE), before);
            lab.run(&flags, "true").ok();
            lab.arc("undo c").ok();
            assert_eq!(at(TREE), before, "{script}");
        }
        lab.arc("undo c").fails(0, "is undone already");
        assert_eq!(lab.log("--action run.undo").len(), 3);
        lab.verify();
    }
}

#[test]
fn what_the_owner_changed_since_is_a_conflict() {
    let lab = project();
    let mut shell = lab.shell("c --write .");
    shell.ask("for f in bare tool new turns; do echo agent >$f; done; rm empty; mv src/long long; mkdir d");
    lab.arc("undo c").fails(5, "has not ended");
    lab.write("turns", "the owner's, between two of the agent's\n");
    shell.ask("echo agent >>turns");
    shell.end();
    lab.host("cp -p bare ../t; echo OWNER >bare; touch -r ../t bare; for f in new empty long d/own; do echo own >$f; done").ok();
    lab.arc("undo c").fails(1, "6 changes could not be undone").fails(1, "/project/bare (conflict");
    assert_eq!(
        lab.host("cat bare new empty long d/own tool; wc -l <turns").ok(),
        "OWNER\nown\nown\nown\nown\nx\n2"
    );
    lab.host("rm empty; ! arc undo c; test -f empty; test ! -s empty").ok();
}

#[test]
fn runs_are_undone_by_name_with_their_sub_agents() {
    let lab = project();
    lab.arc("mount c /p . --allow write").ok();
    let before = lab.host(TREE).ok();
    lab.run("c", "mv tool kit; arc spawn --grant /p:write -- sh -c 'echo 1 >>/world/p/bare'").ok();
    lab.run("c", "echo 2 >>bare; echo 2 >>kit").ok();
    let first = lab.arc("undo c --list --json").json()[1]["run"].as_str().unwrap().to_owned();
    lab.arc(&format!("undo c {first}")).fails(1, "/p/bare (conflict");
    lab.arc("undo c").ok();
    assert_eq!(lab.arc(&format!("undo c {} --json", &first[..6])).json()["run"], first);
    assert_eq!(lab.host(TREE).ok(), before);
    lab.arc("undo c nothing").fails(2, "no changes on record");
    lab.run("c --write bare", "echo gone >/world/bare").ok();
    lab.arc("undo c").ok();
    assert_eq!(lab.read("bare"), "bare");
}

#[test]
fn a_commit_that_the_owner_has_built_on_is_not_broken() {
    let lab = project();
    lab.host(&format!("{GIT}; git init -q; git add .; git commit -qm one")).ok();
    lab.run("c --write .", &format!("{GIT}; echo n >>bare; git commit -qam two")).ok();
    lab.host("git branch mine; arc undo c").ok();
    assert_eq!(
        lab.host("git fsck; git log --format=%s; git log -1 --format=%s mine").ok(),
        "one\ntwo"
    );
}

#[test]
fn past_the_space_it_says_what_is_lost_and_restores_the_rest() {
    let lab = project();
    lab.host("truncate -s 2G huge moved").ok();
    let said = "cannot be undone in full";
    lab.run("c --write .", "rm huge bare; mv moved there; truncate -s 1 there").fails(0, said);
    lab.arc("undo c").fails(1, said).fails(1, "/project/huge (its old bytes were not kept)");
    assert_eq!(lab.read("bare"), "bare");
    assert!(lab.path("there").exists());
}

#[test]
fn the_owners_git_status_is_no_conflict_and_their_git_add_is() {
    for (init, version) in [("", 2), ("", 4), ("--object-format=sha256", 2)] {
        let lab = project();
        let git = |script: &str| lab.host(&format!("{GIT}; {script}")).ok();
        git(&format!("git init -q {init}; git add .; git commit -qm one"));
        git(&format!("git update-index --index-version {version}"));
        let commit = format!("{GIT}; echo agent >>bare; git commit -qam two");
        let refresh = "cp .git/index ../index; touch -d 2001-01-0$day tool; git status -s
            ! cmp -s .git/index ../index";

        let mut shell = lab.shell("c --write .");
        for day in [1, 2] {
            shell.ask(&commit);
            git(&format!("day={day}; {refresh}"));
        }
        shell.end();
        lab.arc("undo c").ok();
        assert_eq!(git("git status -s; git log --format=%s"), "one");

        lab.run("c --review .", &commit).ok();
        git("echo owner >>turns; git add turns");
        lab.arc("accept c").fails(1, ".git/index (conflict");
        git("git reset -q turns; git checkout -q turns");
        lab.arc("accept c").ok();
        assert_eq!(git("git status -s; git log --format=%s"), "two\none");
    }
}
