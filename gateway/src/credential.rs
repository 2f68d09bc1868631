//! Swapping a placeholder for its secret.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use memchr::memmem;
use zeroize::Zeroizing;

use crate::scrub::Echoes;
use crate::{Refusal, Renewer};

/// A secret, and the placeholder that stands for it in the sandbox.
#[derive(Clone)]
pub struct Credential {
    placeholder: String,
    pub(crate) source: Source,
}

pub(crate) type Secret = Arc<Zeroizing<String>>;

#[derive(Clone)]
pub(crate) enum Source {
    Fixed(Secret),
    OAuth(Arc<Renewer>),
}

impl Credential {
    /// A secret that is sent as it is.
    pub fn fixed(placeholder: String, value: Zeroizing<String>) -> Self {
        Self { placeholder, source: Source::Fixed(Arc::new(value)) }
    }

    /// An access token that `renewer` keeps fresh.
    pub fn oauth(placeholder: String, renewer: Arc<Renewer>) -> Self {
        Self { placeholder, source: Source::OAuth(renewer) }
    }

    /// The same secret for another holder, who has a placeholder of their own.
    pub fn behind(&self, placeholder: String) -> Self {
        Self { placeholder, source: self.source.clone() }
    }

    pub(crate) fn placeholder(&self) -> &str {
        &self.placeholder
    }

    /// Puts `secret` in the headers that carry credentials, and returns how it could come back.
    pub(crate) fn swap(&self, secret: &str, headers: &mut HeaderMap) -> Result<Echoes, Refusal> {
        let mut echoes = Echoes::default();
        echoes.add(secret);
        for (_, value) in headers.iter_mut().filter(|(name, _)| is_credential(name.as_str())) {
            let swapped = self
                .replace(value.as_bytes(), secret)
                .or_else(|| self.replace_in_basic(value.as_bytes(), secret, &mut echoes));
            if let Some(swapped) = swapped {
                *value =
                    HeaderValue::from_maybe_shared(Bytes::from_owner(swapped)).map_err(|_| {
                        let message = "The secret has a line break or a control character, so it \
                                   cannot go in a header. The owner must set it again.";
                        Refusal::own(403, "secret_unusable", message)
                    })?;
                value.set_sensitive(true);
            }
        }
        Ok(echoes)
    }

    /// Stops at `SWAPS`, so that a long secret cannot be used to inflate a request.
    fn replace(&self, text: &[u8], secret: &str) -> Option<Zeroizing<Vec<u8>>> {
        let placeholder = Some(self.placeholder.as_bytes()).filter(|it| !it.is_empty())?;
        let mut pieces = Vec::new();
        let mut from = 0;
        for at in memmem::find_iter(text, placeholder).take(SWAPS) {
            pieces.extend([&text[from..at], secret.as_bytes()]);
            from = at + placeholder.len();
        }
        pieces.push(&text[from..]);
        (from > 0).then(|| Zeroizing::new(pieces.concat()))
    }

    fn replace_in_basic(
        &self,
        value: &[u8],
        secret: &str,
        echoes: &mut Echoes,
    ) -> Option<Zeroizing<Vec<u8>>> {
        let (scheme, encoded) = value.split_at_checked(6)?;
        if !scheme.eq_ignore_ascii_case(b"basic ") {
            return None;
        }
        let login = STANDARD.decode(encoded.trim_ascii()).ok()?;
        let encoded = Zeroizing::new(STANDARD.encode(self.replace(&login, secret)?));
        // The whole of it, since the characters at the secret's edges hold a few of its bits.
        echoes.add_exact(encoded.as_bytes().to_vec());
        Some(Zeroizing::new([scheme, encoded.as_bytes()].concat()))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credential").finish_non_exhaustive()
    }
}

/// Swaps in one value: enough for a user and a password.
const SWAPS: usize = 2;

/// Other headers get stored, or come back hashed or cut short, where no scrubber would know them.
fn is_credential(name: &str) -> bool {
    const STORED: [&str; 6] =
        ["-meta-", "cache", "encryption", "idempotency", "partition", "websocket"];
    let authenticates = name.contains("auth") && !name.contains("author");
    let suggestive = authenticates
        || name == "cookie"
        || ["key", "token"].iter().any(|end| name.ends_with(end))
        || ["authorization", "credential", "password", "secret"].iter().any(|it| name.contains(it));
    suggestive && !STORED.iter().any(|word| name.contains(word))
}
