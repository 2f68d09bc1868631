//! Real programs in a mounted folder.

use std::process::Command;

use super::scene::Scene;

/// Whether a program is installed. If not, the test is skipped.
pub(super) fn has(program: &str) -> bool {
    let found = Command::new(program).arg("--version").output().is_ok();
    if !found {
        super::skip(&format!("{program} is not installed"));
    }
    found
}

fn scene_with(program: &str) -> Option<Scene> {
    has(program).then(Scene::mounted)?
}

#[test]
fn git_works() {
    let Some(scene) = scene_with("git") else { return };
    let output = scene.shell(
        "unset GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE
        export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
        cd ../../w; git init -q; git config user.name a; git config user.email a@example.com
        echo one >f; git add f; git commit -qm one; cd ../mnt/w
        git switch -qc x; echo two >>f; git commit -qam two; git gc -q; git fsck --strict
        git status --short; git -C ../../w log --format=%s x",
    );
    assert_eq!(output, "two\none\n");
}

#[test]
fn a_second_cargo_build_does_nothing() {
    let Some(scene) = scene_with("cargo") else { return };
    scene.put("w/Cargo.toml", "[package]\nname = 'p'\nedition = '2021'\n[workspace]\n");
    scene.put("w/src/main.rs", "fn main() { println!(\"built\") }");
    let output = scene.shell(
        "cargo run -q --offline --target-dir target
        cargo build -v --offline --target-dir target --color never 2>&1",
    );
    assert!(output.starts_with("built\n") && output.contains("Fresh p"), "{output}");
}

#[test]
fn a_python_environment_works() {
    let Some(scene) = scene_with("python3") else { return };
    // On a host mount, the usual link to the interpreter would lead out.
    let script = "python3 -m venv --copies --without-pip v; v/bin/python -V";
    assert!(scene.shell(script).starts_with("Python 3"));
}

#[test]
fn two_sqlite_writers_share_a_write_ahead_log() {
    let Some(scene) = scene_with("python3") else { return };
    scene.put(
        "w/run.py",
        "import sqlite3, sys
db = sqlite3.connect('db', timeout=60, isolation_level=None)
for statement in sys.argv[2:] * int(sys.argv[1]):
    for row in db.execute(statement): print(*row)
db.close()",
    );
    let output = scene.shell(
        "python3 run.py 1 'pragma journal_mode=wal' 'create table t(x)'
        add='insert into t values (randomblob(3000))'
        python3 run.py 100 \"$add\" & python3 run.py 100 \"$add\"; wait $!
        python3 run.py 1 'pragma integrity_check' 'select count(*) from t'",
    );
    assert_eq!(output, "wal\nok\n200\n");
}

#[test]
fn a_shared_mapping_reaches_other_processes_and_the_host() {
    let Some(scene) = scene_with("python3") else { return };
    scene.put("w/f", "....");
    let output = scene.shell(
        "python3 -c \"import mmap, os
f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0)
m[:2] = b'ab'; os.system('cat f; printf c | dd of=f bs=1 seek=2 conv=notrunc status=none')
print(m[:].decode()); m[3:] = b'd'; m.flush()\"",
    );
    assert_eq!((output.as_str(), scene.get("w/f").as_str()), ("ab..abc.\n", "abcd"));
}
