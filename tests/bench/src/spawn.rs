//! A sub-agent's start and end, beside bubblewrap's.
//!
//! Each is timed by a shell that is already running, one in a sandbox and one on the host, so that
//! both pay the same for being started.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use crate::Lab;
use crate::startup::{self, BUBBLEWRAP};

pub(crate) fn run(lab: &Lab) {
    for arguments in ["create lead", "mount lead /p . --allow write"] {
        lab.run(&lab.arc, arguments);
    }
    let mut shells = [lab.command("bash", ""), lab.command(&lab.arc, "run lead -- bash")]
        .map(|mut shell| shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let bubblewrap = format!("bwrap {BUBBLEWRAP}");
    let cases = [
        ("bubblewrap", (0, bubblewrap.as_str()), None),
        ("arc spawn", (1, "arc spawn -- true"), Some(3.0)),
        ("arc spawn --grant", (1, "arc spawn --grant /p:read -- true"), Some(3.0)),
    ];
    startup::compare(cases, |(shell, line)| obey(&mut shells[*shell], line));
    for mut shell in shells {
        drop(shell.stdin.take());
        assert!(shell.wait().unwrap().success());
    }
}

fn obey(shell: &mut Child, line: &str) {
    writeln!(shell.stdin.as_mut().unwrap(), "{line} </dev/null; echo $?").unwrap();
    let mut status = String::new();
    BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut status).unwrap();
    assert_eq!(status, "0\n", "{line}");
}
