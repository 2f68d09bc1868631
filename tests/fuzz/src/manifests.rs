//! `arc.toml`. An input is the file, in a folder that has what the examples name.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use arc_owner::tool::Host;
use arc_owner::{Home, Manifest, Preset, Settings, Source, words};

use crate::scratch::Scratch;
use crate::vectors::text;

const SOURCES: [&str; 10] = [
    "web",
    "tcp://[::1]:22",
    "postgres://user@localhost:5432/db?sslmode=disable",
    "s3://bucket/prefix?endpoint=http://localhost:1&region=r",
    "mcp+https://example.com/mcp",
    "mcp:A=b claude 'two words' ./lead",
    "memory:",
    "volume:name",
    "vault:name",
    "~/project/link",
];

thread_local! {
    static SCRATCH: Scratch = furnished();
}

pub(crate) fn run(input: &[u8]) -> bool {
    SCRATCH.with(|scratch| {
        scratch.put("user/project/arc.toml", input);
        scratch.sparing(&["", "arc", "user", "user/project"], || read(scratch, input))
    })
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let files = [
        include_str!("../seeds/arc.toml"),
        text!("examples/claude-code/arc.toml"),
        text!("examples/codex/arc.toml"),
        text!("examples/local-model/arc.toml"),
        text!("examples/team/arc.toml"),
    ];
    let mounts = SOURCES.map(|source| format!("[mounts.a]\nsource = {source:?}\n"));
    files.map(String::from).into_iter().chain(mounts).map(String::into_bytes).collect()
}

fn furnished() -> Scratch {
    let scratch = Scratch::new();
    for name in ["lead/f", "server/f", "report/f", "shop.db", "ask.py"] {
        scratch.put(&format!("user/project/{name}"), "");
    }
    scratch.put("arc/f", "");
    scratch.put("user/project/ca.pem", "-----BEGIN CERTIFICATE-----MI-----END CERTIFICATE-----");
    symlink("lead", scratch.at("user/project/link")).unwrap();
    symlink("../../arc", scratch.at("user/project/home")).unwrap();
    for program in ["user/bin/claude", "user/bin/codex", "user/bin/python3"] {
        scratch.put(program, "");
        fs::set_permissions(scratch.at(program), Permissions::from_mode(0o755)).unwrap();
    }
    scratch
}

fn read(scratch: &Scratch, input: &[u8]) -> bool {
    let (home, cwd) = (Home::at(&scratch.at("arc")).unwrap(), scratch.at("user/project"));
    let vars = [("PATH".into(), scratch.at("user/bin").into())].into();
    let (path, host) = (cwd.join("arc.toml"), Host { home: Some(scratch.at("user")), cwd, vars });
    let preset = |name: &str| Preset::load(name, None, &home, &host).map(|preset| preset.mounts);
    let Manifest { settings, mounts, folder, .. } =
        match Manifest::read(&path, &home, &host, preset) {
            Ok(manifest) => manifest,
            Err(error) => {
                let rest =
                    error.cause.strip_prefix(path.to_str().unwrap()).expect("it names the file");
                let line = rest.strip_prefix(", line ").and_then(|rest| rest.split_once(':'));
                let lines = input.split(|byte| b"\r\n".contains(byte)).count();
                match line {
                    Some((line, _)) => {
                        assert!((1..=lines).contains(&line.parse().unwrap()), "{error}")
                    }
                    None => {
                        assert!(input.contains(&0) || str::from_utf8(input).is_err(), "{error}")
                    }
                }
                return false;
            }
        };

    let stored = serde_json::to_string(&settings).unwrap();
    let loaded: Settings = serde_json::from_str(&stored).unwrap();
    // JSON may lose the last digit of a fraction.
    assert_eq!(loaded.limits.cpus.is_some(), settings.limits.cpus.is_some());
    assert_eq!(Settings { limits: settings.limits, ..loaded }, settings);
    for (at, mount) in &mounts {
        assert!(!at.is_root() && !at.is_reserved());
        assert!(words::show_options(&mount.options).is_empty() == mount.options.is_plain());
        assert!(mount.wish.iter().all(|wish| wish.to_string().starts_with("read")));
        match &mount.source {
            Source::Host(path) => assert!(!path.starts_with(home.path()), "{path:?} is mounted"),
            // A log takes a site only in its one spelling.
            Source::Site(site) => assert_eq!(site.to_string().parse().as_ref(), Ok(site)),
            Source::Service(text) => {
                let typed = String::from_utf8(text.to_bytes()).unwrap();
                assert_eq!(
                    Source::find(typed.as_ref(), &folder, &home).as_ref(),
                    Ok(&mount.source)
                );
            }
        }
    }
    true
}
