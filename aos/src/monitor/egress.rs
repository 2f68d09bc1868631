//! The monitor's side of a request that is to leave: which mount it is on, and its account.

use arc_spec::{
    Action, Cost, Denial, Entry, GrantId, Meter, Mount, Net, Outcome, Question, Site, State,
    Subject, Url,
};

use super::{Door, Price, Stop};
use crate::{Result, bell};

/// The mount that comes closest to allowing a request.
pub(crate) struct Choice {
    /// The request's first entry, with its path on that mount if there is one.
    pub entry: Entry,
    pub mount: Option<Mount>,
    pub verdict: Result<GrantId, Denial>,
}

impl Door {
    /// The sites that are mounted, each with whether a grant on it is in force.
    pub(crate) fn sites(&self) -> Vec<(Site, bool)> {
        self.read(|state, subject| {
            let is_granted =
                |mount: &Mount| state.usable(subject).any(|held| held.terms().mount == mount.id);
            sites(state, subject).map(|(site, mount)| (site, is_granted(mount))).collect()
        })
    }

    /// Decides a request that an upstream could take for any of `urls`, the first of which is
    /// recorded. See [`candidates`] for the mounts that are asked.
    pub(crate) fn choose(
        &self,
        net: Net,
        urls: &[Url],
        price: Price,
        is_meant_for: impl Fn(&Mount) -> bool,
    ) -> Choice {
        let blank = Entry {
            outcome: Outcome::Pending,
            net: Some(Box::new(net)),
            ..self.blank(Action::NetRequest)
        };
        let mut books = self.monitor.books.lock();
        let subject = Subject { actor: &blank.actor, session: self.session(), time: books.now() };
        let mounts = candidates(books.state(), subject, urls, is_meant_for);
        let mut closest =
            Choice { entry: blank.clone(), mount: None, verdict: Err(Denial::NotMounted) };
        for (site, mount, has_limits) in mounts {
            // A spent budget is not made good by a mount that has none.
            if closest.verdict == Err(Denial::Budget) && !has_limits {
                continue;
            }
            let mut entry = blank.clone();
            entry.net.iter_mut().for_each(|net| net.secret.clone_from(&mount.options.secret));
            // The recorded reading is decided last, and an approval would cover the others too.
            let mut verdict = Err(Denial::NotGranted);
            for (index, url) in urls.iter().enumerate().rev() {
                entry.path = site.place(url, &mount.path);
                verdict = books
                    .decide(&entry, price.least, subject.time)
                    .map_err(|denial| denial.max(Denial::NotGranted));
                if index > 0 && verdict.is_err_and(|denial| denial != Denial::Unapproved) {
                    break;
                }
            }
            if verdict.is_ok() || verdict.err() > closest.verdict.err() {
                closest = Choice { entry, mount: Some(mount), verdict };
            }
            if matches!(verdict, Ok(_) | Err(Denial::Unapproved)) {
                break;
            }
        }
        closest
    }

    /// Whether the budgets have the least that a request which was chosen needs.
    pub(crate) fn can_pay(&self, entry: &Entry, price: Price) -> bool {
        let mut books = self.monitor.books.lock();
        let now = books.now();
        books.decide(entry, price.least, now) != Err(Denial::Budget)
    }

    /// Records a request that was chosen, and returns the `seq` of that entry.
    pub(crate) fn send(&self, entry: Entry, price: Price) -> Result<u64, Stop> {
        self.monitor.books.lock().admit(entry, price).map(|(seq, _)| seq)
    }

    /// Whether the request that `began` may go on, to carry `bytes` in all on `meter`.
    pub(crate) fn carry(&self, began: u64, meter: Meter, bytes: u64) -> Result<(), Stop> {
        self.monitor.books.lock().extend(began, meter, bytes)
    }

    /// Records how the request that `began` ended. `fill` adds what is known of it.
    pub(crate) fn land(
        &self,
        began: u64,
        cost: Cost,
        failure: Option<String>,
        fill: impl FnOnce(&mut Net),
    ) {
        let mut books = self.monitor.books.lock();
        let had_reserved = books.state().pending(began).is_some_and(reserves_for_model);
        let outcome = if failure.is_some() { Outcome::Failed } else { Outcome::Ok };
        let Some(mut entry) = books.close(began, outcome, cost) else { return };
        entry.net.as_deref_mut().map(fill);
        // If there is no room, the entry is owed, and that stops every later action.
        let _ = books.report(Entry { reason: failure, ..entry });
        if had_reserved {
            self.monitor.freed.send_replace(());
        }
    }

