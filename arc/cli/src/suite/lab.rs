//! A throwaway home with one computer, `c`, which has a folder of the host's at `/world/p`.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_aos::backend::{Outfit, kernel};
use arc_aos::{Context as _, Error, Result, ambient};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::job::{Done, Job};
use super::{Miss, Row, Tried, ensure};
use crate::args::backends::Trial;
use crate::context::Context;

/// How long any one step may take. An emulated machine needs much of it.
const PATIENCE: Duration = Duration::from_secs(180);
/// The groups whose rows boot sandboxes of their own.
const FROM_COLD: [&str; 2] = ["lifecycle", "limits"];

pub(super) struct Lab {
    root: PathBuf,
    /// The row's own folder within the mount. Its commands start there, on both sides.
    folder: PathBuf,
    path: OsString,
    files: Cell<u32>,
    interrupted: Arc<AtomicBool>,
    /// How long a stream is to stay quiet.
    pub quiet: Duration,
}

impl Lab {
    /// Fails if the backend cannot boot at all.
    pub(super) fn new(backend: &str, args: &Trial) -> Result<Self> {
        let temporary = std::env::temp_dir().canonicalize().cannot("find", "TMPDIR")?;
        let root = temporary.join(format!("arc-check-{}", ambient::new_id()?));
        DirBuilder::new().mode(0o700).create(&root).cannot("make", root.display())?;
        let mut path = root.join("bin").into_os_string();
        path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
        let (folder, files, interrupted) = (root.join("p"), Cell::new(0), Arc::default());
        let lab = Self { root, folder, path, files, interrupted, quiet: Duration::ZERO };
        match lab.furnish(backend, args) {
            Ok(()) => Ok(lab),
            Err(Miss::Failed(why) | Miss::NotTested(why)) => {
                Err(Error::failed(format!("{backend} cannot be checked: {why}"))
                    .fix("run `arc doctor`"))
            }
        }
    }

    /// Gives a row its folder, and the sandbox up or down as it needs.
    pub(super) fn enter(&mut self, row: &Row) -> Tried {
        self.folder = self.root.join("p").join(row.name.replace('/', "-"));
        fs::create_dir(&self.folder)?;
        for program in row.needs {
            if self.inside(&format!("command -v {program} || true"))?.is_empty() {
                return Err(Miss::NotTested(format!("the image has no {program}")));
            }
        }
        let is_cold = FROM_COLD.iter().any(|group| row.name.starts_with(group));
        self.host(if is_cold { "arc stop c --grace 100ms" } else { "arc start c" }).map(drop)
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// A path from the row's folder.
    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// A new name, outside the mount.
    pub(super) fn spare_file(&self) -> PathBuf {
        self.root.join("files").join(self.files.replace(self.files.get() + 1).to_string())
    }

    /// A host program that a row cannot do without.
    pub(super) fn program(&self, name: &str) -> Tried<PathBuf> {
        let found = Outfit { path: self.path.clone(), ..Outfit::default() }.program(name);
        found.ok_or_else(|| Miss::NotTested(format!("the host has no {name}")))
    }

    /// A host program, with none of the caller's variables but `PATH`.
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", &self.path).env("HOME", self.root.join("user"));
        command.env("ARC_HOME", self.root.join("arc")).current_dir(&self.folder);
        command.stdin(Stdio::null());
        command
    }

