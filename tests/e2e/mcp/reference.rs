//! The reference servers, as sources.

use super::{Http, mount, reference_server};
use crate::lab::{Lab, Shell, eventually};

/// What `server-everything` at `/e` does on any transport.
fn use_everything(shell: &mut Shell) {
    let help = shell.ask("cd /world/e; ls; tools/echo --help");
    assert!(help.starts_with("prompts\nresources\ntools\nUsage: echo JSON"), "{help}");
    assert!(help.contains("Echoes back") && help.contains("\"message\""), "{help}");
    assert_eq!(shell.ask(r#"tools/echo '{"message": "é 1"}'"#), "Echo: é 1");
    assert_eq!(shell.ask(r#"echo '{"a": 2, "b": 3}' | tools/get-sum"#), "The sum of 2 and 3 is 5.");
    assert!(shell.ask("tools/get-tiny-image '{}'").contains(r#""mimeType":"image/png""#));
    let failed = shell.ask(r#"tools/get-sum '{"a": "x"}'; echo $?"#);
    assert!(failed.contains("Invalid") && failed.ends_with("\n1"), "{failed}");
    assert!(shell.ask("tools/echo '[1]'").contains("one JSON object"));

    assert!(shell.ask("cat prompts/simple-prompt").contains("simple prompt"));
    assert!(shell.ask(r#"prompts/args-prompt '{"city": "Oslo"}'"#).contains("Oslo"));
    let file = "resources/demo/resource/static/document/architecture.md";
    assert!(
        shell
            .ask(&format!("cp {file} /tmp/copy; cat {file} | cmp - /tmp/copy; head -1 /tmp/copy"))
            .starts_with("# Everything")
    );
}

#[test]
fn everything_serves_on_stdio_and_each_tool_is_granted_alone() {
    let Some(server) = reference_server("everything") else { return };
    let lab = Lab::with_computer();
    let mounted = mount(&lab, "/e", &format!("mcp:{}", server.display()), "--allow none");
    assert!(mounted.err.contains("is not in the image"), "{mounted:?}");
    lab.arc("grant c /e/tools/echo --allow exec --budget calls=1").ok();
    lab.arc("grant c /e/tools/get-env").ok();

    let mut shell = lab.shell("c");
    assert!(shell.ask("ls /world/e; cat /world/README.md").contains("### MCP servers"));
    assert_eq!(lab.log("--action sandbox.start").len(), 1, "the server waits for its use");
    assert_eq!(shell.ask("cd /world/e; find . -type f | sort"), "./tools/echo\n./tools/get-env");
    assert!(shell.ask("tools/get-sum {}").contains("No such file"));
    assert!(shell.ask("tools/get-env {}").contains("no grant lets you run it"));
    let forged = r#"sed s,/echo,/get-sum, tools/echo >/tmp/t; chmod +x /tmp/t; /tmp/t {}"#;
    assert!(shell.ask(forged).contains("not granted"));
    assert_eq!(shell.ask(r#"tools/echo '{"message": "a"}'"#), "Echo: a");
    assert!(shell.ask(r#"tools/echo '{"message": "a"}'"#).contains("budget"));

    lab.arc("grant c /e --allow exec").ok();
    use_everything(&mut shell);
    shell.end();
    assert_eq!(lab.log("--action tool.call --outcome ok")[0]["path"], "/e/tools/echo");
    lab.verify();
}

#[test]
fn everything_serves_over_http_and_is_dialled_again_after_it_has_died() {
    let lab = Lab::with_computer();
    let Some(server) = Http::new(&lab) else { return };
    let first = server.start();
    mount(&lab, "/e", &server.source(), "--allow exec").ok();
    let mut shell = lab.shell("c");
    use_everything(&mut shell);

    drop(first);
    let echo = r#"tools/echo '{"message": "a"}'; echo $?"#;
    assert!(!shell.ask(echo).ends_with("\n0"));
    let _second = server.start();
    eventually("it is used again", || shell.ask(echo) == "Echo: a\n0");
}

#[test]
fn filesystem_has_a_sandbox_of_its_own_with_only_what_its_mount_names() {
    let Some(server) = reference_server("filesystem") else { return };
    let lab = Lab::with_computer();
    lab.write("docs/a", "text");
    lab.write("other/b", "private");
    lab.write(
        "arc.toml",
        format!(
            "name = 'c'
            mounts.docs = {{ source = 'docs', allow = 'write' }}
            mounts.other = {{ source = 'other', allow = 'write' }}
            mounts.fs = {{ source = 'mcp:{} /', allow = 'exec', with = '/docs:write', tool = 'node' }}",
            server.display()
        ),
    );
    let plan = lab.arc("apply --yes");
    assert!(
        format!("{}{}", plan.out, plan.err).contains("with /docs:read,write; shows"),
        "{plan:?}"
    );

    let mut shell = lab.shell("c");
    shell.ask("echo mine >~/own; cd /world/fs/tools");
    let mut read = |path| shell.ask(&format!(r#"./read_text_file '{{"path": "{path}"}}'"#));
    assert_eq!(read("/world/docs/a"), "text");
    for absent in ["/world/other/b", "/home/agent/own"] {
        assert!(read(absent).contains("ENOENT"), "{absent}");
    }
    shell.ask(r#"./write_file '{"path": "/world/docs/new", "content": "made"}'"#);
    assert_eq!(lab.read("docs/new"), "made");
    assert_eq!(shell.ask(&format!("test -e {} || echo unseen", server.display())), "unseen");

    let why = lab.arc("why c /docs/new --json").json();
    assert!(why["entry"]["actor"].as_str().unwrap().starts_with("did:key:"));
    assert_eq!(why["permitted_by"].as_array().unwrap().len(), 2);
    lab.arc("unmount c /docs").ok();
    assert!(shell.ask(r#"./read_text_file '{"path": "/world/docs/a"}'"#).contains("ENOENT"));
    shell.end();
    lab.verify();
}

#[test]
fn skills_are_folders_that_the_guide_points_to() {
    let lab = Lab::with_computer();
    lab.write(
        "skills/count/SKILL.md",
        "---\nname: count\ndescription: Counts words\n---\nRun count.sh",
    );
    lab.write("skills/count/count.sh", "wc -w");
    lab.write("skills/deploy/SKILL.md", "---\nname: deploy\ndescription: Deploys\n---");
    lab.arc("mount c /skills skills --hide deploy").ok();
    let follow = r#"eval "$(grep -o 'grep [^`]*SKILL.md' /world/README.md)"; echo a b | sh /world/skills/count/count.sh"#;
    assert_eq!(
        lab.run("c", follow).ok(),
        "/world/skills/count/SKILL.md:description: Counts words\n2"
    );
    assert!(!lab.log("--action file.read --path /skills/count/SKILL.md").is_empty());
}
