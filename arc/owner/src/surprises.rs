//! Grants that would not do what their owner seems to think.

use std::path::{Path, PathBuf};

use arc_aos::{Error, Result, budget_kind};
use arc_spec::{Budget, GrantId, Meter, Mount, Terms};

use crate::source::place;

/// A grant, and the place on the host that it opens.
pub(crate) struct Placed<'a> {
    pub terms: &'a Terms,
    pub place: PathBuf,
    /// Whether what is written waits for the owner's review.
    is_staged: bool,
}

impl<'a> Placed<'a> {
    pub(crate) fn new(terms: &'a Terms, mount: &Mount) -> Self {
        let beneath = terms.path.to_bytes().split_off(mount.path.to_bytes().len());
        Self { terms, place: place(mount, &beneath), is_staged: mount.options.review }
    }

    /// Refuses a pattern that would hide nothing, and leave the owner believing otherwise.
    pub(crate) fn check_patterns(&self) -> Result<()> {
        let (place, patterns) = (self.place.display(), self.terms.hide.patterns());
        if !patterns.is_empty() && self.place.is_absolute() && ignores_case(&self.place) {
            return Err(Error::input(format!(
                "the file system of {place} ignores case, so a pattern could hide nothing there"
            ))
            .fix(
                "grant only the parts that may be seen, or move the folder to another file system",
            ));
        }
        let tops = [format!("{place}/"), format!("/world{}/", self.terms.path)];
        for pattern in patterns {
            if let Some(rest) = tops.iter().find_map(|top| pattern.strip_prefix(top)) {
                return Err(Error::input(format!(
                    "the pattern {pattern} would hide nothing, since patterns start from {place}"
                ))
                .fix(format!("write it as /{rest}")));
            }
            if pattern.replace("\\,", "").contains(',') && !pattern.contains(['{', '[']) {
                return Err(Error::input(format!(
                    "the pattern {pattern} is one name with a comma in it"
                ))
                .fix("give each pattern by itself, or write the comma as \\,"));
            }
        }
        Ok(())
    }

    /// Grants add up, so the wider of two on the same files undoes the other's narrowing.
    pub(crate) fn against(&self, old: &Self, id: GrantId) -> Option<Error> {
        let is_apart = !self.place.starts_with(&old.place) && !old.place.starts_with(&self.place);
        if is_apart || self.terms.server != old.terms.server {
            return None;
        }
        let (new_name, old_name) = (
            format!("the new grant on {}", self.terms.path),
            format!("grant {id} on {}", old.terms.path),
        );
        let undone = |narrow: &Self, wide: &Self| {
            let is_inside = narrow.place != wide.place || narrow.terms.mount != wide.terms.mount;
            let is_writable = is_inside
                && narrow.place.starts_with(&wide.place)
                && wide.terms.allow.write
                && !wide.is_staged
                && !narrow.terms.allow.write;
            // A pattern with a slash in it means something else from another folder.
            let holds = |pattern: &&String| {
                wide.terms.hide.patterns().contains(pattern)
                    && (narrow.place == wide.place || !pattern.trim_end_matches('/').contains('/'))
            };
            let shown: Vec<&str> = narrow
                .terms
                .hide
                .patterns()
                .iter()
                .filter(|pattern| !holds(pattern))
                .map(String::as_str)
                .collect();
            match shown.as_slice() {
                [] if is_writable => Some("lets the same things be written".into()),
                // Among sites, the gateway asks the narrower mount first and keeps to its answer.
                [] if !narrow.place.is_absolute() && narrow.terms.mount != wide.terms.mount => None,
                [] if narrow.terms.ask.write && wide.terms.allow.write && !wide.terms.ask.write => {
                    Some("does not ask".into())
                }
                [] => {
                    let is_lacking = |budget: &&Budget| {
                        wide.terms.budgets.iter().all(|other| other.meter != budget.meter)
                    };
                    let can_spend = |budget: &&Budget| {
                        wide.terms.allow.write || matches!(budget.meter, Meter::Read | Meter::Calls)
                    };
                    narrow
                        .terms
                        .budgets
                        .iter()
                        .filter(can_spend)
                        .find(is_lacking)
                        .map(|budget| format!("has no {} budget", budget_kind(budget.meter)))
                }
                shown => Some(format!("does not hide {}", shown.join(" "))),
            }
        };
        let (wide, narrow, how) = match undone(self, old) {
            Some(how) => (old_name, new_name, how),
            None => (new_name, old_name, undone(old, self)?),
        };
        Some(
            Error::failed(format!("grants add up: {wide} {how}, whatever {narrow} says"))
                .fix("revoke the wider one, and give it again with narrower terms"),
        )
    }
}

/// Whether the file system under `folder` finds a name in the wrong case, going by its first
/// entries. There, `.ENV` would open a hidden `.env`.
fn ignores_case(folder: &Path) -> bool {
    const TRIED: usize = 16;
    let listed =
        || folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    listed().take(TRIED).any(|name| {
        let (upper, lower) = (name.to_ascii_uppercase(), name.to_ascii_lowercase());
        let other = if upper == name { lower } else { upper };
        other != name
            && folder.join(&other).symlink_metadata().is_ok()
            && listed().all(|name| name != other)
    })
}
