//! Readies a session's layer, and says how it goes over its image.

use std::fs;
use std::path::Path;

use arc_guest::setup::{Identity, Layers, RawPath};
use rustix::fs::{XattrFlags, setxattr};

use super::{advice, identity};
use crate::backend::{Image, Plan, Refusal, image};

/// The overlay's work folder, within the session's.
const WORK: &str = "overlay";

pub(super) fn layers(
    plan: &Plan,
    image: &Image,
    hostname: &str,
    agent: Identity,
) -> Result<Layers, Refusal> {
    let upper = plan.layer.as_deref().and_then(|layer| layer.strip_prefix(&plan.session).ok());
    let upper = upper.ok_or_else(|| advice::unexpected("the session has no layer"))?;
    let work = plan.session.join(WORK);
    check(&work)?;
    identity::hand_over(&work, agent)?;
    identity::hand_over(&plan.session.join(upper), agent)?;

    // The kernel takes no folder twice, and the higher of two hides all of the lower.
    let mut lower = Vec::new();
    for folder in image.layers.iter().rev().map(RawPath::new) {
        if !lower.contains(&folder) {
            lower.push(folder);
        }
    }
    Ok(Layers {
        lower,
        session: RawPath::new(&plan.session),
        upper: RawPath::new(upper),
        work: RawPath::new(WORK),
        files: image::files(hostname, &plan.authority),
        patches: image::patches(hostname, &plan.author, &plan.authority),
    })
}

/// Without extended attributes an overlay still mounts, and then cannot replace a folder.
fn check(work: &Path) -> Result<(), Refusal> {
    let marked = fs::create_dir_all(work)
        .and_then(|()| Ok(setxattr(work, "user.arc", b"", XattrFlags::empty())?));
    marked.map_err(|error| Refusal {
        cause: format!("{} cannot hold a layer over an image: {error}", work.display()),
        fix: advice::OVERLAY.into(),
    })
}
