//! A grant's terms, and the UCAN policy that spells them.

use std::collections::BTreeMap;

use ipld_core::ipld;
use ipld_core::ipld::Ipld;

use super::{Budget, Hide};
use crate::ucan::{Delegation, escape_pattern};
use crate::{GrantId, Invalid, WorldPath, ensure};

const MAX_BUDGETS: usize = 16;
const MAX_PURPOSE: usize = 1024;

/// What a grant allows.
#[derive(Debug, Clone, PartialEq)]
pub struct Terms {
    /// The ID of the mount. A grant does not carry over to another mount at the same path.
    pub mount: String,
    /// The mount's path, or one beneath it.
    pub path: WorldPath,
    /// What may be done there.
    pub allow: Allow,
    /// What does not exist there.
    pub hide: Hide,
    /// The actions that each need the owner's approval. Reading never does.
    pub ask: Allow,
    /// Ceilings, which all hold at once.
    pub budgets: Vec<Budget>,
    /// The mount whose tool server alone may use it. The computer then only passes it on.
    pub server: Option<WorldPath>,
    /// The Unix second from which it no longer holds.
    pub expires: Option<i64>,
    /// A signed label, which proves no intent.
    pub purpose: Option<String>,
    /// The grant that it was derived from, unless it is the owner's.
    pub parent: Option<GrantId>,
}

/// The actions of a grant. Reading is always among them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Allow {
    /// Changing.
    pub write: bool,
    /// Calling a tool.
    pub exec: bool,
}

/// One action that a grant can allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    /// See names and bytes.
    Read,
    /// Change them.
    Write,
    /// Call a tool.
    Exec,
}

impl Permission {
    /// Its name in flags and policies.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Exec => "exec",
        }
    }
}

impl Allow {
    /// Whether `permission` is among these.
    pub(crate) fn includes(self, permission: Permission) -> bool {
        match permission {
            Permission::Read => true,
            Permission::Write => self.write,
            Permission::Exec => self.exec,
        }
    }

    /// The names of these actions.
    pub fn names(self) -> Vec<&'static str> {
        let all = [Permission::Read, Permission::Write, Permission::Exec];
        all.into_iter()
            .filter(|permission| self.includes(*permission))
            .map(Permission::name)
            .collect()
    }
}

impl Terms {
    /// Checks that these ask for no more than `parent` has. Hidden patterns and missing budgets
    /// need no check, since every action must also pass the parent.
    pub(crate) fn narrows(&self, parent: &Self) -> Result<(), Invalid> {
        ensure!(
            self.mount == parent.mount && self.path.is_within(&parent.path),
            "{} is outside the parent grant's {}",
            self.path,
            parent.path
        );
        ensure!(
            self.allow.write <= parent.allow.write && self.allow.exec <= parent.allow.exec,
            "the parent grant allows only {}",
            parent.allow.names().join(", ")
        );
        ensure!(
            self.expires.unwrap_or(i64::MAX) <= parent.expires.unwrap_or(i64::MAX),
            "a grant cannot outlast its parent"
        );
        ensure!(
            parent.server.is_none() || self.server == parent.server,
            "the parent grant is for another server"
        );
        for budget in &self.budgets {
            let binds = |above: &&Budget| {
                above.meter == budget.meter
                    && (above.period.is_none() || above.period == budget.period)
            };
            ensure!(
                parent.budgets.iter().filter(binds).all(|above| budget.limit <= above.limit),
                "the {} budget is larger than the parent grant's",
                budget.meter
            );
        }
        Ok(())
    }

    pub(super) fn policy(&self) -> Vec<Ipld> {
        let beneath = format!("{}/*", escape_pattern(self.path.as_str()));
        let actions: Vec<Ipld> =
            self.allow.names().into_iter().map(|name| ipld!(["==", ".action", name])).collect();
        let mut policy = vec![
            ipld!(["==", ".mount", self.mount.as_str()]),
            ipld!(["or", [["==", ".path", self.path.as_str()], ["like", ".path", beneath]]]),
            ipld!(["or", actions]),
        ];
        if !self.hide.is_empty() {
            policy.push(ipld!(["all", ".hidden_by", ["!=", ".", self.hide.patterns().join("\n")]]));
        }
        let asked = [Permission::Write, Permission::Exec]
            .into_iter()
            .filter(|action| self.ask.includes(*action));
        policy.extend(asked.map(needs_approval));
        policy.extend(
            self.budgets.iter().map(|budget| ipld!(["<=", budget.selector(), budget.limit])),
        );
        policy.extend(self.server.iter().map(|server| ipld!(["==", ".server", server.as_str()])));
        policy
    }

