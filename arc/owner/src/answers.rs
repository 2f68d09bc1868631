//! The owner's answers: to what an agent asks, to an effect that is unknown, and to a mark.

use arc_aos::{Error, Result};
use arc_spec::{GrantId, Hide, Order, Plea, Question, Site, WorldPath};

use crate::{Attachment, Signer, Source, Wish, words};

impl Signer {
    /// Says yes to `question`, as the owner saw it. A grant that it asks for is issued, on `terms`
    /// and with the actions that were asked.
    pub fn approve(&mut self, question: &Question, terms: Wish) -> Result<Option<GrantId>> {
        self.add(Order::Approve(question.hash), None)?;
        let Some(Plea { target, allow, purpose }) = question.entry.plea.as_deref() else {
            return Ok(None);
        };
        let allow = words::allow(allow)?.unwrap_or_default();
        let wish =
            Wish { allow, purpose: terms.purpose.clone().or(Some(purpose.clone())), ..terms };
        let Ok(path) = target.parse::<WorldPath>() else {
            return self.open(target.parse().map_err(Error::input)?, wish);
        };
        let hide = self.hidden_around(&path, &wish.hide)?;
        self.grant(&path, &Wish { hide, ..wish }).map(Some)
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

    /// Mounts a site that an agent asked for. It gets no secret, whatever another mount has.
    fn open(&mut self, site: Site, mut wish: Wish) -> Result<Option<GrantId>> {
        let source = Source::Site(site);
        wish.allow.write |= Attachment::usual_actions(&source).write;
        let is_free = |path: &WorldPath| {
            !path.is_reserved()
                && self.state().mounts().iter().all(|mounted| !mounted.mount.path.overlaps(path))
        };
        let path = source
            .names()
            .find(is_free)
            .ok_or_else(|| Error::input(format!("there is no free path for {source}")))?;
        self.mount(&path, &Attachment { source, options: Default::default(), wish: Some(wish) })
    }

    /// `own`, and what the grants at or above `path` hide by name: an agent that asks to write
    /// must not thereby get to see more.
    fn hidden_around(&self, path: &WorldPath, own: &Hide) -> Result<Hide> {
        let mut patterns = own.patterns().to_vec();
        for terms in self.active().map(|held| held.terms()) {
            let Some(beneath) = path.relative_to(&terms.path) else { continue };
            let moved = |pattern: &String| match pattern.trim_end_matches('/').contains('/')
                && !pattern.starts_with("**/")
                && !beneath.is_empty()
            {
                true => pattern
                    .trim_start_matches('/')
                    .strip_prefix(beneath)
                    .filter(|rest| rest.len() > 1 && rest.starts_with('/'))
                    .map(String::from),
                false => Some(pattern.clone()),
            };
            let new: Vec<String> = terms
                .hide
                .patterns()
                .iter()
                .filter_map(moved)
                .filter(|pattern| !patterns.contains(pattern))
                .collect();
            patterns.extend(new);
        }
        Wish::hide(patterns)
    }
}
