//! A home's images. Only what the user names is ever opened or dialled.

mod web;

use std::path::{Path, PathBuf};

use arc_aos::backend::host_owner;
use arc_aos::{Error, ErrorKind, Result};
use arc_images::{Adding, Error as Fault, Store};
pub use arc_images::{Digest, Image, Progress, Reference};

use crate::toml_file::expand;
use crate::tool::Host;
use crate::{Computer, Home, Settings};

const FORMS: &str =
    "an image is host, dir:PATH, oci:LAYOUT, docker-archive:FILE or REGISTRY/NAME:TAG";

/// What the user should hear while an image is added.
#[derive(Debug)]
pub enum News {
    /// How far it has come.
    Progress(Progress),
    /// Something went wrong, but not for good.
    Notice(Error),
}

/// Reads an image's name. A path starts from `base`.
pub fn reference(typed: &str, base: &Path, host: &Host) -> Result<Reference> {
    if typed == crate::settings::HOST_IMAGE || typed.parse::<Digest>().is_ok() {
        return Err(Error::input(format!("{typed} is no place to fetch an image from")).fix(FORMS));
    }
    Reference::parse(typed, |path| base.join(expand(path, host.home.as_deref())))
        .map_err(|fault| Error::input(fault).fix(FORMS))
}

/// Reads a digest.
pub fn digest(typed: &str) -> Result<Digest> {
    typed.parse().map_err(|fault| Error::input(fault).fix("write sha256: and 64 digits"))
}

impl Home {
    /// Every image here.
    pub fn images(&self) -> Result<Vec<Image>> {
        self.image_store().list().map_err(|fault| explain("list", "the images", fault))
    }

    /// Fetches an image, which must have the digest `pinned` if there is one.
    pub fn add_image(
        &self,
        reference: &Reference,
        pinned: Option<Digest>,
        host: &Host,
        news: &mut dyn FnMut(News),
    ) -> Result<Image> {
        self.fetch(reference, pinned, host, news)?
            .map_err(|fault| explain("use the image", reference, fault))
    }

    /// Deletes images, and the layers that no other has. What computers installed over them stays.
    pub fn remove_images(&self, digests: &[Digest]) -> Result<()> {
        self.image_store().remove(digests).map_err(|fault| explain("remove", "an image", fault))
    }

    /// As [`Self::add_image`], but a registry that gives no answer is taken at its last word.
    pub(crate) fn find_image(
        &self,
        reference: &Reference,
        host: &Host,
        news: &mut dyn FnMut(News),
    ) -> Result<Image> {
        let fault = match self.fetch(reference, None, host, news)? {
            Ok(image) => return Ok(image),
            Err(fault) => fault,
        };
        let (name, is_silent) = (reference.to_string(), matches!(fault, Fault::Unreachable(_)));
        match self.images()?.into_iter().find(|image| is_silent && image.names.contains(&name)) {
            Some(image) => {
                let cause = format!("{fault}, so {name} is as it was last pulled");
                news(News::Notice(Error::failed(cause)));
                self.pinned_image(&name, &image.digest)
            }
            None => Err(explain("use the image", name, fault)),
        }
    }

    /// Pulls an image that anyone could: by its name, or as it was `pinned`.
    pub(crate) fn pull_public(
        &self,
        reference: &Reference,
        pinned: Option<Digest>,
        host: &Host,
    ) -> Result<Image> {
        let how =
            Adding { pinned, named: pinned.is_none(), owner: host_owner()?, progress: &mut drop };
        let pulled = self.image_store().add(reference, how, Some(&mut web::HostWeb::public(host)));
        pulled.map_err(|fault| explain("use the image", reference, fault))
    }

    /// On a node of a fleet, pulls the registry's image that another node pinned in `settings`.
    pub(crate) fn catch_up_image(&self, settings: &Settings, host: &Host) -> Result<()> {
        let is_lacking = |digest: &Digest| {
            self.tether().is_some() && self.pinned_image(&settings.image, digest).is_err()
        };
        let Some(pinned) = settings.image_digest.filter(is_lacking) else { return Ok(()) };
        let Ok(reference @ Reference::Remote(_)) = reference(&settings.image, "/".as_ref(), host)
        else {
            return Ok(());
        };
        // The name is an owner's, who must not reach what only the operator may.
        self.pull_public(&reference, Some(pinned), host).map(drop)
    }

