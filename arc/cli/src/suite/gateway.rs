//! Real clients reach granted hosts through the gateway, and nothing else.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};

use super::lab::Lab;
use super::upstream::{Request, Upstream, reply};
use super::{Miss, Row, Tried, ensure, same};

pub(super) const ROWS: &[Row] = &[
    Row { name: "gateway/granted", needs: &["curl"], test: granted },
    Row { name: "gateway/ungranted", needs: &["curl"], test: ungranted },
    Row { name: "gateway/address", needs: &["curl"], test: address },
    Row { name: "gateway/strict-chain", needs: &["openssl"], test: strict_chain },
    Row { name: "gateway/basic", needs: &["curl"], test: basic },
    Row { name: "gateway/git-push", needs: &["git"], test: git_push },
    Row { name: "gateway/quoted-placeholder", needs: &["curl"], test: quoted_placeholder },
    Row { name: "gateway/node", needs: &["node"], test: node },
    Row { name: "gateway/redirect", needs: &["curl"], test: redirect },
    Row { name: "gateway/quiet-stream", needs: &["curl"], test: quiet_stream },
    Row { name: "gateway/host-proxy", needs: &["curl"], test: host_proxy },
];

const KEY: &str = "sk-made-up-0123456789";
/// That key, as the password of the user `x`.
const BASIC: &str = "Basic eDpzay1tYWRlLXVwLTAxMjM0NTY3ODk=";

fn granted(lab: &Lab) -> Tried {
    let large = |_: &Request, out: &mut dyn Write| reply(out, 200, "", &vec![b'x'; 4 << 20]);
    let upstream = Upstream::mount(lab, "granted", "", large)?;
    let script = "curl -sS https://granted.test | wc -c
        curl -sS -o /dev/null -w '%{http_code}' -d x https://granted.test";
    same(&lab.inside(script)?, "4194304\n403")?;
    same(&upstream.arrived().len().to_string(), "1")
}

fn ungranted(lab: &Lab) -> Tried {
    let stranger = Stranger::new()?;
    let script =
        format!("for url in ungranted.test {}; do curl -s $url || echo $?; done", stranger.url()?);
    same(&lab.inside(&script)?, "6\n7")?;
    stranger.was_left_alone()
}

/// An address that is no sandbox's own. The upstream that stands for it is on loopback.
fn address(lab: &Lab) -> Tried {
    let stranger = Stranger::new()?;
    let address = stranger.0.local_addr()?;
    lab.host(&format!("arc mount c /address http://192.0.2.7 --connect-to {address}"))?;
    let script = "curl -sS -o /dev/null -w '%{http_code}' -d x http://192.0.2.7";
    same(&lab.inside(script)?, "403")?;
    stranger.was_left_alone()
}

fn strict_chain(lab: &Lab) -> Tried {
    Upstream::plain(lab, "strict", "")?;
    let script = "openssl s_client -connect strict.test:443 </dev/null >leaf.pem 2>/dev/null
        openssl verify -x509_strict -purpose sslserver -verify_hostname strict.test leaf.pem";
    same(&lab.inside(script)?, "leaf.pem: OK")
}

fn basic(lab: &Lab) -> Tried {
    let upstream = Upstream::plain(lab, "basic", &with_secret(lab, "BASIC")?)?;
    let seen = lab.inside("curl -sS -u x:$BASIC https://basic.test; env")?;
    ensure(!seen.contains(KEY), "the secret is in the sandbox")?;
    same(upstream.last()?.header("authorization"), BASIC)
}

fn git_push(lab: &Lab) -> Tried {
    let (git, repository) = (lab.program("git")?, lab.path("bare"));
    lab.host("git init -q --bare bare")?;
    Upstream::mount(lab, "git", &with_secret(lab, "GIT")?, move |request, out| {
        receive_pack(&git, &repository, request, out)
    })?;
    lab.inside(
        "git init -q ~/pushed; cd ~/pushed; git commit -q --allow-empty -m pushed
        git push -q https://x:$GIT@git.test/bare HEAD:refs/heads/new",
    )?;
    same(&lab.host("git -C bare log --format=%s new")?, "pushed")
}

