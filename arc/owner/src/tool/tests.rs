//! On made-up homes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use super::*;

const BINARY: &str = "\x7fELF";

struct Home {
    host: Host,
    top: PathBuf,
    _folder: TempDir,
}

impl Home {
    /// A home with these of its folders on `PATH`.
    fn new(path: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap().join("me");
        fs::create_dir_all(top.join("project")).unwrap();
        let path = std::env::join_paths(path.iter().map(|folder| top.join(folder))).unwrap();
        let vars = [("PATH".into(), path)].into();
        let host = Host { home: Some(top.clone()), cwd: top.join("project"), vars };
        Self { host, top, _folder: folder }
    }

    fn place(&self, name: &str) -> PathBuf {
        let path = self.top.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// In `text`, a tilde stands for the home.
    fn file(&self, name: &str, text: &str) {
        fs::write(self.place(name), text.replace('~', self.top.to_str().unwrap())).unwrap();
    }

    fn program(&self, name: &str, text: &str) {
        self.file(name, text);
        fs::set_permissions(self.top.join(name), Permissions::from_mode(0o755)).unwrap();
    }

    fn link(&self, name: &str, target: &str) {
        symlink(target.replace('~', self.top.to_str().unwrap()), self.place(name)).unwrap();
    }

    /// An install with its own `bin` and `lib`.
    fn prefix(&self, name: &str, program: &str) {
        self.program(&format!("{name}/bin/{program}"), BINARY);
        self.file(&format!("{name}/lib/code"), "");
    }

    fn resolve(&self, name: &str) -> Tool {
        resolve(name, &self.host).unwrap()
    }

    fn names<'a>(&self, paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
        let name = |path: &'a PathBuf| path.strip_prefix(&self.top).unwrap().to_str().unwrap();
        let mut names: Vec<_> = paths.into_iter().map(name).collect();
        names.sort_unstable();
        names.join(" ")
    }

    /// Whether a sandbox with this tool could read the file.
    fn reads(&self, tool: &Tool, name: &str) -> bool {
        let path = self.top.join(name);
        let real = path.canonicalize().unwrap();
        shows(&path, std::slice::from_ref(tool))
            && !tool.covered.iter().any(|c| real.starts_with(c))
    }

    fn with_rustup(self) -> Self {
        self.program(".cargo/bin/rustup", BINARY);
        self.link(".cargo/bin/cargo", "rustup");
        fs::hard_link(self.top.join(".cargo/bin/rustup"), self.place(".cargo/bin/rustc")).unwrap();
        self.file(".cargo/credentials.toml", "made-up token");
        self.file(".cargo/config.toml", "made-up token");
        self.prefix(".rustup/toolchains/stable", "rustc");
        self.file(".rustup/settings.toml", "");
        self
    }

    fn with_pyenv(self) -> Self {
        self.program(".pyenv/shims/python3", "#!/usr/bin/env bash\n");
        for version in ["3.9.18", "3.11.2", "3.11.10"] {
            self.prefix(&format!(".pyenv/versions/{version}"), "python3");
        }
        self.file(".pyenv/version", "3.9.18\n");
        self.file(".pyenv/versions/3.9.18/pip.conf", "made-up token");
        self
    }
}

#[test]
fn rust_brings_the_toolchains_and_none_of_cargos_files() {
    let home = Home::new(&[".cargo/bin"]).with_rustup();
    for name in ["rust", "cargo", "rustc"] {
        let tool = home.resolve(name);
        assert_eq!(home.names(&tool.shown), ".cargo/bin .rustup/settings.toml .rustup/toolchains");
        assert_eq!(home.names(&tool.path), ".cargo/bin");
        assert_eq!(Path::new(&tool.env["RUSTUP_HOME"]), home.top.join(".rustup"));
    }
    let whole = home.resolve("~/.cargo");
    assert_eq!(home.names(&whole.covered), ".cargo/config.toml .cargo/credentials.toml");
}

