//! The user's git name and email, for the commits that a sandbox makes.
//!
//! Running git takes a tenth of a cold start, so plain settings are read here. Anything with an
//! include, a quote or an escape is left to git, which executes nothing to read its settings.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use arc_aos::Error;
use arc_aos::backend::{Author, IMAGE_PATH};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::output;

pub(crate) fn author() -> Author {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let Author { name, email } = read_plain().or_else(ask_git).unwrap_or_default();
    Author {
        name: variable("GIT_AUTHOR_NAME").or(name),
        email: variable("GIT_AUTHOR_EMAIL").or(email),
    }
}

/// A repository's own settings need no reading: git in the sandbox finds them itself.
fn read_plain() -> Option<Author> {
    if std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_CONFIG")) {
        return None;
    }
    let home = PathBuf::from(std::env::var_os("HOME")?);
    let xdg = std::env::var_os("XDG_CONFIG_HOME")
        .filter(|path| !path.is_empty())
        .map_or(home.join(".config"), PathBuf::from);
    let mut author = Author::default();
    for path in [Path::new("/etc/gitconfig"), &xdg.join("git/config"), &home.join(".gitconfig")] {
        if path.exists() {
            add_plain(&std::fs::read_to_string(path).ok()?, &mut author)?;
        }
    }
    Some(author)
}

/// Takes the user's settings from one file, unless it has anything that only git should read.
fn add_plain(text: &str, author: &mut Author) -> Option<()> {
    let mut is_user = false;
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        let lower = line.to_ascii_lowercase();
        let is_header = line.starts_with('[');
        if line.ends_with('\\')
            || line.starts_with('\u{feff}')
            || (is_header && (lower.starts_with("[include") || !line.ends_with(']')))
        {
            return None;
        }
        is_user = if is_header { lower == "[user]" } else { is_user };
        let Some((key, value)) = line.split_once('=').filter(|_| is_user) else { continue };
        let value = Some(value.trim()).filter(|value| !value.contains(['"', '\\', '#', ';']))?;
        match key.trim().to_ascii_lowercase().as_str() {
            "name" => author.name = Some(value.into()),
            "email" => author.email = Some(value.into()),
            _ => {}
        }
    }
    Some(())
}

fn ask_git() -> Option<Author> {
    // A `git` found through a relative folder could be one that an agent left here.
    let path = std::env::var_os("PATH").unwrap_or_else(|| IMAGE_PATH.into());
    let git = std::env::split_paths(&path)
        .map(|folder| folder.join("git"))
        .find(|git| git.is_absolute() && git.is_file())?;
    let mut command = Command::new(git);
    command.args(["config", "-z", "--get-regexp", r"^user\.(name|email)$"]);
    let mut git =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    // It prints as it exits. An agent can make it wait for ever, with a pipe for a `.git/config`.
    let patience = Timespec { tv_sec: 2, tv_nsec: 0 };
    if poll(&mut [PollFd::new(git.stdout.as_ref()?, PollFlags::IN)], Some(&patience)) == Ok(0) {
        output::warn(
            &Error::failed("`git config` does not answer, so commits will not carry your name")
                .fix("look at .git/config"),
        );
        let _ = git.kill();
    }
    let settings = String::from_utf8_lossy(&git.wait_with_output().ok()?.stdout).into_owned();
    let value =
        |key| settings.rsplit('\0').find_map(|setting| setting.strip_prefix(key)).map(String::from);
    Some(Author { name: value("user.name\n"), email: value("user.email\n") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_settings_are_read_and_all_others_left_to_git() {
        let read = |text| {
            let mut author = Author::default();
            add_plain(text, &mut author).map(|()| (author.name, author.email))
        };
        let plain = "[User]\n\tName = A B \r\n# email = no\n[remote \"x\"]\nname = \"other\"\n[user]\nemail=a@b\n";
        assert_eq!(read(plain), Some((Some("A B".into()), Some("a@b".into()))));
        for text in [
            "[includeIf \"gitdir:~/w/\"]",
            "[user]\nname = \"A\"",
            "[user]\nname = A ; b",
            "[user] name = A",
            "[a]\nb = c \\\n[user]",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
