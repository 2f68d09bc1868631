//! One suite that every kind of source passes. A source sets itself up, describes itself in a
//! [`Sample`], and calls [`Sample::passes`].

mod databases;
mod folder;
mod mcp;
mod memory;

use serde_json::Value;

use crate::lab::Lab;

/// A source with something in it. Paths start at its top, without a slash, and need no quoting.
#[derive(Default)]
pub(crate) struct Sample<'a> {
    /// What follows `arc mount c /s`: the source and its options, split at spaces.
    pub source: &'a str,
    /// Words with which `/world/README.md` explains it.
    pub explained: &'a str,
    /// A file of at least 2 bytes, and some of its text.
    pub file: (&'a str, &'a str),
    /// Another file.
    pub other: &'a str,
    /// Whether its folders cannot be listed, as an API's cannot.
    pub is_unlisted: bool,
    /// The action by which the log has a read, if that is not `file.read`.
    pub read_as: Option<&'a str>,
    /// What can be written, if anything.
    pub new: Option<New<'a>>,
    /// One of its tools, if it has any.
    pub tool: Option<Tool<'a>>,
}

/// A file that is not there yet.
pub(crate) struct New<'a> {
    pub path: &'a str,
    /// Content of at least 2 bytes, with no `'`, in which the word `first` can become `second`.
    pub content: &'a str,
}

pub(crate) struct Tool<'a> {
    pub path: &'a str,
    /// An input with no `'`, and some of the answer.
    pub input: &'a str,
    pub says: &'a str,
}

/// The sample, in a lab whose computer `c` has nothing at `/s`.
struct Trial<'a> {
    lab: &'a Lab,
    sample: &'a Sample<'a>,
}

const CHECKS: [fn(&Trial<'_>); 8] = [
    reads_the_same_every_way,
    writes_and_deletes,
    stays_read_only,
    shows_only_what_is_granted,
    leaves_out_what_is_hidden,
    keeps_to_budgets,
    ends_with_its_grant,
    runs_its_tool,
];

impl Sample<'_> {
    /// What the log has for such a file. Of a vault's, even a hash would confirm a guess.
    fn hash(&self, content: &str) -> Value {
        let hash = blake3::hash(content.as_bytes()).to_string();
        if self.source.starts_with("vault:") { Value::Null } else { hash.into() }
    }

    /// Runs the suite in a lab that has a computer `c`.
    pub(crate) fn passes(&self, lab: &Lab) {
        for check in CHECKS {
            check(&Trial { lab, sample: self });
            // It fails if the check had nothing to mount.
            lab.arc("unmount c /s");
        }
        lab.verify();
    }

    fn everything(&self) -> String {
        let [write, exec] = [(self.new.is_some(), ",write"), (self.tool.is_some(), ",exec")]
            .map(|(has, action)| if has { action } else { "" });
        format!("--allow read{write}{exec}")
    }
}

impl Trial<'_> {
    /// Mounts it, and returns the grant's ID.
    fn mount(&self, terms: &str) -> Value {
        let terms =
            if terms.contains("--allow") { terms } else { &format!("--allow read {terms}") };
        let mounted = self.lab.arc(&format!("mount c /s {} --json {terms}", self.sample.source));
        mounted.json()["grant"].clone()
    }

    fn run(&self, script: &str) -> crate::lab::Done {
        self.lab.run("c --workdir /world/s", script)
    }

    /// The log's entries about `path` with this action and outcome.
    fn logged(&self, action: &str, outcome: &str, path: &str) -> Vec<Value> {
        self.lab.log(&format!("--action {action} --outcome {outcome} --path /s/{path}"))
    }

    fn is_absent(&self, path: &str) {
        self.run(&format!("cat {path}")).fails(1, "No such file or directory");
        if !self.sample.is_unlisted {
            let (all, file) = (self.run("find . -type f").ok(), self.sample.file.0);
            let has = |path| all.lines().any(|line| line.strip_prefix("./") == Some(path));
            assert!(has(file) && !has(path), "{all}");
        }
    }
}

fn reads_the_same_every_way(trial: &Trial<'_>) {
    let (Sample { file: (path, text), explained, .. }, grant) = (trial.sample, trial.mount(""));
    let action = trial.sample.read_as.unwrap_or("file.read");
    let before = trial.logged(action, "ok", path).len();
    let content = trial.run(&format!(
        "tar cf /tmp/tar {path}; cp {path} /tmp/cp; cat {path} >/tmp/cat
         tar xOf /tmp/tar | cmp - /tmp/cat; cmp /tmp/cp /tmp/cat; cat {path} | cmp - /tmp/cat
         test $(wc -c <{path}) = $(wc -c </tmp/cat); test $(stat -c %s {path}) = $(wc -c </tmp/cat)
         cat /tmp/cat"
    ));
    assert!(content.status == 0 && content.out.contains(text), "{content:#?}");
    let reads = trial.logged(action, "ok", path).split_off(before);
    assert!(!reads.is_empty() && reads.iter().all(|read| read["grant"] == grant), "{reads:#?}");
    if trial.sample.read_as.is_none() {
        let hash = trial.sample.hash(&content.out);
        assert_eq!(reads.len(), 1, "one version is one read: {reads:#?}");
        assert_eq!(reads[0]["content"], hash);
        assert_eq!(reads[0]["cost"]["read"], content.out.len());
    }
    // A listing, which need not know sizes, must not make the file look empty afterwards.
    if !trial.sample.is_unlisted {
        let copied = format!("find . >/dev/null; cp {path} /tmp/cp; cat /tmp/cp");
        assert_eq!(trial.run(&copied).out, content.out);
    }
    let readme = trial.run("cat /world/README.md").ok();
    assert!(readme.contains(explained) && !explained.is_empty(), "{readme}");
}

