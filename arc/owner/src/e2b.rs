//! What sets a session apart that is an E2B sandbox, however it is woken.

use std::path::PathBuf;

use arc_aos::backend::Tool;

use crate::Computer;

impl Computer {
    /// The home folder that code written for E2B counts on.
    pub const E2B_HOME: &str = "/home/user";

    /// The file that makes `session` an E2B sandbox. It need not exist.
    pub fn e2b_file(&self, session: &str) -> PathBuf {
        self.store().session(session).join("e2b.json")
    }

    /// The name of such a session's one user.
    pub fn e2b_user(&self) -> &'static str {
        if self.settings().image_digest.is_some() { "root" } else { "user" }
    }

    /// Gives such a session its home folder and its user.
    pub(crate) fn e2b_tool(&self, session: &str) -> Option<Tool> {
        let user = self.e2b_user();
        let env = [("HOME", Self::E2B_HOME), ("USER", user), ("LOGNAME", user)];
        self.e2b_file(session).exists().then(|| Tool {
            name: "e2b".into(),
            links: [(Self::E2B_HOME.into(), "agent".into())].into(),
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            ..Tool::default()
        })
    }
}
