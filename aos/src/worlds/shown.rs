//! What the grants show of a mounted folder or file, for packing it while no world is served.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arc_afs::provider::Form;
use arc_afs::{Folder, Provider};
use arc_spec::{Mounted, Reach, SourceKind, State, Subject, Time, WorldPath};

use super::{host_path, open_source};
use crate::{Result, Volume, ambient};

/// Asks the provider and the grant check that a world asks, so the two cannot disagree.
pub struct Shown<'a> {
    state: &'a State,
    time: Time,
    top: &'a WorldPath,
    source: PathBuf,
    folder: Folder,
}

impl<'a> Shown<'a> {
    /// None unless it is a lasting mount of a folder, a file or a volume, of which a grant shows some.
    pub fn of(state: &'a State, mounted: &'a Mounted, home: &Path) -> Result<Option<Self>> {
        let (mount, time) = (&mounted.mount, state.clock(ambient::now()));
        let Some(bound) = &mounted.bound else { return Ok(None) };
        let is_file = mount.kind() == SourceKind::Host && host_path(bound).is_file();
        if mount.run.is_some() || reach(state, time, &mount.path, !is_file) == Reach::None {
            return Ok(None);
        }
        let (source, folder) = match mount.kind() {
            SourceKind::Host => (host_path(bound), open_source(&host_path(bound), home)?),
            SourceKind::Volume => {
                let volume = Volume::of(bound.as_str())?;
                (volume.folder(home), volume.open(home)?)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { state, time, top: &mount.path, source, folder }))
    }

    /// Where it is on this host.
    pub fn source(&self) -> &Path {
        &self.source
    }

    /// Whether the world has `relative`. It must be the file with this device and inode, so that a
    /// caller whom a link has led elsewhere gets nothing.
    pub fn has(&self, relative: &Path, file: [u64; 2]) -> io::Result<bool> {
        let beneath = [b"/", relative.as_os_str().as_bytes()].concat();
        let in_world =
            [&self.top.to_bytes(), beneath.strip_suffix(b"/").unwrap_or(&beneath)].concat();
        let (Some(path), Ok(in_world)) =
            (arc_afs::Path::new(&beneath), WorldPath::from_bytes(&in_world))
        else {
            return Ok(false);
        };
        let stat = match self.folder.find(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            found => found?.stat,
        };
        if reach(self.state, self.time, &in_world, stat.form == Form::Folder) == Reach::None {
            return Ok(false);
        }
        if stat.identity.0[..2] != file {
            return Err(io::Error::other("it was replaced while it was being read"));
        }
        Ok(true)
    }
}

fn reach(state: &State, time: Time, path: &WorldPath, is_folder: bool) -> Reach {
    // No session has this name, so the grants of single runs do not count.
    state.reach(Subject { actor: &state.identity().did, session: "", time }, path, is_folder)
}