fn quoted_placeholder(lab: &Lab) -> Tried {
    Upstream::plain(lab, "own", &with_secret(lab, "OWN")?)?;
    let other = Upstream::plain(lab, "other", "--allow write")?;
    let placeholder = lab.inside("curl -sS -o /dev/null -d $OWN https://other.test; echo $OWN")?;
    ensure(placeholder != KEY, "the secret is in the sandbox")?;
    same(&String::from_utf8_lossy(&other.last()?.body), &placeholder)
}

fn node(lab: &Lab) -> Tried {
    Upstream::plain(lab, "node", "")?;
    let script = "node -e \"fetch('https://node.test').then(r => r.text()).then(console.log)\"";
    same(&lab.inside(script)?, "ok")
}

fn redirect(lab: &Lab) -> Tried {
    let stranger = Stranger::new()?;
    let location = format!("location: {}\r\n", stranger.url()?);
    let upstream = Upstream::mount(lab, "away", "", move |_, out| reply(out, 302, &location, b""))?;
    same(&lab.inside("curl -sL https://away.test || echo $?")?, "7")?;
    upstream.last().and_then(|_| stranger.was_left_alone())
}

fn quiet_stream(lab: &Lab) -> Tried {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    Upstream::mount(lab, "events", "", move |_, out| {
        out.write_all(b"HTTP/1.1 200 X\r\ncontent-type: text/event-stream\r\n")?;
        out.write_all(b"transfer-encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n")?;
        out.flush()?;
        let _ = released.lock().map(|released| released.recv());
        out.write_all(b"9\r\ndata: 2\n\n\r\n0\r\n\r\n")
    })?;
    let mut client = lab.start("curl -sSN https://events.test")?;
    client.expect("data: 1")?;
    lab.wait(lab.quiet);
    drop(release);
    same(&client.finish()?.ok()?, "data: 1\n\ndata: 2")
}

/// The gateway looks a name up before it asks the proxy, so this keeper has only loopback.
fn host_proxy(lab: &Lab) -> Tried {
    lab.program("unshare").and_then(|_| lab.program("python3"))?;
    let user =
        if rustix::process::geteuid().is_root() { "" } else { "--map-current-user --keep-caps" };
    if lab.host(&format!("unshare --net {user} true")).is_err() {
        return Err(Miss::NotTested("`unshare --net` is not allowed here".into()));
    }
    std::fs::write(lab.path("proxy.py"), include_str!("proxy.py"))?;
    lab.host("arc stop c --grace 100ms")?;
    lab.until_keeper_has_gone()?;
    let script = format!(
        "http_proxy=http://127.0.0.1:3128 unshare --net {user} python3 proxy.py \
         arc run c --read http://proxied.test -- curl -sS proxied.test"
    );
    let seen = lab.host(&script)?;
    lab.until_keeper_has_gone()?;
    same(&seen, "CONNECT proxied.test:80\nproxied")
}

/// Stores the key as `name`, and returns the flags of a mount that uses it.
fn with_secret(lab: &Lab, name: &str) -> Tried<String> {
    lab.host(&format!("echo {KEY} | arc secret set c {name}"))?;
    Ok(format!("--allow write --secret {name}"))
}

/// Git's smart HTTP protocol, for one who pushes.
fn receive_pack(
    git: &Path,
    repository: &Path,
    request: &Request,
    out: &mut dyn Write,
) -> io::Result<()> {
    if request.header("authorization") != BASIC {
        return reply(out, 401, "www-authenticate: Basic realm=\"git\"\r\n", b"");
    }
    let mut command = Command::new(git);
    command.env_clear().args(["receive-pack", "--stateless-rpc"]);
    let (kind, preface) = if request.is_post() {
        ("result", "")
    } else {
        command.arg("--advertise-refs");
        ("advertisement", "001f# service=git-receive-pack\n0000")
    };
    let mut child = command.arg(repository).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().map(|mut input| input.write_all(&request.body)).transpose()?;
    let body = [preface.as_bytes(), &child.wait_with_output()?.stdout].concat();
    reply(out, 200, &format!("content-type: application/x-git-receive-pack-{kind}\r\n"), &body)
}

/// A port on the host's loopback that nothing may connect to.
struct Stranger(TcpListener);

impl Stranger {
    fn new() -> Tried<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    fn url(&self) -> Tried<String> {
        Ok(format!("http://{}/", self.0.local_addr()?))
    }

    fn was_left_alone(&self) -> Tried {
        ensure(self.0.accept().is_err(), "a connection reached a host without a grant for it")
    }
}
