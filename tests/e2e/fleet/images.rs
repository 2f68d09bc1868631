//! A node pulls the image that another has pinned.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;

use serde_json::json;

use super::Fleet;
use crate::lab::eventually;
use crate::tools::tool;

/// A proxy whose every tunnel leads to `port` on loopback. So a registry there passes for a public one.
fn proxy_to(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().port();
    let tunnel = move |mut near: TcpStream| {
        BufReader::new(&near).lines().map_while(Result::ok).find(String::is_empty)?;
        near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        let mut far = TcpStream::connect(("127.0.0.1", port)).ok()?;
        let (mut from, mut to) = (far.try_clone().ok()?, near.try_clone().ok()?);
        std::thread::spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
        copy(&mut near, &mut far).and_then(|_| far.shutdown(Shutdown::Both)).ok()
    };
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|near| drop(std::thread::spawn(move || tunnel(near))))
    });
    own
}

#[test]
fn a_node_pulls_an_image_by_its_digest_though_its_tag_has_moved() {
    let tools = ["/usr/bin/docker-registry", "/usr/bin/skopeo", "/usr/share/doc/busybox-static"];
    let Some(fleet) = Fleet::new().filter(|_| tools.iter().all(|it| tool(it).is_some())) else {
        return;
    };
    let lab = &fleet.lab;
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    lab.host("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem \
        -subj /CN=test -addext subjectAltName=DNS:registry.test -addext basicConstraints=CA:FALSE").ok();
    let config = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": lab.path("registry")}},
        "http": {"addr": format!("127.0.0.1:{port}"), "tls": {"certificate": "tls.pem", "key": "tls.key"}},
    });
    lab.write("registry.yml", config.to_string());
    let mut registry = lab.command("timeout");
    registry.args(["300", "docker-registry", "serve", "registry.yml"]);
    let mut registry = registry.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the registry listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let push = |text: &str| {
        let script = format!(
            "mkdir -p root/bin; cp /bin/busybox root/bin/cat; echo {text} >root/version; digest=$(arc image pull dir:root)
            skopeo --insecure-policy copy -q --dest-tls-verify=false \
                oci:../maker/images/manifests/${{digest#sha256:}}/layout docker://127.0.0.1:{port}/small:1"
        );
        lab.at("maker", &script).ok();
    };
    let within =
        format!("env HTTPS_PROXY=http://127.0.0.1:{} SSL_CERT_FILE=tls.pem", proxy_to(port));
    let [one, two] = ["one", "two"].map(|name| fleet.node_within(&within, name, "--linger 1s"));

    push("first");
    fleet.on(&one, "arc create c --image registry.test/small:1").ok();
    push("second");
    one.lets_go();
    assert_eq!(fleet.on(&two, "arc run c -- cat /version").ok(), "first");
    crate::lab::signal(registry.id(), rustix::process::Signal::TERM);
    registry.wait().unwrap();
}
