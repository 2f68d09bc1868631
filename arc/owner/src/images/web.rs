//! Reaches registries as the user's other tools do: by their proxy, and with their logins.

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use arc_aos::control::Uplink;
use arc_gateway::Errand;
use arc_images::{Answer, Web};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::tool::Host;
use crate::{Settings, read_text};

const PATIENCE: Duration = Duration::from_secs(30);
/// `az acr login` stores an identity token, which Azure takes as the password of this user.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub(super) struct HostWeb<'a> {
    host: &'a Host,
    /// Whether the registry, which is asked first, is at a private address. Only then may it point
    /// to another.
    is_private: Option<bool>,
    has_logins: bool,
}

impl<'a> HostWeb<'a> {
    pub(super) fn new(host: &'a Host) -> Self {
        Self { host, is_private: None, has_logins: true }
    }

    /// For somebody else: it dials no private address, and uses none of the user's logins.
    pub(super) fn public(host: &'a Host) -> Self {
        Self { host, is_private: Some(false), has_logins: false }
    }

    /// Where Podman, Skopeo and Docker keep logins, in the order that the first two look.
    fn login_files(&self) -> impl Iterator<Item = PathBuf> {
        let named =
            |name: &str| self.host.vars.get(OsStr::new(name)).map(|path| self.host.cwd.join(path));
        let in_home = |path: &str| Some(self.host.home.as_ref()?.join(path));
        let containers =
            [named("XDG_RUNTIME_DIR"), named("XDG_CONFIG_HOME").or(in_home(".config"))];
        let containers = containers.map(|folder| Some(folder?.join("containers/auth.json")));
        let docker =
            named("DOCKER_CONFIG").or(in_home(".docker")).map(|folder| folder.join("config.json"));
        [named("REGISTRY_AUTH_FILE")].into_iter().chain(containers).chain([docker]).flatten()
    }

    fn ask_helper(&self, helper: &str, server: &str) -> Result<Option<String>, String> {
        let name = format!("docker-credential-{helper}");
        let Some(program) = Settings::default().outfit(self.host).program(&name) else {
            return Ok(None);
        };
        let mut command = Command::new(program);
        let asked = command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let said = asked.and_then(|mut child| {
            child.stdin.take().map(|mut input| input.write_all(server.as_bytes())).transpose()?;
            child.wait_with_output()
        });
        let said = said.map_err(|error| format!("cannot run {name}: {error}"))?;
        let found: Value = serde_json::from_slice(&said.stdout).unwrap_or_default();
        Ok(helped_login(&found))
    }
}

impl Web for HostWeb<'_> {
    fn get(&mut self, url: &str, headers: &[(&'static str, &str)]) -> Result<Answer, String> {
        let uplink =
            Uplink::of(|name| self.host.vars.get(OsStr::new(name)).cloned(), &self.host.cwd);
        let ask = |allow_private| {
            Errand { url, headers, body: None, allow_private, patience: PATIENCE }
                .run(uplink.egress())
        };
        let mut reply = ask(self.is_private == Some(true));
        let is_refused = reply.as_ref().is_err_and(|refusal| refusal.kind == "address_refused");
        if self.is_private.is_none() && *self.is_private.insert(is_refused) {
            reply = ask(true);
        }
        let reply = reply.map_err(|refusal| refusal.message.trim_end_matches('.').to_owned())?;
        let [location, challenge] =
            ["location", "www-authenticate"].map(|name| reply.header(name).map(String::from));
        Ok(Answer { status: reply.status(), location, challenge, body: Box::new(reply) })
    }

    fn login(&mut self, registry: &str) -> Result<Option<String>, String> {
        let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
        let keys =
            [registry, server, &format!("https://{registry}"), &format!("http://{registry}")]
                .map(String::from);
        for path in self.login_files().filter(|path| self.has_logins && path.is_file()) {
            let text = read_text(&path).map_err(|error| error.cause)?;
            let file: Value = serde_json::from_str(&text)
                .map_err(|_| format!("{} is not JSON", path.display()))?;
            let helper = keys.iter().find_map(|key| file["credHelpers"][key].as_str());
            let helper = helper.or(file["credsStore"].as_str()).filter(|name| !name.contains('/'));
            let helped =
                helper.map(|helper| self.ask_helper(helper, server)).transpose()?.flatten();
            let stored = keys.iter().find_map(|key| stored_login(&file["auths"][key]));
            if let Some(login) = helped.or(stored) {
                return Ok(Some(login));
            }
        }
        Ok(None)
    }
}

/// The login in a credential helper's answer.
fn helped_login(answer: &Value) -> Option<String> {
    let user = answer["Username"].as_str()?;
    Some(basic(if user == "<token>" { TOKEN_USER } else { user }, filled(&answer["Secret"])?))
}

/// The login in one entry of a file's `auths`.
fn stored_login(entry: &Value) -> Option<String> {
    let token = filled(&entry["identitytoken"]).map(|token| basic(TOKEN_USER, token));
    token.or(filled(&entry["auth"]).map(String::from))
}

/// An empty login would be refused even for a public image.
fn filled(field: &Value) -> Option<&str> {
    field.as_str().filter(|text| !text.is_empty())
}

fn basic(user: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{user}:{password}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_identity_token_is_a_login_and_an_empty_entry_is_none() {
        let token = Some(basic(TOKEN_USER, "T"));
        let entry = json!({"auth": basic(TOKEN_USER, ""), "identitytoken": "T"});
        assert_eq!(stored_login(&entry), token);
        assert_eq!(helped_login(&json!({"Username": "<token>", "Secret": "T"})), token);
        assert_eq!(stored_login(&json!({"auth": ""})), None);
        assert_eq!(helped_login(&json!({"Username": "", "Secret": ""})), None);
    }
}
