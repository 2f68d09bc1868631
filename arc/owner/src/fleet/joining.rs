//! Opens a store, and makes a home one of its nodes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use arc_aos::log::History;
use arc_aos::tether::Tether;
use arc_aos::{Error, ErrorKind, Result, Store, ambient, files};
use arc_exports::backup::S3;
use arc_exports::replica::Depot;
use arc_spec::{Did, Mounted, SecretKey, SourceKind, Text};
use serde::{Deserialize, Serialize};

use super::Fleet;
use crate::Home;
use crate::faults::{Explained, of_exports};
use crate::home::build;
use crate::source::host_path;

const CHARTER: &str = "fleet";
const HOST_FILES: [&str; 2] = ["key", "age.key"];
/// How long a request may take, and as long again for each MiB.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the first node wrote. Each node keeps a copy, so that it never serves another store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Charter {
    id: String,
    operator: Option<Did>,
}

impl Fleet {
    /// The fleet at `place`, whose host keys are in `keys`. A node must have made it.
    pub fn open(place: &str, s3: S3, keys: &Path) -> Result<Self> {
        let missing = || Error::input(format!("{} has no host key", keys.display()));
        let depot = depot(place, s3, &files::load_key(&keys.join("key"))?.ok_or_else(missing)?)?;
        let unmade = || {
            Error::new(ErrorKind::Busy, format!("{depot} has no fleet"))
                .fix("start `arc serve` on it first")
        };
        let operator = charter(&depot)?.ok_or_else(unmade)?.operator;
        Ok(Self::of(depot, operator))
    }

    /// Makes `home` a node of the fleet at `place`, for good. The first node makes the fleet.
    pub fn join(place: &str, s3: S3, home: &Home) -> Result<Self> {
        let depot = depot(place, s3, &home.host_key()?)?;
        let (joined, mut found) = (files::load::<Charter>(&charter_file(home))?, charter(&depot)?);
        if joined.is_some() && joined != found {
            let cause = format!("this home is a node of another store than {depot}");
            return Err(Error::input(cause).fix("name that store, or use a new ARC_HOME"));
        }
        if let Some(flaw) = depot.flaw().explained()? {
            let cause = format!("{depot} does not honour conditional writes: {flaw}");
            return Err(
                Error::input(cause).fix("use one that does, or two nodes could run one computer")
            );
        }
        if joined.is_none() {
            check_fit(home)?;
        }
        if found.is_none() {
            let new = Charter { id: ambient::new_id()?, operator: home.owner_did()? };
            depot.swap(CHARTER, &new, None).explained()?;
            found = charter(&depot)?;
        }
        let charter =
            found.ok_or_else(|| Error::failed(format!("{depot} loses what is written")))?;
        if joined.is_none() {
            if home.owner_did()? != charter.operator && !home.names()?.is_empty() {
                let cause =
                    format!("this home has computers, and {depot} was made for another owner");
                return Err(
                    Error::input(cause).fix("use a new ARC_HOME, and `arc move` them there")
                );
            }
            home.homes().iter().try_for_each(|home| home.card().map(drop))?;
            let save = |draft: &Path| files::save(&draft.join("fleet.json"), &charter);
            build(&Tether::folder(home.path()), save)?;
        }
        Ok(Self::of(depot, charter.operator))
    }

    fn of(depot: Depot, operator: Option<Did>) -> Self {
        Self { depot, operator, heard: Default::default(), cards: Default::default() }
    }
}

impl Home {
    /// The way to its server, if it is a node of a fleet.
    pub fn tether(&self) -> Option<Tether> {
        Tether::of(self.path())
    }

    /// The owner whose computers a server keeps in this home itself. All nodes agree on that.
    pub fn operator_did(&self) -> Result<Option<Did>> {
        match files::load::<Charter>(&charter_file(self))? {
            Some(charter) => Ok(charter.operator),
            None => self.owner_did(),
        }
    }

    /// Gives it the host keys in `folder`, unless it has those already.
    pub fn adopt_host_keys(&self, folder: &Path) -> Result<()> {
        let read = |folder: &Path| {
            let read = |name| crate::read_text(&folder.join(name)).map(String::into_bytes);
            HOST_FILES
                .into_iter()
                .map(read)
                .collect::<Result<Vec<_>>>()
                .map(zeroize::Zeroizing::new)
        };
        let fix = "name the folder `host` of the first node's home, after `arc host card` there";
        let given = read(folder).map_err(|error| error.of_input().fix(fix))?;
        let own = Store::host_key_file(self.path()).with_file_name("");
        self.prepare()?;
        let fill = |draft: &Path| {
            let mut files = HOST_FILES.iter().zip(&*given);
            files.try_for_each(|(name, bytes)| files::write(&draft.join(name), bytes))
        };
        if !own.exists() && build(own.components().as_path(), fill)? || read(&own) == Ok(given) {
            return Ok(());
        }
        Err(Error::input("this home has other host keys").fix("use a new ARC_HOME"))
    }
}

fn depot(place: &str, s3: S3, key: &SecretKey) -> Result<Depot> {
    let s3 = S3 { patience: Some(PATIENCE), ..s3 };
    Depot::open(place, s3, key.expose().as_bytes()).map_err(Error::input)
}

fn charter(depot: &Depot) -> Result<Option<Charter>> {
    match depot.read(CHARTER) {
        Err(arc_exports::Error::Damaged(_)) => Err(Error::new(
            ErrorKind::NoAuthority,
            format!("{depot} was made with other host keys"),
        )
        .fix("in a new ARC_HOME, name the first node's folder `host` with --host-keys")),
        read => Ok(read.map_err(of_exports)?.map(|(charter, _)| charter)),
    }
}

/// A keeper that started before this would act without asking the store, and files that are in the
/// home and not in a computer would be stranded.
fn check_fit(own: &Home) -> Result<()> {
    for home in own.homes() {
        for name in home.names()? {
            let store = Store::new(home.path(), &name);
            if store.try_lock()?.is_none() {
                let cause = format!("{name} is running, and a home joins a fleet only at rest");
                return Err(
                    Error::new(ErrorKind::Busy, cause).fix(format!("arc stop {name} --all"))
                );
            }
            let is_in_home = |mounted: &&Mounted| {
                let is_carried =
                    |bound: &Text| host_path(&bound.to_bytes()).starts_with(own.path());
                mounted.mount.kind() == SourceKind::Volume || mounted.bound.iter().any(is_carried)
            };
            let Ok(history) = History::open(&store) else { continue };
            if let Some(Mounted { mount, .. }) = history.state().mounts().iter().find(is_in_home) {
                let path = &mount.path;
                let cause = format!(
                    "the files at {path} of {name} would be on one node of the fleet alone"
                );
                return Err(Error::input(cause).fix(format!(
                    "copy them to its disk or a bucket, and `arc unmount {name} {path}`"
                )));
            }
        }
    }
    Ok(())
}

fn charter_file(home: &Home) -> PathBuf {
    Tether::folder(home.path()).join("fleet.json")
}
