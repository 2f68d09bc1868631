//! Settings that come from elsewhere.

use arc_aos::backend::{self, Tool};
use arc_aos::{Error, Result};

use super::Tenant;
use crate::images::{self, Reference};
use crate::settings::HOST_IMAGE;
use crate::tool::Host;
use crate::{Computer, Home, Settings, words};

impl Computer {
    /// Replaces its settings with those that `tenant` sends. It may fetch an image.
    pub fn save_for(&mut self, tenant: &Tenant, settings: Settings, host: &Host) -> Result<()> {
        self.check_not_moved()?;
        let settings = self.home().vet(tenant, self.settings(), settings, host)?;
        self.save(settings)
    }
}

impl Home {
    /// Checks `new` in place of `old`. What the host's own user had set may stay, or go.
    pub(super) fn vet(
        &self,
        tenant: &Tenant,
        old: &Settings,
        new: Settings,
        host: &Host,
    ) -> Result<Settings> {
        // Nothing is looked for before it is allowed: an error would say what the host has.
        for tool in new.tools.iter().filter(|tool| !old.tools.contains(tool)) {
            self.vet_tool(tenant, tool, host)?;
        }
        new.limits.check().map_err(|refusal| Error::from(refusal).of_input())?;
        if new.kernel.is_some() && new.kernel != old.kernel {
            tenant.check_host("a kernel's file")?;
        }
        let is_plugin = !backend::NAMES.contains(&new.backend.as_str());
        let is_same = (&new.backend, new.foreign_backend) == (&old.backend, old.foreign_backend);
        if is_plugin && !is_same {
            tenant.check_host(format_args!("the plug-in backend {:?}", new.backend))?;
        }
        for (name, value) in &new.env {
            if words::variable(&format!("{name}={value}"))?.0 != *name {
                return Err(Error::input("a variable's name has an `=` in it"));
            }
        }
        // A command that is not marked so brings in the host program of that name.
        let is_new_command = (&new.command, &new.on_message) != (&old.command, &old.on_message);
        let imported = match tenant.has_host {
            true => new.imported,
            false => old.imported || is_new_command,
        };
        let mut new = Settings { imported, folder: old.folder.clone(), ..new };
        if !is_same {
            new.set_backend(&new.backend.clone(), self, host)?;
        }
        if let Some(kernel) = new.kernel.clone().filter(|_| new.kernel != old.kernel) {
            check_full(kernel.is_absolute(), kernel.display())?;
            new.set_kernel(&kernel, "/".as_ref(), self)?;
        }
        new.image_digest = self.vet_image(tenant, old, &new, host)?;
        Ok(new)
    }

    pub(super) fn vet_tool(&self, tenant: &Tenant, name: &str, host: &Host) -> Result<Tool> {
        tenant.check_host(format_args!("the tool {name}"))?;
        check_full(Settings::tool_name(name, "/".as_ref()) == name, name)?;
        Settings::tool(name, self, host).map_err(Error::of_input)
    }

    fn vet_image(
        &self,
        tenant: &Tenant,
        old: &Settings,
        new: &Settings,
        host: &Host,
    ) -> Result<Option<images::Digest>> {
        match &new.image_digest {
            _ if new.image == HOST_IMAGE => Ok(None),
            Some(digest) if old.image_digest == Some(*digest) => Ok(Some(*digest)),
            Some(digest) => {
                self.pinned_image(&new.image, digest).map_err(Error::of_input)?;
                Ok(Some(*digest))
            }
            None => {
                let reference = images::reference(&new.image, "/".as_ref(), host)?;
                if !matches!(reference, Reference::Remote(_)) {
                    tenant.check_host(format_args!("the image {}", new.image))?;
                    check_full(reference.to_string() == new.image, &new.image)?;
                }
                let image = match tenant.has_host {
                    true => self.find_image(&reference, host, &mut drop),
                    false => self.pull_public(&reference, None, host),
                };
                image.map(|image| Some(image.digest)).map_err(Error::of_input)
            }
        }
    }
}

/// A relative path meant something on the owner's machine.
fn check_full(is_full: bool, what: impl std::fmt::Display) -> Result<()> {
    if is_full {
        return Ok(());
    }
    Err(Error::input(format!("{what} is not a full path")).fix("name it as the server has it"))
}
