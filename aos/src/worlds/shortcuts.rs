//! Gives a sandbox's folders their [shortcuts](arc_afs::Shortcut). A folder that gets none is served
//! as the rest of the world is, under the same checks.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use arc_afs::fuse;

use super::{View, in_world};
use crate::backend::{Coverer, WORLD};

impl View {
    /// Lets later refreshes mount them, for the user `agent`.
    pub(crate) fn allow_shortcuts(&self, coverer: Option<Coverer>, agent: u32) {
        coverer.into_iter().for_each(|coverer| _ = self.coverer.set((coverer, agent)));
    }

    pub(super) fn take_shortcuts(&self) {
        let Some((cover, agent)) = self.coverer.get() else { return };
        let attached = self.attached.lock();
        // Once its mark is lifted, a computer must not read such a mount from a cache, unmarked.
        let plain = attached.iter().filter(|(_, attached)| !attached.mount.options.sensitive);
        let paths: Vec<_> = plain.filter_map(|(path, _)| in_world(path)).collect();
        drop(attached);
        let shortcut = |path: &arc_afs::Path| {
            let place = OsString::from_vec([WORLD.as_bytes(), path.as_bytes()].concat());
            Some((self.world.shortcut(path)?, place.into()))
        };
        let (shortcuts, places): (Vec<_>, Vec<_>) = paths.iter().filter_map(shortcut).unzip();
        if places.is_empty() {
            return;
        }
        for (shortcut, connection) in shortcuts.into_iter().zip(cover(&places)) {
            // If this fails, the connection closes, and the folder gives errors.
            let _ = connection.map(|it| fuse::serve_shortcut(shortcut, it, *agent, *agent));
        }
    }
}
