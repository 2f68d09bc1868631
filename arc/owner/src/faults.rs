//! Gives each way in which a store or a bundle can fail its kind, and its next step.

use arc_aos::{Error, ErrorKind};
use arc_exports::Error as Fault;

/// Turns such a failure into an [`Error`].
pub(crate) trait Explained<T> {
    fn explained(self) -> Result<T, Error>;
}

impl<T> Explained<T> for Result<T, Fault> {
    fn explained(self) -> Result<T, Error> {
        self.map_err(of_exports)
    }
}

pub(crate) fn of_exports(fault: Fault) -> Error {
    let (kind, fix) = match fault {
        Fault::Io { path, error } => return Error::io("read or write", path.display(), error),
        Fault::CutShort => (ErrorKind::Unverified, "copy it again, or export it again"),
        Fault::Damaged(_) | Fault::Outside(_) | Fault::PastDeclaredSize => {
            (ErrorKind::Unverified, "get a fresh copy from where it came")
        }
        Fault::NotABundle => (ErrorKind::Input, "name a file that `arc export` wrote"),
        Fault::NotForTheseKeys => (
            ErrorKind::NoAuthority,
            "import it where its owner's key is, or after `arc id recover`, or have it exported with --to this host's card",
        ),
        Fault::WrongPassphrase => (ErrorKind::NoAuthority, "check ARC_PASSPHRASE"),
        Fault::Newer { .. } | Fault::UnknownPart(_) => (ErrorKind::Input, "upgrade arc"),
        Fault::Changed(_) => (ErrorKind::Busy, "stop the computer, and try again"),
        Fault::Target { .. } => {
            return Error::failed(fault)
                .fix("check the store, its keys and its space, and try again");
        }
        Fault::Limit(_) | Fault::NoSnapshot(_) | Fault::Invalid(_) => return Error::failed(fault),
    };
    Error::new(kind, fault).fix(fix)
}
