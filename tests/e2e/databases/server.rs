//! A real PostgreSQL server on loopback, in a folder of its own. The benchmarks use it too.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// Where Debian keeps a folder of programs for each version.
pub(crate) const VERSIONS: &str = "/usr/lib/postgresql";
/// That of the role `agent`, which owns the database `shop` and is no superuser.
pub(crate) const PASSWORD: &str = "made-up-password";
/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub(crate) struct Server {
    programs: PathBuf,
    /// Its certificate is `server.pem` here, for `localhost` and `db.test`.
    pub folder: TempDir,
    pub port: u16,
    is_root: bool,
}

impl Server {
    pub(crate) fn start(versions: &Path) -> Self {
        let all =
            fs::read_dir(versions).unwrap().map(|version| version.unwrap().path().join("bin"));
        let programs = all.filter(|programs| programs.join("initdb").exists()).max().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        if is_root {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { programs, folder, port, is_root };
        let settings = format!(
            "port={port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories='$PWD'\nfsync=off
            dynamic_shared_memory_type=mmap\nssl=on\nssl_cert_file='../server.pem'\nssl_key_file='../server.key'"
        );
        server.host(&format!(
            "initdb -D data -U postgres -E UTF8 --no-locale --no-sync --auth-local=trust --auth-host=scram-sha-256
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout server.key -out server.pem \
                -subj /CN=test -addext subjectAltName=DNS:localhost,DNS:db.test
            echo \"{settings}\" >>data/postgresql.conf; pg_ctl -l log start
            psql -c \"CREATE ROLE agent LOGIN PASSWORD '{PASSWORD}'\" -c 'CREATE DATABASE shop OWNER agent'"
        ));
        server
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://agent@127.0.0.1:{}/shop", self.port)
    }

    /// Runs statements in `shop`, and returns their rows.
    pub(crate) fn sql(&self, sql: &str) -> String {
        finish(self.psql().args(["-c", sql]))
    }

    pub(crate) fn psql(&self) -> Command {
        let mut psql = self.command("psql");
        psql.args(["-qAtX", "-U", "agent", "-d", "shop"]);
        psql
    }

    /// Runs a script as the server's user, with its programs.
    pub(crate) fn host(&self, script: &str) -> String {
        finish(self.command("sh").args(["-ec", script]))
    }

    fn command(&self, program: &str) -> Command {
        let (mut command, folder) = (Command::new(program), self.folder.path());
        command.env_clear().current_dir(folder).stdin(Stdio::null());
        command.env("PATH", format!("{}:/usr/bin:/bin", self.programs.display()));
        command.env("PGHOST", folder).env("PGPORT", self.port.to_string());
        command.env("PGUSER", "postgres").env("PGDATA", "data");
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "-m", "immediate"]).output();
    }
}

fn finish(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}
