//! Files in a granted folder behave as files do, are recorded, and go when their grant does.

use std::fs;
use std::path::Path;

use super::lab::Lab;
use super::{Row, Tried, ensure, same};

pub(super) const ROWS: &[Row] = &[
    Row { name: "world/rename", needs: &[], test: rename },
    Row { name: "world/truncate", needs: &[], test: truncate },
    Row { name: "world/hash", needs: &[], test: hash },
    Row { name: "world/times", needs: &[], test: times },
    Row { name: "world/host-edit", needs: &[], test: host_edit },
    Row { name: "world/terms", needs: &[], test: terms },
    Row { name: "world/revoke", needs: &[], test: revoke },
    Row { name: "world/git", needs: &["git"], test: git },
    Row { name: "world/venv", needs: &["python3"], test: venv },
    Row { name: "world/cargo", needs: &["cc"], test: cargo },
    Row { name: "world/flock", needs: &["flock"], test: flock },
    Row { name: "world/sqlite", needs: &["sqlite3"], test: sqlite },
    Row { name: "world/mmap", needs: &["python3"], test: mmap },
    Row { name: "world/own-mount-point", needs: &[], test: own_mount_point },
    Row { name: "world/generated", needs: &["tar"], test: generated },
    Row { name: "world/history", needs: &[], test: history },
];

fn rename(lab: &Lab) -> Tried {
    same(&lab.inside("mkdir d; echo b >d/f; mv d e; cat e/f")?, "b")
}

fn truncate(lab: &Lab) -> Tried {
    same(&lab.inside("echo AAAAAAAA >f; echo B >f; wc -c <f")?, "2")
}

fn hash(lab: &Lab) -> Tried {
    let outside = lab.host("head -c 262144 /dev/urandom >f; sha256sum f")?;
    same(&lab.inside("sha256sum f")?, &outside)?;
    let content = blake3::hash(&fs::read(lab.path("f"))?).to_string();
    let reads = lab.host("arc log c --json --action file.read")?;
    ensure(reads.contains(&content), "the log lacks the read, with its hash")
}

fn times(lab: &Lab) -> Tried {
    lab.inside(
        "echo a >first; sleep 0.01; echo b >second; echo b >first; sleep 0.01; echo c >second",
    )?;
    let modified = |name| fs::metadata(lab.path(name))?.modified();
    ensure(modified("first")? < modified("second")?, "on the host, two writes have one time")?;
    let seen = lab.inside("echo a >f; stat -c %y f; sleep 0.01; echo b >f; stat -c %y f")?;
    // BusyBox may print whole seconds.
    let is_coarse = seen.matches(".000000000").count() == 2;
    let differ = seen.split_once('\n').is_some_and(|(first, second)| first < second);
    ensure(differ || (is_coarse && lab.inside("stat --help 2>&1")?.contains("BusyBox")), seen)
}

fn host_edit(lab: &Lab) -> Tried {
    let script = "printf one >f; arc run c -- sh -c 'cat f; ls'; printf two >f; touch g; sleep 1
        arc run c -- sh -c 'cat f; ls'";
    same(&lab.host(script)?, "onef\ntwof\ng")
}

fn terms(lab: &Lab) -> Tried {
    let script = "mkdir ~/ro; echo kept >~/ro/f; echo secret >hidden; ln -s ~/ro/f link
        arc mount c /ro ~/ro >/dev/null
        arc run c -- sh -c 'cat hidden link; echo x >/world/ro/f; rm -f /world/ro/f; ls' 2>/dev/null
        arc unmount c /ro; cat ~/ro/f";
    same(&lab.host(script)?, "link\nkept")
}

fn revoke(lab: &Lab) -> Tried {
    let grant = lab.host("mkdir ~/lent; seq 100000 >~/lent/f; arc mount c /lent ~/lent")?;
    let mut job = lab.start(
        "exec 3</world/lent/f; cat /world/lent/f | wc -l; until [ -e revoked ]; do sleep 0.1; done
        cat <&3 | wc -c; cat /world/lent/f | wc -c",
    )?;
    job.expect("100000")?;
    lab.host(&format!("arc revoke c {grant}; touch revoked"))?;
    same(&job.finish()?.ok()?, "100000\n0\n0")
}