    pub(super) fn spawn(&self, command: &mut Command) -> Tried<Job<'_>> {
        Job::start(self, command.process_group(0))
    }

    /// Starts a script in the sandbox.
    pub(super) fn start(&self, script: &str) -> Tried<Job<'_>> {
        self.spawn(self.command("arc").args(["run", "c", "--", "sh", "-ec", script]))
    }

    pub(super) fn run(&self, script: &str) -> Tried<Done> {
        self.start(script)?.finish()
    }

    /// The output of a script that must succeed in the sandbox.
    pub(super) fn inside(&self, script: &str) -> Tried<String> {
        self.run(script)?.ok()
    }

    /// The output of a script that must succeed on the host.
    pub(super) fn host(&self, script: &str) -> Tried<String> {
        self.spawn(self.command("sh").args(["-ec", script]))?.finish()?.ok()
    }

    pub(super) fn json(&self, script: &str) -> Tried<Value> {
        Ok(serde_json::from_str(&self.host(script)?)?)
    }

    /// Checks that no process in the sandbox has `word` as an argument.
    pub(super) fn none_runs(&self, word: &str) -> Tried {
        let list = self.inside(r"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n'")?;
        ensure(list.contains("cmdline"), "/proc lists no processes")?;
        ensure(!list.lines().any(|argument| argument == word), "a process was left running")
    }

    /// The host's `/proc` folder for each process that descends from the keeper.
    pub(super) fn processes(&self) -> Tried<Vec<PathBuf>> {
        let keeper = self.json("arc show c --json")?["keeper_pid"].to_string();
        let (mut found, mut next) = (vec![Path::new("/proc").join(keeper)], 0);
        while let Some(process) = found.get(next) {
            for thread in fs::read_dir(process.join("task")).into_iter().flatten().flatten() {
                let children =
                    fs::read_to_string(thread.path().join("children")).unwrap_or_default();
                found.extend(children.split_whitespace().map(|id| Path::new("/proc").join(id)));
            }
            next += 1;
        }
        ensure(found.len() > 1, "the keeper has no sandbox").map(|()| found.split_off(1))
    }

    pub(super) fn until_keeper_has_gone(&self) -> Tried {
        self.until("the keeper to end", || {
            Ok(self.json("arc show c --json")?["keeper_pid"].is_null())
        })
    }

    /// Waits for something that must come true.
    pub(super) fn until(&self, what: &str, mut holds: impl FnMut() -> Tried<bool>) -> Tried {
        let began = Instant::now();
        while !holds()? {
            let late = format_args!("gave up waiting for {what}");
            ensure(began.elapsed() < PATIENCE && !self.is_interrupted(), late)?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    pub(super) fn wait(&self, time: Duration) {
        let began = Instant::now();
        while began.elapsed() < time && !self.is_interrupted() {
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn furnish(&self, backend: &str, args: &Trial) -> Tried {
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, self.interrupted.clone())?;
        }
        for name in ["bin", "files", "p", "user"] {
            fs::create_dir(self.root.join(name))?;
        }
        let arc = self.root.join("bin/arc");
        symlink(std::env::current_exe()?, &arc)?;
        // In the caller's folder and with their variables, which an image's name may depend on.
        let mut create = Command::new(arc);
        create.env("ARC_HOME", self.root.join("arc")).stdin(Stdio::null());
        create.args(["create", "c", "--backend", backend]);
        let prepared = Context::new()?.home.path().join(kernel::FOLDER).join(kernel::FILE);
        let kernel = args.kernel.as_ref().or(prepared.is_file().then_some(&prepared));
        let kernel = kernel.map(|path| path.as_os_str());
        let (image, accel) = (args.image.as_deref(), args.accel.as_deref());
        let flags = [("--image", image.map(OsStr::new)), ("--accel", accel.map(OsStr::new))];
        for (flag, value) in flags.into_iter().chain([("--kernel", kernel)]) {
            create.args(value.into_iter().flat_map(|value| [OsStr::new(flag), value]));
        }
        self.spawn(&mut create)?.finish()?.ok()?;
        self.host("arc mount c /p . --allow write --hide hidden; arc start c").map(drop)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        for arguments in
            [["rm", "c", "--yes"], ["rm", "fork", "--yes"], ["image", "rm", "--unused"]]
        {
            let _ = self.command("arc").args(arguments).current_dir(&self.root).output();
        }
        let _ = fs::remove_dir_all(&self.root);
    }
}
