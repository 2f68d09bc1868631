//! Hidden patterns, in gitignore syntax, relative to a grant's path.

use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{Invalid, ensure};

const MAX_PATTERNS: usize = 256;
const MAX_PATTERN: usize = 512;
/// The most bytes in all of a grant's patterns. It bounds what compiling them takes.
const MAX_TOTAL: usize = 16 << 10;
/// The deepest pattern whose folders are pinned one by one. Their size grows with its square.
const MAX_TRACED: usize = 16;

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
    /// For each pattern that hides, some text that all its matches have.
    marks: Vec<String>,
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
        let Ok(Matchers { hidden, marks, .. }) = self.matchers() else { return true };
        if !marks.iter().any(|mark| relative.contains(mark)) {
            return false;
        }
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

    /// Whether a pattern could match a file in the folder `relative` whose name has this `ending`.
    /// In doubt, it could.
    pub(super) fn may_hide_in(&self, relative: &str, ending: &str) -> bool {
        self.patterns.iter().map(|pattern| pattern.trim_end()).any(|pattern| {
            let (head, tail) = pattern
                .split_at(pattern.rfind(['*', '?', ']', '}', '\\', '/']).map_or(0, |at| at + 1));
            let is_whole_name = head.is_empty() || head.ends_with('/');
            let fits = tail.ends_with(ending) || (!is_whole_name && ending.ends_with(tail));
            let floats =
                !pattern.contains('/') || pattern.trim_start_matches('/').starts_with("**");
            !pattern.starts_with('!') && fits && (floats || self.pins(relative))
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

/// The longest text that stands for itself in a pattern, unless that takes more to tell.
fn mark(pattern: &str) -> String {
    let is_plain = !pattern.contains(['[', '{', '\\']);
    let parts = pattern.trim_end().split(['*', '?', '/']).filter(|_| is_plain);
    parts.max_by_key(|part| part.len()).unwrap_or_default().into()
}

fn compile(patterns: &[String]) -> Result<Matchers, Invalid> {
    ensure!(patterns.len() <= MAX_PATTERNS, "a grant hides more than {MAX_PATTERNS} patterns");
    ensure!(
        patterns.iter().map(String::len).sum::<usize>() <= MAX_TOTAL,
        "a grant's hidden patterns take more than {MAX_TOTAL} bytes"
    );
    let (mut hidden, mut pinned) = (GitignoreBuilder::new("."), GitignoreBuilder::new("."));
    hidden.allow_unclosed_class(false);
    for pattern in patterns {
        ensure!(
            pattern.len() <= MAX_PATTERN,
            "a hidden pattern is longer than {MAX_PATTERN} bytes"
        );
        let body = pattern.strip_prefix('!').unwrap_or(pattern).trim_end_matches(' ');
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
        for folder in pinned_by(&parts) {
            pinned.add_line(None, &folder).map_err(invalid)?;
        }
    }
    let marks = patterns.iter().filter(|it| !it.starts_with('!')).map(|it| mark(it)).collect();
    Ok(Matchers {
        marks,
        hidden: hidden.build().map_err(Invalid::new)?,
        pinned: pinned.build().map_err(Invalid::new)?,
    })
}

/// Patterns for the folders that a pattern with these parts passes through.
fn pinned_by(parts: &[&str]) -> Vec<String> {
    let escapes_slash = parts.iter().rev().skip(1).any(|part| part.ends_with('\\'));
    if parts.len() > MAX_TRACED || escapes_slash || parts.iter().any(|part| may_span_folders(part))
    {
        return vec!["*".into()];
    }
    // A final `**` passes through every folder beneath, and a `!` pattern may show those.
    let deepest = parts.len() - usize::from(parts.last() != Some(&"**"));
    (1..=deepest)
        .map(|length| &parts[..length])
        // A leading `**/` means the same at every depth.
        .filter(|folder| folder.iter().any(|part| *part != "**"))
        // The last slash keeps a space at the end of a name.
        .map(|folder| format!("/{}/", folder.join("/")))
        .collect()
}

/// Whether a class or an alternation in `part` may match a slash, so that its depth is unknown.
fn may_span_folders(part: &str) -> bool {
    let count = |c| part.matches(c).count();
    let range_has_slash = part.as_bytes().windows(2).any(|pair| pair[0] <= b'/' && pair[1] == b'-');
    let groups = count('[') + count('{');
    count('{') != count('}')
        || count('[') != count(']')
        || part.contains("[!")
        || part.contains("[^")
        || (part.contains('[') && range_has_slash)
        // Escapes and a bracket that is a class's member defeat the counting above.
        || (groups > 0 && (part.contains('\\') || part.contains("**") || part.contains("[]")))
        || (part.contains('[') && part.contains('{'))
        || part.rfind('[') > part.rfind(']')
        || part.rfind('{') > part.rfind('}')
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
        assert!(!self::hide(&["*"]).hides("", true), "a grant's own path is never hidden");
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
    fn a_pattern_whose_depth_cannot_be_told_pins_every_folder() {
        for part in r"{a [a [!a] [^a] [+-9] {a\b} [a]** []a][ [a]{b} ]a[ }a{ [[a] {{a}".split(' ') {
            assert!(may_span_folders(part), "{part}");
        }
        assert!(may_span_folders("[][]"));
        for part in ["a", "**", r"a\b", "[ab]", "{a,b}", "a.-b"] {
            assert!(!may_span_folders(part), "{part}");
        }
        let pins = |depth| hide(&[&["a"; 32][..depth].join("/")]).pins("b");
        assert_eq!([pins(MAX_TRACED), pins(MAX_TRACED + 1)], [false, true]);
    }

    #[test]
    fn whatever_hides_a_file_is_known_to_from_its_folder() {
        let hiding = "1.json * *n ?.js[o]n 1.{json,x} 1.jso\\n t/1.json /t/* */1.json **/1.json /** \
            t/** **/t/*.json {t,u}/1.json {t/1.json,x}";
        for pattern in hiding.split(' ') {
            let hide = hide(&[pattern]);
            assert!(hide.hides("t/1.json", false) && hide.may_hide_in("t", ".json"), "{pattern}");
        }
        for pattern in
            ["u", "/u", "u/", "u/*", "u/**", "u/1.json", "u/n", "t/n", "*.pem", ".env", "!1.json"]
        {
            assert!(!hide(&[pattern]).may_hide_in("t", ".json"), "{pattern}");
        }
        assert!(hide(&["/1.json"]).may_hide_in("", ".json"));
    }

    #[test]
    fn a_pattern_that_hides_nothing_is_refused() {
        for pattern in ["", " ", "#x", "./.env", "../x", "/", "a//b", "[a"] {
            assert!(Hide::new(vec![pattern.into()]).is_err(), "{pattern:?}");
        }
    }
}
