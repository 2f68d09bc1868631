//! Keeps an agent's symbolic links from leading a person out of a world mounted on the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

/// Whether following `target`, from `depth` folders below `mountpoint`, stays inside.
///
/// A name may itself be a link, so a `..` after one could go anywhere. Without those, every link
/// ends inside because every link that it passes through does.
pub(super) fn stays_inside(target: &[u8], depth: usize, mountpoint: &Path) -> bool {
    let target = Path::new(OsStr::from_bytes(target));
    let (rest, depth) = target.strip_prefix(mountpoint).map_or((target, depth), |rest| (rest, 0));
    let mut parts = rest.components().filter(|part| *part != Component::CurDir).peekable();
    let ups = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
    ups <= depth && parts.all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_links_that_are_sure_to_stay_inside_pass() {
        let passes = |target: &str| stays_inside(target.as_bytes(), 2, Path::new("/mnt/w"));
        for target in ["a", ".", "./a//b/", "../../a", ".././../a", "/mnt/w", "/mnt/w/a"] {
            assert!(passes(target), "{target}");
        }
        for target in ["../../..", "a/..", "../a/../b", "/", "/etc", "/mnt/wide", "/mnt/w/.."] {
            assert!(!passes(target), "{target}");
        }
    }
}
