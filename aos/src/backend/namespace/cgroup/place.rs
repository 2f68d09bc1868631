//! Finds the cgroup beneath which this process may make one.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, access};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Version {
    V1,
    V2,
}

/// What `/proc` says about this process's cgroups.
pub(super) struct Machine {
    /// The text of `/proc/self/mountinfo`.
    pub(super) mounts: String,
    /// The text of `/proc/self/cgroup`.
    pub(super) memberships: String,
    pub(super) has_swap: bool,
}

/// The folder of this process's cgroup, and the mount that it lies in.
struct Own {
    top: PathBuf,
    folder: PathBuf,
}

impl Machine {
    pub(super) fn read() -> io::Result<Self> {
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Self {
            mounts: read("/proc/self/mountinfo")?,
            memberships: read("/proc/self/cgroup")?,
            has_swap: read("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1),
        })
    }

    /// Where a cgroup with `controller` can be made. In v2, it has the rest of `all` too.
    pub(super) fn parent(
        &self,
        controller: &str,
        all: &[&str],
    ) -> Result<(PathBuf, Version), String> {
        if let Some(own) = self.own(Some(controller)) {
            return Ok((own.folder, Version::V1));
        }
        let own = self.own(None).ok_or(format!("no cgroup has the {controller} controller"))?;
        let wanted: Vec<_> = all.iter().copied().filter(|c| self.own(Some(c)).is_none()).collect();
        let mut candidates = own.folder.ancestors().take_while(|above| above.starts_with(&own.top));
        let found = candidates.find(|folder| can_parent(folder, &wanted));
        found.map(|folder| (folder.to_owned(), Version::V2)).ok_or_else(|| {
            let (folder, wanted) = (own.folder.display(), wanted.join(" and "));
            format!("no cgroup at or above {folder} lets this user control {wanted}")
        })
    }

    /// In the v1 hierarchy that has `controller`, or with `None` in the v2 hierarchy.
    fn own(&self, controller: Option<&str>) -> Option<Own> {
        let has = |list: &str| list.split(',').any(|name| name == controller.unwrap_or(""));
        let path = self.memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            has(controllers).then_some(Path::new(path))
        })?;
        // A later mount may lie over an earlier one.
        self.mounts.lines().rev().find_map(|line| {
            let (mount, filesystem) = line.split_once(" - ")?;
            let (mut mount, mut filesystem) = (mount.split(' '), filesystem.split(' '));
            let (root, top) = (mount.nth(3)?, PathBuf::from(mount.next()?));
            let matches = match (filesystem.next()?, controller) {
                ("cgroup", Some(_)) => has(filesystem.nth(1)?),
                (kind, None) => kind == "cgroup2",
                _ => false,
            };
            let rest = path.strip_prefix(root).ok().filter(|_| matches)?;
            let inside = rest.components().all(|part| part != Component::ParentDir);
            inside.then(|| Own { folder: top.components().chain(rest.components()).collect(), top })
        })
    }
}

/// Whether this process may move a child to a new v2 cgroup in `folder`, with `wanted` in force.
/// It turns those controllers on if they are only available.
fn can_parent(folder: &Path, wanted: &[&str]) -> bool {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap_or_default();
    let lists_all = |name| {
        let list = read(name);
        wanted.iter().all(|wanted| list.split_whitespace().any(|listed| listed == *wanted))
    };
    let writable = |path: &Path| access(path, Access::WRITE_OK).is_ok();
    // Only the machine's root cgroup, which has no type, can hold both processes and limits.
    let occupied = folder.join("cgroup.type").exists() && !read("cgroup.procs").is_empty();
    if occupied || !writable(folder) || !writable(&folder.join("cgroup.procs")) {
        return false;
    }
    let enable = wanted.iter().map(|name| format!("+{name}")).collect::<Vec<_>>().join(" ");
    lists_all("cgroup.subtree_control")
        || (lists_all("cgroup.controllers")
            && super::write(&folder.join("cgroup.subtree_control"), &enable).is_ok())
}
