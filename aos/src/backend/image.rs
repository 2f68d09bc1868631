//! The `host` image: the system's programs, and an `/etc` that says nothing private. Also the part
//! of that `/etc` which other images get.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use arc_guest::setup::{Item, NAME_SERVER, Patch, RawPath};

use super::{AGENT_HOME, AGENT_ID, Author, COMMANDS, IMAGE_PATH, Tool, trust};

/// Whether the `host` image shows this path, which must pass through no symbolic link.
pub fn in_image(path: &Path) -> bool {
    let mut names = path.iter().skip(1).map(|name| name.to_str().unwrap_or_default());
    match names.next() {
        Some("etc") => {
            names.next().is_some_and(is_safe_in_etc)
                || SAFE_PARTS.iter().any(|part| path.starts_with(part))
        }
        top => top.is_some_and(|top| SYSTEM.contains(&top)),
    }
}

/// Folders of programs, or links to them.
const SYSTEM: [&str; 7] = ["bin", "lib", "lib32", "lib64", "libx32", "sbin", "usr"];

/// Names in `/etc` that programs need, and that hold neither secrets nor facts about people.
const SAFE_IN_ETC: [&str; 21] = [
    "alternatives",
    "debian_version",
    "fonts",
    "groff",
    "inputrc",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "locale.alias",
    "localtime",
    "lsb-release",
    "manpath.config",
    "mime.types",
    "os-release",
    "papersize",
    "protocols",
    "services",
    "shells",
    "terminfo",
    "timezone",
    "vim",
];

/// The same, for parts of folders whose other parts may hold keys or passwords.
const SAFE_PARTS: [&str; 12] = [
    "/etc/ca-certificates/extracted",
    "/etc/crypto-policies/back-ends",
    "/etc/maven/logging",
    "/etc/maven/m2.conf",
    "/etc/pki/ca-trust/extracted",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
];

/// Where programs beneath `/usr` keep what others keep in `/etc`.
pub(super) const COVERED: [&str; 5] = [
    "/usr/etc/npmrc",
    "/usr/local/etc",
    "/usr/local/pip.conf",
    "/usr/local/ssl/private",
    "/usr/pip.conf",
];

/// Settings for apt, in an image.
pub(super) const APT_CONFIG: &str = "/etc/arc/apt.conf";

const PROFILE: &str = r#"if [ -n "${PS1-}" ] && [ -n "${BASH-}" ]; then
    . /etc/bash.bashrc
fi
"#;
const BASHRC: &str = r#"if [ -n "${PS1-}" ]; then
    PS1='\u@\h:\w\$ '
    shopt -s checkwinsize
fi
"#;
const NSSWITCH: &str =
    "passwd: files\ngroup: files\nhosts: files dns\nprotocols: files\nservices: files\n";

/// Everything in the image, for a sandbox with this host name, author and authority.
pub(super) fn items(hostname: &str, author: &Author, authority: &str) -> io::Result<Vec<Item>> {
    let mut paths: Vec<PathBuf> = SYSTEM.iter().map(|name| Path::new("/").join(name)).collect();
    for entry in fs::read_dir("/etc")? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(is_safe_in_etc) {
            paths.push(entry.path());
        }
    }
    let mut items: Vec<Item> = paths.iter().filter_map(|path| item(path)).collect();
    let parts = SAFE_PARTS.iter().filter_map(|path| item(path.as_ref()));
    items.extend(parts.filter(|item| item.path().parent().is_some_and(is_canonical)));
    items.push(Item::Link(RawPath::new("/etc/mtab"), RawPath::new("../proc/self/mounts")));
    let file = |(name, text)| Item::File(RawPath::new(Path::new("/etc").join(name)), text);
    items.extend(generated(hostname, author).into_iter().chain(names(hostname)).map(file));
    items.extend(trust::items(authority));
    Ok(items)
}

/// Gives the agent's user and group the name that one of `tools` sets as `USER`, if any does.
pub(super) fn rename_agent(items: &mut [Item], tools: &[Tool]) {
    let mut variables = tools.iter().flat_map(|tool| &tool.env);
    let Some((_, user)) = variables.find(|(name, _)| *name == "USER") else { return };
    for item in items {
        if let Item::File(path, text) = item
            && ["/etc/passwd", "/etc/group"].map(Path::new).contains(&path.get())
        {
            *text = text.replace("agent:", &format!("{user}:"));
        }
    }
}

