//! The certificate authority that a sandbox trusts.

use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{RootCertStore, ServerConfig};
use zeroize::Zeroizing;

use crate::{limits, trust};

/// Signs a certificate for each host that a sandbox connects to.
pub struct Authority {
    certificate: String,
    key: Zeroizing<String>,
    issuer: Issuer<'static, KeyPair>,
    leaves: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    /// Makes a new authority, whose common name is the first 64 bytes of `name`.
    pub fn generate(name: &str) -> io::Result<Self> {
        let name = if name.is_empty() { "arc" } else { &name[..name.floor_char_boundary(64)] };
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = root(name).self_signed(&key).map_err(io::Error::other)?;
        Ok(Self::assemble(name, certificate.pem(), key))
    }

    /// Restores an authority that [`Authority::generate`] made.
    pub fn from_pem(certificate: &str, key: &str) -> io::Result<Self> {
        let invalid = |what| io::Error::new(io::ErrorKind::InvalidData, what);
        let key = KeyPair::from_pem(key).map_err(|_| invalid("the authority's key is damaged"))?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(CertificateDer::from_pem_slice(certificate.as_bytes()));
        let damaged = || invalid("the authority's certificate is damaged");
        let anchor = store.roots.first().ok_or_else(damaged)?;
        if !anchor.subject_public_key_info.ends_with(key.public_key_raw()) {
            return Err(invalid("the authority's key does not match its certificate"));
        }
        let name = common_name(&anchor.subject).ok_or_else(damaged)?;
        Ok(Self::assemble(name, certificate.to_owned(), key))
    }

    /// The certificate for the sandbox to trust.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate
    }

    /// The private key, which must stay out of the sandbox.
    pub fn key_pem(&self) -> &str {
        &self.key
    }

    /// The TLS settings with which to answer as `host`.
    pub(crate) fn server(&self, host: &str) -> io::Result<Arc<ServerConfig>> {
        let mut leaves = self.leaves.lock();
        if let Some(config) = leaves.get(host) {
            return Ok(config.clone());
        }
        let (certificate, key) = self.leaf(host).map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(trust::provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        if leaves.len() >= limits::CERTIFICATES {
            leaves.clear();
        }
        Ok(leaves.entry(host.to_owned()).or_insert(Arc::new(config)).clone())
    }

    pub(crate) fn leaf(&self, host: &str) -> Result<(rcgen::Certificate, KeyPair), rcgen::Error> {
        let mut leaf = lasting(DnType::OrganizationName, "arc gateway");
        leaf.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((leaf.signed_by(&key, &self.issuer)?, key))
    }

    fn assemble(name: &str, certificate: String, key: KeyPair) -> Self {
        Self {
            certificate,
            key: Zeroizing::new(key.serialize_pem()),
            issuer: Issuer::new(root(name), key),
            leaves: Mutex::default(),
        }
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Authority").finish_non_exhaustive()
    }
}

fn root(name: &str) -> CertificateParams {
    let mut root = lasting(DnType::CommonName, name);
    root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    root.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    root
}

/// Fixed dates hold through any sleep, and for a guest whose clock is behind.
fn lasting(attribute: DnType, value: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.not_before = rcgen::date_time_ymd(1970, 1, 2);
    params.not_after = rcgen::date_time_ymd(2199, 1, 1);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(attribute, value);
    params
}

/// Reads the subject that `root` writes, which spares the binary a whole X.509 parser.
fn common_name(subject: &[u8]) -> Option<&str> {
    let [0x31, _, 0x30, _, 6, 3, 0x55, 4, 3, 0x0c, length, name @ ..] = subject else {
        return None;
    };
    str::from_utf8(name).ok().filter(|name| name.len() == usize::from(*length))
}
