//! What a sandbox shows, and what it keeps from the agent.

use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use super::*;

#[test]
fn the_agent_is_an_ordinary_user() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        assert_eq!(guest.sh("whoami; id -u; id -gn; uname -n"), "agent\n1000\nagent\nscout");
        assert_eq!(guest.sh("touch f; stat -c %U:%G:%a f"), "agent:agent:644");
        if guest.has("ssh") {
            assert!(guest.sh("ssh -G example").contains("user agent"));
        }
    });
}

#[test]
fn nothing_of_the_caller_shows() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let on_host = bench.file("note", "");
        for path in ["/root", "/etc/shadow", "/etc/ssh", "/etc/ssl/private", "/etc/machine-id"] {
            guest.sh(&format!("test ! -e {path}"));
        }
        guest.sh(&format!("test ! -e {on_host:?}"));
        assert_eq!(guest.sh("find /home /run /tmp -mindepth 1 -prune"), "/home/agent\n/run/arc");
        assert_eq!(guest.sh("cut -d: -f1 /etc/passwd"), "root\nagent\nnobody");
        assert_eq!(guest.sh("ls /proc/$$/fd; true"), "0\n1\n2");
        let variables = guest.run(Spawn { env: Vec::new(), ..spawn(&["env"]) });
        assert_eq!((variables.status, variables.out.len()), (0, 0));
    });
}

#[test]
fn only_the_home_and_temporary_folders_can_be_changed() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        guest.sh("touch f /tmp/f /var/tmp/f /dev/shm/f; mkdir d; ln f d/g; echo >/dev/null");
        for folder in ["/", "/etc", "/dev", "/home", "/run", COMMANDS] {
            assert!(guest.fails(&format!("touch {folder}/new")), "{folder}");
        }
        assert!(guest.fails("echo >>/etc/passwd"));
        assert!(guest.sh("grep ' /usr ' /proc/mounts").contains(" ro,nosuid,nodev"));
    });
}

#[test]
fn the_home_lasts_and_is_never_roots() {
    each_backend(|bench| {
        fs::create_dir(bench.plan.home.join("seeded")).unwrap();
        for round in 1..=3 {
            let mut guest = bench.boot();
            let script = "test ! -e /tmp/f; touch /tmp/f; echo >>seeded/f; wc -l <seeded/f";
            assert_eq!(guest.sh(script), round.to_string());
            if round == 2 {
                guest.sh("chmod 0 .");
            }
        }
        let stat = fs::metadata(bench.plan.home.join("seeded/f")).unwrap();
        assert!(stat.uid() != 0 && stat.gid() != 0);
    });
}

#[test]
fn a_private_folder_beneath_the_image_is_empty() {
    each_backend(|mut bench| {
        bench.plan.private.push("/usr/share".into());
        assert_eq!(bench.boot().sh("ls -A /usr/share"), "");
    });
}

#[test]
fn a_run_has_no_privilege_and_can_gain_none() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let status = guest.sh("cat /proc/self/status");
        let none = "\t0000000000000000";
        for (key, value) in
            [("CapPrm:", none), ("CapBnd:", none), ("NoNewPrivs:", "\t1"), ("Seccomp:", "\t2")]
        {
            assert!(status.contains(&format!("{key}{value}")), "{key} in {status}");
        }
        assert!(guest.has("unshare") && guest.fails("unshare --user true"));
        for kind in ["user", "mnt", "pid", "net", "ipc", "uts"] {
            let link = format!("/proc/self/ns/{kind}");
            assert_ne!(
                fs::read_link(&link).unwrap(),
                Path::new(&guest.sh(&format!("readlink {link}")))
            );
        }
    });
}

#[test]
fn loopback_is_up_and_is_not_the_hosts() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let dial = format!("</dev/tcp/localhost/{}", listener.local_addr().unwrap().port());
        let refused = guest.run(spawn(&["bash", "-c", &dial]));
        assert!(String::from_utf8_lossy(&refused.err).contains("Connection refused"));
    });
}

#[test]
fn the_world_is_a_fuse_mount_that_waits_for_its_server() {
    each_backend(|bench| {
        const FUSE_INIT: u32 = 26;
        let booted = bench.backend.boot(&bench.plan).unwrap();
        let mut request = vec![0; 1 << 20];
        assert!(fs::File::from(booted.world).read(&mut request).unwrap() > 8);
        assert_eq!(request[4..8], FUSE_INIT.to_ne_bytes());

        let mount = bench.boot().sh("grep ' /world ' /proc/mounts");
        for option in ["nosuid", "nodev", "noatime", "default_permissions"] {
            assert!(mount.contains(option), "{mount}");
        }
    });
}

#[test]
fn commits_are_by_the_author_whatever_the_name() {
    each_backend(|mut bench| {
        let name = r#"Zoë "Z" \ O'Neil; #1"#;
        bench.plan.author = Author { name: Some(name.into()), email: Some("z@example.org".into()) };
        let mut guest = bench.boot();
        if guest.has("git") {
            guest.sh("git init -q; git commit -q --allow-empty -m first");
            assert_eq!(guest.sh("git log --format='%an %ae'"), format!("{name} z@example.org"));
            assert_eq!(guest.sh("git config core.checkStat"), "minimal");
        }
    });
}

#[test]
fn an_odd_host_name_still_boots_and_a_missing_home_is_refused() {
    each_backend(|mut bench| {
        bench.plan.hostname = format!("a b\n{}", "é".repeat(80));
        assert!(bench.boot().sh("getent hosts $(uname -n)").contains("a-b-"));
        bench.plan.home = bench.path("missing");
        assert!(bench.backend.boot(&bench.plan).err().unwrap().cause.contains("missing"));
    });
}
