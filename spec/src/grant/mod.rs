//! Grants: UCAN delegations whose policy names a mount, a path, actions, hidden patterns and budgets.

mod budget;
mod hide;
mod terms;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipld_core::ipld;

pub use self::budget::{Budget, Cost, Meter};
pub use self::hide::Hide;
pub use self::terms::{Allow, Permission, Terms};
use crate::ucan::{Delegation, Policy, Token};
use crate::{Did, GrantId, Invalid, PublicKey, SecretKey, WorldPath, ensure, stored_as_string};

const COMMAND: &str = "/arc/world";

/// A well-formed grant. It gives authority only once a [`State`](crate::State) has accepted it.
#[derive(Debug, Clone, PartialEq)]
pub struct Grant(Arc<Parsed>);

#[derive(Debug, PartialEq)]
struct Parsed {
    id: GrantId,
    /// The token as it travels. Decoded, it would be held twice, and freeing that is slow.
    bytes: Vec<u8>,
    delegation: Delegation,
    terms: Terms,
    /// Statements after the terms, with which another UCAN tool may narrow a grant further.
    conditions: Policy,
}

impl Grant {
    /// Signs `terms` from `issuer` to `holder`, about the world of `owner`.
    pub fn issue(
        terms: &Terms,
        owner: &Did,
        issuer: &Did,
        holder: &Did,
        key: &SecretKey,
        nonce: [u8; 12],
    ) -> Result<Self, Invalid> {
        let delegation = Delegation {
            iss: issuer.clone(),
            aud: holder.clone(),
            sub: Some(owner.clone()),
            cmd: COMMAND.into(),
            pol: terms.policy(),
            nonce: nonce.to_vec().into(),
            meta: terms.meta(),
            nbf: None,
            exp: terms.expires,
        };
        delegation.sign(key)?.try_into()
    }

    /// Its CID.
    pub fn id(&self) -> GrantId {
        self.0.id
    }

    /// What it allows.
    pub fn terms(&self) -> &Terms {
        &self.0.terms
    }

    /// Who gave it to whom, and for how long.
    pub fn delegation(&self) -> &Delegation {
        &self.0.delegation
    }

    /// Checks the signature, and that this starts a chain at `owner` or narrows `parent`.
    pub(crate) fn verify(
        &self,
        key: &PublicKey,
        owner: &Did,
        parent: Option<&Self>,
    ) -> Result<(), Invalid> {
        Token::decode(&self.0.bytes)?.verify(key)?;
        self.delegation().follows(parent.map(Self::delegation), owner)?;
        self.terms().hide.check()?;
        parent.map_or(Ok(()), |parent| self.terms().narrows(parent.terms()))
    }

    /// Whether this one link's policy, budgets aside, allows an action.
    pub(crate) fn covers(&self, path: &WorldPath, is_folder: bool, permission: Permission) -> bool {
        let Parsed { terms, conditions, .. } = &*self.0;
        let meets = |permission: Permission| {
            let (mount, action) = (terms.mount.as_str(), permission.name());
            conditions.allows(&ipld!({"mount": mount, "path": path.as_str(), "action": action}))
        };
        terms.allow.includes(permission)
            && path
                .relative_to(&terms.path)
                .is_some_and(|relative| !terms.hide.hides(relative, is_folder))
            // What could be changed but not read could be renamed to where it can be read.
            && (conditions.is_empty() || (meets(permission) && meets(Permission::Read)))
    }

    /// Whether this link is sure to show `folder`, and every file in it whose name has this `ending`.
    pub fn shows_all(&self, folder: &WorldPath, ending: &str) -> bool {
        let Terms { path, hide, .. } = self.terms();
        let is_whole =
            |relative| !hide.hides(relative, true) && !hide.may_hide_in(relative, ending);
        self.0.conditions.is_empty() && folder.relative_to(path).is_some_and(is_whole)
    }

    /// Whether this link treats every path beneath its own alike.
    pub fn is_uniform(&self) -> bool {
        self.terms().hide.is_empty() && self.0.conditions.is_empty()
    }

    /// Whether moving `folder` could change what this link allows beneath it.
    pub(crate) fn pins(&self, folder: &WorldPath) -> bool {
        !self.0.conditions.is_empty()
            || folder
                .relative_to(&self.terms().path)
                .is_some_and(|relative| self.terms().hide.pins(relative))
    }
}

impl TryFrom<Token> for Grant {
    type Error = Invalid;

    fn try_from(token: Token) -> Result<Self, Invalid> {
        let delegation = token.delegation()?;
        ensure!(delegation.cmd == COMMAND, "a grant's command must be {COMMAND}");
        let (terms, rest) = Terms::read(&delegation)?;
        let conditions = Policy::parse(rest)?;
        let (id, bytes) = (token.id(), token.as_bytes().into());
        Ok(Self(Arc::new(Parsed { id, bytes, delegation, terms, conditions })))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(&self.0.bytes))
    }
}

impl FromStr for Grant {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes =
            BASE64_STANDARD.decode(text).map_err(|_| Invalid::new("a grant is not in base64"))?;
        Token::decode(&bytes)?.try_into()
    }
}

stored_as_string!(Grant);
