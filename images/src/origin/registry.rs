//! Pulls from a registry, as the OCI distribution specification says.

use std::io::{self, Read};
use std::time::Duration;

use serde::Deserialize;

use super::Origin;
use crate::reference::DOCKER_HUB;
use crate::{Digest, Error, Remote, Result, oci};

const ACCEPTED: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const MAX_REDIRECTS: usize = 5;
/// The wait before each repeat of a request that a server was too busy for.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3)];
/// How often a blob that breaks off is taken up again.
const MAX_RESUMPTIONS: usize = 5;

/// The caller's way to a registry, and to wherever that sends it.
pub trait Web {
    /// Sends a GET, and follows no redirect. The error is why there is no answer.
    fn get(&mut self, url: &str, headers: &[(&'static str, &str)]) -> Result<Answer, String>;

    /// The user's `NAME:PASSWORD` for a registry, in base64, if they have logged in to it.
    fn login(&mut self, registry: &str) -> Result<Option<String>, String>;
}

/// An HTTP reply.
pub struct Answer {
    /// Its status.
    pub status: u16,
    /// Its `Location`.
    pub location: Option<String>,
    /// Its `WWW-Authenticate`.
    pub challenge: Option<String>,
    /// Its body.
    pub body: Box<dyn Read>,
}

pub(super) struct Registry<'a> {
    web: &'a mut dyn Web,
    remote: Remote,
    /// The scheme and the host.
    origin: String,
    authorization: Option<String>,
}

/// A blob on its way. Its digest will show whether the pieces fit.
struct Download<'a, 'b> {
    registry: &'a mut Registry<'b>,
    digest: Digest,
    body: Box<dyn Read>,
    received: u64,
    /// How much had come at each break.
    breaks: Vec<u64>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Registry<'a> {
    pub(super) fn new(remote: &Remote, pinned: Option<Digest>, web: &'a mut dyn Web) -> Self {
        let host =
            if remote.registry == DOCKER_HUB { "registry-1.docker.io" } else { &remote.registry };
        // As in Docker, only a registry on this machine may do without TLS.
        let is_plain = is_loopback(host) && web.get(&format!("https://{host}/v2/"), &[]).is_err();
        let origin = format!("{}://{host}", if is_plain { "http" } else { "https" });
        // The tag may have moved since.
        let remote = Remote { digest: remote.digest.or(pinned), ..remote.clone() };
        Self { web, remote, origin, authorization: None }
    }

    /// Gives all but the first `skipped` bytes.
    fn fetch(&mut self, kind: &str, name: &str, skipped: u64) -> Result<Box<dyn Read>> {
        let url = format!("{}/v2/{}/{kind}/{name}", self.origin, self.remote.repository);
        let range = (skipped > 0).then(|| format!("bytes={skipped}-"));
        let mut answer = self.follow(&url, range.as_deref())?;
        // A token can also expire in the middle of a pull.
        if let Some(challenge) = answer.challenge.take().filter(|_| answer.status == 401) {
            self.authorization = Some(self.authorize(&challenge)?);
            answer = self.follow(&url, range.as_deref())?;
        }
        let registry = &self.remote.registry;
        match answer.status {
            206 if range.is_some() => Ok(answer.body),
            // A server need not heed a range.
            200 => match io::copy(&mut answer.body.by_ref().take(skipped), &mut io::sink()) {
                Ok(_) => Ok(answer.body),
                Err(error) => Err(Error::Unreachable(error.to_string())),
            },
            401 | 403 => Err(self.denied()),
            404 => Err(Error::Absent(format!("{registry} does not have it"))),
            status => Err(self.failed(status)),
        }
    }

    /// The credentials go to the registry alone, and not to the store that it redirects to.
    fn follow(&mut self, url: &str, range: Option<&str>) -> Result<Answer> {
        let (mut url, own) = (url.to_owned(), format!("{}/", self.origin));
        for _ in 0..=MAX_REDIRECTS {
            let authorization = self.authorization.clone().filter(|_| url.starts_with(&own));
            let headers = [("accept", ACCEPTED)]
                .into_iter()
                .chain(range.map(|it| ("range", it)))
                .chain(authorization.as_deref().map(|it| ("authorization", it)));
            let mut answer = self.get(&url, &Vec::from_iter(headers))?;
            answer.challenge.take_if(|_| !url.starts_with(&own));
            url = match answer.location.take().filter(|_| (301..=308).contains(&answer.status)) {
                None => return Ok(answer),
                Some(path) if path.starts_with('/') => {
                    url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/") + &path
                }
                Some(next) => self.checked(next)?,
            };
        }
        Err(Error::Unreachable(format!("{} redirects too often", self.remote.registry)))
    }

    fn get(&mut self, url: &str, headers: &[(&'static str, &str)]) -> Result<Answer> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let answer = self.web.get(url, headers).map_err(Error::Unreachable)?;
            match pauses.next().filter(|_| is_busy(answer.status)) {
                Some(pause) => std::thread::sleep(pause),
                None => return Ok(answer),
            }
        }
    }

    fn authorize(&mut self, challenge: &str) -> Result<String> {
        let login = self.web.login(&self.remote.registry).map_err(Error::Denied)?;
        let basic = login.map(|login| format!("Basic {login}"));
        let (scheme, fields) = challenge.split_once(' ').unwrap_or((challenge, ""));
        if !scheme.eq_ignore_ascii_case("bearer") {
            return basic.ok_or_else(|| self.denied());
        }
        let realm = self.checked(field(fields, "realm").ok_or_else(|| self.denied())?.into())?;
        let scope = format!("repository:{}:pull", self.remote.repository);
        let service =
            field(fields, "service").map(|service| format!("&service={}", encode(service)));
        let joint = if realm.contains('?') { '&' } else { '?' };
        let url = format!("{realm}{joint}scope={}{}", encode(&scope), service.unwrap_or_default());
        let headers = Vec::from_iter(basic.as_deref().map(|basic| ("authorization", basic)));
        let answer = self.get(&url, &headers)?;
        if is_busy(answer.status) {
            return Err(self.failed(answer.status));
        }
        let issued = oci::parse::<Token>(&oci::read(answer.body, "the token")?, "the token").ok();
        let token = issued.and_then(|issued| issued.token.or(issued.access_token));
        token.map(|token| format!("Bearer {token}")).ok_or_else(|| self.denied())
    }

    /// A URL that the registry names must not be weaker than its own.
    fn checked(&self, url: String) -> Result<String> {
        let is_local = |rest: &str| {
            self.origin.starts_with("http:") && is_loopback(rest.split('/').next().unwrap_or(rest))
        };
        if url.starts_with("https://") || url.strip_prefix("http://").is_some_and(is_local) {
            return Ok(url);
        }
        Err(Error::Corrupt(format!("the registry points to {url:.100}, which is not https")))
    }

    fn failed(&self, status: u16) -> Error {
        let meaning = if status == 429 { ", too many pulls: wait, or log in" } else { "" };
        Error::Unreachable(format!("{} answered {status}{meaning}", self.remote.registry))
    }

    fn denied(&self) -> Error {
        Error::Denied(format!("{} wants a login, or has no such image", self.remote.registry))
    }
}

impl Origin for Registry<'_> {
    fn top(&mut self) -> Result<Vec<u8>> {
        let Remote { tag, digest, .. } = self.remote.clone();
        let name = digest.map(|digest| digest.to_string()).or(tag).unwrap_or_default();
        let bytes = oci::read(self.fetch("manifests", &name, 0)?, "the manifest")?;
        match digest.filter(|digest| *digest != Digest::of(&bytes)) {
            Some(digest) => Err(Error::Corrupt(format!("the registry's manifest is not {digest}"))),
            None => Ok(bytes),
        }
    }

    fn blob(&mut self, digest: &Digest) -> Result<Box<dyn Read + '_>> {
        let (digest, body) = (*digest, self.fetch("blobs", &digest.to_string(), 0)?);
        Ok(Box::new(Download { registry: self, digest, body, received: 0, breaks: Vec::new() }))
    }

    fn manifest(&mut self, digest: &Digest) -> Result<Box<dyn Read + '_>> {
        self.fetch("manifests", &digest.to_string(), 0).map(|body| body as _)
    }
}

