//! The owner's answers: to what an agent asks, to an effect that is unknown, and to a mark.

use arc_aos::{Error, Result, ambient};
use arc_spec::{
    Allow, Budget, Did, GrantId, Held, Hide, Mount, Options, Order, Plea, Question, Site, Standing,
    State, Terms, WorldPath,
};

use crate::{Attachment, Signer, Source, Wish, words};

/// The grant that would answer an agent's plea.
#[derive(Debug, Clone, PartialEq)]
pub struct Offer {
    /// Where it is.
    pub path: WorldPath,
    /// What is, or would be, mounted there.
    pub source: Source,
    /// That mount's options, if it exists.
    pub options: Option<Options>,
    /// Its terms.
    pub wish: Wish,
}

impl Offer {
    /// What `plea` asks for, on the owner's `terms`. It keeps the limits of the grants that it
    /// overlaps: asking for one more action must not shed a hidden pattern, a budget or an end.
    pub fn new(plea: &Plea, terms: Wish, state: &State) -> Result<Self> {
        let purpose = terms.purpose.clone().or(Some(plea.purpose.clone()));
        let mut wish = Wish {
            allow: words::allow(&plea.allow)?.unwrap_or_default(),
            purpose,
            ..terms.clone()
        };
        let (path, mount) = match plea.target.parse::<WorldPath>() {
            Ok(path) => {
                let mount = state
                    .mounts()
                    .iter()
                    .map(|mounted| &mounted.mount)
                    .find(|mount| path.is_within(&mount.path));
                (
                    path.clone(),
                    mount.ok_or_else(|| {
                        Error::input(format!("there is no mount at {path}"))
                            .fix("mount something there first, or deny this")
                    })?,
                )
            }
            Err(_) => {
                let site: Site = plea.target.parse().map_err(Error::input)?;
                let Some(found) = place(&site, state) else {
                    return Self::of_new_site(site, wish, state);
                };
                found
            }
        };
        let now = state.clock(ambient::now());
        let overlaps = |held: &&Held| {
            held.terms().path.overlaps(&path) && state.standing(held, now) == Standing::Active
        };
        for around in state.grants().into_iter().filter(overlaps).map(Held::terms) {
            let Wish { ask, budgets, expires, .. } = Wish::of(around, now);
            let patterns = hidden(around, &path)?
                .into_iter()
                .filter(|pattern| !wish.hide.patterns().contains(pattern));
            wish.hide = Wish::hide(wish.hide.patterns().iter().cloned().chain(patterns).collect())?;
            wish.ask =
                Allow { write: wish.ask.write || ask.write, exec: wish.ask.exec || ask.exec };
            let is_new = |budget: &Budget| {
                !wish.budgets.contains(budget)
                    && terms.budgets.iter().all(|own| own.meter != budget.meter)
            };
            wish.budgets.extend(budgets.into_iter().filter(is_new).collect::<Vec<_>>());
            wish.expires = terms.expires.or(wish.expires.into_iter().chain(expires).min());
        }
        Ok(Self { path, source: Source::of(mount), options: Some(mount.options.clone()), wish })
    }

    fn of_new_site(site: Site, mut wish: Wish, state: &State) -> Result<Self> {
        let source = Source::Site(site);
        wish.allow.write |= Attachment::usual_actions(&source, &Default::default()).write;
        let is_free = |path: &WorldPath| {
            !path.is_reserved()
                && state.mounts().iter().all(|mounted| !mounted.mount.path.overlaps(path))
        };
        let path = source
            .names()
            .find(is_free)
            .ok_or_else(|| Error::input(format!("there is no free path for {source}")))?;
        Ok(Self { path, source, options: None, wish })
    }
}

