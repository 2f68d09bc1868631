//! How MCP servers are typed, and what the sandbox of one is given.

use std::path::{Path, PathBuf};

use arc_aos::{Error, Result, ServerCommand};
use arc_spec::{Loan, Site, SourceKind, Text};

use crate::attachment::refuse;
use crate::tool::{self, Host};
use crate::{Attachment, Home, Settings, words};

pub(super) fn find(kind: SourceKind, typed: &str, base: &Path, home: &Home) -> Result<Text> {
    if kind == SourceKind::McpHttp {
        return check_url(typed).map(|()| Text::from_bytes(typed.as_bytes()));
    }
    let mut command = ServerCommand::parse(typed)?;
    // Its own name stays, as it may be a link. The folders that a `..` passes are in no sandbox.
    let program = PathBuf::from(Settings::tool_name(&command.program, base));
    let folder = program.parent().filter(|_| program.iter().any(|part| part == ".."));
    let direct =
        folder.and_then(|folder| Some(folder.canonicalize().ok()?.join(program.file_name()?)));
    direct.iter().try_for_each(|_| home.check_links(&program))?;
    command.program = direct.unwrap_or(program).to_string_lossy().into();
    Ok(Text::from_bytes(command.source().as_bytes()))
}

pub(super) fn name(source: &str) -> &str {
    let first = match source.strip_prefix("mcp:") {
        Some(command) => command
            .split(' ')
            .find(|word| !word.contains('='))
            .and_then(|program| program.rsplit('/').next()),
        None => source.split('/').nth(2).and_then(|host| host.split(':').next()),
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    first
        .filter(|name| name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain))
        .unwrap_or("mcp")
}

pub(super) fn check(kind: SourceKind, attachment: &Attachment) -> Result<()> {
    let (options, is_program) = (&attachment.options, kind == SourceKind::Mcp);
    let unfit = [
        (
            is_program && options.secret.is_some(),
            "a secret goes only to an HTTP host; mount that host with it, and name it in --with",
        ),
        (
            is_program && (options.ca.is_some() || options.connect_to.is_some()),
            "--ca and --connect-to are for a server that is reached over HTTP",
        ),
    ];
    refuse(&attachment.source, &unfit)
}

impl Attachment {
    /// Gives its server these parts of the world, as `/PATH:ACTIONS`, these host programs, and its
    /// own program if that is found only outside the image. Returns what the owner should know.
    pub fn equip(
        &mut self,
        with: &[String],
        tools: &[String],
        home: &Home,
        host: &Host,
    ) -> Result<Option<Error>> {
        if self.source.kind() != SourceKind::Mcp {
            let is_given = !(with.is_empty() && tools.is_empty());
            let why = "--with and --tool are for the sandbox of an mcp: server";
            return refuse(&self.source, &[(is_given, why)]).map(|()| None);
        }
        let options = &mut self.options;
        for slice in with {
            let (path, allow) = words::slice(slice.as_ref())?;
            options.with.push(Loan { path, write: allow.write, exec: allow.exec });
        }
        if home.link().is_some() {
            let why = "on a server, an mcp: program must be in the image or the computer's tools";
            return refuse(&self.source, &[(!tools.is_empty(), why)]).map(|()| None);
        }
        for name in tools {
            options.tools.push(Settings::tool(name, home, host)?);
        }
        let ServerCommand { program, arguments, .. } =
            ServerCommand::parse(self.source.text().as_str())?;
        let name = program.rsplit('/').next().unwrap_or_default();
        let is_interpreter = name == "node" || name.starts_with("python");
        let script = arguments.first().filter(|word| is_interpreter && word.starts_with('/'));
        let mut notices = Vec::new();
        for program in [&program].into_iter().chain(script) {
            if let Some(tool) = Settings::tool_for(program.as_ref(), &options.tools, home, host)? {
                let name = &tool.name;
                notices.push(format!(
                    "{program} is not in the image, so its server has `--tool {name}`"
                ));
                options.tools.push(tool);
            }
        }
        let unseen = arguments.iter().find(|word| tool::is_unseen(word, &options.tools, host));
        notices.extend(unseen.map(|word| {
            format!("{word} is not in the server's sandbox, unless the computer's image or tools have it")
        }));
        if !notices.is_empty() {
            let fix = "give its code with `--tool FOLDER` and a full path; mount its data `--for` it, and name that under /world";
            return Ok(Some(Error {
                fix: unseen.map(|_| fix.into()),
                ..Error::failed(notices.join("; "))
            }));
        }
        let mut folders = options.tools.iter().flat_map(|tool| &tool.path);
        let is_found = program.starts_with("/world/")
            || folders.any(|folder| folder.join(&program).exists())
            || tool::resolve(&program, host).is_ok();
        let notice =
            Error::failed(format!("this host has no {program}, so the computer's image must"));
        Ok((!is_found).then(|| notice.fix("else unmount it, and give the program's path")))
    }
}

/// The URL is sent as it is typed, and is in the log for good.
fn check_url(typed: &str) -> Result<()> {
    let (scheme, rest) = typed.trim_start_matches("mcp+").split_once("://").unwrap_or_default();
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    if rest.contains(['?', '#']) || authority.contains('@') {
        return Err(Error::input("a server's URL can have no user, no query and no fragment")
            .fix("end it with its path, and give a token with --secret"));
    }
    format!("{scheme}://{authority}").parse::<Site>().map_err(Error::input)?;
    let fits = |c: char| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+,;=:@".contains(c);
    if authority.contains('*') || !path.chars().all(fits) {
        return Err(Error::input(format!("{typed} is not the URL of one server"))
            .fix("write it like mcp+https://example.com/mcp"));
    }
    Ok(())
}
