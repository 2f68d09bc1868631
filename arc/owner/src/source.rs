//! What can be mounted.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arc_aos::{Bucket, Context, Error, Result};
use arc_spec::{Mount, Site, SourceKind, Text, WorldPath};

use crate::moving::S3;
use crate::tool::Host;
use crate::{Home, services};

/// Something that may be mounted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// A host folder or file that was found, by its canonical path.
    Host(PathBuf),
    /// A place on the network.
    Site(Site),
    /// A database, a tool server, memory, a volume or a bucket, as its mount spells it.
    Service(Text),
}

impl Source {
    /// As [`find`](Self::find). A bucket's order must name its service, which the usual variables
    /// of `host` may have meant.
    pub fn meant(typed: &Path, base: &Path, home: &Home, host: &Host) -> Result<Self> {
        let bucket = typed.to_str().filter(|typed| SourceKind::of(typed) == SourceKind::S3);
        let bucket = bucket.map(|typed| Bucket::of(typed)?.or(host.s3())).transpose()?;
        let typed = bucket.map_or(typed.into(), |bucket| PathBuf::from(bucket.to_string()));
        Self::find(&typed, base, home)
    }

    /// Finds `typed`, starting from the folder `base`, for a computer of `home`.
    pub fn find(typed: &Path, base: &Path, home: &Home) -> Result<Self> {
        let text = typed.to_string_lossy();
        if text.is_empty() {
            return Err(Error::input("a source is empty").fix("name a folder, a file or a URL"));
        }
        if text == "web" && base.join(typed).exists() {
            return Err(Error::input("`web` is the public web, and also a name in this folder")
                .fix("write ./web for the folder, or web: for the web"));
        }
        if matches!(&*text, "web" | "web:") {
            return Ok(Self::Site(Site::Web));
        }
        let text = match text.strip_prefix("postgresql://") {
            Some(rest) => format!("postgres://{rest}").into(),
            None => text,
        };
        let kind = SourceKind::of(&text);
        let is_url = text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/'));
        let is_path =
            !is_url && matches!(kind, SourceKind::Host | SourceKind::Site | SourceKind::Sqlite);
        if let Some(link) = home.link().filter(|_| is_path) {
            return link.source(typed);
        }
        if !matches!(kind, SourceKind::Host | SourceKind::Site) {
            return services::find(kind, &text, base, home).map(Self::Service);
        }
        if is_url {
            return site(&text).map(Self::Site);
        }
        let fix = "name a folder or a file that exists, a URL with its https://, or `web`";
        let path = canonical(typed, base, home, fix)?;
        arc_aos::check_source(&path, home.path())?;
        Ok(Self::Host(path))
    }

    /// The source of a mount that was made.
    pub(crate) fn of(mount: &Mount) -> Self {
        match mount.site() {
            Some(site) => Self::Site(site),
            None if mount.kind() == SourceKind::Host => {
                Self::Host(host_path(&mount.source.to_bytes()))
            }
            None => Self::Service(mount.source.clone()),
        }
    }

    /// What it is.
    pub fn kind(&self) -> SourceKind {
        SourceKind::of(self.text().as_str())
    }

    /// Whether it is a folder of this machine.
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Host(path) if path.is_dir())
    }

    /// Where it is on the network, if it is.
    pub fn site(&self) -> Option<&Site> {
        if let Self::Site(site) = self { Some(site) } else { None }
    }

    /// How a mount's order spells it.
    pub fn text(&self) -> Text {
        match self {
            Self::Host(path) => Text::from_bytes(path.as_os_str().as_bytes()),
            Self::Site(site) => site.to_string().parse().unwrap_or_else(|_| Text::from_bytes(b"")),
            Self::Service(text) => text.clone(),
        }
    }

    /// The paths to try for a mount that is named after this: `/notes.md`, `/notes-2.md` and so on.
    pub(crate) fn names(&self) -> impl Iterator<Item = WorldPath> {
        let (stem, extension) = match self {
            Self::Host(path) => (path.file_stem().unwrap_or("root".as_ref()), path.extension()),
            Self::Site(site) => (site.url().map_or("web", |url| &url.host).as_ref(), None),
            Self::Service(text) => (services::name(text.as_str()).as_ref(), None),
        };
        let extension =
            extension.map_or(Vec::new(), |extension| [b".", extension.as_bytes()].concat());
        (1..=u16::MAX).filter_map(move |number| {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            WorldPath::from_bytes(&[b"/", stem.as_bytes(), suffix.as_bytes(), &extension].concat())
                .ok()
        })
    }
}

impl Host {
    /// The S3 service that the usual variables name, with no key.
    pub fn s3(&self) -> S3 {
        let first = |names: &[&str]| names.iter().find_map(|name| self.aws(name));
        S3 {
            endpoint: first(&["ENDPOINT_URL_S3", "ENDPOINT_URL", "ENDPOINT"]),
            region: first(&["REGION", "DEFAULT_REGION"]),
            ..S3::default()
        }
    }

    /// The same with their key, and any certificates that they name. No profile is read, and no
    /// metadata server asked.
    pub fn keyed_s3(&self) -> Result<S3> {
        let key = self.aws("ACCESS_KEY_ID").zip(self.aws("SECRET_ACCESS_KEY"));
        let (key_id, secret) = key.ok_or_else(|| {
            Error::input("there is no key for S3")
                .fix("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        })?;
        let roots = self.aws("CA_BUNDLE").or_else(|| self.text("SSL_CERT_FILE"));
        Ok(S3 {
            key_id,
            secret: secret.into(),
            token: self.aws("SESSION_TOKEN").map(Into::into),
            roots: roots.map(|file| self.cwd.join(file)),
            ..self.s3()
        })
    }

    /// The variable `AWS_<name>`.
    pub fn aws(&self, name: &str) -> Option<String> {
        self.text(&format!("AWS_{name}"))
    }

    fn text(&self, name: &str) -> Option<String> {
        let (_, value) = self.vars.iter().find(|(own, _)| *own == name)?;
        value.to_str().filter(|value| !value.is_empty()).map(String::from)
    }
}

/// Where `typed` leads from `base`, by no link that an agent could have made. `fix` is for a path
/// that leads nowhere.
pub(crate) fn canonical(typed: &Path, base: &Path, home: &Home, fix: &str) -> Result<PathBuf> {
    let path = base.join(typed).canonicalize().cannot("mount", typed.display());
    let path = path.map_err(|error| error.of_input().fix(fix))?;
    home.check_links(&base.join(typed).components().collect::<PathBuf>())?;
    Ok(path)
}

/// Where `beneath` is in a mount's source. A database's file is also in its folder.
pub(crate) fn place(mount: &Mount, beneath: &[u8]) -> PathBuf {
    let source = mount.source.to_bytes();
    host_path(&[source.strip_prefix(b"sqlite:").unwrap_or(&source), beneath].concat())
}

/// The host path with these bytes.
pub(crate) fn host_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Reads a URL as people copy it: with escapes, and perhaps a final slash.
fn site(text: &str) -> Result<Site> {
    if text.contains(['?', '#']) {
        return Err(Error::input("a mount's URL can have no query and no fragment")
            .fix("end it with its path, and give a key with --secret"));
    }
    let decoded: Vec<u8> =
        percent_encoding::percent_decode_str(text.trim_end_matches('/')).collect();
    Text::from_bytes(&decoded).as_str().parse().map_err(Error::input)
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}
