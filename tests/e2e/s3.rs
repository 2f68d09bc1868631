//! A real S3 server on loopback, with made-up keys and one bucket, `shelf`.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Stdio};

use crate::lab::{Done, Lab, eventually};
use crate::tools::from_conda;

/// Signs its request with the made-up keys.
pub(crate) const CURL: &str = "curl -sf --aws-sigv4 aws:amz:us-east-1:s3 -u made-up:made-up-secret \
    -H x-amz-content-sha256:UNSIGNED-PAYLOAD";
const IDENTITIES: &str = r#"{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
    "credentials": [{"accessKey": "made-up", "secretKey": "made-up-secret"}]}]}"#;
const SERVICES: [&str; 4] = ["s3", "master", "volume", "filer"];

pub(crate) struct Server {
    pub child: Child,
    ip: &'static str,
    /// Two for each service, the second for gRPC, and last the one for TLS.
    ports: [u16; 9],
}

impl Server {
    /// Starts SeaweedFS, if it is installed. Its certificate is the lab's `s3.pem`.
    pub(crate) fn start(lab: &Lab) -> Option<Self> {
        let mut weed = lab.command(from_conda("s3", "weed")?);
        lab.write("s3/identities.json", IDENTITIES);
        lab.host("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout s3.key -out s3.pem \
            -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE").ok();
        let listeners = [(); 9].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        weed.args("server -s3 -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none \
            -master.volumeSizeLimitMB=64 -volume.minFreeSpace=0 -filer.localSocket=f.sock -s3.localSocket=s.sock \
            -s3.port.iceberg=0 -s3.config=identities.json -s3.key.file=../s3.key -s3.cert.file=../s3.pem".split_whitespace());
        for (service, [http, grpc]) in SERVICES.iter().zip(ports.as_chunks().0) {
            weed.args([format!("-{service}.port={http}"), format!("-{service}.port.grpc={grpc}")]);
        }
        weed.arg(format!("-s3.port.https={}", ports[8])).current_dir(lab.path("s3"));
        let log = fs::File::create(lab.path("s3/log")).unwrap();
        let child = weed.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        Some(Self { child, ip: "127.0.0.1", ports }.with_bucket(lab))
    }

    /// Starts MinIO, which settles conditional writes that race at once, where SeaweedFS takes seconds.
    /// `ip` is of loopback, or in a network namespace of the test's own.
    pub(crate) fn strict(lab: &Lab, ip: &'static str) -> Option<Self> {
        let mut minio = lab.command(from_conda("minio", "minio")?);
        let port = TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap().port();
        minio.args(["server", "--quiet", "--address", &format!("{ip}:{port}"), "s3/data"]);
        minio.envs([("MINIO_ROOT_USER", "made-up"), ("MINIO_ROOT_PASSWORD", "made-up-secret")]);
        minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        lab.write("s3/log", "");
        let log = fs::File::create(lab.path("s3/log")).unwrap();
        let child = minio.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        Some(Self { child, ip, ports: [port; 9] }.with_bucket(lab))
    }

    fn with_bucket(self, lab: &Lab) -> Self {
        let mut server = self;
        let make = format!("{CURL} -m 20 -X PUT $AWS_ENDPOINT_URL/shelf");
        eventually("the S3 server makes a bucket", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            assert!(server.child.try_wait().unwrap().is_none(), "{}", lab.read("s3/log"));
            server.host(lab, &make).status == 0
        });
        server
    }

    /// Its http URL.
    pub(crate) fn url(&self) -> String {
        format!("http://{}:{}", self.ip, self.ports[0])
    }

    /// Runs a script with the variables that name this server. `$TLS` is its https URL.
    pub(crate) fn host(&self, lab: &Lab, script: &str) -> Done {
        let (url, [.., https]) = (self.url(), self.ports);
        lab.host(&format!(
            "export AWS_ENDPOINT_URL={url} AWS_ACCESS_KEY_ID=made-up AWS_SECRET_ACCESS_KEY=made-up-secret
            TLS=https://127.0.0.1:{https}; {script}"
        ))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        // No flag moves these.
        for (service, [_, grpc]) in SERVICES.iter().zip(self.ports.as_chunks().0) {
            let _ = fs::remove_file(format!("/tmp/seaweedfs-{service}-grpc-{grpc}.sock"));
        }
    }
}
