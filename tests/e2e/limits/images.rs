//! Images that are too large in some way, from a registry and from files.

use super::{capped, check, endless};
use crate::lab::Lab;
use crate::network::upstream::{Upstream, reply};

/// `image N` makes the folder `oci` an image with the file `layer` N times, and the variables in
/// `env`. `pull` takes what is on its input as the top of that, and pulls it.
const LAYOUT: &str = r#"
    rm -rf oci; mkdir -p oci/blobs/sha256; echo '{"imageLayoutVersion":"1.0.0"}' >oci/oci-layout
    blob() {
        it=$BASHPID; cat >$it; sum=$(sha256sum <$it | cut -c-64); size=$(stat -c %s $it); mv $it oci/blobs/sha256/$sum
        echo '{"mediaType":"application/vnd.oci.image.'$1'","digest":"sha256:'$sum'","size":'$size'}'
    }
    copies() { yes "$2" | head -$1 | paste -sd,; }
    image() {
        one=$(blob layer.v1.tar <layer); ids=$(copies $1 $(echo $one | grep -o '"sha256:[^"]*"'))
        config=$(echo '{"os":"linux","architecture":"'$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')'",
            "config":{"Env":["A='$env'"]},"rootfs":{"type":"layers","diff_ids":['$ids']}}' | blob config.v1+json)
        echo '{"schemaVersion":2,"config":'$config',"layers":['$(copies $1 $one)']}' | blob manifest.v1+json
    }
    index() { echo '{"schemaVersion":2,"manifests":['$(cat)']}'; }
    nest() { index | blob index.v1+json; }
    pull() { index >index.json; mv index.json oci; arc image pull oci:oci; }
    touch f; tar cf layer f
    "#;

#[test]
fn a_pull_fails_and_installs_nothing() {
    let registry = Upstream::new(|seen, out| match &seen.line {
        line if line.contains("/loop/") => {
            reply(out, 307, "location: /v2/loop/manifests/a\r\n", "")
        }
        _ => endless(out, "\r\n[", "0,"),
    });
    let lab = Lab::in_memory();
    let rows = [
        (r"arc image pull $registry/endless", 2, "larger than 4 MiB"),
        (r"arc image pull $registry/loop", 1, "redirects too often"),
        (r"arc image pull $registry/$(text 256)", 2, "name"),
        (r"arc image pull $registry/a:$(text 129)", 2, "not the name"),
        (r"image 128 | pull", 2, "more than 127 layers"),
        (r"image 1 | nest | nest | nest | nest | nest | pull", 2, "more than 4 deep"),
        (r"env=$(text 66000); image 1 | pull", 2, "more than 64 KiB"),
        (r"env=$(text 4200000); image 1 | pull", 2, "larger than 4 MiB"),
        (r"tar cf layer f --transform s,f,$(seq -s/ 129),; image 1 | pull", 2, "too deep"),
        (
            r"tar cf layer f --transform s,f,$(many 21 %0200d | paste -sd/),; image 1 | pull",
            2,
            "too long",
        ),
        (
            r"tar cf layer f --format pax $(for n in $(seq 11); do echo --pax-option a.$n:=$(text 100000); done)
            image 1 | pull",
            3,
            "header is too long",
        ),
        (r"truncate -s 2G hole; tar cSf layer hole; image 1 | pull", 2, "unpacks to more than"),
        (
            r"tar cf archive f --transform s,f,$(many 6 %0200d | paste -sd/),
            arc image pull docker-archive:archive",
            2,
            "long names",
        ),
    ];
    let port = registry.port;
    check(&rows, |script| capped(&lab, &format!("registry=127.0.0.1:{port}{LAYOUT}{script}")));
    assert_eq!(lab.arc("image ls --json").ok(), "[]");
    capped(&lab, &format!("{LAYOUT}image 127 | nest | nest | nest | pull")).ok();
}
