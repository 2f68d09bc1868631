//! A run's streams, status, signals and surroundings.

use std::io;

use rustix::process::Signal;

use super::lab::Lab;
use super::{Row, Tried, ensure, same};

pub(super) const ROWS: &[Row] = &[
    Row { name: "processes/statuses", needs: &[], test: statuses },
    Row { name: "processes/large-output", needs: &[], test: large_output },
    Row { name: "processes/large-input", needs: &[], test: large_input },
    Row { name: "processes/open-input", needs: &[], test: open_input },
    Row { name: "processes/background", needs: &[], test: background },
    Row { name: "processes/signal", needs: &[], test: signal },
    Row { name: "processes/users", needs: &[], test: users },
    Row { name: "processes/ssh", needs: &["ssh"], test: ssh },
    Row { name: "processes/host-absent", needs: &[], test: host_absent },
    Row { name: "processes/tool", needs: &[], test: tool },
    Row { name: "processes/arc-command", needs: &[], test: arc_command },
    Row { name: "processes/copy", needs: &[], test: copy },
];

fn statuses(lab: &Lab) -> Tried {
    let script = r#"try() { arc run c "$@" 2>/dev/null || printf '%s ' $?; }
        try -- sh -c 'exit 42'; try -- sh -c 'kill -TERM $$'; try -- no-such-program
        try -- /etc/passwd; try --workdir /nowhere -- true; try --timeout 200ms -- sleep 999"#;
    same(&lab.host(script)?, "42 143 127 126 125 143")
}

fn large_output(lab: &Lab) -> Tried {
    let done = lab.run("head -c 50000000 /dev/zero; head -c 50000000 /dev/zero >&2")?;
    same(&format!("{} {} {}", done.status, done.out.len(), done.err.len()), "0 50000000 50000000")
}

fn large_input(lab: &Lab) -> Tried {
    let script =
        "head -c 67108864 /dev/urandom >~/in; arc run c -- cat <~/in | cmp - ~/in; rm ~/in";
    lab.host(script).map(drop)
}

fn open_input(lab: &Lab) -> Tried {
    let (input, _held) = io::pipe()?;
    let mut command = lab.command("arc");
    command.args(["run", "c", "--", "echo", "hi"]).stdin(input);
    same(&lab.spawn(&mut command)?.finish()?.ok()?, "hi")
}

fn background(lab: &Lab) -> Tried {
    same(&lab.host("arc run c -- sh -c 'sleep 300 & echo ok' | cat")?, "ok")
}

fn signal(lab: &Lab) -> Tried {
    let mut job = lab.start("echo up; sleep 999.25; true")?;
    job.expect("up")?;
    job.signal(Signal::TERM)?;
    same(&job.finish()?.status.to_string(), "143")?;
    lab.none_runs("999.25")
}

fn users(lab: &Lab) -> Tried {
    let found = lab.inside("whoami; touch f ~/f; stat -c %U . ~ f ~/f; hostname")?;
    let user = if found.starts_with("root") { "root\n" } else { "agent\n" };
    same(&found, &format!("{}c", user.repeat(5)))
}

fn ssh(lab: &Lab) -> Tried {
    let script = "mkdir -p ~/.ssh; echo 'Port 2222' >~/.ssh/config; ssh -G example | grep '^user '";
    same(&lab.inside(script)?, &format!("user {}", lab.inside("whoami")?))
}

fn host_absent(lab: &Lab) -> Tried {
    let script = r#"echo private >~/private; CALLERS=x arc run c -- sh -ec '
        for path in "$@" /guest; do test ! -e "$path" || echo "$path shows"; done
        env | grep CALLERS || true
        ! touch /run/arc/new 2>/dev/null || echo /run/arc is writable
        sed "1,2d; s/:.*//; s/ //g" /proc/net/dev' sh ~/private "$ARC_HOME/computers" "$PWD""#;
    same(&lab.host(script)?, "lo")
}

/// A tool comes to a sandbox that is up, read-only, and leaves with its run.
fn tool(lab: &Lab) -> Tried {
    let script = r#"mkdir -p ~/kit/bin; printf '#!/bin/sh\necho hello\n' >~/kit/bin/greet
        chmod -R 755 ~/kit; kit=$HOME/kit
        arc run c --tool "$kit" -- sh -c 'greet; touch "$0/new" 2>/dev/null || echo kept' "$kit"
        arc run c -- sh -c 'test -s "$0/bin/greet" || echo gone' "$kit""#;
    same(&lab.host(script)?, "hello\nkept\ngone")
}

fn arc_command(lab: &Lab) -> Tried {
    let (signed, did) = (lab.inside("echo a >f; arc sign f")?, lab.inside("cat /world/.self/did")?);
    ensure(!did.is_empty() && signed.contains(&did), format_args!("{did} did not sign {signed}"))
}

fn copy(lab: &Lab) -> Tried {
    let script = "mkdir d; echo there >d/f; arc cp d c:/home/agent/d; arc cp c:/home/agent/d back
        cat back/f";
    same(&lab.host(script)?, "there")
}
