//! What resolves, and where it leads.

use super::*;

fn fetch(host: &str, port: u16) -> String {
    format!("tail -1 </dev/tcp/{host}/{port}")
}

#[test]
fn a_name_resolves_just_while_it_is_granted() {
    in_sandbox(async |scene| {
        let lookup = "getent ahosts api.example.test | head -1 | cut -d' ' -f1";
        assert_eq!(scene.sh(lookup).await, "");
        let granted = [("api.example.test", 443), ("api.example.test", 80), ("b.test", 443)];
        scene.grant(&granted).await;
        let address = scene.sh(lookup).await;
        assert!(address.starts_with("127.64."), "{address}");
        assert_eq!(scene.echoed(&fetch("API.Example.test.", 80)).await, "api.example.test 80");
        assert_eq!(scene.echoed(&fetch("b.test", 443)).await, "b.test 443");
        assert!(scene.run(&fetch("b.test", 80)).await.1.contains("refused"));
        scene.grant(&[]).await;
        assert_eq!(scene.sh(lookup).await, "");
        scene.grant(&granted).await;
        assert_eq!(scene.sh(lookup).await, address);
    });
}

#[test]
fn other_resolvers_agree() {
    const GO: &str = r#"echo 'package main; import ("fmt"; "net")
        func main() { a, e := net.LookupHost("a.test"); fmt.Print(a, e) }' >main.go
        CGO_ENABLED=0 go run main.go"#;
    const C_ARES: &str = r#"node -e 'const dns = require("dns").promises;
        const show = (query) => query.then(String, (error) => error.code);
        Promise.all([dns.resolve4("a.test"), dns.resolve6("a.test"), dns.resolve4("b.test")]
            .map(show)).then((all) => console.log(...all))'"#;
    in_sandbox(async |scene| {
        scene.grant(&[("a.test", 80)]).await;
        if scene.has("node").await {
            assert_eq!(scene.sh(C_ARES).await, "127.64.0.1 ENODATA ENOTFOUND");
        }
        if scene.has("go").await {
            assert_eq!(scene.sh(GO).await, "[127.64.0.1] <nil>");
        }
        if scene.has("curl").await {
            assert_eq!(scene.echoed("curl -sS http://a.test").await, "a.test 80");
        }
    });
}

#[test]
fn endless_names_and_garbage_leave_the_name_server_working() {
    in_sandbox(async |scene| {
        let garbage = r"for i in {1..99}; do head -c $i /dev/urandom >/dev/udp/127.0.0.53/53; done";
        scene.sh(garbage).await;
        let addresses = scene.sh("getent hosts {1..50}.any.test | cut -d' ' -f1 | sort -u").await;
        assert_eq!(addresses.lines().count(), 50);
        let sockets: usize = scene.sh("sed 1d /proc/net/tcp | wc -l").await.parse().unwrap();
        assert!(sockets <= 2048, "{sockets}");
        assert_eq!(scene.echoed(&fetch("1.any.test", 64)).await, "1.any.test 64");
    });
}

#[test]
fn literals_follow_the_list() {
    in_sandbox(async |scene| {
        scene.grant(&[("localhost", 8080), ("192.0.2.1", 80)]).await;
        assert_eq!(scene.echoed(&fetch("127.0.0.1", 8080)).await, "localhost 8080");
        if scene.run("grep -q lo /proc/net/if_inet6").await.0 == 0 {
            assert_eq!(scene.echoed(&fetch("::1", 8080)).await, "localhost 8080");
        }
        assert_eq!(scene.echoed(&fetch("192.0.2.1", 80)).await, "192.0.2.1 80");
        assert!(scene.run(&fetch("192.0.2.2", 80)).await.1.contains("refused"));
        scene.grant(&[("127.0.0.1", 8080), ("localhost", 8080)]).await;
        assert_eq!(scene.echoed(&fetch("127.0.0.1", 8080)).await, "127.0.0.1 8080");
        assert!(scene.run(&fetch("192.0.2.1", 80)).await.1.contains("refused"));
    });
}

#[test]
fn the_agents_own_server_keeps_its_port_until_it_ends() {
    const SERVER: &str = r#"mkfifo up; python3 -c 'if 1:
        import socket
        server = socket.create_server(("", 8080))
        open("up", "w").close()
        client, _ = server.accept()
        server.close()
        client.send(b"own")' & cat up"#;
    in_sandbox(async |scene| {
        if !scene.has("python3").await {
            return;
        }
        scene.sh(SERVER).await;
        scene.grant(&[("127.0.0.1", 8080), ("a.test", 8080), ("b.test", 80)]).await;
        assert_eq!(scene.sh("getent hosts a.test || echo none").await, "none");
        assert_eq!(scene.echoed(&fetch("b.test", 80)).await, "b.test 80");
        assert_eq!(scene.sh(&fetch("127.0.0.1", 8080)).await, "own");
        let again = format!("until {{ {}; }} 2>&-; do sleep 0.05; done", fetch("127.0.0.1", 8080));
        assert_eq!(scene.echoed(&again).await, "127.0.0.1 8080");
        assert_eq!(scene.echoed(&fetch("a.test", 8080)).await, "a.test 8080");
    });
}
