//! How soon a computer that is only in the store answers a message, as its disk grows, and how many
//! requests of the store that takes.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::time::Instant;

use crate::Lab;
use crate::processes::until;
use crate::report::Row;
use crate::server::Server;

const MEBIBYTES: [usize; 3] = [4, 40, 400];
const TURNS: usize = 5;
const SIGNED: &str = "-sf --aws-sigv4 aws:amz:us-east-1:s3 -u made-up:made-up-secret -H x-amz-content-sha256:UNSIGNED-PAYLOAD";

/// MinIO, which ends with this value.
struct Store(Child);

pub(crate) fn run(lab: &Lab) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let minio = crate::install("minio", "minio-server").join("minio");
    let mut minio = lab.command(minio, &format!("server --quiet --address {address} data"));
    minio.envs([("MINIO_ROOT_USER", "made-up"), ("MINIO_ROOT_PASSWORD", "made-up-secret")]);
    minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
    let _store = Store(minio.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let (curl, bucket) = (format!("curl {SIGNED}"), format!("http://{address}/shelf"));
    lab.script(&format!(
        "for _ in $(seq 300); do sleep 0.1; {curl} -X PUT {bucket} && exit; done; false"
    ));
    for size in MEBIBYTES {
        lab.script(&format!(
            "arc create c{size} --on-message 'tee seen' --sleep-after 1ms
            arc run c{size} -- sh -c 'head -c {size}M /dev/urandom | split -b 64K -a 4'
            tar -cf tar -C $ARC_HOME/computers/c{size}/sessions/main disk; {curl} -T tar {bucket}/{size}"
        ));
    }
    let mut serve =
        lab.command(&lab.arc, "serve --listen 127.0.0.1:0 --store s3://shelf/fleet --linger 1s");
    serve.env("AWS_ENDPOINT_URL", format!("http://{address}"));
    serve.envs([("AWS_ACCESS_KEY_ID", "made-up"), ("AWS_SECRET_ACCESS_KEY", "made-up-secret")]);
    let (server, home) = (Server::start(lab, serve), lab.folder.path().join("arc"));
    let sleep =
        || until("the node has no computer", || figure(&server, |name| name == "arc_held") == 0.0);
    sleep();
    for size in MEBIBYTES {
        // For each way, the milliseconds, the requests until the reply, and those until it is let go.
        let (mut peer, mut ways) = (Vec::new(), <[[Vec<f64>; 3]; 2]>::default());
        for _ in 0..TURNS {
            lab.script("rm -rf disk; sync");
            peer.push(timed(|| lab.script(&format!("{curl} {bucket}/{size} | tar -x"))));
            fs::remove_dir_all(home.join("fleet/cache")).unwrap();
            for [times, waking, in_all] in &mut ways {
                lab.script("sync");
                let before = requests(&server);
                times.push(timed(|| server.ask(&format!("c{size}"))));
                waking.push(requests(&server) - before);
                sleep();
                in_all.push(requests(&server) - before);
            }
        }
        let work = format!("message to reply, {size} MiB");
        let peer = lab.report.add(Row::new(&work, "curl | tar", "ms", &peer));
        for (way, [times, waking, in_all]) in ["a new node", "its last node"].into_iter().zip(ways)
        {
            lab.report.add(Row::new(&work, way, "ms", &times).beside(&peer));
            lab.report.add(Row::new(&format!("requests to reply, {size} MiB"), way, "", &waking));
            lab.report.add(Row::new(&format!("and to sleep, {size} MiB"), way, "", &in_all));
        }
    }
}

fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

/// Those for heads and their objects. The others come with the clock, but for one at each take.
fn requests(server: &Server) -> f64 {
    figure(server, |name| name.ends_with(r#"of="heads"}"#) || name.ends_with(r#"of="data"}"#))
}

fn figure(server: &Server, counts: impl Fn(&str) -> bool) -> f64 {
    let text = server.call("GET /v1/metrics", "");
    let lines =
        text.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| counts(name));
    lines.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|a, b| a + b).unwrap()
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