#[test]
fn a_pyenv_shim_gives_way_to_the_version_that_it_would_pick() {
    let mut home = Home::new(&[".pyenv/shims", "fallback"]).with_pyenv();
    home.program("fallback/python3", BINARY);
    let picked = |home: &Home| home.names(&home.resolve("python3").path);
    assert_eq!(picked(&home), ".pyenv/versions/3.9.18/bin");
    for name in ["python", "~/.pyenv"] {
        let tool = home.resolve(name);
        assert!(home.reads(&tool, ".pyenv/versions/3.9.18/lib/code"));
        assert!(!home.reads(&tool, ".pyenv/versions/3.9.18/pip.conf"));
    }
    home.file("project/.python-version", "# newest\n3.11\n");
    assert_eq!(picked(&home), ".pyenv/versions/3.11.10/bin");

    home.prefix("elsewhere", "python3");
    for version in ["system", "../../elsewhere"] {
        home.host.vars.insert("PYENV_VERSION".into(), version.into());
        assert_eq!(picked(&home), "fallback");
    }
}

#[test]
fn an_npm_command_brings_its_package_and_nvms_node() {
    let home = Home::new(&[".local/bin"]);
    for version in ["v20.1.0", "v20.11.0", "v22.0.0"] {
        home.prefix(&format!(".nvm/versions/node/{version}"), "node");
    }
    home.file(".nvm/alias/default", "lts/iron\n");
    home.file(".nvm/alias/lts/iron", "20\n");
    home.file(".nvm/versions/node/v20.11.0/etc/npmrc", "made-up token");
    let package = ".local/lib/node_modules/@acme/coder";
    home.program(&format!("{package}/bin/cli.js"), "#!/usr/bin/env -S A=b node --flag\n");
    home.file(&format!("{package}/.npmrc"), "made-up token");
    home.link(".local/bin/coder", "../lib/node_modules/@acme/coder/bin/cli.js");

    let tool = home.resolve("coder");
    let node = ".nvm/versions/node/v20.11.0";
    assert_eq!(home.names(&tool.shown), format!("{package} {node}/bin {node}/lib"));
    assert_eq!(home.names(&tool.path), format!(".local/bin {node}/bin"));
    assert_eq!(home.names(tool.links.keys()), ".local/bin/coder");
    assert_eq!(home.names(&tool.covered), format!("{package}/.npmrc"));
}

#[test]
fn a_pipx_or_uv_command_brings_its_environment_and_that_ones_python() {
    let home = Home::new(&[".local/bin"]);
    let (venv, python) = (".local/share/uv/tools/lint", ".local/share/uv/python");
    home.prefix(&format!("{python}/3.12.4"), "python3");
    home.link(&format!("{python}/3.12"), "3.12.4");
    home.program(&format!("{venv}/bin/lint"), "#!/bin/sh\n");
    home.link(&format!("{venv}/bin/python"), &format!("~/{python}/3.12/bin/python3"));
    home.file(&format!("{venv}/lib/code"), "");
    home.file(&format!("{venv}/pyvenv.cfg"), &format!("home = ~/{python}/3.12/bin\n"));
    home.file(&format!("{venv}/uv-receipt.toml"), "made-up token");
    home.link(".local/bin/lint", &format!("~/{venv}/bin/lint"));
    home.link(".local/bin/broken", "nowhere");

    for tool in [home.resolve("lint"), home.resolve("~/.local/bin")] {
        for needed in ["bin/python", "lib/code", "pyvenv.cfg"] {
            assert!(home.reads(&tool, &format!("{venv}/{needed}")), "{needed}");
        }
        assert!(home.reads(&tool, ".local/bin/lint"));
        assert!(home.reads(&tool, &format!("{python}/3.12/lib/code")));
        assert!(!home.reads(&tool, &format!("{venv}/uv-receipt.toml")));
    }
}

#[test]
fn the_python_of_an_active_environment_brings_its_packages() {
    let home = Home::new(&["env/bin"]);
    home.prefix("base", "python3");
    home.link("env/bin/python3", "~/base/bin/python3");
    home.file("env/lib/package", "");
    home.file("env/pyvenv.cfg", "home = ~/base/bin\n");
    let tool = home.resolve("python");
    for needed in ["env/bin/python3", "env/lib/package", "env/pyvenv.cfg", "base/lib/code"] {
        assert!(home.reads(&tool, needed), "{needed}");
    }
}

#[test]
fn a_pip_user_script_brings_the_users_libraries() {
    let home = Home::new(&[".local/bin"]).with_pyenv();
    home.program(".local/bin/fmt", "#!~/.pyenv/versions/3.9.18/bin/python3\n");
    home.file(".local/lib/python3.9/site-packages/fmt.py", "");
    home.file(".local/share/notes", "");
    let tool = home.resolve("fmt");
    assert!(home.reads(&tool, ".local/lib/python3.9/site-packages/fmt.py"));
    assert!(home.reads(&tool, ".pyenv/versions/3.9.18/lib/code"));
    assert!(!home.reads(&tool, ".local/share/notes"));
    assert_eq!(Path::new(&tool.env["PYTHONUSERBASE"]), home.top.join(".local"));
}

