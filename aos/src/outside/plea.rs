//! `arc request`, with which an agent asks its owner for a grant.
//!
//! The answer depends on the words alone, so it tells nothing of what exists.

use arc_spec::{Action, Entry, Plea, Site, WorldPath};

use super::command::Failure;
use crate::monitor::Door;

const MAX_TEXT: usize = 1024;

pub(super) fn ask(door: &Door, words: &[String]) -> Result<String, Failure> {
    let plea = Some(Box::new(parse(words).map_err(Failure::Usage)?));
    let earlier = door.question(|asked| {
        asked.entry.plea == plea && asked.entry.session.as_deref() == Some(door.session())
    });
    match earlier.map_or_else(
        || door.put(Entry { plea, ..door.blank(Action::GrantRequest) }),
        |asked| Ok(asked.entry.seq),
    ) {
        Ok(seq) if words.iter().any(|word| word == "--json") => {
            Ok(format!("{{\"id\":\"{seq}\"}}\n"))
        }
        Ok(_) => {
            Ok("Your owner has been asked. If they agree, the grant shows in /world/README.md.\n"
                .into())
        }
        Err(_) => Err(Failure::Unrecorded(
            "the request cannot be recorded now, or too many wait for your owner",
        )),
    }
}

fn parse(words: &[String]) -> Result<Plea, String> {
    let mut words = words.iter().map(String::as_str);
    let (mut target, mut allow, mut purpose) = (None, "read", None);
    while let Some(word) = words.next() {
        let (flag, attached) =
            word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
        let mut value =
            || attached.or_else(|| words.next()).ok_or_else(|| format!("{flag} needs a value"));
        match flag {
            "--allow" => allow = value()?,
            "--purpose" => purpose = Some(value()?),
            "--json" => {}
            _ if target.is_none() && !word.starts_with('-') => target = Some(word),
            _ => return Err(format!("{word:.80} is not expected here")),
        }
    }
    let (target, purpose) = target.zip(purpose).ok_or("say what you need, and give a --purpose")?;
    if target.len().max(purpose.len()) > MAX_TEXT {
        return Err(format!("a path or a purpose may have {MAX_TEXT} bytes"));
    }
    let actions = ["read", "write", "exec"];
    if !allow.split(',').all(|action| actions.contains(&action)) {
        return Err("--allow takes read, write or exec".into());
    }
    let allow = actions
        .into_iter()
        .filter(|action| *action == "read" || allow.contains(action))
        .map(String::from)
        .collect();
    Ok(Plea { target: spell(target.trim_end_matches('/'))?, allow, purpose: purpose.into() })
}

/// An agent knows its paths with `/world` in front.
fn spell(target: &str) -> Result<String, String> {
    let path = target.strip_prefix("/world").filter(|rest| rest.starts_with('/')).unwrap_or(target);
    let spelled = match path.starts_with('/') {
        true => WorldPath::from_bytes(path.as_bytes()).map(|path| path.to_string()),
        false => target.parse::<Site>().map(|site| site.to_string()),
    };
    spelled.map_err(|reason| reason.to_string())
}