    /// The image with this digest. `name` may be a bundle's, and is only quoted.
    pub(crate) fn pinned_image(&self, name: &str, digest: &Digest) -> Result<Image> {
        let missing = || {
            let is_bare = |c: char| c.is_ascii_alphanumeric() || "-_./:@".contains(c);
            let word = match name {
                _ if name.parse::<Digest>().is_ok()
                    || Reference::parse(name, |path| path.into()).is_err() =>
                {
                    "IMAGE".into()
                }
                _ if name.chars().all(is_bare) => name.into(),
                _ => format!("'{}'", name.replace('\'', r"'\''")),
            };
            Error::failed(format!("the image {name} is not in this home"))
                .fix(format!("arc image pull {word} --digest {digest}"))
        };
        let image = self.image_store().get(digest);
        image.map_err(|fault| explain("use the image", name, fault))?.ok_or_else(missing)
    }

    /// The OCI layout of the image in `settings`, to pack in a bundle. The host's has none.
    pub(crate) fn image_layout(&self, settings: &Settings) -> Result<Option<PathBuf>> {
        let layout = |digest| Ok(self.pinned_image(&settings.image, digest)?.layout);
        settings.image_digest.as_ref().map(layout).transpose()
    }

    /// Adds the image of `settings` from a layout that came with them, which is not trusted.
    pub(crate) fn adopt_image(&self, layout: &Path, settings: &Settings) -> Result<()> {
        let unsound = |cause: &str| {
            Error::new(ErrorKind::Unverified, format!("the bundle does not hold: {cause}"))
        };
        let pinned = settings.image_digest.ok_or_else(|| unsound("its image has no digest"))?;
        if !layout.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Err(unsound("its image is not a folder"));
        }
        // With a name, it could pass for a registry's image when that registry is down.
        let how = Adding {
            pinned: Some(pinned),
            named: false,
            owner: host_owner()?,
            progress: &mut drop,
        };
        match self.image_store().add(&Reference::Layout(layout.into()), how, None) {
            Err(Fault::NotAnImage(cause)) => Err(unsound(&format!("its image: {cause}"))),
            added => added.map(drop).map_err(|fault| explain("use", "the bundle's image", fault)),
        }
    }

    /// The outer error is a refusal to try.
    fn fetch(
        &self,
        reference: &Reference,
        pinned: Option<Digest>,
        host: &Host,
        news: &mut dyn FnMut(News),
    ) -> Result<Result<Image, Fault>> {
        if let Some((path, _)) = reference.place() {
            self.check_links(path)?;
            let overlaps =
                |path: PathBuf| self.path().starts_with(&path) || path.starts_with(self.path());
            if matches!(reference, Reference::Folder(_)) && path.canonicalize().is_ok_and(overlaps)
            {
                let (path, home) = (path.display(), self.path().display());
                return Err(Error::input(format!("an image of {path} would hold files of {home}"))
                    .fix("name a folder that holds only the image"));
            }
        }
        self.host_key()?;
        let progress = &mut |progress| news(News::Progress(progress));
        let how = Adding { pinned, named: true, owner: host_owner()?, progress };
        Ok(self.image_store().add(reference, how, Some(&mut web::HostWeb::new(host))))
    }

    fn image_store(&self) -> Store {
        Store::at(self.path().join("images"))
    }
}

impl Computer {
    /// Whether one of its sessions has run on the image with this digest.
    pub fn has_layer(&self, digest: &Digest) -> bool {
        let layer =
            |session: &String| self.store().disk_path(session).join("layers").join(digest.hex());
        self.store().sessions().iter().any(|session| layer(session).exists())
    }
}

fn explain(verb: &str, object: impl std::fmt::Display, fault: Fault) -> Error {
    let (kind, fix) = match fault {
        Fault::Io { path, error } => return Error::io("read or write", path.display(), error),
        Fault::Absent(_) => (ErrorKind::Input, "check its name and its tag"),
        Fault::NotAnImage(_) => (ErrorKind::Input, FORMS),
        Fault::Corrupt(_) => (ErrorKind::Unverified, "try again, or get a fresh copy of it"),
        Fault::Platform { .. } => {
            (ErrorKind::Input, "use an image that was built for this machine")
        }
        Fault::Limit(_) => (ErrorKind::Input, "use a smaller image"),
        Fault::Unreachable(_) => {
            (ErrorKind::Failed, "check the name, HTTPS_PROXY and SSL_CERT_FILE")
        }
        Fault::Denied(_) => (
            ErrorKind::NoAuthority,
            "check the name, and log in with `docker login` or `skopeo login`",
        ),
        Fault::Newer(_) => (ErrorKind::Input, "upgrade arc"),
    };
    Error::new(kind, format!("cannot {verb} {object}: {fault}")).fix(fix)
}