impl Signer {
    /// Says yes to `question`, as the owner saw it, and makes the `offer` that answers it.
    pub fn approve(
        &mut self,
        question: &Question,
        offer: Option<Offer>,
    ) -> Result<Option<GrantId>> {
        self.add(Order::Approve(question.hash), None)?;
        match offer {
            None => Ok(None),
            Some(Offer { path, wish, options: Some(_), .. }) => self.grant(&path, &wish).map(Some),
            Some(Offer { path, source, wish, options: None }) => self.mount(
                &path,
                &Attachment { source, options: Options::default(), wish: Some(wish) },
            ),
        }
    }

    /// Says no to `question`, or takes back a yes that has not been used.
    pub fn deny(&mut self, question: &Question) -> Result<()> {
        self.add(Order::Deny(question.hash), None)
    }

    /// Says whether the request that `began` took effect.
    pub fn settle(&mut self, began: u64, happened: bool) -> Result<()> {
        let list = format!("list them with `arc effects {}`", self.name());
        self.add(Order::Settle { began, happened }, None).map_err(|error| error.fix(list))
    }

    /// Pairs the browser with this key, or unpairs it. What is so already takes no order.
    pub fn pair(&mut self, browser: &Did, paired: bool) -> Result<()> {
        if self.state().is_paired(browser) == paired {
            return Ok(());
        }
        let order = if paired { Order::Pair } else { Order::Unpair };
        self.add(order(browser.clone()), None)
    }

    /// Lifts the computer's mark.
    pub fn unmark(&mut self) -> Result<()> {
        let mark = self.state().mark().map(|mark| mark.seq);
        self.add(
            Order::Unmark(
                mark.ok_or_else(|| Error::input(format!("{} is not marked", self.name())))?,
            ),
            None,
        )
    }
}

/// Where `site` is on the narrowest mount that has it already, other than the web.
fn place<'a>(site: &Site, state: &'a State) -> Option<(WorldPath, &'a Mount)> {
    let Site::At(url) = site else { return None };
    let mounts = state.mounts().iter().map(|mounted| &mounted.mount);
    let places = mounts.filter_map(|mount| {
        Some((mount.site().filter(|own| *own != Site::Web)?.place(url, &mount.path)?, mount))
    });
    places.max_by_key(|(_, mount)| mount.source.as_str().len())
}

/// Patterns that hide, from `path`, at least what the grant `around` hides there.
fn hidden(around: &Terms, path: &WorldPath) -> Result<Vec<String>> {
    let (beneath, above) = (path.relative_to(&around.path), around.path.relative_to(path));
    if beneath.is_some_and(|beneath| {
        around.hide.hides(beneath, true) || around.hide.hides(beneath, false)
    }) {
        return Err(Error::input(format!("{path} is something that you hid"))
            .fix("deny this, or if you mean it, use `arc grant`"));
    }
    if around.path == *path {
        return Ok(around.hide.patterns().into());
    }
    let depth = beneath.map_or(0, |beneath| beneath.split('/').count());
    let moved = |pattern: &String| {
        let parts: Vec<&str> = pattern.trim_matches('/').split('/').collect();
        let is_anchored = pattern.trim_end_matches('/').contains('/');
        if !is_anchored
            || above.is_some()
            || parts.iter().take(depth).any(|part| part.contains("**") || part.contains(['{', '[']))
        {
            // Its last name, anywhere, hides no less.
            return Some(
                parts
                    .iter()
                    .rfind(|part| **part != "**")
                    .map_or("*".into(), |last| (*last).to_owned()),
            );
        }
        let (start, rest) = parts.split_at_checked(depth).filter(|(_, rest)| !rest.is_empty())?;
        let passes = Hide::new(vec![format!("/{}", start.join("/"))])
            .map_or(true, |start| beneath.is_some_and(|beneath| start.hides(beneath, true)));
        passes.then(|| format!("/{}", rest.join("/")))
    };
    // Leaving an exception out hides more, never less.
    Ok(around
        .hide
        .patterns()
        .iter()
        .filter(|pattern| !pattern.starts_with('!'))
        .filter_map(moved)
        .collect())
}
