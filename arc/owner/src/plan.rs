//! What it takes to make a computer match a manifest.

use std::fmt;

use arc_aos::{Error, ErrorKind, Result, ambient};
use arc_spec::{GrantId, Held, Mounted, Order, Standing, State, Text, WorldPath};
use serde_json::{Value, json};

use crate::{Attachment, Manifest, Settings, Signer, Wish, words};

/// The changes, in the order in which they are made.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan(pub Vec<Step>);

/// One change.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// A setting takes a new value.
    Set(String, Value),
    /// The grant on this path, with these terms, is revoked.
    Revoke(GrantId, WorldPath, Wish),
    /// The mount with this ID, path and source is detached.
    Unmount(String, WorldPath, Text),
    /// A source is attached.
    Mount(WorldPath, Box<Attachment>),
    /// A grant is issued.
    Grant(WorldPath, Wish),
}

impl Plan {
    /// Compares a manifest with a computer's settings and state, if it has one yet.
    ///
    /// A grant that matches is kept, with what it has spent and its expiry. Mounts that are for
    /// one run are left alone.
    pub fn new(manifest: &Manifest, settings: &Settings, state: Option<&State>) -> Self {
        let (old, new) = (flatten(settings), flatten(&manifest.settings));
        let changed = new.into_iter().zip(old).filter(|(new, old)| new != old);
        let mut steps: Vec<Step> =
            changed.map(|((key, value), _)| Step::Set(key.into(), value)).collect();
        let (mut attached, mut granted) = (Vec::new(), Vec::new());
        for (state, Mounted { mount, .. }) in state
            .iter()
            .flat_map(|state| state.mounts().iter().map(move |mounted| (state, mounted)))
        {
            if mount.run.is_some() {
                continue;
            }
            let wanted = manifest
                .mounts
                .get(&mount.path)
                .filter(|new| new.source.text() == mount.source && new.options == mount.options);
            let now = state.clock(ambient::now());
            let is_active = |held: &&Held| {
                held.terms().mount == mount.id && state.standing(held, now) == Standing::Active
            };
            for held in state
                .grants()
                .into_iter()
                .filter(is_active)
                .filter(|held| held.terms().parent.is_none())
            {
                let is_wished = wanted
                    .and_then(|new| new.wish.as_ref())
                    .is_some_and(|wish| wish.is_met_by(held));
                if is_wished && held.terms().path == mount.path && !granted.contains(&&mount.path) {
                    granted.push(&mount.path);
                } else {
                    steps.push(Step::Revoke(
                        held.id(),
                        held.terms().path.clone(),
                        Wish::of(held.terms(), held.issued()),
                    ));
                }
            }
            match wanted {
                Some(_) => attached.push(&mount.path),
                None => steps.push(Step::Unmount(
                    mount.id.clone(),
                    mount.path.clone(),
                    mount.source.clone(),
                )),
            }
        }
        for (path, attachment) in &manifest.mounts {
            steps.extend((!attached.contains(&path)).then(|| {
                Step::Mount(path.clone(), Box::new(Attachment { wish: None, ..attachment.clone() }))
            }));
            steps.extend(
                attachment
                    .wish
                    .clone()
                    .filter(|_| !granted.contains(&path))
                    .map(|wish| Step::Grant(path.clone(), wish)),
            );
        }
        Self(steps)
    }

    /// Signs the plan's orders, if it is still the plan for `manifest` and `settings`.
    pub fn sign(
        &self,
        manifest: &Manifest,
        settings: &Settings,
        signer: &mut Signer,
    ) -> Result<()> {
        if *self != Self::new(manifest, settings, Some(signer.state())) {
            return Err(Error::new(
                ErrorKind::Busy,
                "the computer's grants changed after the plan was shown",
            )
            .fix("run `arc apply` again"));
        }
        self.0.iter().try_for_each(|step| match step {
            Step::Set(..) => Ok(()),
            Step::Revoke(id, ..) => signer.add(Order::Revoke(*id), None),
            Step::Unmount(id, ..) => signer.add(Order::Unmount(id.clone()), None),
            Step::Mount(path, attachment) => signer.mount(path, attachment).map(drop),
            Step::Grant(path, wish) => signer.grant(path, wish).map(drop),
        })
    }
}

impl Step {
    /// What kind of change it is.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Set(..) => "set",
            Self::Revoke(..) => "revoke",
            Self::Unmount(..) => "unmount",
            Self::Mount(..) => "mount",
            Self::Grant(..) => "grant",
        }
    }

    /// The setting or the path that it changes.
    pub fn subject(&self) -> &str {
        match self {
            Self::Set(key, _) => key,
            Self::Revoke(_, path, _)
            | Self::Unmount(_, path, _)
            | Self::Mount(path, _)
            | Self::Grant(path, _) => path.as_str(),
        }
    }
}

/// Shows what the step gives or takes: a value, a source or terms.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(_, value) => value.fmt(f),
            Self::Unmount(_, _, source) => source.fmt(f),
            Self::Mount(_, mount) => {
                write!(f, "{}{}", mount.source, words::show_options(&mount.options))
            }
            Self::Revoke(_, _, wish) | Self::Grant(_, wish) => wish.fmt(f),
        }
    }
}

/// The settings that a manifest has, under its keys.
fn flatten(settings: &Settings) -> [(&'static str, Value); 14] {
    let Settings { image, backend, accel, kernel, tools, env, limits, command, .. } = settings;
    [
        ("command", json!(command)),
        ("on_message", json!(settings.on_message)),
        ("pause_after", json!(words::show_after(settings.sleep.pause_after))),
        ("sleep_after", json!(words::show_after(settings.sleep.sleep_after))),
        ("priority", json!(settings.priority)),
        ("image", json!(image)),
        // A plug-in that only a bundle has named is not yet this host's choice.
        ("backend", json!((!settings.foreign_backend).then_some(backend))),
        ("accel", json!(accel)),
        ("kernel", json!(kernel)),
        ("tool", json!(tools)),
        ("env", json!(env)),
        ("memory", json!(limits.memory)),
        ("cpus", json!(limits.cpus)),
        ("pids", json!(limits.pids)),
    ]
}
