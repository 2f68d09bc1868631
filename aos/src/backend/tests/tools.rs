//! Host programs in a sandbox.

use std::os::unix::fs::symlink;

use super::*;

/// A folder with the program `hello`, and credentials beside it.
fn kit(bench: &Bench, name: &str) -> Tool {
    bench.file(&format!("{name}/bin/hello"), &format!("#!/bin/sh\necho {name}\n"));
    let token = bench.file(&format!("{name}/credentials"), "made-up token");
    bench.file(&format!("{name}/keys/one"), "made-up key");
    Tool {
        name: name.into(),
        shown: vec![bench.path(name)],
        covered: vec![token, bench.path(name).join("keys"), bench.path(name).join("absent")],
        ..Tool::default()
    }
}

fn hello(tool: &Tool) -> String {
    format!("{}/bin/hello", tool.shown[0].display())
}

#[test]
fn a_tool_shows_read_only_and_without_its_credentials() {
    each_backend(|mut bench| {
        let mut tool = kit(&bench, "kit");
        let top = tool.shown[0].clone();
        symlink(bench.file("kit/linked", "made-up token"), top.join("config")).unwrap();
        tool.covered.push(top.join("config"));
        tool.links.insert("/opt/made-up/hello".into(), hello(&tool).into());
        bench.file("kit/state/key", "made-up key");
        bench.plan.private.push(top.join("state"));
        bench.plan.tools = vec![tool];

        let mut guest = bench.boot();
        assert_eq!(guest.sh("/opt/made-up/hello"), "kit");
        let look = "cat credentials config linked; find keys state -mindepth 1";
        assert_eq!(guest.sh(&format!("cd {top:?}; {look}")), "");
        assert!(guest.fails(&format!("touch {top:?}/new")));
    });
}

#[test]
fn tools_come_and_go_while_the_sandbox_runs() {
    each_backend(|mut bench| {
        let (first, second) = (kit(&bench, "first"), kit(&bench, "second"));
        let file = bench.file("loose/program", "#!/bin/sh\necho loose\n");
        let links = [("/opt/made-up/loose".into(), file.clone())].into();
        let loose = Tool { shown: vec![file.clone()], links, ..Tool::default() };
        bench.plan.tools = vec![first.clone()];
        let mut guest = bench.boot();

        guest.sandbox.show_tools(&[second.clone(), loose]).unwrap();
        assert!(guest.fails(&hello(&first)));
        let script = format!("{}; /opt/made-up/loose; cat {:?}", hello(&second), second.covered[0]);
        assert_eq!(guest.sh(&script), "second\nloose");

        guest.sandbox.show_tools(&[]).unwrap();
        guest.sh(&format!("test ! -e /opt; test ! -e {file:?}; test ! -e {}", hello(&second)));
        guest.sandbox.show_tools(std::slice::from_ref(&first)).unwrap();
        assert_eq!(guest.sh(&hello(&first)), "first");
    });
}

#[test]
fn a_refused_change_leaves_the_tools_as_they_were() {
    each_backend(|mut bench| {
        let (old, new) = (kit(&bench, "old"), kit(&bench, "new"));
        bench.plan.tools = vec![old.clone()];
        let mut guest = bench.boot();
        // A file of the agent's is in the way of the last one, so that change fails half done.
        bench.file("z/bin/program", "");
        guest.sh(&format!("touch {:?}", bench.path("z")));
        for path in [bench.path("missing"), bench.plan.home.clone(), bench.path("z/bin")] {
            let bad = Tool { shown: vec![path], ..Tool::default() };
            guest.sandbox.show_tools(&[new.clone(), bad]).unwrap_err();
            assert_eq!(guest.sh(&hello(&old)), "old");
            assert!(guest.fails(&hello(&new)));
        }
    });
}

#[test]
fn a_tool_that_only_its_owner_can_read_runs_or_is_refused() {
    each_backend(|mut bench| {
        bench.plan.tools = vec![kit(&bench, "kit")];
        fs::set_permissions(bench.path("kit"), fs::Permissions::from_mode(0o700)).unwrap();
        if rustix::process::geteuid().is_root() {
            assert!(bench.backend.boot(&bench.plan).err().unwrap().fix.contains("chmod"));
        } else {
            assert_eq!(bench.boot().sh(&hello(&bench.plan.tools[0])), "kit");
        }
    });
}

#[test]
fn a_login_shell_keeps_the_tools_on_its_path() {
    each_backend(|mut bench| {
        bench.plan.tools = vec![kit(&bench, "kit")];
        let path = format!("PATH={}:{IMAGE_PATH}", bench.path("kit/bin").display());
        let mut guest = bench.boot();
        for shell in ["bash", "sh"] {
            assert_eq!(guest.run(spawn(&["env", &path, shell, "-lc", "hello"])).out, b"kit\n");
        }
    });
}
