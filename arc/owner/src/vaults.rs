//! Makes vaults, says which hosts may open them, and releases their keys.

use std::path::Path;

use arc_aos::client::{Connection, Launcher};
use arc_aos::log::History;
use arc_aos::vault::{self, VaultKey, tpm};
use arc_aos::{Error, ErrorKind, Result, ambient};
use arc_spec::vault::{Offer, Release, Trust, Vault};
use arc_spec::{Digest, Order, SourceKind, State, WorldPath};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::remote::route;
use crate::tool::Host;
use crate::{Computer, Home, Signer, read_text};

const TRUST_VERSION: u32 = 1;

/// What an owner asks a host to answer.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Challenge {
    /// 32 random bytes, in hex.
    #[schema(value_type = String)]
    pub nonce: Digest,
}

/// One vault, as it stands.
#[derive(Serialize)]
pub struct ShownVault {
    /// Its name.
    pub name: String,
    /// Whether the keeper has its key.
    pub open: bool,
    /// Where it is in the world.
    pub mounts: Vec<WorldPath>,
    /// The hosts that may be given its key.
    pub trust: Vec<Trust>,
}

/// A host's hardware, as a file for an owner to trust.
#[derive(Serialize, Deserialize)]
pub struct TrustFile {
    arc_trust: u32,
    host: Trust,
}

impl TrustFile {
    /// This machine's TPM, with these `registers` as they are now.
    pub fn of(host: &Host, registers: &[u8]) -> Result<Self> {
        let host = Trust::Tpm2(tpm::describe(host.tpm(), registers)?);
        Ok(Self { arc_trust: TRUST_VERSION, host })
    }

    /// Reads one that was saved.
    pub fn read(path: &Path) -> Result<Trust> {
        let unfit = |reason: &dyn std::fmt::Display| {
            Error::input(format!("{} does not describe a TPM: {reason}", path.display()))
                .fix("make it on the host, with `arc host tpm`")
        };
        let file: Self = serde_json::from_str(&read_text(path)?).map_err(|it| unfit(&it))?;
        if file.arc_trust != TRUST_VERSION {
            return Err(unfit(&"it has another version").fix("upgrade arc"));
        }
        file.host.check_form().map(|()| file.host).map_err(|reason| unfit(&reason))
    }
}

impl Host {
    fn tpm(&self) -> &Path {
        let named = self.vars.iter().find(|(name, value)| *name == "ARC_TPM" && !value.is_empty());
        named.map_or(tpm::DEVICE.as_ref(), |(_, value)| value.as_ref())
    }
}

impl Computer {
    /// Connects to its keeper to run something. On its owner's own host, that opens its vaults.
    pub fn connect(&self, launcher: Launcher) -> Result<Connection> {
        let has_vaults = self.store().vaults().exists();
        let history = has_vaults.then(|| History::open(self.store())).transpose()?;
        // A prompt for a passphrase must not keep a keeper waiting.
        let keys = history.map(|history| self.home().mounted_keys(history.state()));
        let mut connection = Connection::open(self.store(), launcher)?;
        connection.unlock(keys.unwrap_or_default()).map(|()| connection)
    }

    /// Its vaults, oldest first.
    pub fn vaults(&self, launcher: Launcher) -> Result<Vec<ShownVault>> {
        let (history, status) = (self.history(launcher)?, self.status()?);
        let show = |vault: &Vault| ShownVault {
            name: vault.name.clone(),
            open: status.as_ref().is_some_and(|status| status.vaults.contains(&vault.name)),
            mounts: mounts_of(history.state(), vault).collect(),
            trust: vault.trust.clone(),
        };
        Ok(history.state().vaults().iter().map(show).collect())
    }

    /// The key of a vault, which only its owner can get.
    pub fn vault_key(&self, name: &str) -> Result<VaultKey> {
        let history = History::open(self.store())?;
        self.home().mandate(history.state())?;
        self.home().key_of(find(history.state(), self.name(), name)?)
    }

    /// This host's answer to a challenge: a one-time key in the keeper's memory, and evidence.
    pub fn offer(
        &self,
        name: &str,
        nonce: Digest,
        host: &Host,
        launcher: Launcher,
    ) -> Result<Offer> {
        let history = History::open(self.store())?;
        let (state, vault) = (history.state(), find(history.state(), self.name(), name)?);
        let recipient = Connection::open(self.store(), launcher)?.one_time_key()?;
        let binding = vault.binding(&state.identity().did, nonce, &recipient);
        Ok(Offer { evidence: vault::attest(vault, &binding, host.tpm())?, recipient })
    }

