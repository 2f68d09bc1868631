//! The certificates that the gateway shows, and those that it believes.

use std::process::Command;

use super::scene::*;
use super::upstream::*;
use crate::*;

#[test]
fn a_restored_authority_passes_strict_verification() {
    let first = Authority::generate(&"é".repeat(40)).unwrap();
    let restored = Authority::from_pem(first.certificate_pem(), first.key_pem()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("root"), first.certificate_pem()).unwrap();
    let long = format!("{0}.{0}.test", "a".repeat(60));
    for (check, host) in
        [("hostname", HOST), ("hostname", &long), ("ip", "127.0.0.1"), ("ip", "::1")]
    {
        std::fs::write(folder.path().join("leaf"), restored.leaf(host).unwrap().0.pem()).unwrap();
        let output = Command::new("openssl")
            .args(["verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", "root"])
            .args([&format!("-verify_{check}"), host, "leaf"])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[test]
fn a_damaged_authority_is_refused() {
    let [one, other] = ["one", "other"].map(|name| Authority::generate(name).unwrap());
    assert!(Authority::from_pem(one.certificate_pem(), other.key_pem()).is_err());
    assert!(Authority::from_pem("", one.key_pem()).is_err());
    assert!(Authority::from_pem(one.certificate_pem(), "").is_err());
}

#[tokio::test]
async fn an_upstream_with_an_unknown_issuer_gets_nothing() {
    let (scene, upstream) = Scene::start(Wire::Tls).await;
    scene.clerk.route.lock().ca_pem =
        Some(scene.gateway.authority.as_ref().unwrap().certificate_pem().into());
    assert_eq!(Reply::of(scene.get("/")).await.refusal(), (502, "upstream_untrusted"));
    assert_eq!(scene.report(0).await.fate, Fate::Unsent);
    assert!(upstream.has_no_call());
}

#[tokio::test]
async fn the_hosts_extra_roots_are_believed() {
    let mut upstream = Upstream::start(Wire::Http2).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, upstream.authority.certificate_pem()).unwrap();
    let egress = Egress { roots: vec![file.path().into()], ..Egress::default() };
    let scene = Scene::new(Service::Https, route_to(upstream.port), egress);
    let pending = scene.send("GET /", &[("cookie", "a=1"), ("cookie", "b=2")], text(""));
    let call = upstream.call().await;
    assert_eq!(call.header("cookie"), Some("a=1; b=2"));
    call.ok("believed");
    assert_eq!(Reply::of(pending).await.body, "believed");
}

#[tokio::test]
async fn a_self_signed_upstream_must_be_given_named_and_in_date() {
    for (name, last_year, given, believed) in [
        (HOST, 2199, true, true),
        (HOST, 2199, false, false),
        (HOST, 2001, true, false),
        ("other.test", 2199, true, false),
    ] {
        let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(trust::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                key.serialize_der().try_into().unwrap(),
            );
        let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));

        let (listener, port) = listen().await;
        let other = Authority::generate("other").unwrap().certificate_pem().to_owned();
        let ca_pem = Some(if given { certificate.pem() } else { other });
        let scene =
            Scene::new(Service::Https, Route { ca_pem, ..route_to(port) }, Egress::default());
        let _pending = scene.get("/");
        let accepted = acceptor.accept(listener.accept().await.unwrap().0).await;
        assert_eq!(accepted.is_ok(), believed, "{name} {last_year} {given}");
    }
}