    /// Records a refusal.
    pub(crate) fn refuse(&self, entry: Entry, reason: impl std::fmt::Display) {
        self.monitor.books.lock().refuse(entry, reason);
    }

    /// Whether any grant in force on `mount` has a budget on any of `meters`.
    pub(crate) fn is_limited(&self, mount: &Mount, meters: &[Meter]) -> bool {
        self.read(|state, subject| {
            let mut grants =
                state.usable(subject).filter(|held| held.terms().path.is_within(&mount.path));
            grants.any(|held| {
                meters.iter().any(|meter| state.headroom(held.id(), *meter, subject.time).is_some())
            })
        })
    }

    /// Whether a request on `mount` holds part of a budget that it may not use up.
    pub(crate) fn is_reserved(&self, mount: &Mount) -> bool {
        let is_on_mount =
            |entry: &&Entry| entry.path.as_ref().is_some_and(|path| path.is_within(&mount.path));
        self.monitor.read(|state| state.unsettled().filter(is_on_mount).any(reserves_for_model))
    }

    /// The oldest live question that passes `test`.
    pub(crate) fn question(&self, test: impl Fn(&Question) -> bool) -> Option<Question> {
        self.read(|state, subject| {
            state.questions(subject.time).find(|question| test(question)).cloned()
        })
    }

    /// Puts a question to the owner, and returns its `seq`.
    pub(crate) fn put(&self, question: Entry) -> Result<u64> {
        let mut books = self.monitor.books.lock();
        let now = books.now();
        books.record(question, now).inspect(|_| bell::ring(&self.monitor.store))
    }
}

/// The mounts that a request is on, each with whether it has a budget or asks. If any is sensitive,
/// only those count; then, if the request `is_meant_for` any, only those. The narrowest come first,
/// and among equals those with limits.
fn candidates(
    state: &State,
    subject: Subject<'_>,
    urls: &[Url],
    is_meant_for: impl Fn(&Mount) -> bool,
) -> Vec<(Site, Mount, bool)> {
    let is_on = |(site, mount): &(Site, &Mount)| {
        let readings = if mount.options.sensitive { urls.len() } else { 1 };
        urls.iter().take(readings).any(|url| site.place(url, &mount.path).is_some())
    };
    let has_limits = |mount: &Mount| {
        let mut terms =
            state.usable(subject).map(|held| held.terms()).filter(|terms| terms.mount == mount.id);
        terms.any(|terms| terms.ask.write || !terms.budgets.is_empty())
    };
    let mut mounts: Vec<_> = sites(state, subject)
        .filter(is_on)
        .map(|(site, mount)| (site, mount.clone(), has_limits(mount)))
        .collect();
    for is_preferred in
        [&(|mount: &Mount| mount.options.sensitive) as &dyn Fn(&Mount) -> bool, &is_meant_for]
    {
        if mounts.len() > 1 && mounts.iter().any(|(_, mount, _)| is_preferred(mount)) {
            mounts.retain(|(_, mount, _)| is_preferred(mount));
        }
    }
    mounts.sort_by_key(|(site, _, has_limits)| {
        let narrowness = site.url().map(|url| (url.host.len(), url.path.as_str().len()));
        std::cmp::Reverse((matches!(site, Site::At(_)), narrowness, *has_limits))
    });
    mounts
}

fn sites<'a>(state: &'a State, subject: Subject<'a>) -> impl Iterator<Item = (Site, &'a Mount)> {
    let mounts = state
        .mounts()
        .iter()
        .filter(move |mounted| mounted.is_in(subject.session) && mounted.bound.is_some());
    mounts.filter_map(|mounted| Some((mounted.mount.site()?, &mounted.mount)))
}

fn reserves_for_model(entry: &Entry) -> bool {
    Meter::ALL.into_iter().any(|meter| meter.is_of_model() && entry.reserved[meter] > 0)
}
