//! How a computer's sandboxes are made. Settings give no authority, so they are not in the log.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use arc_aos::backend::{self, Accel, Limits, Outfit, Refusal};
use arc_aos::control::{After, Machine, Policy, Uplink};
use arc_aos::{Error, Result};
use arc_spec::Text;
use serde::{Deserialize, Serialize};

use crate::Home;
use crate::images::{self, Digest, Image, News};
use crate::tool::{self, Host};

pub(crate) const HOST_IMAGE: &str = "host";

/// The settings of one computer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Its root.
    pub image: String,
    /// What that was when it was set, unless it is the host's. Runs go by this alone.
    pub image_digest: Option<Digest>,
    /// What makes its sandboxes.
    pub backend: String,
    /// Whether that is a plug-in which only a bundle has named, and which therefore never runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub foreign_backend: bool,
    /// How a virtual machine's processor runs.
    #[serde(default)]
    pub accel: Accel,
    /// A virtual machine's kernel, if not the one that was set up.
    pub kernel: Option<PathBuf>,
    /// The host programs that it always has. They are looked for anew at each run.
    pub tools: Vec<String>,
    /// Variables for every run.
    pub env: BTreeMap<String, String>,
    /// Ceilings on each sandbox.
    pub limits: Limits,
    /// What starting or waking it runs.
    pub command: Vec<String>,
    /// What runs once for each message.
    #[serde(default)]
    pub on_message: Vec<String>,
    /// When its sessions sleep.
    #[serde(default)]
    pub sleep: Policy,
    /// Where a server has too little room, the higher one is awake.
    #[serde(default)]
    pub priority: i32,
    /// The host folder that it belongs to.
    pub folder: Option<Text>,
    /// Whether its commands are on a bundle's word, so that they bring in no host program.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            image: HOST_IMAGE.into(),
            image_digest: None,
            backend: backend::NAMES[0].into(),
            foreign_backend: false,
            accel: Accel::default(),
            kernel: None,
            tools: Vec::new(),
            env: BTreeMap::new(),
            limits: Limits::default(),
            command: Vec::new(),
            on_message: Vec::new(),
            sleep: Policy::default(),
            priority: 0,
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
        Error::input("no backend can limit the size of a disk, which is a plain host folder")
            .fix("leave that limit out, and keep $ARC_HOME on a file system of that size or under a quota")
    }

    /// Names another image, which has yet to be [pinned](Self::pin). A path starts from `base`.
    pub fn set_image(&mut self, typed: &str, base: &Path, host: &Host) -> Result<()> {
        self.image_digest = typed.parse().ok();
        self.image = match typed {
            _ if typed == HOST_IMAGE || self.image_digest.is_some() => typed.into(),
            _ => images::reference(typed, base, host)?.to_string(),
        };
        Ok(())
    }

    /// Adds the image to the home and notes its digest, unless it is the host's or has one.
    /// A server does that when it is given the settings.
    pub fn pin(&mut self, home: &Home, host: &Host, news: &mut dyn FnMut(News)) -> Result<()> {
        if home.link().is_some() {
            return Ok(());
        }
        if self.image != HOST_IMAGE && self.image_digest.is_none() {
            let reference = images::reference(&self.image, &host.cwd, host)?;
            self.image_digest = Some(home.find_image(&reference, host, news)?.digest);
        }
        // A bare digest names an image that is here already.
        let bare = self.image.parse().ok();
        bare.map_or(Ok(()), |digest| {
            home.pinned_image(&self.image, &digest).map(drop).map_err(Error::of_input)
        })
    }

    /// Names a backend, on the user's own word.
    pub fn set_backend(&mut self, name: &str, home: &Home, host: &Host) -> Result<()> {
        if home.link().is_none() {
            backend::check(name, &Self::default().outfit(host)).map_err(of_input)?;
        }
        (self.backend, self.foreign_backend) = (name.into(), false);
        Ok(())
    }

    /// Whether waking it runs anything.
    pub fn has_agent(&self) -> bool {
        !self.command.is_empty() || !self.on_message.is_empty()
    }

    /// Reads a duration, `never` or `default`.
    pub fn after(text: &str) -> Result<After> {
        Ok(match text.trim() {
            "default" => After::Usual,
            "never" => After::Never,
            text => {
                let hint = |error: Error| error.fix("write it like 90s or 15m, never or default");
                let millis = crate::words::duration(text).map_err(hint)?.as_millis();
                After::Millis(millis.try_into().unwrap_or(u64::MAX))
            }
        })
    }

    /// Reads `kvm` or `tcg`.
    pub fn accel(text: &str) -> Result<Accel> {
        match text {
            "kvm" => Ok(Accel::Kvm),
            "tcg" => Ok(Accel::Tcg),
            _ => Err(Error::input(format!("{text:?} is not a way to run a processor"))
                .fix("use kvm, or tcg to emulate it")),
        }
    }

    /// Names a kernel, or with `default` the one that `arc backend setup` prepares.
    pub fn set_kernel(&mut self, typed: &Path, base: &Path, home: &Home) -> Result<()> {
        if typed == Path::new("default") {
            self.kernel = None;
            return Ok(());
        }
        if home.link().is_some() {
            self.kernel = Some(typed.into());
            return Ok(());
        }
        let path: PathBuf = base.join(typed).components().collect();
        home.check_links(&path)?;
        if !path.is_file() || path.to_str().is_none() {
            return Err(Error::input(format!("there is no kernel at {}", path.display()))
                .fix("name a kernel's file, or prepare one with `arc backend setup qemu`"));
        }
        self.kernel = Some(path);
        Ok(())
    }

    /// What this host keeps of the settings in the bundle of `name`, and what it should be told.
    ///
    /// A tool, a kernel and a plug-in are a host's own files, so only this host's `earlier` word
    /// brings one back. That word also decides how it is isolated. An image is taken by its digest alone.
    pub fn arrive(&self, name: &str, earlier: Option<&Self>, home: &Home) -> (Self, Vec<Error>) {
        let Self { tools, folder, kernel, .. } = earlier.cloned().unwrap_or_default();
        let lost = self.tools.iter().filter(|tool| !tools.contains(tool));
        let lost = lost.map(|tool| ("tool", tool.clone()));
        let lost_kernel = self.kernel.iter().filter(|_| self.kernel != kernel);
        let notice = |(key, value)| {
            Error::failed(format!("it had the {key} {value}"))
                .fix(format!("arc set {name} --{key} …"))
        };
        let mut notices: Vec<Error> = lost
            .chain(lost_kernel.map(|kernel| ("kernel", kernel.display().to_string())))
            .map(notice)
            .collect();
        let mut settings = Self {
            tools,
            folder,
            kernel,
            foreign_backend: !backend::NAMES.contains(&self.backend.as_str()),
            imported: true,
            ..self.clone()
        };
        let isolation = |of: &Self| (of.backend.clone(), of.accel, of.limits);
        match earlier {
            Some(earlier) => {
                notices.extend((isolation(earlier) != isolation(self)).then(|| {
                    Error::failed("it keeps the backend and the limits that it had here, and not the bundle's")
                        .fix(format!("see `arc show {name}`"))
                }));
                (settings.backend, settings.accel, settings.limits) = isolation(earlier);
                settings.foreign_backend = earlier.foreign_backend;
            }
            None if self.backend == "qemu" && self.accel == Accel::Tcg => {
                let notice = Error::failed("its machine is emulated, which isolates less than KVM");
                notices.push(notice.fix(format!("arc set {name} --accel kvm")));
            }
            None => {}
        }
        notices.extend(settings.check_foreign().err());
        notices.extend(settings.root(home).err());
        (settings, notices)
    }

    /// Checks the limits, and finds the tools, unless they are a server's to find.
    pub fn check(&self, home: &Home, host: &Host) -> Result<Vec<backend::Tool>> {
        self.limits.check().map_err(of_input)?;
        let here = self.tools.iter().filter(|_| home.link().is_none());
        here.map(|name| Self::tool(name, home, host)).collect()
    }

    /// Checks these, and finds their image and their tools. Nothing is fetched.
    pub fn machine(&self, session: &str, home: &Home, host: &Host) -> Result<Machine> {
        self.check_foreign()?;
        self.kernel.iter().try_for_each(|kernel| home.check_links(kernel))?;
        let outfit = Outfit { image: self.root(home)?, ..self.outfit(host) };
        backend::check(&self.backend, &outfit).map_err(of_input)?;
        Ok(Machine {
            session: session.into(),
            backend: self.backend.clone(),
            image: outfit.image.as_ref().map_or(HOST_IMAGE, |image| &image.digest).into(),
            outfit,
            limits: self.limits,
            tools: self.check(home, host)?,
            uplink: Uplink::default(),
            policy: self.sleep,
        })
    }

    /// What a backend needs, but for the image.
    pub fn outfit(&self, host: &Host) -> Outfit {
        let path = host.vars.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        Outfit { image: None, accel: self.accel, kernel: self.kernel.clone(), path }
    }

    /// Finds one tool.
    pub fn tool(name: &str, home: &Home, host: &Host) -> Result<backend::Tool> {
        let path = PathBuf::from(Self::tool_name(name, &host.cwd));
        if path.is_absolute() {
            home.check_links(&path)?;
        }
        let tool = tool::resolve(name, host).map_err(of_input)?;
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

    fn check_foreign(&self) -> Result<()> {
        if !self.foreign_backend {
            return Ok(());
        }
        let name = &self.backend;
        Err(Error::input(format!("its backend is the plug-in {name:?}, on a bundle's word alone"))
            .fix("choose that or another with `arc set NAME --backend …`"))
    }

    fn root(&self, home: &Home) -> Result<Option<backend::Image>> {
        match &self.image_digest {
            _ if self.image == HOST_IMAGE => Ok(None),
            Some(digest) => {
                let Image { layers, env, .. } = home.pinned_image(&self.image, digest)?;
                Ok(Some(backend::Image { digest: digest.to_string(), layers, env }))
            }
            None => Err(Error::input(format!("the image {} has no digest", self.image))
                .fix("choose one with `arc set NAME --image …`")),
        }
    }
}

fn of_input(refusal: Refusal) -> Error {
    Error::from(refusal).of_input()
}
