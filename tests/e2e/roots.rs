//! A computer on an image: the agent is root in it, and what it changes is part of the disk.

use crate::backends::{arc, has};
use crate::lab::{Done, Lab};

/// Makes `root`, an image with BusyBox and no C library.
const BUSYBOX: &str = r#"mkdir -p root/bin root/old/inner; cp "$(command -v busybox)" root/bin
    for name in $(busybox --list); do [ $name = busybox ] || ln -s busybox root/bin/$name; done
    echo image >root/old/inner/f; echo image >root/edited; echo image >root/removed"#;
/// Adds the host's own apt and dpkg to it, and makes a package with files of other users.
const DEBIAN: &str = r#"
    programs="$(command -v apt-get dpkg dpkg-deb dpkg-split tar diff) $(ls /usr/lib/apt/methods/{file,copy,store})"
    libraries=$(ldd $programs | grep -o '[[:space:]]/[^ ]*' | sort -u)
    rm -f root/bin/{dpkg,dpkg-deb,tar,diff}
    cp -L --parents $programs $libraries /usr/share/dpkg/*table root
    mkdir -p root/etc/apt/{apt.conf.d,preferences.d} root/var/{lib/dpkg,log/apt} root/sbin
    mkdir -p root/var/lib/apt/lists/partial root/var/cache/apt/archives/partial
    touch root/var/lib/dpkg/status; ln -s /bin/true root/sbin/ldconfig
    printf 'root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/:/bin/false\n' >root/etc/passwd
    echo 'deb [trusted=yes] file:/world/repo ./' >root/etc/apt/sources.list

    mkdir -p greet/{DEBIAN,usr/bin} repo
    printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n' >greet/DEBIAN/control
    printf '#!/bin/sh\nset -e; echo hello >/etc/greeting; chown 42:42 /etc/greeting\n' >greet/DEBIAN/postinst
    printf '#!/bin/sh\ncat /etc/greeting\n' >greet/usr/bin/greet
    chmod -R 755 greet; dpkg-deb -Zgzip --root-owner-group -b greet repo/greet.deb >/dev/null
    (cat greet/DEBIAN/control; echo Filename: ./greet.deb; echo Size: $(wc -c <repo/greet.deb)
     echo SHA256: $(sha256sum <repo/greet.deb | cut -c-64)) >repo/Packages"#;
const CHANGE: &str = "echo mine >>/edited; rm /removed; rm -r /old; mkdir /old; echo new >/old/new; chmod 0 /old/new";
const LOOK: &str = "cat /edited /old/*; ls /old; test ! -e /removed";
const CHANGED: &str = "image\nmine\nnew\nnew";

/// A lab whose computer `c` has BusyBox for its image, after `script` has added to it.
fn on_image(script: &str) -> Option<Lab> {
    let lab = has(&["busybox"]).then(Lab::new)?;
    lab.host(&format!("{BUSYBOX}\n{script}\narc create c --image dir:root")).ok();
    Some(lab)
}

fn sh(lab: &Lab, name: &str, script: &str) -> Done {
    lab.write("script", script);
    arc(lab, &format!("run {name} --read script -- sh -e /world/script"))
}

#[test]
fn the_agent_is_root_of_its_image_and_of_nothing_else() {
    let Some(lab) = on_image("") else { return };
    assert_eq!(
        sh(&lab, "c", "id -u; whoami; pwd; touch /made ~/made").ok(),
        "0\nroot\n/home/agent"
    );
    let owners =
        lab.host(r#"find "$ARC_HOME" -name work -prune -o -name made -printf '%U\n'"#).ok();
    assert!(owners.lines().count() == 2 && owners.lines().all(|user| user != "0"), "{owners}");
    for refused in [
        "mount -t tmpfs none /tmp",
        "mknod /disk b 8 0",
        "unshare -U true",
        "echo >/etc/resolv.conf",
        "echo >/run/arc/guest",
        "hostname other",
        "ls /usr/lib",
    ] {
        assert_eq!(sh(&lab, "c", &format!("({refused}) || echo refused")).ok(), "refused");
    }
    // Nothing of arc's own is written to the layer.
    assert_eq!(
        lab.host(r#"cd "$ARC_HOME"/computers/c/sessions/main/disk; ls -A layers/*"#).ok(),
        "made"
    );
}

#[test]
fn changes_last_through_snapshots_forks_and_a_move() {
    let Some(lab) = on_image("") else { return };
    lab.arc("snapshot c before").ok();
    sh(&lab, "c", CHANGE).ok();
    assert_eq!(sh(&lab, "c", LOOK).ok(), CHANGED);
    lab.host("arc snapshot c after; arc fork c@after twin; arc restore c before --yes").ok();
    assert_eq!(sh(&lab, "c", "cat /edited /removed /old/inner/f").ok(), "image\nimage\nimage");
    assert_eq!(sh(&lab, "twin", LOOK).ok(), CHANGED);

    lab.arc("restore c after --yes").ok();
    lab.at("arc", "arc export c -o c.arc --move --with-owner --passphrase").ok();
    let arrive = "arc import c.arc >/dev/null; arc image pull dir:root >/dev/null";
    assert_eq!(lab.at("other", &format!("{arrive}; arc run c -- sh -ec '{LOOK}'")).ok(), CHANGED);
}

#[test]
fn every_backend_has_the_same_layer() {
    let Some(lab) = on_image("").filter(|_| has(&["runsc", "bwrap"])) else { return };
    arc(&lab, "set c --backend gvisor").ok();
    sh(&lab, "c", CHANGE).ok();
    for backend in ["gvisor", "bwrap", "namespace"] {
        arc(&lab, &format!("set c --backend {backend}")).ok();
        assert_eq!(sh(&lab, "c", &format!("{LOOK}; id -u")).ok(), format!("{CHANGED}\n0"));
    }
}

#[test]
fn apt_installs_a_package_that_stays() {
    let Some(lab) = has(&["apt-get", "runsc"]).then(|| on_image(DEBIAN)).flatten() else { return };
    lab.arc("mount c /repo repo").ok();
    for backend in ["namespace", "gvisor"] {
        arc(&lab, &format!("set c --backend {backend}")).ok();
        let done = sh(&lab, "c", "apt-get update; apt-get install -y greet");
        assert!(!done.err.contains("E: ") && !done.err.contains("unsandboxed"), "{done:?}");
        done.ok();
        assert_eq!(
            sh(&lab, "c", "greet; rm /etc/greeting; dpkg -r greet >/dev/null").ok(),
            "hello"
        );
        sh(&lab, "c", "test ! -e /usr/bin/greet").ok();
    }
}

#[test]
fn an_images_links_lead_arc_nowhere_outside_it() {
    let links = r#"mkdir outside; echo host >outside/gitconfig
        for name in etc home run tmp world; do ln -s "$PWD/outside" root/$name; done"#;
    let Some(lab) = on_image(links) else { return };
    let seen = sh(
        &lab,
        "c",
        "touch /etc/a /tmp/b ~/c; cat /etc/hostname; cat /etc/gitconfig | grep -c '^host' || true",
    );
    assert_eq!(seen.ok(), "c\n0");
    assert_eq!(lab.host("ls -A outside; cat outside/*").ok(), "gitconfig\nhost");
}

#[test]
fn the_suite_says_what_a_small_image_cannot_test() {
    let Some(lab) = on_image("") else { return };
    let rows = "processes/tool,processes/arc-command,terminal,world/revoke,gateway/node";
    let out = arc(&lab, &format!("backend check namespace --image dir:root --only {rows}")).ok();
    assert!(
        out.ends_with("gateway/node: the image has no node\n7 passed, 0 failed, 1 not tested"),
        "{out}"
    );
}
