//! A server's URL, which never holds a password.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use arc_spec::{Options, Site, Url};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Error;

const PORT: u16 = 5432;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

/// `postgres://USER@HOST[:PORT][/DATABASE][?sslmode=MODE]`.
#[derive(Debug, Clone)]
pub struct PostgresUrl {
    pub(super) user: String,
    pub(crate) server: Url,
    pub(super) database: String,
    tls: Option<bool>,
}

impl PostgresUrl {
    /// Whether a mount with these options uses TLS. Only on loopback need the owner ask for that.
    pub fn uses_tls(&self, options: &Options) -> bool {
        let host = &self.server.host;
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        self.tls.unwrap_or(!is_loopback || options.ca.is_some() || options.connect_to.is_some())
    }
}

impl FromStr for PostgresUrl {
    type Err = Error;

    /// No error quotes the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed = || {
            Error::input("that is not a URL of a PostgreSQL database")
                .fix("write it like postgres://USER@HOST:5432/DATABASE")
        };
        let rest = text.strip_prefix("postgres://").ok_or_else(malformed)?;
        let has_password = rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'));
        if has_password || rest.contains("password=") {
            return Err(Error::input("a password in a URL would be in the log for ever").fix(
                "leave it out, store it with `arc secret set NAME PGPASSWORD`, and mount with --secret PGPASSWORD",
            ));
        }
        let (rest, settings) = rest.split_once('?').unwrap_or((rest, ""));
        let tls = match settings {
            "" => None,
            "sslmode=disable" => Some(false),
            "sslmode=require" | "sslmode=verify-ca" | "sslmode=verify-full" => Some(true),
            _ => {
                return Err(Error::input("a database's URL can set only sslmode, to verify-full or disable")
                    .fix("leave the rest out; give roots with --ca, and another address with --connect-to"));
            }
        };
        let (user, rest) = rest.split_once('@').ok_or_else(malformed)?;
        let (address, database) = rest.split_once('/').unwrap_or((rest, ""));
        let has_port = address.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let port = if has_port { String::new() } else { format!(":{PORT}") };
        let Ok(Site::At(server)) = format!("tcp://{address}{port}").parse() else {
            return Err(malformed());
        };
        let decode = |name| {
            let name = percent_decode_str(name).decode_utf8().ok();
            name.filter(|name| !name.is_empty() && !name.contains('\0')).ok_or_else(malformed)
        };
        let database = decode(if database.is_empty() { user } else { database })?.into();
        Ok(Self { user: decode(user)?.into(), server, database, tls })
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [user, database] =
            [&self.user, &self.database].map(|it| utf8_percent_encode(it, ESCAPED));
        let origin = self.server.origin();
        write!(f, "postgres://{user}@{}/{database}", origin.trim_start_matches("tcp://"))?;
        match self.tls {
            None => Ok(()),
            Some(true) => f.write_str("?sslmode=verify-full"),
            Some(false) => f.write_str("?sslmode=disable"),
        }
    }
}
