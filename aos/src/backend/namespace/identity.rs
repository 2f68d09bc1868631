//! Who the agent is on the host: the keeper's own user, unless that is root.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use arc_guest::setup::Identity;
use rustix::process::{getegid, geteuid};

use crate::backend::{Refusal, Tool};

/// Above the ranges that `useradd` and systemd give to containers, and still a positive `i32`.
const UNPRIVILEGED: u32 = 2_000_001_000;

pub(in crate::backend) fn of_agent() -> Result<Identity, Refusal> {
    if !geteuid().is_root() {
        return Ok(Identity { uid: geteuid().as_raw(), gid: getegid().as_raw() });
    }
    let spare = |map| spare_id(&fs::read_to_string(map).ok()?);
    let ids = spare("/proc/self/uid_map").zip(spare("/proc/self/gid_map"));
    ids.map(|(uid, gid)| Identity { uid, gid }).ok_or_else(|| Refusal {
        cause: "root is the only user here, and the agent must not be root".into(),
        fix: "run arc as a plain user, or map more users into this container".into(),
    })
}

/// Makes the disk's folder the agent's own.
pub(super) fn hand_over(home: &Path, agent: Identity) -> Result<(), Refusal> {
    let hand_over = || {
        let stat = fs::metadata(home)?;
        // The agent may have locked itself out in an earlier sandbox.
        if stat.mode() & 0o700 != 0o700 {
            fs::set_permissions(home, Permissions::from_mode(stat.mode() | 0o700))?;
        }
        if stat.uid() == agent.uid { Ok(()) } else { chown_all(&home.canonicalize()?, agent) }
    };
    hand_over().map_err(|error| Refusal {
        cause: format!("cannot give {} to the agent: {error}", home.display()),
        fix: "keep ARC_HOME on a local filesystem, and use it as one user only".into(),
    })
}

/// Refuses a tool that is root's alone, which would otherwise show and then not run.
pub(super) fn check_readable(tools: &[Tool]) -> Result<(), Refusal> {
    let is_closed = |path: &&PathBuf| {
        let stat = fs::metadata(path).ok().filter(|stat| stat.uid() == 0);
        stat.is_some_and(|stat| stat.mode() & 0o004 == 0)
    };
    let mut shown = tools.iter().filter(|_| geteuid().is_root()).flat_map(|tool| &tool.shown);
    shown.find(is_closed).map_or(Ok(()), |path| {
        Err(Refusal {
            cause: format!("only root can read {path:?}, and the agent is not root"),
            fix: format!("let others read it: `chmod -R o+rX {path:?}`"),
        })
    })
}

/// No sandbox is using the folder, or it would be the agent's already. It changes owner last, so
/// that an interrupted pass is made again.
fn chown_all(top: &Path, agent: Identity) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            lchown(entry.path(), Some(agent.uid), Some(agent.gid))?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    lchown(top, Some(agent.uid), Some(agent.gid))
}

/// [`UNPRIVILEGED`], or in a container that lacks it, the highest ID that is not root outside.
fn spare_id(map: &str) -> Option<u32> {
    let highest = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (inside, outside, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        let id = inside.saturating_add(count.checked_sub(1)?).min(UNPRIVILEGED);
        (id > 0 && id >= inside && (outside, id) != (0, inside)).then_some(id)
    };
    map.lines().filter_map(highest).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spare_id_is_mapped_and_never_root() {
        assert_eq!(spare_id("         0          0 4294967295\n"), Some(UNPRIVILEGED));
        assert_eq!(spare_id("0 1000 1\n1 100000 65536\n"), Some(65536));
        assert_eq!(spare_id("0 1000 1\n"), None);
        assert_eq!(spare_id("0 1000 1\n5 0 1\n"), None);
        assert_eq!(spare_id(""), None);
    }
}
