//! A mount that is yet to be made: its source, its options and the grant that comes with it.

use std::path::Path;

use arc_aos::secrets::Secret;
use arc_aos::{Error, Result};
use arc_spec::{Allow, Meter, Options, Site, SourceKind};

use crate::{Source, Wish, read_text};

/// The most bytes of roots for one upstream.
const MAX_CA: usize = 64 << 10;

/// What to mount, and on what terms.
#[derive(Debug, Clone, PartialEq)]
pub struct Attachment {
    /// What is there.
    pub source: Source,
    /// How it is used.
    pub options: Options,
    /// Its grant, unless it gets none.
    pub wish: Option<Wish>,
}

impl Attachment {
    /// Reads the roots that `--ca` names.
    pub fn read_ca(path: &Path) -> Result<String> {
        let text = read_text(path)?;
        // Only certificates are taken, since a PEM file often has a private key too.
        let (begin, end) = ("-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
        let blocks = text
            .split(begin)
            .skip(1)
            .filter_map(|rest| Some(format!("{begin}{}{end}\n", rest.split_once(end)?.0)));
        let roots: String = blocks.collect();
        // Every certificate is a DER sequence with a long length, which in base64 starts so.
        let is_garbled =
            roots.split(begin).skip(1).any(|block| !block.trim_start().starts_with("MI"));
        if roots.is_empty() || is_garbled || roots.len() > MAX_CA {
            return Err(Error::input(format!(
                "{} does not hold from one PEM certificate up to 64 KiB of them",
                path.display()
            )));
        }
        Ok(roots)
    }

    /// Checks the `ADDR:PORT` of `--connect-to`.
    pub fn address(text: &str) -> Result<String> {
        match format!("tcp://{text}").parse() {
            Ok(Site::At(_)) => Ok(text.into()),
            _ => Err(Error::input(format!("{text:?} is not an address with a port"))
                .fix("write it like 127.0.0.1:8443")),
        }
    }

    /// The actions of a grant that names none. A tunnel is of no use without sending, nor a review
    /// without writing.
    pub fn usual_actions(source: &Source, options: &Options) -> Allow {
        Allow { write: options.review || source.site().is_some_and(Site::is_tunnel), exec: false }
    }

    /// Whether it is a bucket whose requests would not be signed.
    pub fn lacks_key(&self) -> bool {
        self.source.kind() == SourceKind::S3 && self.options.secret.is_none()
    }

    /// Refuses options and terms that would have no effect on this source, or could not be enforced.
    pub fn check(&self) -> Result<()> {
        let (options, site) = (&self.options, self.source.site());
        options.secret.as_deref().map(Secret::name).transpose()?;
        self.wish.iter().try_for_each(|wish| wish.check(&self.source))?;
        Wish::hide(options.scratch.clone())?;
        let is_layered = options.review || !options.scratch.is_empty();
        let why = "--review and --scratch are for a folder of this machine";
        refuse(&self.source, &[(is_layered && !self.source.is_folder(), why)])?;
        if let Source::Service(_) = self.source {
            return crate::services::check(self.source.kind(), self);
        }
        let is_http = site.is_some_and(|site| !site.is_tunnel());
        let unfit = [
            (
                options.secret.is_some() && !(is_http && site != Some(&Site::Web)),
                "a secret goes only to an HTTP host that is named",
            ),
            (options.ca.is_some() && !is_http, "--ca is for an HTTPS upstream"),
            (options.connect_to.is_some() && site.is_none(), "--connect-to is for an upstream"),
        ];
        refuse(&self.source, &unfit)
    }
}

impl Wish {
    /// Refuses terms that could not be enforced on `source`.
    pub(crate) fn check(&self, source: &Source) -> Result<()> {
        let site = source.site();
        let (is_tunnel, is_http) =
            (site.is_some_and(Site::is_tunnel), site.is_some_and(|site| !site.is_tunnel()));
        let counts = |test: fn(Meter) -> bool| self.budgets.iter().any(|budget| test(budget.meter));
        let unfit = [
            (
                counts(|meter| meter == Meter::Calls)
                    && site.is_none()
                    && !source.kind().has_tools(),
                "files have only `read` and `write` to count",
            ),
            (
                counts(Meter::is_of_model) && !is_http,
                "tokens and dollars are counted only on HTTP; here, use `read` or `write`",
            ),
            (
                self.ask.write && !is_http,
                "--ask write shows a request's whole body first, and only HTTP has one",
            ),
            (
                self.ask.exec && !is_http && !source.kind().has_tools(),
                "--ask exec holds calls to tools, and it has none",
            ),
            (
                is_tunnel && !self.allow.write,
                "a tunnel carries bytes both ways, so it needs `write`",
            ),
            (is_tunnel && !self.hide.is_empty(), "a tunnel has no paths to hide"),
            (
                site == Some(&Site::Web) && self.allow != Allow::default(),
                "the web can only be read; name a host to write to it",
            ),
        ];
        refuse(source, &unfit)
    }
}

/// Fails with the first reason in `unfit` that holds.
pub(crate) fn refuse(source: &Source, unfit: &[(bool, &str)]) -> Result<()> {
    let Some((_, why)) = unfit.iter().find(|(holds, _)| *holds) else { return Ok(()) };
    Err(Error::input(format!("a flag does not fit {source}: {why}"))
        .fix("change it or leave it out; `arc mount --help` lists the flags"))
}
