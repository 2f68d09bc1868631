//! A whole move to a server: check, seal, lease, upload, verify.
//!
//! It keeps no state of its own. The sealed log and its lease stay where they were, so a move that
//! is cut off is finished by making it again.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use arc_aos::client::Launcher;
use arc_aos::log::{Custody, History};
use arc_aos::{Context, Error, ErrorKind, Result};
use arc_spec::{State, WorldPath};

use super::{Export, Import, Packing};
use crate::remote::Link;
use crate::remote::wire::Berth;
use crate::{Computer, Home, Source, words};

/// How to move a computer.
pub struct Migration {
    /// Its name on the server.
    pub name: String,
    /// Whether what its grants show of the mounted folders, files and volumes goes along.
    pub with_mounts: bool,
    /// The server's end of each of some mounts.
    pub binds: Vec<(WorldPath, Source)>,
}

/// A computer that a server now holds.
pub struct Migrated {
    /// It, as the server has it.
    pub computer: Computer,
    /// What went, unless the server had it already.
    pub packing: Option<Packing>,
    /// What its owner should know.
    pub notices: Vec<Error>,
}

/// Notes that what came before it was read to its end.
struct End<'a>(&'a mut bool);

impl Read for End<'_> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        *self.0 = true;
        Ok(0)
    }
}

impl Computer {
    /// Moves it to the server that `to` is [on](Home::on). Nothing is sealed before that server has
    /// been found fit.
    pub fn migrate(
        &self,
        to: &Home,
        how: Migration,
        launcher: Launcher,
        progress: impl FnMut(u64, u64),
    ) -> Result<Migrated> {
        let link = to.link().ok_or_else(|| Error::input("a move needs a server"))?;
        let (history, berth) = (self.history(launcher)?, to.berth()?);
        let state = history.state();
        self.home().mandate(state)?;
        to.check_berth(&berth)?;
        if state.lease().is_some_and(|lease| lease.host == berth.card.host) {
            return Err(Error::input(format!("{} is on {link} already", self.name())));
        }
        if let Some(computer) = to.find(&how.name)?
            && has_arrived(link, &computer, state)?
        {
            let mut notices = computer.settle_there(link, &how.binds)?;
            notices.extend(how.with_mounts.then(|| {
                Error::failed("it had arrived already, so no files were sent this time")
                    .fix("if it lacks them, bring it home, and move it again with --with-mounts")
            }));
            return Ok(Migrated { computer, packing: None, notices });
        }
        if berth.fleet && how.with_mounts {
            return Err(super::carried::not_on_a_fleet());
        }
        let export = Export {
            moving: true,
            to: Some(berth.card.clone()),
            with_mounts: how.with_mounts,
            with_image: self.settings().image_digest.is_some_and(|it| !berth.images.contains(&it)),
            ..Export::default()
        };
        let packing = self.packing(&export, launcher)?;
        check_fit(link, &berth, &self.home().berth()?.architecture, &packing)?;
        let import = Import { name: Some(how.name), binds: how.binds, ..Import::default() };
        let (reader, writer) = io::pipe().cannot("make", "a pipe")?;
        let mut has_ended = false;
        let reader = reader.chain(End(&mut has_ended));
        let (packed, imported) = std::thread::scope(|scope| {
            let upload = std::thread::Builder::new()
                .spawn_scoped(scope, || to.import_there(link, reader, &import))
                .cannot("start", "a thread")?;
            let out = File::from(OwnedFd::from(writer));
            let packed = self.export(&export, out, launcher, progress);
            Ok::<_, Error>((
                packed,
                upload.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            ))
        })?;
        // Each end fails when the other does. If the upload read to the end, the packing was first.
        let imported = match (packed, imported) {
            (Err(packing), Err(_)) if has_ended => return Err(packing),
            (_, imported) => imported?,
        };
        if !has_arrived(link, &imported.computer, History::open(self.store())?.state())? {
            let cause = format!("{link} took the bundle, and does not hold the computer");
            return Err(Error::new(ErrorKind::Unverified, cause));
        }
        Ok(Migrated {
            computer: imported.computer,
            packing: Some(packing),
            notices: imported.notices,
        })
    }

    /// What is left to do once a server has it: the revocations that waited, then `binds`.
    /// A binding that fails is only a notice, since the computer has arrived.
    pub(super) fn settle_there(
        &self,
        link: &Link,
        binds: &[(WorldPath, Source)],
    ) -> Result<Vec<Error>> {
        let history = History::open(self.store())?;
        let state = history.state();
        let (known, mut notices) = (self.home().known(&state.identity().did)?, Vec::new());
        if known.unrevoked(state).is_some() {
            (notices, _) = self.order_there(link, |signer| known.revoke_again(signer))?;
        }
        notices.extend(binds.iter().filter_map(|(path, to)| self.bind_there(link, path, to).err()));
        Ok(notices)
    }
}

/// Whether the server holds the computer that `left` has replayed, under a later lease. It may
/// instead have what stayed behind when that computer last left it.
fn has_arrived(link: &Link, there: &Computer, left: &State) -> Result<bool> {
    let (history, name) = (History::open(there.store())?, there.name());
    let (state, epoch) = (history.state(), |of: &State| of.lease().map(|lease| lease.epoch));
    if state.identity().did != left.identity().did {
        return Err(Error::input(format!("{link} has another computer named {name}"))
            .fix("pick another name with --name"));
    }
    match history.custody()? {
        Custody::Held => Ok(epoch(state) > epoch(left)),
        _ if epoch(state) <= epoch(left) => Ok(false),
        _ => Err(Error::new(ErrorKind::NoAuthority, format!("{name} has moved on from {link}"))),
    }
}

fn check_fit(link: &Link, berth: &Berth, architecture: &str, packing: &Packing) -> Result<()> {
    if berth.architecture != architecture {
        let theirs = &berth.architecture;
        let cause = format!("its disk was made on {architecture}, and {link} is {theirs:.16}");
        return Err(Error::input(cause).fix("pick a server of that kind"));
    }
    if packing.bytes > berth.room {
        let (needed, room) = (words::show_size(packing.bytes), words::show_size(berth.room));
        let cause = format!("it takes {needed}, and {link} has room for {room}");
        return Err(Error::new(ErrorKind::Busy, cause).fix("make room there"));
    }
    Ok(())
}
