//! The changes that wait for review.

mod patch;

use std::ffi::OsString;

use arc_afs::Path;
use arc_afs::layers::{Difference, Place};
use arc_aos::client::Launcher;
use arc_aos::{Context, Error, Result, Staged};
use arc_spec::{Text, WorldPath};
use serde_json::{Value, json};

pub use self::patch::{Part, joined, patch};
use crate::{Computer, words};

/// A stage, and the paths in it that are asked about.
pub type Chosen = (Staged, Vec<Path>);

/// The stages that these paths of the world are in, or with none, all.
pub fn choose(
    computer: &Computer,
    launcher: Launcher,
    mut words: Vec<OsString>,
) -> Result<Vec<Chosen>> {
    let stages = computer.store().stages()?.into_iter();
    let mut chosen: Vec<Chosen> = stages.map(|staged| (staged, Vec::new())).collect();
    if words.is_empty() {
        words.push("/".into());
    }
    for word in words {
        let (path, mut is_reviewed) = (words::world_path(&word)?, false);
        for (Staged { place, .. }, tops) in &mut chosen {
            let mount = in_world(place, &Path::root())?;
            let inner = match path.to_bytes().split_at_checked(place.mount.as_bytes().len()) {
                _ if mount.is_within(&path) => Some(Path::root()),
                Some((_, rest)) if path.is_within(&mount) => Path::new(rest),
                _ => None,
            };
            is_reviewed |= inner.is_some();
            tops.extend(inner);
        }
        let is_new = |mounted: &arc_spec::Mounted| {
            mounted.mount.options.review && mounted.mount.path.overlaps(&path)
        };
        if !is_reviewed
            && !path.is_root()
            && !computer.history(launcher)?.state().mounts().iter().any(is_new)
        {
            let paths: Vec<String> =
                chosen.iter().map(|(staged, _)| spell(&staged.place.mount).to_string()).collect();
            return Err(Error::input(format!("{path} is in no folder under review")).fix(
                match paths.as_slice() {
                    [] => "start with `arc run --review DIR`".into(),
                    paths => format!("start it with {}", paths.join(" or ")),
                },
            ));
        }
    }
    chosen.retain(|(_, tops)| !tops.is_empty());
    Ok(chosen)
}

/// What has changed at the chosen paths.
pub fn changes((Staged { place, stage, .. }, tops): &Chosen) -> Result<Vec<Difference>> {
    stage.differences(tops).cannot("compare", spell(&place.source))
}

/// One change, as JSON.
pub fn describe(place: &Place, difference: &Difference) -> Value {
    let Difference { path, effect, old, new, conflict } = difference;
    let state = new.or(*old);
    json!({
        "path": in_world(place, path).ok(),
        "source": spell(&place.source),
        "change": effect,
        "kind": state.map(|state| patch::noun(state.form)),
        "mode": new.map(|new| format!("{:04o}", new.mode)),
        "size": new.filter(|new| !new.is_folder()).map(|new| new.size),
        "conflict": conflict,
    })
}

/// Where a path of a stage is in the world.
pub fn in_world(place: &Place, path: &Path) -> Result<WorldPath> {
    let inner = path.as_bytes().strip_suffix(b"/").unwrap_or(path.as_bytes());
    WorldPath::from_bytes(&[place.mount.as_bytes(), inner].concat()).map_err(Error::failed)
}

/// A path, as text.
pub fn spell(path: &Path) -> Text {
    Text::from_bytes(path.as_bytes())
}
