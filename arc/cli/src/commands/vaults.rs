//! `vault`, and `host tpm`.

use arc_aos::Result;
use arc_owner::vaults::{ShownVault, TrustFile};
use serde_json::json;

use crate::args::Named;
use crate::args::vaults::{OneVault, Vault};
use crate::context::Context;
use crate::keeper::launcher;
use crate::output;

pub(crate) fn run(context: &Context, command: Vault) -> Result<()> {
    match command {
        Vault::Ls(args) => list(context, args),
        Vault::Trust { vault: OneVault { name, vault, json }, files, .. } => {
            let trust: Vec<_> =
                files.iter().map(|it| TrustFile::read(it)).collect::<Result<_>>()?;
            let (computer, report) =
                (context.home.computer(&name)?, json!({"vault": vault, "trust": trust}));
            computer.order(launcher, |signer| signer.trust(&vault, trust))?;
            output::done(json, &report)
        }
        Vault::Open { vault: OneVault { name, vault, json }, unattested } => {
            context.home.computer(&name)?.release(&vault, unattested, &context.host, launcher)?;
            output::done(json, &json!({"vault": vault, "open": true}))
        }
        Vault::Close(OneVault { name, vault, json }) => {
            context.home.computer(&name)?.close_vault(&vault)?;
            output::done(json, &json!({"vault": vault, "open": false}))
        }
        Vault::Key(OneVault { name, vault, json }) => {
            let key = context.home.computer(&name)?.vault_key(&vault)?;
            output::either(json, &json!({"key": key.expose()}), key.expose())
        }
    }
}

pub(crate) fn tpm(context: &Context, registers: &[u8]) -> Result<()> {
    output::json(&TrustFile::of(&context.host, registers)?)
}

fn list(context: &Context, args: Named) -> Result<()> {
    let all = context.computer(args.name.as_deref())?.vaults(launcher)?;
    if args.json {
        return output::json(&all);
    }
    let row = |ShownVault { name, open, mounts, trust }| {
        let mounts: Vec<_> = mounts.iter().map(|path| path.as_str()).collect();
        let state = if open { "open" } else { "locked" };
        [name, state.into(), mounts.join(" "), trust.len().to_string()]
    };
    output::table(["VAULT", "STATE", "MOUNTED", "TRUSTED HOSTS"], all.into_iter().map(row))
}
