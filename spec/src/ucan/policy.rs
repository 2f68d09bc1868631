//! The UCAN policy language. Selectors are limited to `.` and dotted field names.

use std::cmp::Ordering;

use ipld_core::ipld::Ipld;

use crate::{Invalid, ensure};

const MAX_DEPTH: usize = 16;

/// Statements that must all hold.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policy(Vec<Statement>);

#[derive(Debug, Clone, PartialEq)]
enum Statement {
    Equal(Selector, Ipld),
    /// The selected number stands in one of these relations to the given one.
    Compare(Selector, &'static [Ordering], Ipld),
    /// The literal parts of a pattern, with a wildcard between each two.
    Like(Selector, Vec<String>),
    Not(Box<Statement>),
    And(Vec<Statement>),
    Or(Vec<Statement>),
    All(Selector, Box<Statement>),
    Any(Selector, Box<Statement>),
}

#[derive(Debug, Clone, PartialEq)]
struct Selector(Vec<String>);

impl Policy {
    /// Reads a `pol` list. What it does not know, it refuses.
    pub fn parse(statements: &[Ipld]) -> Result<Self, Invalid> {
        Statement::parse_all(statements, 0).map(Self)
    }

    /// Whether `args` satisfy every statement.
    pub fn allows(&self, args: &Ipld) -> bool {
        self.0.iter().all(|statement| statement.holds(args))
    }

    /// Whether there is no statement.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A `like` pattern that matches only `literal`.
pub(crate) fn escape_pattern(literal: &str) -> String {
    literal.replace('*', "\\*")
}

impl Statement {
    fn parse_all(statements: &[Ipld], depth: usize) -> Result<Vec<Self>, Invalid> {
        statements.iter().map(|statement| Self::parse(statement, depth)).collect()
    }

    fn parse(statement: &Ipld, depth: usize) -> Result<Self, Invalid> {
        use Ordering::{Equal, Greater, Less};
        ensure!(depth < MAX_DEPTH, "a policy is nested more than {MAX_DEPTH} deep");
        let unknown = || Invalid::new("a policy has a statement that arc does not know");
        let Ipld::List(parts) = statement else { return Err(unknown()) };
        let [Ipld::String(operator), operands @ ..] = &parts[..] else { return Err(unknown()) };
        let inner = |statement| Self::parse(statement, depth + 1).map(Box::new);
        Ok(match (operator.as_str(), operands) {
            ("not", [statement]) => Self::Not(inner(statement)?),
            ("and", [Ipld::List(statements)]) => Self::And(Self::parse_all(statements, depth + 1)?),
            ("or", [Ipld::List(statements)]) => Self::Or(Self::parse_all(statements, depth + 1)?),
            (operator, [Ipld::String(selector), operand]) => {
                let selector = Selector::parse(selector)?;
                match (operator, operand) {
                    ("==", _) => Self::Equal(selector, operand.clone()),
                    ("!=", _) => Self::Not(Box::new(Self::Equal(selector, operand.clone()))),
                    ("<", _) => Self::Compare(selector, &[Less], operand.clone()),
                    ("<=", _) => Self::Compare(selector, &[Less, Equal], operand.clone()),
                    (">", _) => Self::Compare(selector, &[Greater], operand.clone()),
                    (">=", _) => Self::Compare(selector, &[Greater, Equal], operand.clone()),
                    ("like", Ipld::String(pattern)) => Self::Like(selector, split_pattern(pattern)),
                    ("all", _) => Self::All(selector, inner(operand)?),
                    ("any", _) => Self::Any(selector, inner(operand)?),
                    _ => return Err(unknown()),
                }
            }
            _ => return Err(unknown()),
        })
    }

    fn holds(&self, args: &Ipld) -> bool {
        match self {
            Self::Equal(selector, value) => selector.select(args).is_some_and(|found| {
                found == value || compare(found, value) == Some(Ordering::Equal)
            }),
            Self::Compare(selector, relations, value) => selector
                .select(args)
                .and_then(|found| compare(found, value))
                .is_some_and(|found| relations.contains(&found)),
            Self::Like(selector, parts) => {
                matches!(selector.select(args), Some(Ipld::String(text)) if is_like(text, parts))
            }
            Self::Not(statement) => !statement.holds(args),
            Self::And(statements) => statements.iter().all(|statement| statement.holds(args)),
            Self::Or(statements) => {
                statements.is_empty() || statements.iter().any(|statement| statement.holds(args))
            }
            Self::All(selector, statement) => {
                selector.members(args).is_some_and(|all| all.iter().all(|one| statement.holds(one)))
            }
            Self::Any(selector, statement) => {
                selector.members(args).is_some_and(|all| all.iter().any(|one| statement.holds(one)))
            }
        }
    }
}

impl Selector {
    fn parse(text: &str) -> Result<Self, Invalid> {
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
        };
        match text.strip_prefix('.') {
            Some("") => Ok(Self(Vec::new())),
            Some(names) if names.split('.').all(is_name) => {
                Ok(Self(names.split('.').map(String::from).collect()))
            }
            _ => Err(Invalid::new(format!(
                "a policy has the selector {text:?}, and arc knows only dotted names"
            ))),
        }
    }

    fn select<'a>(&self, args: &'a Ipld) -> Option<&'a Ipld> {
        self.0.iter().try_fold(args, |value, name| match value {
            Ipld::Map(fields) => Some(fields.get(name).unwrap_or(&Ipld::Null)),
            _ => None,
        })
    }

    fn members<'a>(&self, args: &'a Ipld) -> Option<Vec<&'a Ipld>> {
        match self.select(args)? {
            Ipld::List(items) => Some(items.iter().collect()),
            Ipld::Map(fields) => Some(fields.values().collect()),
            _ => None,
        }
    }
}

fn compare(left: &Ipld, right: &Ipld) -> Option<Ordering> {
    let float = |value: &Ipld| match *value {
        Ipld::Integer(number) => Some(number as f64),
        Ipld::Float(number) => Some(number),
        _ => None,
    };
    match (left, right) {
        (Ipld::Integer(left), Ipld::Integer(right)) => Some(left.cmp(right)),
        _ => float(left)?.partial_cmp(&float(right)?),
    }
}

fn split_pattern(pattern: &str) -> Vec<String> {
    let mut parts: Vec<String> = Vec::new();
    let mut escaped = false;
    for piece in pattern.split('*') {
        match parts.last_mut() {
            Some(last) if escaped => {
                last.pop();
                last.push('*');
                last.push_str(piece);
            }
            _ => parts.push(piece.to_owned()),
        }
        escaped = piece.ends_with('\\');
    }
    parts
}

fn is_like(text: &str, parts: &[String]) -> bool {
    let [first, middle @ .., last] = parts else {
        return parts.first().is_some_and(|only| only == text);
    };
    let between =
        text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
    between.is_some_and(|between| {
        middle
            .iter()
            .try_fold(between, |rest, part| Some(rest.split_once(part.as_str())?.1))
            .is_some()
    })
}
