//! Finding, making, moving and removing a shelf's names.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::sheet::{Home, MAX_HELD, Sheet};
use super::{Shelf, Stage};
use crate::provider::{
    Access, Edit, Found, Identity, Moment, New, Object, Rename, Space, Stat, Visitor,
};
use crate::records::About;
use crate::{Path, Provider};

/// A name, and what had it when it was found.
struct Name {
    shelf: Shelf,
    path: Path,
    stat: Stat,
}

impl Provider for Shelf {
    fn find(&self, path: &Path) -> io::Result<Found> {
        Ok(self.found(path, self.look(path)?))
    }

    fn make(&self, path: &Path, new: New<'_>) -> io::Result<Found> {
        let New::Folder(_) = new else { return Err(only_plain()) };
        self.change(path, |records, path| records.make_folder(path))?;
        Ok(self.found(path, About::Folder))
    }

    fn link(&self, _: &Path, _: Identity, _: &Path) -> io::Result<()> {
        Err(only_plain())
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        match how {
            Rename::Exchange => return Err(ErrorKind::InvalidInput.into()),
            Rename::Keep if self.look(to).is_ok() => return Err(ErrorKind::AlreadyExists.into()),
            Rename::Keep | Rename::Replace => {}
        }
        if from == to {
            return Ok(());
        }
        if self.look(from)? == About::Folder {
            let to = to.clone();
            self.change(from, move |records, from| records.rename(from, &to, true))?;
        } else {
            // To `mv`, an invalid argument means a folder that is moved into itself.
            self.move_file(from, to).map_err(|error| match error.kind() {
                ErrorKind::InvalidInput => io::Error::other(error),
                _ => error,
            })?;
        }
        self.detach(to);
        let mut sheets = self.0.sheets.lock();
        let moved: Vec<_> = sheets.extract_if(.., |path, _| path.is_within(from)).collect();
        sheets.extend(moved.into_iter().filter_map(|(at, it)| Some((at.rebase(from, to)?, it))));
        Ok(())
    }

    fn remove(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        if is_folder && !self.unstored_in(path).is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let sheet = self.sheet(path)?;
        let _turn = self.turn(&sheet)?;
        if sheet.state.lock().unstored().is_none() {
            self.change(path, move |records, path| records.delete(path, is_folder))?;
        }
        self.detach(path);
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        // A source does not say. Some programs write nothing where no room is shown.
        let bytes = MAX_HELD as u64;
        Ok(Space { bytes, free_bytes: bytes, ..Space::default() })
    }

    fn as_shelf(&self) -> Option<&Shelf> {
        Some(self)
    }
}

impl Shelf {
    fn found(&self, path: &Path, about: About) -> Found {
        let stat = self.describe(path, about);
        Found { object: Arc::new(Name { shelf: self.clone(), path: path.clone(), stat }), stat }
    }

    fn move_file(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (sheet, home) = (self.sheet(from)?, self.home_of_new(to)?);
        let _turn = self.turn(&sheet)?;
        let unstored = sheet.state.lock().unstored().map(|draft| (draft.home, draft.stage));
        match (unstored, home) {
            (Some(_), Home::Memory) => set_home(&sheet, Home::Memory),
            // The record would be gone while its copy is only in memory.
            (None, Home::Memory) => return Err(ErrorKind::CrossesDevices.into()),
            (Some((_, Stage::Offered)), _) => self.store(to, &sheet)?,
            // A write came in between, and is recorded under neither name yet.
            (Some(_), _) => return Err(ErrorKind::ResourceBusy.into()),
            (None, _) => {
                let to = to.clone();
                self.change(from, move |records, from| records.rename(from, &to, false))?;
            }
        }
        Ok(())
    }

    fn detach(&self, path: &Path) {
        if let Some(sheet) = self.0.sheets.lock().remove(path) {
            sheet.state.lock().is_removed = true;
        }
    }
}

impl Object for Name {
    fn stat(&self) -> io::Result<Stat> {
        Ok(self.stat)
    }

    fn hold(&self, _: Access) -> io::Result<()> {
        Ok(())
    }

    fn read(&self, _: u64, _: usize) -> io::Result<Vec<u8>> {
        Err(ErrorKind::Unsupported.into())
    }

    fn edit(&self, _: Edit<'_>) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn set_mode(&self, _: u32) -> io::Result<()> {
        Ok(())
    }

    fn set_times(&self, _: Option<Moment>, _: Option<Moment>) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn target(&self) -> io::Result<Vec<u8>> {
        Err(ErrorKind::InvalidInput.into())
    }

    fn list(&self, after: u64, visit: &mut Visitor<'_>) -> io::Result<()> {
        self.shelf.list(&self.path, after, visit)
    }
}

fn set_home(sheet: &Sheet, home: Home) {
    sheet.state.lock().draft.iter_mut().for_each(|draft| draft.home = home);
}

fn only_plain() -> io::Error {
    io::Error::new(ErrorKind::Unsupported, "only plain files and folders can be made here")
}
