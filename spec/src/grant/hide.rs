//! Hidden patterns, in gitignore syntax, relative to a grant's path.

use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{Invalid, ensure};

const MAX_PATTERNS: usize = 256;
const MAX_PATTERN: usize = 512;

/// The patterns of one grant.
#[derive(Debug, Clone, Default)]
pub struct Hide {
    patterns: Vec<String>,
    /// Compiled at first use, so that a keeper does not start slower for each old grant.
    matchers: Arc<OnceLock<Result<Matchers, Invalid>>>,
}

#[derive(Debug)]
struct Matchers {
    hidden: Gitignore,
    /// Matches the folders that an anchored pattern passes through.
    pinned: Gitignore,
}

impl Hide {
    /// Checks and compiles patterns.
    pub fn new(patterns: Vec<String>) -> Result<Self, Invalid> {
        let hide = Self::unchecked(patterns);
        hide.check()?;
        Ok(hide)
    }

    /// The patterns, in order.
    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    /// Whether there is no pattern.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether `relative`, or a folder above it, is hidden.
    pub fn hides(&self, relative: &str, is_folder: bool) -> bool {
        if self.is_empty() || relative.is_empty() {
            return false;
        }
        let Ok(Matchers { hidden, .. }) = self.matchers() else { return true };
        // As in git, no `!` pattern brings back what is beneath a hidden folder.
        relative
            .match_indices('/')
            .any(|(end, _)| hidden.matched(&relative[..end], true).is_ignore())
            || hidden.matched(relative, is_folder).is_ignore()
    }

    /// Whether what is hidden beneath this folder may depend on where the folder is.
    ///
    /// It looks at the patterns and not at the files, so it tells nothing about what exists.
    pub(crate) fn pins(&self, relative: &str) -> bool {
        !self.is_empty()
            && self.matchers().as_ref().map_or(true, |matchers| {
                relative.is_empty() || matchers.pinned.matched(relative, true).is_ignore()
            })
    }

    pub(super) fn unchecked(patterns: Vec<String>) -> Self {
        Self { patterns, matchers: Arc::default() }
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        if self.is_empty() {
            Ok(())
        } else {
            self.matchers().as_ref().map(drop).map_err(Invalid::clone)
        }
    }

    fn matchers(&self) -> &Result<Matchers, Invalid> {
        self.matchers.get_or_init(|| compile(&self.patterns))
    }
}

impl PartialEq for Hide {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

fn compile(patterns: &[String]) -> Result<Matchers, Invalid> {
    ensure!(patterns.len() <= MAX_PATTERNS, "a grant hides more than {MAX_PATTERNS} patterns");
    let (mut hidden, mut pinned) = (GitignoreBuilder::new("."), GitignoreBuilder::new("."));
    hidden.allow_unclosed_class(false);
    for pattern in patterns {
        ensure!(
            pattern.len() <= MAX_PATTERN,
            "a hidden pattern is longer than {MAX_PATTERN} bytes"
        );
        let body = pattern.strip_prefix('!').unwrap_or(pattern).trim_end();
        let body = body.strip_suffix('/').unwrap_or(body);
        let parts: Vec<&str> = body.strip_prefix('/').unwrap_or(body).split('/').collect();
        // Git takes these in silence, and the owner would believe that something was hidden.
        ensure!(
            !pattern.starts_with('#')
                && !pattern.contains('\n')
                && !parts.iter().any(|part| matches!(*part, "" | "." | "..")),
            "the pattern {pattern:?} can match nothing: write it as in a .gitignore, such as `.env`, `/config/key` or `*.pem`"
        );
        let invalid =
            |error| Invalid::new(format!("the pattern {pattern:?} is malformed: {error}"));
        hidden.add_line(None, pattern).map_err(invalid)?;
        for length in 1..parts.len() {
            // A leading `**/` means the same at every depth.
            if parts[..length].iter().any(|part| *part != "**") {
                pinned
                    .add_line(None, &format!("/{}", parts[..length].join("/")))
                    .map_err(invalid)?;
            }
        }
        // A class or an alternation can swallow a slash, so its depth cannot be read off.
        if body.contains("[!")
            || body.contains("[^")
            || parts.iter().any(|part| is_unbalanced(part))
        {
            pinned.add_line(None, "*").map_err(invalid)?;
        }
    }
    Ok(Matchers {
        hidden: hidden.build().map_err(Invalid::new)?,
        pinned: pinned.build().map_err(Invalid::new)?,
    })
}

fn is_unbalanced(part: &str) -> bool {
    let count = |c| part.matches(c).count();
    count('{') != count('}') || count('[') != count(']')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hide(patterns: &[&str]) -> Hide {
        Hide::new(patterns.iter().map(|pattern| pattern.to_string()).collect()).unwrap()
    }

    #[test]
    fn patterns_follow_gitignore() {
        let hide =
            hide(&[".env", "*.pem", "!public.pem", "/top", "build/", "conf/key", "!build/keep"]);
        for path in
            [".env", "a/.env", "a/.env/b", "a\nb.pem", "top", "build/x", "build/keep", "conf/key"]
        {
            assert!(hide.hides(path, false), "{path:?}");
        }
        for path in ["", ".envrc", "a/public.pem", "a/top", "build", "a/conf/key"] {
            assert!(!hide.hides(path, false), "{path:?}");
        }
        assert!(hide.hides("build", true));
    }

    #[test]
    fn only_anchored_patterns_pin_folders() {
        let hide = hide(&["*.pem", "**/id", "a/b/key", "**/.git/hooks", "logs/**"]);
        for folder in ["a", "a/b", "x/y/.git", "logs"] {
            assert!(hide.pins(folder), "{folder}");
        }
        for folder in ["x", "a/c", "x/a", "x/y"] {
            assert!(!hide.pins(folder), "{folder}");
        }
    }

    #[test]
    fn a_pattern_that_hides_nothing_is_refused() {
        for pattern in ["", " ", "#x", "./.env", "../x", "/", "a//b", "[a"] {
            assert!(Hide::new(vec![pattern.into()]).is_err(), "{pattern:?}");
        }
    }
}