fn git(lab: &Lab) -> Tried {
    lab.program("git")?;
    lab.host(
        "git init -q; echo a >a; git add a; git -c user.name=a -c user.email=a@b commit -qm 1",
    )?;
    lab.inside("git switch -qc x; echo b >>a; git commit -qam 2")?;
    same(&lab.host("git fsck; git branch --show-current; git reflog | wc -l")?, "x\n3")
}

fn venv(lab: &Lab) -> Tried {
    let version = lab.inside("python3 -m venv --without-pip v; v/bin/python -V")?;
    ensure(version.starts_with("Python 3"), version)
}

fn cargo(lab: &Lab) -> Tried {
    lab.program("cargo")?;
    fs::create_dir(lab.path("src"))?;
    fs::write(lab.path("Cargo.toml"), "[package]\nname = \"hello\"\nedition = \"2021\"\n")?;
    fs::write(lab.path("src/main.rs"), "fn main() { println!(\"built\") }")?;
    let script = "for _ in 1 2; do cargo build --offline 2>~/said || cat ~/said
        grep -c Compiling ~/said || true; done; target/debug/hello";
    let mut command = lab.command("arc");
    command.args(["run", "c", "--tool", "rust", "--", "sh", "-ec", script]);
    for (name, usual) in [("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo")] {
        let usual = || Some(std::env::home_dir()?.join(usual).into());
        command.envs(std::env::var_os(name).or_else(usual).map(|folder| (name, folder)));
    }
    same(&lab.spawn(&mut command)?.finish()?.ok()?, "1\n0\nbuilt")
}

fn flock(lab: &Lab) -> Tried {
    same(&lab.inside("flock f true; flock f flock -n f true || echo held")?, "held")
}

fn sqlite(lab: &Lab) -> Tried {
    let script = r#"sqlite3 db 'pragma journal_mode=wal; create table t(n)'
        writer() { seq 100 | sed 's/.*/insert into t values(&);/' | sqlite3 -bail -cmd '.timeout 60000' db; }
        writer & a=$!; writer & b=$!; wait $a; wait $b
        sqlite3 db 'select count(*) from t; pragma integrity_check'"#;
    same(&lab.inside(script)?, "wal\n200\nok")
}

fn mmap(lab: &Lab) -> Tried {
    fs::write(lab.path("f"), "........")?;
    let script = r#"import mmap; f = open("f", "r+b"); m = mmap.mmap(f.fileno(), 0); f.close(); m[2:5] = b"map"; m.flush()"#;
    lab.inside(&format!("python3 -Sc '{script}'"))?;
    same(&fs::read_to_string(lab.path("f"))?, "..map...")
}

/// The world, mounted on the host within a granted folder.
fn own_mount_point(lab: &Lab) -> Tried {
    if !rustix::process::geteuid().is_root() {
        lab.program("fusermount3")?;
    }
    lab.host("mkdir mnt; touch f")?;
    let world = lab.spawn(lab.command("arc").args(["world", "c", "mnt"]))?;
    let mounted = lab.until("`arc world`", || Ok(Path::exists(&lab.path("mnt/README.md"))));
    let listed = mounted.and_then(|()| lab.inside("ls -R"));
    world.signal(rustix::process::Signal::INT)?;
    world.finish()?.ok()?;
    same(&listed?, ".:\nf")
}

fn generated(lab: &Lab) -> Tried {
    let script = "cd /world; for file in README.md .self/did .self/grants.json; do
        cp $file /tmp/copy; test -s /tmp/copy; cat $file | cmp - /tmp/copy
        test $(wc -c <$file) = $(wc -c </tmp/copy); tar -cf - $file | tar -xOf - | cmp - /tmp/copy
        rm -f /tmp/copy; done";
    lab.inside(script).map(drop)
}

/// A snapshot holds the writer still, which then goes on and has lost nothing.
fn history(lab: &Lab) -> Tried {
    let mut writer = lab.start(
        "n=0; until [ -e enough ]; do
        n=$((n + 1)); echo $n >>f; echo $n >>~/count; echo writing; sleep 0.01; done",
    )?;
    writer.expect("writing")?;
    let script = "arc log c >/dev/null; arc prove c -o ~/proof; arc snapshot c busy >/dev/null
        arc verify ~/proof --json; touch enough";
    same(&lab.json(script)?["valid"].to_string(), "true")?;
    writer.finish()?.ok()?;
    lab.inside("cmp f ~/count").map(drop)
}
