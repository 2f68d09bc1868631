//! Asks this host's TPM 2.0, at its device or at a Unix socket such as `swtpm`'s.
//!
//! The attestation key is a primary key of the endorsement hierarchy. So it is the same each time
//! that it is made, and nothing of it is stored.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use arc_spec::Digest;
use arc_spec::vault::{Quote, Tpm};
use base64::prelude::{BASE64_STANDARD, Engine};
use tpm2_protocol::basic::TpmHandle;
use tpm2_protocol::data::{
    TpmAlgId, TpmEccCurve, TpmRh, TpmSt, TpmaObject, TpmlPcrSelection, TpmsAuthCommand,
    TpmsEccParms, TpmsPcrSelection, TpmsSchemeHash, TpmtEccScheme, TpmtPublic, TpmuAsymScheme,
    TpmuPublicId, TpmuPublicParms, TpmuSignature,
};
use tpm2_protocol::frame::{
    TpmCreatePrimaryCommand, TpmCreatePrimaryResponse, TpmFlushContextCommand,
    TpmFlushContextResponse, TpmFrame, TpmPcrReadCommand, TpmPcrReadResponse, TpmQuoteCommand,
    TpmQuoteResponse, TpmResponse, TpmUnmarshalBody, tpm_marshal_command,
};
use tpm2_protocol::{TpmMarshal, TpmWriter};

use crate::{Context, Result};

/// Where Linux has the TPM, behind its resource manager.
pub const DEVICE: &str = "/dev/tpmrm0";
const MAX_FRAME: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(30);
/// `TPM_RC_YIELDED`, `TPM_RC_TESTING` and `TPM_RC_RETRY`, which all ask for the command again.
const AGAIN: [u32; 3] = [0x908, 0x90a, 0x922];

struct Chip(File);

/// The TPM at `place`, with these `registers` as they are now.
pub fn describe(place: &Path, registers: &[u8]) -> Result<Tpm> {
    with_key(place, |chip, _, key| {
        let read = |register: &u8| {
            let pcr_selection_in = selection([register])?;
            let read: TpmPcrReadResponse =
                chip.ask(&TpmPcrReadCommand { handles: [], pcr_selection_in }, false)?;
            let value = read.pcr_values.first().and_then(|value| value[..].try_into().ok());
            let value = value.ok_or_else(|| io::Error::other("it has no SHA-256 bank"))?;
            Ok((*register, Digest(value)))
        };
        Ok(Tpm { key, pcrs: registers.iter().map(read).collect::<io::Result<_>>()? })
    })
}

/// Its quote over `binding`, of the registers that count for it among the `trusted`. If it is
/// none of them, that is for the owner to find.
pub(super) fn quote(place: &Path, binding: &[u8; 32], trusted: &[&Tpm]) -> Result<Quote> {
    with_key(place, |chip, handle, key| {
        let own = trusted.iter().rfind(|tpm| tpm.key == key).or(trusted.first());
        let command = TpmQuoteCommand {
            handles: [handle],
            qualifying_data: binding[..].try_into().map_err(garbled)?,
            in_scheme: Default::default(),
            pcr_select: selection(own.iter().flat_map(|tpm| tpm.pcrs.keys()))?,
        };
        let TpmQuoteResponse { quoted, signature, .. } = chip.ask(&command, true)?;
        let TpmuSignature::Ecdsa(pair) = signature.signature else { return Err(garbled(())) };
        let mut buffer = [0; MAX_FRAME];
        let mut attest = TpmWriter::new(&mut buffer);
        quoted.inner.marshal(&mut attest).map_err(garbled)?;
        let signature = [padded(&pair.signature_r), padded(&pair.signature_s)].concat();
        Ok(Quote {
            attest: BASE64_STANDARD.encode(attest.as_bytes()),
            signature: BASE64_STANDARD.encode(signature),
        })
    })
}

/// Calls `act` with the attestation key's handle and its public half.
fn with_key<T>(
    place: &Path,
    act: impl FnOnce(&mut Chip, TpmHandle, String) -> io::Result<T>,
) -> Result<T> {
    let work = || {
        let mut chip = Chip::open(place)?;
        let TpmCreatePrimaryResponse { handles: [handle], out_public, .. } =
            chip.ask(&make_key(), true)?;
        let outcome = match out_public.inner.unique {
            TpmuPublicId::Ecc(point) => {
                let point = [vec![4], padded(&point.x), padded(&point.y)].concat();
                act(&mut chip, handle, hex::encode(point))
            }
            _ => Err(garbled(())),
        };
        let flush = TpmFlushContextCommand { handles: [], flush_handle: handle };
        chip.ask::<TpmFlushContextResponse>(&flush, false).and(outcome)
    };
    let fix = "give the host a TPM 2.0 that this user may open, or name one in ARC_TPM";
    work().cannot("use the TPM at", place.display()).map_err(|error| error.fix(fix))
}