impl Read for Download<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let error = match self.body.read(buffer) {
                Ok(count) => {
                    self.received += count as u64;
                    return Ok(count);
                }
                Err(error) => error,
            };
            if self.breaks.len() == MAX_RESUMPTIONS || self.breaks.last() == Some(&self.received) {
                return Err(error);
            }
            self.breaks.push(self.received);
            let rest = self.registry.fetch("blobs", &self.digest.to_string(), self.received);
            self.body = rest.map_err(|_| error)?;
        }
    }
}

fn is_busy(status: u16) -> bool {
    matches!(status, 429 | 500 | 502..=504)
}

/// The quoted value of one field of a challenge.
fn field<'a>(fields: &'a str, name: &str) -> Option<&'a str> {
    let mut pieces = fields.split('"');
    std::iter::from_fn(|| pieces.next().zip(pieces.next()))
        .find(|(key, _)| key.trim_matches([',', '=', ' ']).eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

fn is_loopback(host: &str) -> bool {
    let bare = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let bare = bare.map_or(host, |(bare, _)| bare).trim_matches(['[', ']']);
    bare == "localhost" || bare.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reference;

    /// A registry with tokens, which keeps its blobs at `store`. It notes each request's credentials.
    struct Scripted {
        store: &'static str,
        seen: Vec<String>,
    }

    impl Web for Scripted {
        fn get(&mut self, url: &str, headers: &[(&'static str, &str)]) -> Result<Answer, String> {
            let sent =
                headers.iter().find(|(name, _)| *name == "authorization").map_or("", |it| it.1);
            self.seen.push(format!("{url:.24} {sent}"));
            let (status, body) = match (url.split('/').nth(2), sent) {
                (Some("auth.test"), _) => {
                    assert!(
                        url.ends_with("?scope=repository%3Aa%2Fb%3Apull&service=a%2C%20b"),
                        "{url}"
                    );
                    (200, r#"{"access_token":"T"}"#)
                }
                (Some("registry.test"), "Bearer T") => (307, ""),
                (Some("registry.test"), _) => (401, ""),
                _ => (200, "blob"),
            };
            let challenge = Some(r#"Bearer service="a, b",realm="https://auth.test/token""#.into());
            Ok(Answer {
                status,
                location: Some(self.store.into()),
                challenge,
                body: Box::new(std::io::Cursor::new(body)),
            })
        }

        fn login(&mut self, _: &str) -> Result<Option<String>, String> {
            Ok(Some("L".into()))
        }
    }

    /// Gives these statuses and bodies in turn, and notes each range. A body breaks off at `!`.
    struct Flaky(Vec<(u16, &'static str)>, Vec<String>);

    struct Broken;

    impl Web for Flaky {
        fn get(&mut self, _: &str, headers: &[(&'static str, &str)]) -> Result<Answer, String> {
            self.1.extend(headers.iter().filter(|it| it.0 == "range").map(|it| it.1.into()));
            let (status, text) = self.0.remove(0);
            let body: Box<dyn Read> = match text.strip_suffix('!') {
                Some(start) => Box::new(start.as_bytes().chain(Broken)),
                None => Box::new(text.as_bytes()),
            };
            let challenge = Some(r#"Bearer realm="https://auth.test/token""#.into());
            Ok(Answer { status, location: None, challenge, body })
        }

        fn login(&mut self, _: &str) -> Result<Option<String>, String> {
            Ok(None)
        }
    }

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::ConnectionReset.into())
        }
    }

    fn remote() -> Remote {
        let Ok(Reference::Remote(remote)) =
            Reference::parse("registry.test/a/b", |_| unreachable!())
        else {
            panic!("it is no remote");
        };
        remote
    }

    fn pull(store: &'static str) -> (Result<Vec<u8>>, Vec<String>) {
        let mut web = Scripted { store, seen: Vec::new() };
        (Registry::new(&remote(), None, &mut web).top(), web.seen)
    }

    #[test]
    fn a_busy_server_is_asked_again_and_a_blob_is_taken_up_while_it_gets_further() {
        let download = |answers: &[_]| {
            let mut web = Flaky(answers.into(), Vec::new());
            let mut registry = Registry::new(&remote(), None, &mut web);
            let text = io::read_to_string(registry.blob(&Digest::of(b"")).unwrap());
            (text.ok(), web.1.join(" "))
        };
        let greeting = [(429, ""), (401, ""), (503, ""), (200, r#"{"token":"T"}"#)];
        let pieces = [(200, "ab!"), (206, "cd!"), (200, "abcdef")];
        let whole = (Some("abcdef".into()), "bytes=2- bytes=4-".into());
        assert_eq!(download(&[&greeting[..], &pieces].concat()), whole);
        assert_eq!(download(&[(200, "ab!"), (206, "!")]), (None, "bytes=2-".into()));
    }

    #[test]
    fn a_login_buys_a_token_and_neither_follows_a_redirect() {
        let (pulled, seen) = pull("https://store.test/x");
        assert_eq!(pulled.unwrap(), b"blob");
        let (bare, bearing) = ("https://registry.test/v2 ", "https://registry.test/v2 Bearer T");
        assert_eq!(
            seen,
            [bare, "https://auth.test/token? Basic L", bearing, "https://store.test/x "]
        );
    }

    #[test]
    fn a_redirect_may_neither_drop_tls_nor_go_round() {
        for (store, said) in [("http://localhost/x", "not https"), ("/again", "too often")] {
            assert!(pull(store).0.unwrap_err().to_string().contains(said));
        }
    }
}