    /// Challenges its host, and only if the answer holds gives its keeper a vault's key. A vault
    /// that trusts no host in particular opens only if the owner has said `unattested`.
    pub fn release(
        &self,
        name: &str,
        unattested: bool,
        host: &Host,
        launcher: Launcher,
    ) -> Result<()> {
        let (key, history) = (self.vault_key(name)?, History::open(self.store())?);
        let (state, vault) = (history.state(), find(history.state(), self.name(), name)?);
        let (computer, name) = (self.name(), &vault.name);
        let link = self.home().link();
        if vault.trust.is_empty() && link.is_some() && !unattested {
            let cause = format!("the vault {name} names no TPM, so the host would prove nothing");
            return Err(Error::new(ErrorKind::NoAuthority, cause).fix(format!(
                "name one with `arc vault trust {computer} {name} FILE`, or add --unattested"
            )));
        }
        let nonce = Digest(ambient::random()?);
        let offer = match link {
            Some(link) => {
                let path = format!("{}/vaults/{name}/challenge", route(computer));
                link.call("POST", &path, &Challenge { nonce })?
            }
            None => self.offer(name, nonce, host, launcher)?,
        };
        vault.admits(&state.identity().did, nonce, &offer).map_err(|reason| {
            Error::new(ErrorKind::Unverified, format!("the vault {name} stays locked: {reason}"))
                .fix("if the host was meant to change, trust it anew with `arc vault trust`")
        })?;
        let key = key.seal(std::slice::from_ref(&offer.recipient))?;
        let release = Release { vault: name.clone(), nonce, offer, key };
        self.order(launcher, |signer| signer.add(Order::Release(release), None)).map(drop)
    }

    /// Takes a vault out of every world, and has the keeper forget its key.
    pub fn close_vault(&self, name: &str) -> Result<()> {
        let history = History::open(self.store())?;
        let name = &find(history.state(), self.name(), name)?.name;
        if let Some(link) = self.home().link() {
            let path = format!("{}/vaults/{name}/close", route(self.name()));
            return link.call::<IgnoredAny>("POST", &path, &()).map(drop);
        }
        Connection::existing(self.store())?.map_or(Ok(()), |keeper| keeper.lock(Some(name)))
    }
}

impl Signer {
    /// Says which hosts may be given the key of a vault.
    pub fn trust(&mut self, name: &str, trust: Vec<Trust>) -> Result<()> {
        let vault = find(self.state(), self.name(), name)?.clone();
        self.add(Order::Vault(Vault { trust, ..vault }), None)
    }

    /// Encrypts each vault's key anew that only an earlier key of the owner's, or the recovery key,
    /// opens. One that nothing here opens must not hold up a revocation.
    pub(crate) fn reseal(&mut self) -> Result<()> {
        for vault in self.state().vaults().to_vec() {
            let keys = self.home().age_keys()?;
            let (present, earlier) = keys.split_at(keys.len().min(1));
            if VaultKey::unseal(&vault, &vault.key, present).is_err()
                && let Ok(key) = VaultKey::unseal(&vault, &vault.key, earlier)
            {
                let key = key.seal(&self.home().owner_keys()?.recipients()?)?;
                self.add(Order::Vault(Vault { key, ..vault }), None)?;
            }
        }
        Ok(())
    }

    /// The keys of the vaults that are mounted once its orders are in force.
    pub fn vault_keys(&self) -> Vec<VaultKey> {
        self.home().mounted_keys(self.state())
    }

    /// Makes the vault that `source` names, with a new key, unless there is one.
    pub(crate) fn have_vault(&mut self, source: &str) -> Result<()> {
        if self.state().vault(source).is_ok() {
            return Ok(());
        }
        let (name, key) =
            (arc_spec::vault::name(source).map_err(Error::input)?, VaultKey::generate());
        let sealed = key.seal(&self.home().owner_keys()?.recipients()?)?;
        let vault = Vault { name: name.into(), check: key.check(), key: sealed, trust: Vec::new() };
        self.add(Order::Vault(vault), None)
    }
}

impl Home {
    fn key_of(&self, vault: &Vault) -> Result<VaultKey> {
        VaultKey::unseal(vault, &vault.key, &self.age_keys()?)
            .map_err(|error| error.fix("bring the owner's keys here with `arc id import`"))
    }

    /// Those that this home can open. The keeper tells of any other that it is locked.
    fn mounted_keys(&self, state: &State) -> Vec<VaultKey> {
        let is_wanted = |vault: &&Vault| {
            mounts_of(state, vault).next().is_some() && self.owns(state) == Ok(true)
        };
        state.vaults().iter().filter(is_wanted).flat_map(|vault| self.key_of(vault)).collect()
    }
}

fn mounts_of<'a>(state: &'a State, vault: &'a Vault) -> impl Iterator<Item = WorldPath> + 'a {
    let mounts = state.mounts().iter().map(|mounted| &mounted.mount);
    let mounts = mounts.filter(|mount| mount.kind() == SourceKind::Vault);
    mounts.filter(move |it| state.vault(it.source.as_str()) == Ok(vault)).map(|it| it.path.clone())
}

fn find<'a>(state: &'a State, computer: &str, name: &str) -> Result<&'a Vault> {
    let fix = || format!("see `arc vault ls {computer}`, or mount vault:NAME to make one");
    state.vault(name).map_err(|reason| Error::input(reason).fix(fix()))
}