/// A restricted key signs nothing that looks like a quote unless the TPM itself wrote that.
fn make_key() -> TpmCreatePrimaryCommand {
    let details = TpmuAsymScheme::Hash(TpmsSchemeHash { hash_alg: TpmAlgId::Sha256 });
    let template = TpmtPublic {
        object_type: TpmAlgId::Ecc,
        name_alg: TpmAlgId::Sha256,
        object_attributes: TpmaObject::FIXED_TPM
            | TpmaObject::FIXED_PARENT
            | TpmaObject::SENSITIVE_DATA_ORIGIN
            | TpmaObject::USER_WITH_AUTH
            | TpmaObject::NO_DA
            | TpmaObject::RESTRICTED
            | TpmaObject::SIGN_ENCRYPT,
        auth_policy: Default::default(),
        parameters: TpmuPublicParms::Ecc(TpmsEccParms {
            symmetric: Default::default(),
            scheme: TpmtEccScheme { scheme: TpmAlgId::Ecdsa, details },
            curve_id: TpmEccCurve::NistP256,
            kdf: Default::default(),
        }),
        unique: TpmuPublicId::Ecc(Default::default()),
    };
    TpmCreatePrimaryCommand {
        handles: [TpmHandle::new(TpmRh::Endorsement.value())],
        in_sensitive: Default::default(),
        in_public: template.into(),
        outside_info: Default::default(),
        creation_pcr: Default::default(),
    }
}

impl Chip {
    fn open(place: &Path) -> io::Result<Self> {
        let kind = place.metadata()?.file_type();
        if kind.is_socket() {
            let stream = UnixStream::connect(place)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            return Ok(Self(OwnedFd::from(stream).into()));
        }
        if !kind.is_char_device() {
            return Err(io::Error::other("it is neither a device nor a socket"));
        }
        File::options().read(true).write(true).open(place).map(Self)
    }

    /// If it `is_authorized`, that is by the empty password.
    fn ask<R: TpmUnmarshalBody>(
        &mut self,
        command: &impl TpmFrame,
        is_authorized: bool,
    ) -> io::Result<R> {
        let session_handle = TpmHandle::new(TpmRh::Pw.value());
        let password = [TpmsAuthCommand { session_handle, ..Default::default() }];
        let (tag, sessions) = if is_authorized {
            (TpmSt::Sessions, &password[..])
        } else {
            (TpmSt::NoSessions, &[][..])
        };
        let mut buffer = [0; MAX_FRAME];
        let mut frame = TpmWriter::new(&mut buffer);
        tpm_marshal_command(command, tag, sessions, &mut frame).map_err(garbled)?;
        for _ in 0..100 {
            let answer = self.exchange(frame.as_bytes())?;
            let answer = TpmResponse::cast(&answer).map_err(garbled)?;
            match answer.rc().map_err(garbled)? {
                code if code.value() == 0 => return answer.unmarshal().map_err(garbled),
                code if AGAIN.contains(&code.value()) => {
                    std::thread::sleep(Duration::from_millis(20))
                }
                code => return Err(io::Error::other(format!("it answered {code}"))),
            }
        }
        Err(io::Error::other("it stays busy"))
    }

    /// A device gives its answer in one read, and a socket perhaps in several.
    fn exchange(&mut self, frame: &[u8]) -> io::Result<Vec<u8>> {
        self.0.write_all(frame)?;
        let (mut answer, mut length) = (vec![0; MAX_FRAME], 0);
        while TpmResponse::cast(&answer[..length]).is_err() {
            match self.0.read(&mut answer[length..])? {
                0 => return Err(garbled(())),
                more => length += more,
            }
        }
        answer.truncate(length);
        Ok(answer)
    }
}

fn selection<'a>(registers: impl IntoIterator<Item = &'a u8>) -> io::Result<TpmlPcrSelection> {
    let bit = |register: &u8| 1u32.checked_shl((*register).into()).unwrap_or(0);
    let bits = registers.into_iter().fold(0, |bits, register| bits | bit(register)).to_le_bytes();
    let pcr_select = bits[..3].try_into().map_err(garbled)?;
    let mut banks = TpmlPcrSelection::default();
    banks.try_push(TpmsPcrSelection { hash: TpmAlgId::Sha256, pcr_select }).map_err(garbled)?;
    Ok(banks)
}

/// A TPM may leave a number's leading zeros out.
fn padded(number: &[u8]) -> Vec<u8> {
    [&[0; 32][number.len().min(32)..], number].concat()
}

fn garbled<T>(_: T) -> io::Error {
    io::Error::other("its answer is malformed")
}