fn writes_and_deletes(trial: &Trial<'_>) {
    let Some(New { path, content }) = trial.sample.new else { return };
    trial.mount("--allow write");
    let made = format!("printf %s '{content}' >{path}; ls $(dirname {path}); cat {path}");
    let (made, name) = (trial.run(&made).ok(), path.rsplit('/').next().unwrap());
    assert!(made.contains("first") && made.lines().any(|line| line == name), "{made}");
    let written = trial.logged("file.write", "ok", path).pop().unwrap();
    assert_eq!(written["content"], trial.sample.hash(content));
    assert_eq!(written["cost"]["write"], content.len());

    // Each run has a world of its own, so what it reads has been through the source.
    let listing = format!("ls -A $(dirname {path})");
    let before = trial.run(&format!("{listing}; sed -i s/first/second/ {path}")).ok();
    assert!(trial.run(&format!("cat {path}")).ok().contains("second"));
    assert_eq!(trial.run(&listing).ok(), before);
    let replaced = trial.run(&format!("printf %s '{content}' >{path}; cat {path}")).ok();
    assert!(replaced.contains("first") && !replaced.contains("second"), "{replaced}");
    trial.run(&format!("rm {path}; test ! -e {path}")).ok();
    assert_eq!(trial.logged("file.delete", "ok", path).len(), 1);
    trial.is_absent(path);
}

fn stays_read_only(trial: &Trial<'_>) {
    let (path, text) = trial.sample.file;
    trial.mount("");
    let new = trial.sample.new.as_ref().map(|new| format!("echo x >{}", new.path));
    for attempt in [format!("echo x >{path}"), format!("rm -f {path}")].into_iter().chain(new) {
        trial.run(&attempt).fails(1, "Read-only file system");
    }
    assert!(trial.run(&format!("cat {path}")).ok().contains(text));
    assert!(!trial.logged("file.write", "denied", path).is_empty());
}

fn shows_only_what_is_granted(trial: &Trial<'_>) {
    let (path, text) = trial.sample.file;
    trial.mount("--allow none");
    trial.lab.run("c", "ls /world/s").fails(2, "No such file or directory");
    trial.lab.arc(&format!("grant c /s/{path}")).ok();
    assert!(trial.run(&format!("cat {path}")).ok().contains(text));
    trial.is_absent(trial.sample.other);
}

fn leaves_out_what_is_hidden(trial: &Trial<'_>) {
    trial.mount(&format!("--hide /{}", trial.sample.other));
    trial.is_absent(trial.sample.other);
}

fn keeps_to_budgets(trial: &Trial<'_>) {
    let Sample { file: (path, _), new, .. } = trial.sample;
    let write = if new.is_some() { "--budget write=1" } else { "" };
    trial.mount(&format!("{} --budget read=1 {write}", trial.sample.everything()));
    assert_eq!(trial.run(&format!("cat {path}")).fails(1, "Disk quota exceeded").out, "");
    if let Some(New { path, content }) = new {
        trial.run(&format!("printf %s '{content}' >{path}")).fails(1, "Disk quota exceeded");
        trial.run(&format!("test ! -s {path}; rm -f {path}")).ok();
    }
}

fn ends_with_its_grant(trial: &Trial<'_>) {
    let ((path, text), grant) = (trial.sample.file, trial.mount(&trial.sample.everything()));
    let mut shell = trial.lab.shell("c");
    assert!(shell.ask(&format!("cat /world/s/{path}; exec 3</world/s/{path}")).contains(text));
    if let Some(New { path, .. }) = trial.sample.new {
        assert_eq!(shell.ask(&format!("exec 4>/world/s/{path}")), "");
    }
    trial.lab.arc(&format!("revoke c {}", grant.as_str().unwrap())).ok();
    for attempt in [format!("cat /world/s/{path}"), "read -r -u 3 line && echo $line".into()] {
        let said = shell.ask(&attempt);
        assert!(said.contains("No such file or directory") && !said.contains(text), "{said}");
    }
    if let Some(New { path, content }) = trial.sample.new {
        let said = shell.ask(&format!("printf %s '{content}' >&4; exec 4>&-"));
        assert!(said.contains("No such file or directory"), "{said}");
        trial.lab.arc("grant c /s --allow write").ok();
        trial.run(&format!("test ! -s {path}; rm -f {path}")).ok();
    }
}

fn runs_its_tool(trial: &Trial<'_>) {
    let Some(Tool { path, input, says }) = trial.sample.tool else { return };
    let (call, before) = (format!("./{path} '{input}'"), trial.logged("tool.call", "ok", path));
    trial.mount("");
    assert_ne!(trial.run(&call).status, 0, "reading is no right to run");
    trial.lab.arc("grant c /s --allow exec --budget calls=2").ok();
    assert!(!trial.run(&format!("./{path} --help")).ok().is_empty());
    for call in [&call, &format!("printf %s '{input}' | ./{path}")] {
        let said = trial.run(call).ok();
        assert!(said.contains(says), "{said}");
    }
    let refused = trial.run(&call);
    assert!(refused.status != 0 && refused.err.contains("budget"), "{refused:?}");
    assert_eq!(trial.logged("tool.call", "ok", path).len(), before.len() + 2);
}
