//! Moves DIDs to a domain, and lays out the files that a web server there must serve.

use std::fs;
use std::path::{Path, PathBuf};

use arc_aos::client::Launcher;
use arc_aos::log::History;
use arc_aos::{Context, Error, Result};
use arc_spec::webvh;
use serde::Serialize;

use super::rotation::computer_log;
use crate::{Computer, Home};

const MAX_PLACE: usize = 200;

/// One DID log, ready to be served.
#[derive(Debug, Serialize)]
pub struct Published {
    /// The `did:webvh` that resolves once it is.
    pub did: String,
    /// Where it must be served.
    pub url: String,
    /// Where it was written.
    pub file: PathBuf,
}

/// `HOST[:PORT]`, and the parts of a path.
#[derive(Clone)]
struct Place(String, Vec<String>);

impl Home {
    /// Moves the owner's DID, and those of `computers`, to `domain`, and writes their logs beneath
    /// `folder`, which stands for the site's root. The recovery key is needed only for a move.
    pub fn publish(
        &self,
        (domain, folder): (&str, &Path),
        recovery_key: Option<&Path>,
        computers: &[Computer],
        launcher: Launcher,
    ) -> Result<(Vec<Published>, Vec<Error>)> {
        let (place, mut notices) = (Place::parse(domain)?, Vec::new());
        let keys = self.owner_keys()?;
        if keys.check()?.version().map_err(Error::failed)?.place != place.in_did() {
            let key = keys.everyday()?.public();
            notices = self.amend(&self.recovery_key(recovery_key)?, |_, next| {
                (next.place, next.signing_key) = (place.in_did(), key);
            })?;
        }
        let mut published = vec![place.write(folder, &self.owner_keys()?.log)?];
        for computer in computers {
            let mut own = place.clone();
            own.1.extend(["computers", computer.name()].map(String::from));
            if let Some(error) = computer.mirror(launcher, |next| next.place = own.in_did())?.pop()
            {
                return Err(error);
            }
            published.push(own.write(folder, &computer_log(&History::open(computer.store())?)?)?);
        }
        Ok((published, notices))
    }
}

impl Place {
    fn parse(text: &str) -> Result<Self> {
        let bare = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
        let mut parts = bare.split('/').map(String::from);
        let place = Self(parts.next().unwrap_or_default().to_ascii_lowercase(), parts.collect());
        let (host, port) = place.0.split_once(':').unwrap_or((&place.0, "443"));
        let is_word = |word: &str, more: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let has_name = host.rsplit_once('.').is_some_and(|(_, last)| last.parse::<u32>().is_err());
        let is_valid = has_name
            && bare.len() <= MAX_PLACE
            && host.split('.').all(|label| is_word(label, "-"))
            && port.parse::<u16>().is_ok_and(|number| number > 0 && number.to_string() == port)
            && place.1.iter().all(|part| is_word(part, "-_."));
        is_valid.then_some(place).ok_or_else(|| {
            Error::input(format!("{text:.200} is not a domain"))
                .fix("write it like example.com or example.com/people/me, in ASCII")
        })
    }

    fn in_did(&self) -> String {
        [&[self.0.replace(':', "%3A")], &self.1[..]].concat().join(":")
    }

    fn write(&self, root: &Path, log: &str) -> Result<Published> {
        let path = if self.1.is_empty() { ".well-known".into() } else { self.1.join("/") };
        let (folder, did) = (root.join(&path), webvh::resolve(log, None).map_err(Error::failed)?);
        let file = folder.join("did.jsonl");
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&file, format!("{}\n", log.trim_end())))
            .cannot("write", file.display())?;
        let url = format!("https://{}/{path}/did.jsonl", self.0);
        Ok(Published { did: did.web_did().into(), url, file })
    }
}
