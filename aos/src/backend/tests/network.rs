//! What a backend owes the network: a name server, every address as its own, trust, and `arc`.

use arc_guest::calls::{FromCaller, ToCaller};
use arc_guest::net::{FromNet, Segment, ToNet};

use super::*;

impl Guest {
    fn hear(&mut self) -> FromNet {
        loop {
            match self.receive() {
                FromGuest::Net(message) => return message,
                FromGuest::Exited(_, status) => panic!("the run ended with {status}"),
                _ => {}
            }
        }
    }

    fn tell(&mut self, message: ToNet) {
        self.send(ToGuest::Net(message));
    }

    /// Runs a client that reads one line from port 443 of `host`, which has to reach the keeper.
    fn is_reached(&mut self, host: &str) {
        let slot = self.start(spawn(&["bash", "-c", &format!("head -1 </dev/tcp/{host}/443")]));
        loop {
            match self.hear() {
                FromNet::Lookup(id, _) => self.tell(ToNet::Resolved(id, vec![443])),
                FromNet::Open(id, named, port) => {
                    assert_eq!((named.as_str(), port), (host, 443));
                    self.tell(ToNet::Stream(id, Segment::Data(b"hello\n".to_vec().into())));
                    return assert_eq!(self.finish(slot, None).out, b"hello\n");
                }
                _ => {}
            }
        }
    }
}

#[test]
fn names_and_addresses_lead_to_the_keeper_on_a_low_port() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let mut hosts = vec!["localhost", "192.0.2.7"];
        if !guest.fails("grep -q lo /proc/net/if_inet6") {
            hosts.push("2001:db8::7");
        }
        guest.tell(ToNet::Listen(1, hosts.iter().map(|host| ((*host).into(), 443)).collect()));
        assert_eq!(guest.hear(), FromNet::Listening(1));
        hosts.into_iter().chain(["api.example.test"]).for_each(|host| guest.is_reached(host));
        assert_eq!(guest.sh("sed 1,2d /proc/net/dev | grep -c .; ls /proc/1/task"), "1\n1");
    });
}

#[test]
fn the_bundle_is_the_hosts_roots_and_the_authority() {
    each_backend(|mut bench| {
        bench.plan.authority = "made up\n".into();
        let mut guest = bench.boot();
        assert_eq!(
            guest.sh("cat $NODE_EXTRA_CA_CERTS; tail -1 $SSL_CERT_FILE"),
            "made up\nmade up"
        );
        let usual = "/etc/ssl/certs/ca-certificates.crt";
        if let Ok(roots) = fs::read_to_string(usual) {
            assert_eq!(guest.sh(&format!("cat {usual}")), format!("{roots}\nmade up"));
            guest.sh(&format!("cmp {usual} $SSL_CERT_FILE"));
            assert!(guest.fails(&format!("echo >>{usual}")));
        }
    });
}

#[test]
fn clients_trust_the_authority_with_no_set_up() {
    each_backend(|mut bench| {
        let mut guest = bench.boot();
        if !guest.has("openssl") {
            return;
        }
        bench.plan.authority =
            guest.sh("openssl req -x509 -newkey ec -nodes -keyout key -out cert \
            -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext subjectAltName=DNS:localhost
            cat cert");
        let mut guest = bench.boot();
        let server = guest.start(shell("openssl s_server -www -key key -cert cert -accept 8443"));
        guest.expect(server, "ACCEPT");
        let url = "'https://localhost:8443'";
        for (program, arguments) in [
            ("curl", format!("-sS {url}")),
            ("node", format!(r#"-e "fetch({url})""#)),
            ("python3", format!(r#"-c "import urllib.request as r; r.urlopen({url})""#)),
        ] {
            if guest.has(program) {
                guest.sh(&format!("{program} {arguments}"));
            }
        }
    });
}

#[test]
fn arc_carries_words_to_the_keeper_and_cannot_be_changed() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let script = r#"PATH=/usr/bin:/bin bash -lc 'arc "" "a b" "$(printf "\377")"'"#;
        let slot = guest.start(shell(script));
        let FromNet::Call(id) = guest.hear() else { panic!("no call") };
        let FromNet::Stream(_, Segment::Data(frames)) = guest.hear() else { panic!("no words") };
        let mut frames = &frames[..];
        assert!(matches!(protocol::read(&mut frames), Ok(Some(FromCaller::Leader(1..)))));
        let Ok(Some(FromCaller::Words(words))) = protocol::read(&mut frames) else { panic!() };
        assert_eq!(words, [&b""[..], b"a b", b"\xff"]);
        let print = |stream, text: &[u8]| ToCaller::Output(stream, text.to_vec().into());
        for answer in [print(Stream::Out, b"out"), print(Stream::Err, b"err"), ToCaller::Exit(4)] {
            guest.tell(ToNet::Stream(id, Segment::Data(protocol::encode(&answer).unwrap().into())));
        }
        let Outcome { status, out, err } = guest.finish(slot, None);
        assert_eq!((status, &out[..], &err[..]), (4, &b"out"[..], &b"err"[..]));
        for change in ["echo >>/run/arc/guest", "echo >>/run/arc/bin/arc", "rm /run/arc/ask"] {
            assert!(guest.fails(change), "{change}");
        }
    });
}
