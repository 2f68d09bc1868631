//! The reference MCP servers.

use super::{Sample, Tool};
use crate::lab::Lab;
use crate::mcp::{Http, reference_server};

fn everything(source: &str) -> Sample<'_> {
    Sample {
        source,
        explained: "### MCP servers",
        file: ("resources/demo/resource/static/document/architecture.md", "# Everything"),
        other: "prompts/simple-prompt",
        tool: Some(Tool {
            path: "tools/echo",
            input: r#"{"message": "otter"}"#,
            says: "Echo: otter",
        }),
        ..Sample::default()
    }
}

/// In a sandbox that stays up, a server is started once for each mount, and not for each run.
fn passes(lab: &Lab, sample: &Sample<'_>) {
    lab.arc("start c").ok();
    sample.passes(lab);
}

#[test]
fn mcp_on_stdio_passes_the_provider_suite() {
    let Some(server) = reference_server("everything") else { return };
    passes(&Lab::with_computer(), &everything(&format!("mcp:{}", server.display())));
}

#[test]
fn mcp_over_http_passes_the_provider_suite() {
    let lab = Lab::with_computer();
    let Some(server) = Http::new(&lab) else { return };
    let _started = server.start();
    everything(&server.source()).passes(&lab);
}

#[test]
fn mcp_with_only_tools_passes_the_provider_suite() {
    let Some(server) = reference_server("filesystem") else { return };
    let lab = Lab::with_computer();
    lab.write("docs/a", "the otter");
    lab.arc("mount c /docs docs").ok();
    // The suite splits a source at spaces, so a script gives the server its argument.
    lab.write("serve", format!("#!/bin/sh\nexec {} /world/docs", server.display()));
    lab.host("chmod +x serve").ok();
    let source = format!("mcp:./serve --with /docs --tool {}", server.display());
    let sample = Sample {
        source: &source,
        explained: "### MCP servers",
        file: ("tools/list_directory", "Usage: list_directory"),
        other: "tools/write_file",
        tool: Some(Tool {
            path: "tools/read_text_file",
            input: r#"{"path": "/world/docs/a"}"#,
            says: "the otter",
        }),
        ..Sample::default()
    };
    passes(&lab, &sample);
}