#[test]
fn a_lone_program_comes_without_its_neighbours() {
    let home = Home::new(&["bin", ".local/bin", ".deploy/bin"]);
    for folder in ["", ".local/"] {
        home.file(&format!("{folder}lib/other"), "");
    }
    home.file(".deploy/token", "made-up token");
    for program in ["bin/one", ".local/bin/two", ".deploy/bin/three"] {
        home.program(program, BINARY);
        home.program(&format!("{program}-neighbour"), BINARY);
        let name = program.rsplit('/').next().unwrap();
        assert_eq!(home.names(&home.resolve(name).shown), program);
    }
}

#[test]
fn a_prefix_shows_its_code_and_not_its_settings() {
    let home = Home::new(&["sdk/bin"]);
    home.prefix("sdk", "go");
    home.file("sdk/src/code", "");
    home.file("sdk/etc/settings", "made-up token");
    assert_eq!(home.names(&home.resolve("go").shown), "sdk/bin sdk/lib");
    home.file("sdk/go.env", "");
    assert_eq!(home.names(&home.resolve("go").shown), "sdk/bin sdk/go.env sdk/lib sdk/src");
}

#[test]
fn links_and_scripts_in_a_project_lead_to_no_private_file() {
    let home = Home::new(&[]);
    home.file("notes/diary", "");
    home.program("project/env/bin/run", "#!~/notes/diary\n");
    home.program("project/env/bin/loop", "#!~/project/env/bin/loop\n");
    home.link("project/env/bin/python", "~/notes/diary");
    home.link("project/env/lib", "~/notes");
    home.file("project/env/pyvenv.cfg", "home = ~/notes\n");
    for name in ["env", "env/bin/run", "env/bin/loop"] {
        assert!(!home.reads(&home.resolve(name), "notes/diary"), "{name}");
    }
}

#[test]
fn a_home_behind_a_link_keeps_both_its_paths() {
    let mut home = Home::new(&[]).with_rustup();
    let alias = home.top.with_file_name("alias");
    symlink(&home.top, &alias).unwrap();
    home.host.home = Some(alias.clone());
    let tool = home.resolve("rust");
    assert!(shows(&alias.join(".cargo/bin/cargo"), &[tool]));
    assert!(resolve(home.top.to_str().unwrap(), &home.host).is_err());
}

#[test]
fn what_is_too_wide_or_is_no_tool_is_refused() {
    let home = Home::new(&[".asdf/shims"]);
    for file in [".ssh/keys/one", ".local/share/x", ".config/x", "project/text", "project/a:b/x"] {
        home.file(file, "");
    }
    home.program(".asdf/shims/shimmed", BINARY);
    home.link("project/up", "..");
    for (name, cause) in [
        ("~", "whole home"),
        ("..", "whole home"),
        ("up", "whole home"),
        ("/", "whole home"),
        ("~/.local", "all your programs"),
        ("~/.config", "all your programs"),
        ("~/.ssh/keys", "keys"),
        ("./text", "neither"),
        ("a:b", "colon"),
        ("shimmed", "shim"),
        ("no-such-program", "PATH"),
        ("", "PATH"),
    ] {
        let refusal = resolve(name, &home.host).unwrap_err();
        assert!(refusal.cause.contains(cause), "{name}: {refusal}");
    }
}

#[test]
fn a_command_adds_a_tool_only_if_it_would_not_be_found_inside() {
    let home = Home::new(&[".local/bin"]);
    for name in ["sh", "mine", "other"] {
        home.program(&format!(".local/bin/{name}"), BINARY);
    }
    home.program("project/local", BINARY);
    let added = |name: &str, have: &[Tool]| for_command(name.as_ref(), have, &home.host).unwrap();
    for name in ["sh", "/bin/sh", "./local", "local", "no-such-program", "/no/such/program", ""] {
        assert_eq!(added(name, &[]), None, "{name}");
    }
    let have = [added("mine", &[]).unwrap()];
    assert_eq!(home.names(&have[0].shown), ".local/bin/mine");
    let absolute = have[0].shown[0].to_str().unwrap();
    assert!(added(absolute, &[]).is_some() && added("other", &have).is_some());
    assert!(added(absolute, &have).is_none() && added("mine", &have).is_none());
}
