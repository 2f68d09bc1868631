//! Start-up beside bubblewrap, which makes the same namespaces and records nothing.

use std::path::Path;

use crate::Lab;

pub(crate) const ROUNDS: usize = 300;
pub(crate) const BUBBLEWRAP: &str = "--unshare-all --die-with-parent --new-session --ro-bind /usr /usr --symlink usr/bin /bin \
    --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp true";

pub(crate) fn run(lab: &Lab) {
    let arc = lab.arc.as_path();
    // As a user has, and as a cold start must read.
    std::fs::write(
        lab.folder.path().join(".gitconfig"),
        "[user]\nname = A\nemail = a@example.com\n",
    )
    .unwrap();
    for arguments in ["create cold", "create warm", "start warm"] {
        lab.run(arc, arguments);
    }
    let cases = [
        ("bubblewrap", (Path::new("bwrap"), BUBBLEWRAP), None),
        ("arc run, cold", (arc, "run cold -- true"), Some(3.0)),
        ("arc run --write ., cold", (arc, "run cold --write . -- true"), None),
        ("arc run, started", (arc, "run warm -- true"), Some(1.0)),
    ];
    lab.compare(("true", ROUNDS), cases, || (), |(program, arguments)| lab.run(program, arguments));
    lab.run(arc, "stop warm");
}
