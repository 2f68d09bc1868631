//! How a computer's sandboxes are made. Settings give no authority, so they are not in the log.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use arc_aos::backend::{self, Limits};
use arc_aos::control::{Machine, Uplink};
use arc_aos::{Error, Result};
use arc_spec::Text;
use serde::{Deserialize, Serialize};

use crate::Home;
use crate::tool::{self, Host};

const HOST_IMAGE: &str = "host";

/// The settings of one computer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Its root.
    pub image: String,
    /// What makes its sandboxes.
    pub backend: String,
    /// The host programs that it always has. They are looked for anew at each run.
    pub tools: Vec<String>,
    /// Variables for every run.
    pub env: BTreeMap<String, String>,
    /// Ceilings on each sandbox.
    pub limits: Limits,
    /// What starting it runs.
    pub command: Vec<String>,
    /// The host folder that it belongs to.
    pub folder: Option<Text>,
    /// Whether `command` is on a bundle's word, so that it brings in no host program by itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            image: HOST_IMAGE.into(),
            backend: "namespace".into(),
            tools: Vec::new(),
            env: BTreeMap::new(),
            limits: Limits::default(),
            command: Vec::new(),
            folder: None,
            imported: false,
        }
    }
}

impl Settings {
    /// How a tool is stored: a path is made absolute, starting from `base`.
    pub fn tool_name(name: &str, base: &Path) -> String {
        let is_path = name.contains('/') || matches!(name, "." | "..");
        let path = base.join(name).components().collect::<PathBuf>().into_os_string().into_string();
        path.ok().filter(|_| is_path).unwrap_or_else(|| name.into())
    }

    /// Adds a tool, unless it is there.
    pub fn add_tool(&mut self, name: &str, base: &Path) {
        let name = Self::tool_name(name, base);
        if !self.tools.contains(&name) {
            self.tools.push(name);
        }
    }

    /// The error for a limit on the disk, which no backend here can enforce.
    pub fn no_disk_limit() -> Error {
        Error::input("the namespace backend cannot limit the size of a disk, which is a plain host folder")
            .fix("leave that limit out, and keep $ARC_HOME on a file system of that size or under a quota")
    }

    /// Checks these, and finds their tools.
    pub fn machine(&self, session: &str, home: &Home, host: &Host) -> Result<Machine> {
        let Self { image, backend, limits, .. } = self.clone();
        if image != HOST_IMAGE {
            return Err(Error::input(format!("this arc has no image {image:?}"))
                .fix(format!("use {HOST_IMAGE}")));
        }
        if !backend::NAMES.contains(&backend.as_str()) {
            return Err(Error::input(format!("this arc has no backend {backend:?}"))
                .fix(format!("use {}", backend::NAMES.join(" or "))));
        }
        limits.check().map_err(|refusal| Error::from(refusal).of_input())?;
        let tools =
            self.tools.iter().map(|name| Self::tool(name, home, host)).collect::<Result<_>>()?;
        Ok(Machine {
            session: session.into(),
            backend,
            image,
            outfit: backend::Outfit::default(),
            limits,
            tools,
            uplink: Uplink::default(),
        })
    }

    /// Finds one tool.
    pub fn tool(name: &str, home: &Home, host: &Host) -> Result<backend::Tool> {
        let path = PathBuf::from(Self::tool_name(name, &host.cwd));
        if path.is_absolute() {
            home.check_links(&path)?;
        }
        let tool = tool::resolve(name, host).map_err(|refusal| Error::from(refusal).of_input())?;
        home.check_tool(&tool, host.home.as_deref()).map(|()| tool)
    }

    /// The tool that brings `program` in, if it is in neither the image nor the tools in `have`.
    pub fn tool_for(
        program: &OsStr,
        have: &[backend::Tool],
        home: &Home,
        host: &Host,
    ) -> Result<Option<backend::Tool>> {
        let tool = tool::for_command(program, have, host)?;
        tool.iter().try_for_each(|tool| home.check_tool(tool, host.home.as_deref())).map(|()| tool)
    }
}
