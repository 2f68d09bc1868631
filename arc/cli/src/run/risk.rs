//! Which changed files the host may later execute, outside any sandbox.

/// Files that run, or say what runs, by the last parts of their paths.
const FILES: [(&str, &str); 12] = [
    ("/.envrc", "direnv runs it"),
    ("/arc.toml", "`arc apply` grants what it says"),
    ("/arc/config.toml", "`arc run` grants what it says"),
    ("/.gitconfig", "git runs commands that it names"),
    ("/git/config", "git runs commands that it names"),
    ("/.pre-commit-config.yaml", "a git hook runs commands that it names"),
    ("/.vscode/tasks.json", "an editor runs commands that it names"),
    ("/.cargo/config.toml", "cargo runs commands that it names"),
    ("/.bashrc", "a shell runs it"),
    ("/.bash_profile", "a shell runs it"),
    ("/.profile", "a shell runs it"),
    ("/.zshrc", "a shell runs it"),
];
const HOOK: &str = "git runs hooks";
const CONFIG: &str = "git runs commands that its configuration names";

/// Why the host file at `path` is a risk. A name that was `placed` by a rename or a link may have
/// brought a whole folder with it.
pub(crate) fn risk(path: &str, placed: bool) -> Option<&'static str> {
    let parts: Vec<&str> = path.split('/').collect();
    if parts.iter().any(|part| matches!(*part, ".husky" | ".githooks")) {
        return Some(HOOK);
    }
    let folder = |file: &'static str| {
        file.rsplit_once('/')
            .map(|(folder, _)| folder)
            .filter(|folder| placed && !folder.is_empty())
    };
    let matches =
        |file| path.ends_with(file) || folder(file).is_some_and(|folder| path.ends_with(folder));
    if let Some((_, why)) = FILES.iter().find(|(file, _)| matches(file)) {
        return Some(why);
    }
    let repository = parts.iter().rposition(|part| part.ends_with(".git"))?;
    match parts[repository + 1..] {
        ["refs" | "logs" | "objects", ..] => None,
        // A `.git` file points to a repository anywhere.
        [] | [.., "config" | "config.worktree" | "commondir"] => Some(CONFIG),
        [.., "hooks", hook] => (!hook.ends_with(".sample")).then_some(HOOK),
        [.., "hooks"] | ["modules", ..] if placed => Some(HOOK),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::risk;

    #[test]
    fn what_the_host_runs_is_a_risk() {
        for path in [
            "/r/.git/hooks/pre-commit",
            "/r/.git/config",
            "/r/.git",
            "/r/.git/modules/a/config",
            "/r/a.git/.envrc",
            "/r/arc.toml",
            "/bare.git/hooks/update",
        ] {
            assert!(risk(path, false).is_some(), "{path}");
        }
        for folder in ["/r/.git/hooks", "/r/.vscode"] {
            assert!(risk(folder, true).is_some() && risk(folder, false).is_none(), "{folder}");
        }
    }

    #[test]
    fn an_ordinary_commit_is_none() {
        for path in [
            "/r/.git/index",
            "/r/.git/refs/heads/config",
            "/r/.git/hooks/update.sample",
            "/r/src/hooks/a.rs",
            "/r/config",
            "/r/not-arc.toml",
        ] {
            assert_eq!(risk(path, true), None, "{path}");
        }
    }
}
