//! The host folders that an agent could ever write in.
//!
//! A symbolic link there may be an agent's, made to turn the owner's next command on something
//! else. So no source or tool is found through one.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arc_aos::backend::Tool;
use arc_aos::{Error, Result, files};
use arc_spec::{Digest, Text};
use serde::Serialize;

use crate::Home;

/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;

#[derive(Serialize)]
struct Exposed {
    folder: Text,
}

impl Home {
    /// Notes, before it is so, that an agent can write in the canonical `folder`.
    pub(crate) fn expose(&self, folder: &Path) -> Result<()> {
        let file = self.exposed_file(folder);
        if file.exists() || self.link().is_some() {
            return Ok(());
        }
        files::make_folder(&self.path().join("exposed"))?;
        files::save(&file, &Exposed { folder: Text::from_bytes(folder.as_os_str().as_bytes()) })
    }

    /// Refuses an absolute path that passes through a link which an agent could have made.
    pub(crate) fn check_links(&self, path: &Path) -> Result<()> {
        let mut unchecked = vec![path.to_owned()];
        for _ in 0..=MAX_LINKS {
            let Some(path) = unchecked.pop() else { break };
            for link in path.ancestors() {
                let (Ok(target), Some(Ok(parent))) =
                    (link.read_link(), link.parent().map(Path::canonicalize))
                else {
                    continue;
                };
                if let Some(folder) = self.exposed_above(&parent).next() {
                    let (link, folder, target) =
                        (link.display(), folder.display(), target.display());
                    return Err(Error::input(format!("{link} is a link to {target}, and an agent could have made it, having had {folder} to write in"))
                        .fix("if you mean its target, name that"));
                }
                unchecked.push(parent.join(target));
            }
        }
        Ok(())
    }

    /// Refuses a tool in which an agent's link or script could have brought in something outside.
    pub(crate) fn check_tool(&self, tool: &Tool, user_home: Option<&Path>) -> Result<()> {
        // An agent that had the user's whole home needs no trick, and every tool is in there.
        let is_project = |folder: &&Path| user_home.is_none_or(|home| !home.starts_with(folder));
        let parts = tool.shown.iter().chain(tool.links.keys());
        let Some(folder) =
            parts.filter_map(|part| self.exposed_above(part).filter(is_project).last()).next()
        else {
            return Ok(());
        };
        match tool.shown.iter().find(|shown| !shown.starts_with(folder)) {
            None => Ok(()),
            Some(outside) => {
                let (name, folder, outside) = (&tool.name, folder.display(), outside.display());
                Err(Error::input(format!("the tool {name} is in {folder}, which an agent can change, and leads out to {outside}"))
                    .fix("run it by its path in /world, and give what it needs with a --tool of its own"))
            }
        }
    }

    /// The exposed folders that the canonical `path` is in, nearest first.
    fn exposed_above<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().filter(|folder| self.exposed_file(folder).exists())
    }

    fn exposed_file(&self, folder: &Path) -> PathBuf {
        self.path().join("exposed").join(Digest::of(folder.as_os_str().as_bytes()).to_string())
    }
}
