//! `--with-mounts` carries what the grants show of host folders, and nothing else.

use serde_json::json;

use crate::lab::Lab;
use crate::moving::owner;

const LIST: &str = "cd /world; find . -path ./.self -prune -o -printf '%p %y %l\\n' | sort";

#[test]
fn a_bundle_carries_only_what_a_live_grant_shows() {
    let lab = owner();
    for file in [
        "work/f",
        "work/.git/config",
        "repo/src/a",
        "repo/.env",
        "repo/src/key.pem",
        "part/in/a",
        "part/out",
        "gone/a",
        "note",
    ] {
        lab.write(file, file);
    }
    lab.host(
        "ln -s ../gone/a repo/link; chmod 750 note; arc mount c /deep/repo repo --hide .env --hide '*.pem'; arc mount c /note note
        arc mount c /part part --allow none; arc grant c /part/in; arc revoke c $(arc mount c /gone gone)",
    )
    .ok();
    lab.write("list", LIST);
    let world = lab.run("c", LIST).ok();
    let report = lab.arc("export c --with-mounts --to a.card -o c.arc --json").json();
    assert_eq!(report["carried"], json!(["/w", "/deep/repo", "/note", "/part"]));
    assert!(report["left"].to_string().contains("/gone"));

    lab.at("a", "arc import c.arc").fails(0, "/a/mounts/").fails(0, "/gone is not bound");
    assert_eq!(lab.at("a", r#"arc run c -- bash -c "$(cat list)""#).ok(), world);
    assert_eq!(
        lab.host("cd ../a/mounts/*; find . -type f | sort; stat -c %a note; cat note").ok(),
        "./deep/repo/src/a\n./note\n./part/in/a\n./w/.git/config\n./w/f\n750\nnote"
    );
    lab.at("a", "arc run c -- sh -c 'echo new >/world/w/g'; grep new ../a/mounts/*/w/g").ok();
    for source in ["mounts", "mounts/*", "mounts/*/w/../../../host", "computers/c/sessions"] {
        lab.at("a", &format!("arc bind c /w ../a/{source}")).fails(2, "arc's own state");
    }

    // They go on from there, and the user's own binding comes first.
    lab.at("a", "arc export c --with-mounts --move -o back.arc").ok();
    lab.arc("import back.arc --bind /note=gone/a").ok();
    assert_eq!(lab.run("c", "cat /world/w/g /world/note").ok(), "new\ngone/a");
    assert!(!lab.path("work/g").exists());
    lab.verify();
}

#[test]
fn neither_the_home_nor_the_output_is_carried() {
    let lab = Lab::with_computer();
    lab.write("f", "");
    lab.host(
        "arc mount c /all ..; arc backup c --with-mounts --to shelf; arc import shelf --name one",
    )
    .ok();
    lab.host("rm -r shelf; arc export c --with-mounts -o c.arc; arc import c.arc --name two").ok();
    let each = "all\nall/project\nall/project/f\nall/user";
    let found = lab.host(
        "for each in ../arc/mounts/*; do find $each -mindepth 1 -printf '%P\\n' | sort; done",
    );
    assert_eq!(found.ok(), format!("{each}\n{each}"));
    assert_eq!(lab.run("c", "ls /world/all").ok(), "project\nuser");
}

#[test]
fn a_source_that_became_a_link_is_refused_before_the_lease_ends() {
    let lab = owner();
    lab.host("mkdir private; rmdir work; ln -s private work").ok();
    lab.arc("export c --with-mounts --move -o c.arc").fails(2, "symbolic link");
    assert_eq!(lab.show()["state"], "stopped");
}

#[test]
fn rm_lists_the_backups_mounts_and_forks_that_remain() {
    let lab = owner();
    lab.host(
        "touch work/f; arc backup c --to shelf; arc fork c child; arc fork child grandchild
        arc export c --with-mounts --move -o c.arc; arc import c.arc; cp -a ../arc ../twin",
    )
    .ok();
    let (shelf, mounts) = (lab.path("shelf"), lab.host("echo $ARC_HOME/mounts/*").ok());
    assert_eq!(
        lab.arc("rm c --yes --json").json(),
        json!({"removed": "c", "backups": [shelf], "mounts": [mounts], "volumes": [], "forks": ["child"]})
    );
    lab.host(&format!("test -e {mounts}/w/f")).ok();
    lab.at("twin", "arc rm c --yes")
        .fails(0, "project/shelf")
        .fails(0, "/mounts/")
        .fails(0, "child");
}
