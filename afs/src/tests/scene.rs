//! A world on a temporary folder, driven by paths as a kernel would drive it.

use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use fuser::Errno;
use tempfile::TempDir;

use super::clerk::Clerk;
use crate::error::Result;
use crate::provider::{Access, Edit, New, Rename};
use crate::world::{Attributes, NodeId, Opening};
use crate::{Folder, Path, Reach, World, fuse};

/// The host folder `w` is mounted at `/w` and can be written. The file `secret` is beside it.
pub(super) struct Scene {
    pub(super) clerk: Arc<Clerk>,
    pub(super) world: Arc<World>,
    mounted: Option<fuse::Mounted>,
    top: PathBuf,
    _temporary: TempDir,
}

impl Scene {
    pub(super) fn new() -> Self {
        let (clerk, temporary) = (Arc::new(Clerk::default()), TempDir::new().unwrap());
        let (world, top) = (World::new(clerk.clone()), temporary.path().canonicalize().unwrap());
        let scene = Self { clerk, world, mounted: None, top, _temporary: temporary };
        scene.put("secret", "secret");
        fs::create_dir(scene.host("w")).unwrap();
        scene.attach("/w", "w", Reach::Write);
        scene
    }

    /// Also mounts the world on the host folder `on`, if this machine can.
    pub(super) fn mounted_on(on: &str) -> Option<Self> {
        let mut scene = Self::new();
        fs::create_dir_all(scene.host(on)).unwrap();
        match fuse::mount(scene.world.clone(), &scene.host(on)) {
            Ok(mounted) => scene.mounted = Some(mounted),
            Err(error) => super::skip(&error.to_string()),
        }
        scene.mounted.is_some().then_some(scene)
    }

    pub(super) fn mounted() -> Option<Self> {
        Self::mounted_on("mnt")
    }

    pub(super) fn unmount(&mut self) {
        self.mounted = None;
    }

    /// Starts again with a new world on the same folder.
    pub(super) fn reopen(&mut self) {
        self.world.close();
        self.world = World::new(self.clerk.clone());
        self.attach("/w", "w", Reach::Write);
    }

    pub(super) fn host(&self, relative: &str) -> PathBuf {
        self.top.join(relative)
    }

    /// Writes a host file, and makes the folders above it.
    pub(super) fn put(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.host(relative).parent().unwrap()).unwrap();
        fs::write(self.host(relative), content).unwrap();
    }

    pub(super) fn get(&self, relative: &str) -> String {
        fs::read_to_string(self.host(relative)).unwrap()
    }

    pub(super) fn host_rename(&self, from: &str, to: &str) {
        fs::rename(self.host(from), self.host(to)).unwrap();
    }

    pub(super) fn attach(&self, at: &str, source: &str, reach: Reach) {
        self.world.attach(path(at), Arc::new(Folder::open(&self.host(source), &[]).unwrap()));
        self.grant(at, reach);
    }

    pub(super) fn grant(&self, at: &str, reach: Reach) {
        self.clerk.books().grants.insert(path(at), reach);
        self.world.widened();
    }

    pub(super) fn revoke(&self, at: &str) {
        self.clerk.books().grants.remove(&path(at));
        self.world.narrowed();
    }

    /// What was recorded since the last call.
    pub(super) fn log(&self) -> Vec<String> {
        std::mem::take(&mut self.clerk.books().log)
    }

    /// Runs a script in the mounted `/w`, and returns what it printed.
    pub(super) fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("cd mnt/w\n{script}")]).current_dir(&self.top);
        let output = shell.env("LC_ALL", "C").output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(super) fn find(&self, at: &str) -> Result<Attributes> {
        let mut names = at.split('/').filter(|name| !name.is_empty());
        names.try_fold(self.world.stat(NodeId::ROOT)?, |folder, name| {
            self.world.lookup(folder.node, name.as_bytes())
        })
    }

    pub(super) fn node(&self, at: &str) -> NodeId {
        self.find(at).unwrap().node
    }

    pub(super) fn place<'a>(&self, at: &'a str) -> Result<(NodeId, &'a [u8])> {
        let (parent, name) = at.rsplit_once('/').unwrap();
        Ok((self.find(parent)?.node, name.as_bytes()))
    }

    pub(super) fn open(&self, at: &str, opening: Opening) -> Result<NodeId> {
        let node = self.find(at)?.node;
        self.world.open(node, opening).map(|_| node)
    }

    pub(super) fn read(&self, at: &str) -> Result<String> {
        self.read_node(self.find(at)?.node)
    }

    pub(super) fn read_node(&self, node: NodeId) -> Result<String> {
        self.world.read(node, 0, u32::MAX, |bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    /// Makes a file with this content, and closes it.
    pub(super) fn create(&self, at: &str, content: &str) -> Result<NodeId> {
        let node = self.world.create(self.place(at)?, 0o644)?.node;
        let written = self.world.edit(node, Edit::Write(0, content.as_bytes()));
        self.world.release(node, Access::Write);
        written.map(|()| node)
    }

    pub(super) fn edit(&self, at: &str, edit: Edit<'_>) -> Result<()> {
        self.world.edit(self.find(at)?.node, edit)
    }

    pub(super) fn make(&self, at: &str, new: New<'_>) -> Result<Attributes> {
        self.world.make(self.place(at)?, new)
    }

    pub(super) fn link(&self, from: &str, to: &str) -> Result<Attributes> {
        self.world.link(self.find(from)?.node, self.place(to)?)
    }

    pub(super) fn rename(&self, from: &str, to: &str, how: Rename) -> Result<()> {
        self.world.rename(self.place(from)?, self.place(to)?, how)
    }

    pub(super) fn remove(&self, at: &str, is_folder: bool) -> Result<()> {
        self.world.remove(self.place(at)?, is_folder)
    }

    /// The sorted names in a folder, fetched three at a time.
    pub(super) fn list(&self, at: &str) -> Result<Vec<String>> {
        let (folder, mut names, mut after) = (self.find(at)?.node, Vec::new(), 0);
        loop {
            let had = names.len();
            self.world.list(folder, after, &mut |entry| {
                if names.len() == had + 3 {
                    return ControlFlow::Break(());
                }
                names.push(String::from_utf8_lossy(entry.name).into_owned());
                after = entry.cursor;
                ControlFlow::Continue(())
            })?;
            if names.len() == had {
                assert_eq!(names.drain(..2).collect::<Vec<_>>(), [".", ".."]);
                names.sort();
                return Ok(names);
            }
        }
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.unmount();
        self.world.close();
        let open = std::mem::take(&mut self.clerk.books().open);
        assert!(open.is_empty() || std::thread::panicking(), "never settled: {open:?}");
    }
}

pub(super) fn path(text: &str) -> Path {
    Path::new(text.as_bytes()).unwrap()
}

/// The errno that a guest would get.
#[track_caller]
pub(super) fn errno<T>(outcome: Result<T>) -> Errno {
    outcome.err().expect("it should have failed").into()
}

/// The errno of a failed system call.
#[track_caller]
pub(super) fn os_errno<T>(outcome: std::io::Result<T>) -> Errno {
    outcome.err().expect("it should have failed").into()
}

/// Waits for what another thread or a cache's expiry brings about. The limit only ends a hang.
#[track_caller]
pub(super) fn eventually(mut holds: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    panic!("it never happened");
}