/// The files that are arc's in every other image.
pub(super) fn files(hostname: &str, authority: &str) -> Vec<(RawPath, String)> {
    let file = |(name, text)| (RawPath::new(Path::new("/etc").join(name)), text);
    // apt checks that it has become its own user, and there is only root. gVisor does not let it
    // take a terminal for dpkg.
    let apt = format!(
        "APT::Sandbox::User root;\nDpkg::Use-Pty false;\nAcquire::https::CAInfo \"{}\";\n",
        trust::BUNDLE
    );
    let files = names(hostname).map(file).into_iter().chain(trust::files(authority));
    files.chain([(RawPath::new(APT_CONFIG), apt)]).collect()
}

/// What is added to every other image's own files.
pub(super) fn patches(hostname: &str, author: &Author, authority: &str) -> Vec<Patch> {
    let default = |path, text| Patch { path: RawPath::new(path), added: None, default: Some(text) };
    let git = gitconfig(hostname, author);
    let mut patches = vec![
        Patch { added: Some(format!("\n{git}")), ..default("/etc/gitconfig", git) },
        default("/etc/passwd", format!("root:x:0:0:root:{AGENT_HOME}:/bin/sh\n")),
        default("/etc/group", "root:x:0:\n".into()),
        default("/etc/profile.d/arc.sh", commands_first()),
    ];
    patches.extend(trust::patches(authority));
    patches
}

/// A name that the kernel and `/etc/hosts` both accept.
pub(super) fn hostname(wanted: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' };
    if wanted.is_empty() { "arc".into() } else { wanted.chars().take(63).map(plain).collect() }
}

fn is_safe_in_etc(name: &str) -> bool {
    // Runtimes keep their defaults under a name with the version in it.
    let runtime = name == "java" || name.starts_with("java-") || name.starts_with("python3");
    runtime || SAFE_IN_ETC.contains(&name)
}

fn is_canonical(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

/// What shows `path` as it is on the host, if there is such a thing.
fn item(path: &Path) -> Option<Item> {
    let kind = fs::symlink_metadata(path).ok()?.file_type();
    if kind.is_symlink() {
        return Some(Item::Link(RawPath::new(path), RawPath::new(fs::read_link(path).ok()?)));
    }
    (kind.is_dir() || kind.is_file()).then(|| Item::Host(RawPath::new(path)))
}

fn generated(hostname: &str, author: &Author) -> [(&'static str, String); 6] {
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let passwd = format!(
        "root:x:0:0:root:/root:/bin/false\n\
         agent:x:{AGENT_ID}:{AGENT_ID}:agent:{AGENT_HOME}:{shell}\n\
         nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
    );
    [
        ("passwd", passwd),
        ("group", format!("root:x:0:\nagent:x:{AGENT_ID}:\nnogroup:x:65534:\n")),
        ("nsswitch.conf", NSSWITCH.into()),
        ("profile", profile()),
        ("bash.bashrc", BASHRC.into()),
        ("gitconfig", gitconfig(hostname, author)),
    ]
}

fn names(hostname: &str) -> [(&'static str, String); 3] {
    [
        ("hostname", format!("{hostname}\n")),
        ("hosts", format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {hostname}\n")),
        // Without `search`, a dot in the host name would make resolvers add a domain.
        ("resolv.conf", format!("nameserver {NAME_SERVER}\nsearch .\n")),
    ]
}

/// Unlike a distribution's, it keeps the `PATH` that it was given, and so the tools.
fn profile() -> String {
    format!("export PATH=\"${{PATH:-{IMAGE_PATH}}}\"\n{}{PROFILE}", commands_first())
}

fn commands_first() -> String {
    format!("case $PATH in {COMMANDS}:*) ;; *) PATH={COMMANDS}:$PATH ;; esac\n")
}

/// An index that the host wrote has other inode numbers and owners than the world shows. Without
/// `checkStat`, git would read every file again on each side in turn.
fn gitconfig(hostname: &str, author: &Author) -> String {
    let name = quoted(author.name.as_deref().unwrap_or("agent"));
    let email = quoted(author.email.as_deref().unwrap_or(&format!("agent@{hostname}.invalid")));
    format!("[user]\n\tname = {name}\n\temail = {email}\n[core]\n\tcheckStat = minimal\n")
}

fn quoted(value: &str) -> String {
    let value = value.replace(char::is_control, " ").replace('\\', r"\\").replace('"', "\\\"");
    format!("\"{value}\"")
}
