//! A sub-agent's start and end, beside bubblewrap's.
//!
//! Each is timed by a shell that is already running, one in a sandbox and one on the host, so that
//! both pay the same for being started.

use crate::Lab;
use crate::startup::{BUBBLEWRAP, ROUNDS};
use crate::turns::Shell;

pub(crate) fn run(lab: &Lab) {
    for arguments in ["create lead", "mount lead /p . --allow write"] {
        lab.run(&lab.arc, arguments);
    }
    let mut shells =
        [lab.command("bash", ""), lab.command(&lab.arc, "run lead -- bash")].map(Shell::start);
    let bubblewrap = format!("bwrap {BUBBLEWRAP}");
    let cases = [
        ("bubblewrap", (0, bubblewrap.as_str()), None),
        ("arc spawn", (1, "arc spawn -- true"), Some(3.0)),
        ("arc spawn --grant", (1, "arc spawn --grant /p:read -- true"), Some(3.0)),
    ];
    lab.compare(("true", ROUNDS), cases, || (), |(shell, line)| shells[*shell].obey(line));
}
