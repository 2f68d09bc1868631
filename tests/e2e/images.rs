//! Images from a real registry and from other programs' files, and one computer on every backend.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::json;

use crate::lab::Lab;
use crate::tools::tool;

/// `someone:made-up`, as the registry and as a client keep it.
const PASSWORDS: &str = "someone:$2y$04$AmIS4TTVQhc7nFQ.LNovH.PzT/kA1PmAqrxhF9cU998zjgRouiVei\n";
const LOGIN: &str = "c29tZW9uZTptYWRlLXVw";

/// Debian's `docker-registry`, which wants a login.
struct Registry {
    child: Child,
    host: String,
}

impl Registry {
    fn start(lab: &Lab) -> Option<Self> {
        tool("/usr/bin/docker-registry").and(tool("/usr/bin/skopeo"))?;
        lab.write("../passwords", PASSWORDS);
        let config = json!({
            "version": "0.1",
            "log": {"accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": lab.path("../registry")}},
            "http": {"addr": "127.0.0.1:0"},
            "auth": {"htpasswd": {"realm": "test", "path": lab.path("../passwords")}},
        });
        lab.write("../registry.yml", config.to_string());
        let mut command = lab.command("docker-registry");
        let mut child =
            command.args(["serve", "../registry.yml"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let host = lines.find_map(|line| {
            Some(line.split_once("listening on ")?.1.split('"').next()?.to_owned())
        });
        std::thread::spawn(move || lines.count());
        Some(Self { child, host: host.unwrap() })
    }

    /// Pushes the folder `root` as the image `name`, by way of an OCI layout of arc's making.
    fn push(&self, lab: &Lab, root: &str, name: &str, packing: &str) -> String {
        let digest = lab.at("maker", &format!("arc image pull dir:{root}")).ok();
        let (layout, image) = (
            format!("../maker/images/manifests/{}/layout", &digest[7..]),
            format!("{}/{name}", self.host),
        );
        let flags = format!(
            "--dest-tls-verify=false --dest-creds someone:made-up --dest-compress-format {packing}"
        );
        lab.host(&format!(
            "skopeo --insecure-policy copy -q {flags} oci:{layout} docker://{image}"
        ))
        .ok();
        image
    }

    fn log_in(&self, lab: &Lab) {
        lab.write(
            "../user/.docker/config.json",
            json!({"auths": {&self.host: {"auth": LOGIN}}}).to_string(),
        );
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

/// A lab with `root`, a folder that holds only busybox.
fn busybox() -> Option<Lab> {
    let lab = tool("/usr/share/doc/busybox-static").map(|_| Lab::new())?;
    lab.host("mkdir -p root/bin; cp /bin/busybox root/bin; for name in sh cat ls; do ln -s busybox root/bin/$name; done").ok();
    Some(lab)
}

#[test]
fn a_pull_takes_a_login_and_checks_each_digest() {
    let Some(lab) = busybox() else { return };
    let Some(registry) = Registry::start(&lab) else { return };
    let image = registry.push(&lab, "root", "small:1", "gzip");
    lab.arc(&format!("create c --image {image}")).fails(4, "wants a login");
    registry.log_in(&lab);
    lab.arc(&format!("create c --image {image}x")).fails(2, "does not have it");
    lab.host(&format!("arc create c --image {image}; arc create d --image {image}")).ok();
    assert_eq!(lab.arc("run c -- ls /bin").ok(), "busybox\ncat\nls\nsh");
    let images = lab.arc("image ls --json").json();
    assert_eq!(json!([images[0]["computers"], images[1]]), json!([["c", "d"], null]));
    assert_eq!(lab.log("--action sandbox.start")[0]["image"], images[0]["digest"]);
    lab.arc(&format!("image rm {image}")).fails(5, "is used by c, d");

    // What other programs write of the same image.
    let copy = format!("skopeo --insecure-policy copy -q --src-tls-verify=false docker://{image}");
    lab.host(&format!("{copy} docker-archive:saved.tar:small:1; {copy} oci:layout:1")).ok();
    for local in ["docker-archive:saved.tar", "oci:layout", "oci:layout:1"] {
        lab.host(&format!("arc set d --image {local}; arc run d -- ls /bin/busybox")).ok();
    }

    lab.host(
        "printf x | dd of=$(find ../registry -name data -size +100k) bs=1 seek=999 conv=notrunc",
    )
    .ok();
    lab.at("other", &format!("arc create c --image {image}")).fails(3, "is corrupt");
    drop(registry);
    lab.arc(&format!("create e --image {image}")).fails(0, "as it was last pulled");
    lab.at("other", &format!("arc create c --image {image}")).fails(1, "Could not connect");
}

#[test]
fn an_image_travels_in_a_bundle_only_when_asked() {
    let Some(lab) = busybox() else { return };
    lab.host("arc create c --image dir:root; arc run c -- sh -c 'echo mine >/bin/new'").ok();
    let first = lab.show()["image_digest"].as_str().unwrap().to_owned();
    lab.host("touch root/more; arc set c --image dir:root").fails(0, &format!("--image {first}"));
    lab.host(&format!(
        "arc image rm --unused; arc set c --image {first}; arc run c -- cat /bin/new"
    ))
    .ok();
    lab.at("a", "arc host card >a.card").ok();
    lab.at("b", "cp -a ../a ../b").ok();
    lab.arc("export c --to a.card -o bare.arc").fails(0, "the sha256:");
    lab.at("a", "arc import bare.arc").fails(0, "arc image pull");
    lab.at("a", "arc run c -- ls").fails(125, "is not in this home");
    lab.host("arc export c --to a.card --with-image -o whole.arc; rm -r root").ok();
    assert_eq!(lab.at("b", "arc import whole.arc >&2; arc run c -- cat /bin/new").ok(), "mine");
}

#[test]
fn a_package_is_installed_in_namespaces_used_in_a_machine_and_then_under_gvisor_elsewhere() {
    let lab = Lab::new();
    let needs = (tool("debian/root"), crate::vm::kernel(), tool("/usr/bin/runsc"));
    let (Some(debian), Some(kernel), Some(_)) = needs else { return };
    let Some(registry) = Registry::start(&lab) else { return };
    let image = registry.push(&lab, debian.to_str().unwrap(), "debian:12", "zstd");
    registry.log_in(&lab);
    let packages = debian.with_file_name("packages");
    lab.host(&format!("arc create c --image {image}; arc run c -- hello")).fails(127, "hello");
    lab.run(
        &format!("c --read {}", packages.display()),
        "apt-get install -y /world/packages/hello*.deb",
    )
    .ok();

    lab.arc(&format!("set c --backend qemu --accel tcg --kernel {}", kernel.display())).ok();
    assert_eq!(lab.run("c", "hello | tee /etc/greeting").ok(), "Hello, world!");
    lab.at("a", "arc host card >a.card").ok();
    lab.arc("export c --to a.card -o c.arc").ok();
    lab.at("a", &format!("arc image pull {image}; arc import c.arc; arc set c --backend gvisor"))
        .ok();
    lab.at("a", "arc run c -- sh -c 'hello | cmp - /etc/greeting'; arc prove c -o proof").ok();

    assert_eq!(lab.at("empty", "arc verify proof --json").json()["epochs"][1]["epoch"], 2);
    let backends = lab.host(r#"grep -o '"backend":"[a-z]*"' proof | uniq | cut -d'"' -f4"#).ok();
    assert_eq!(backends, "namespace\nqemu\ngvisor");
}
