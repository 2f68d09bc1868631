//! What stands between a world and a host folder: review or undo, and scratch.

use std::sync::Arc;

use arc_afs::layers::{Archive, Filter, Place, Review, Scratch, Stage, Undoable};
use arc_afs::{Folder, Path, Provider};
use arc_spec::{Hide, Mount, Reach, Text, WorldPath};

use super::{View, host_path, in_world, open_source};
use crate::{Context, Error, Result, Store, ambient};

/// How the name of a set of changes starts, if they were made outside any run.
pub const NO_RUN: &str = "outside-";

/// A stage, and the folder that it is for.
pub struct Staged {
    /// Where that folder is.
    pub place: Place,
    /// Its changes.
    pub stage: Stage,
    /// Why the folder cannot be opened, if so. Then the stage is over an empty one.
    pub missing: Option<Error>,
}

impl Store {
    /// The stage of every folder that was ever under review.
    pub fn stages(&self) -> Result<Vec<Staged>> {
        let folders = std::fs::read_dir(self.staged()).into_iter().flatten().flatten();
        let mut all = Vec::new();
        for folder in folders.map(|folder| folder.path()) {
            let Some(place) = Stage::place(&folder).cannot("read", folder.display())? else {
                continue;
            };
            let (host, missing) = match self.reopen(&place) {
                Ok(host) => (host, None),
                Err(error) => {
                    let empty = folder.join("empty");
                    crate::files::make_folder(&empty)?;
                    (Folder::open(&empty, &[]).cannot("open", empty.display())?, Some(error))
                }
            };
            let stage = Stage::open(&folder, host, &place).cannot("read", folder.display())?;
            all.push(Staged { place, stage, missing });
        }
        all.sort_by(|one, other| one.place.mount.cmp(&other.place.mount));
        Ok(all)
    }

    /// What its latest runs changed in host folders.
    pub fn archive(&self) -> Archive {
        Archive::new(self.folder().join("undo"))
    }

    /// Opens the host's end of a stage or a record, as a world would.
    pub fn reopen(&self, place: &Place) -> Result<Folder> {
        open_source(&host_path(&Text::from_bytes(place.source.as_bytes())), self.home())
    }

    /// A mount of a host folder or file, as `session` has it. Unless it is under review, `direct`
    /// says what stands before the folder.
    pub(super) fn layered(
        &self,
        session: &str,
        (mount, bound): (&Mount, &Text),
        shows: Filter,
        direct: impl FnOnce(Folder, Place) -> Result<Arc<dyn Provider>>,
    ) -> Result<Arc<dyn Provider>> {
        let (source, options) = (host_path(bound), &mount.options);
        let host = open_source(&source, self.home())?;
        let place = Path::new(&bound.to_bytes()).zip(in_world(&mount.path));
        let place = place.map(|(source, mount)| Place { source, mount });
        let place = place.ok_or_else(|| Error::input("its path is too long"))?;
        if (options.review || !options.scratch.is_empty()) && !source.is_dir() {
            return Err(Error::input("review and scratch are for a folder, and it is a file"));
        }
        let patterns = Hide::new(options.scratch.clone()).map_err(Error::input)?;
        let is_scratch: Filter = Arc::new(move |path, is_folder| {
            patterns.hides(Text::from_bytes(&path.as_bytes()[1..]).as_str(), is_folder)
        });
        let main: Arc<dyn Provider> = if options.review {
            let stage = Stage::open(&self.staged().join(place.key()), host, &place);
            let (shows, is_scratch) = (shows.clone(), is_scratch.clone());
            Arc::new(Review::new(
                stage.cannot("open", "its staged changes")?,
                Arc::new(move |path, folder| shows(path, folder) && !is_scratch(path, folder)),
            ))
        } else {
            direct(host, place)?
        };
        if options.scratch.is_empty() {
            return Ok(main);
        }
        // The signed source names it, so that it is found again on another host.
        let key = blake3::hash(&mount.source.to_bytes()).to_hex();
        let aside = self.scratch(session, &key[..32])?;
        let aside = Folder::open(&aside, &[]).cannot("open", "its scratch folder")?;
        Ok(Arc::new(Scratch::new(main, aside, is_scratch, shows)))
    }

    fn staged(&self) -> std::path::PathBuf {
        self.folder().join("staged")
    }
}

impl View {
    /// The provider for a mount of a host folder or file.
    pub(super) fn open_folder(&self, mount: &Mount, bound: &Text) -> Result<Arc<dyn Provider>> {
        let shows = self.sight(&mount.path);
        self.store.layered(self.door.session(), (mount, bound), shows, |host, place| {
            let (door, other) = (self.door.outermost().clone(), ambient::new_id()?);
            let run = move || door.latest_run().unwrap_or_else(|| format!("{NO_RUN}{other}"));
            Ok(Arc::new(Undoable::new(host, self.archive.clone(), place, run)))
        })
    }

    /// Whether this world has a path of the mount at `top`.
    fn sight(&self, top: &WorldPath) -> Filter {
        let (door, top) = (self.door.clone(), top.to_bytes());
        Arc::new(move |path, is_folder| {
            WorldPath::from_bytes(&[&top, path.as_bytes()].concat()).is_ok_and(|path| {
                door.read(|state, subject| state.reach(subject, &path, is_folder)) >= Reach::Read
            })
        })
    }
}