    pub(super) fn meta(&self) -> BTreeMap<String, Ipld> {
        let fields = [
            ("purpose", self.purpose.clone()),
            ("parent", self.parent.map(|parent| parent.to_string())),
        ];
        fields
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), Ipld::String(value?))))
            .collect()
    }

    /// Reads the terms at the start of a delegation's policy, and returns the statements after them.
    pub(super) fn read(delegation: &Delegation) -> Result<(Self, &[Ipld]), Invalid> {
        let malformed = || Invalid::new("a grant's policy does not start with arc's terms");
        let [mount, path, actions, rest @ ..] = &delegation.pol[..] else {
            return Err(malformed());
        };
        let allows = |permission: Permission| {
            (0..3).any(|index| text_at(actions, &[1, index, 2]) == Some(permission.name()))
        };
        let patterns = rest
            .first()
            .filter(|first| text_at(first, &[1]) == Some(".hidden_by"))
            .and_then(|first| text_at(first, &[2, 2]));
        let server = rest
            .iter()
            .find(|statement| text_at(statement, &[1]) == Some(".server"))
            .and_then(|statement| text_at(statement, &[2]));
        let asks = |permission| rest.contains(&needs_approval(permission));
        let meta = |name: &str| delegation.meta.get(name).and_then(|value| text_at(value, &[]));
        let terms = Self {
            mount: text_at(mount, &[2]).ok_or_else(malformed)?.into(),
            path: text_at(path, &[1, 0, 2]).ok_or_else(malformed)?.parse()?,
            allow: Allow { write: allows(Permission::Write), exec: allows(Permission::Exec) },
            hide: Hide::unchecked(patterns.map_or_else(Vec::new, |patterns| {
                patterns.split('\n').map(String::from).collect()
            })),
            ask: Allow { write: asks(Permission::Write), exec: asks(Permission::Exec) },
            budgets: rest.iter().filter_map(read_budget).collect(),
            server: server.map(str::parse).transpose()?,
            expires: delegation.exp,
            purpose: meta("purpose").map(String::from),
            parent: meta("parent").map(str::parse).transpose()?,
        };
        // The reading above is loose. Spelling the result again shows that it missed nothing.
        let rest = delegation.pol.strip_prefix(&terms.policy()[..]).ok_or_else(malformed)?;
        ensure!(terms.budgets.len() <= MAX_BUDGETS, "a grant has more than {MAX_BUDGETS} budgets");
        ensure!(
            terms
                .budgets
                .iter()
                .all(|budget| budget.limit <= Budget::MAX_LIMIT && budget.period != Some(0)),
            "a budget is larger than {}, or has an empty period",
            Budget::MAX_LIMIT
        );
        ensure!(
            terms.purpose.as_ref().is_none_or(|purpose| purpose.len() <= MAX_PURPOSE),
            "a purpose is longer than {MAX_PURPOSE} bytes"
        );
        Ok((terms, rest))
    }
}

fn needs_approval(permission: Permission) -> Ipld {
    ipld!(["or", [["!=", ".action", permission.name()], ["==", ".approved", true]]])
}

fn read_budget(statement: &Ipld) -> Option<Budget> {
    let Ipld::List(parts) = statement else { return None };
    let [_, Ipld::String(selector), Ipld::Integer(limit)] = &parts[..] else { return None };
    Budget::from_selector(selector, u64::try_from(*limit).ok()?)
}

/// The string at these indexes into nested lists.
fn text_at<'a>(value: &'a Ipld, indexes: &[usize]) -> Option<&'a str> {
    match (value, indexes) {
        (Ipld::String(text), []) => Some(text),
        (Ipld::List(items), [index, rest @ ..]) => text_at(items.get(*index)?, rest),
        _ => None,
    }
}
