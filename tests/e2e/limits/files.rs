//! Files that commands read: without end, huge, or full of small things.

use super::{capped, check};
use crate::lab::Lab;

#[test]
fn no_command_reads_an_endless_file_to_its_end() {
    let lab = Lab::with_computer();
    let before = r"truncate -s 1T huge; arc prove c -o proof; arc mount c /v vault:v";
    lab.host(before).ok();
    let rows = [
        (r"arc apply -y -f $F", 2, "larger than 1 MiB"),
        (r"arc run c --env-file $F -- true", 125, "larger than 1 MiB"),
        (r"arc batch c --tasks $F -- true", 2, "larger than 64 MiB"),
        (r"arc mount c /h https://a.test --ca $F", 2, "larger than 1 MiB"),
        (r"arc --host https://127.0.0.1:1 --host-ca $F ls", 2, "larger than 1 MiB"),
        (r"arc secret set c K <$F", 2, "4 to 16384 bytes"),
        (
            r"arc secret set c K --token-url https://a.test --client-id a --client-secret-file $F",
            2,
            "1 MiB",
        ),
        (r"arc send c - <$F", 2, "over the limit of 262144"),
        (r"arc vault trust c v $F", 2, "larger than 1 MiB"),
        (r"arc export c -o out --to $F", 2, "larger than 1 MiB"),
        (r"arc import $F", 2, "not an arc bundle"),
        (r"arc import - <$F", 2, "not an arc bundle"),
        (r"arc verify $F", 3, "longer than 1 MiB"),
        (r"arc verify - <$F", 3, "longer than 1 MiB"),
        (r"arc verify proof --checkpoint $F", 2, "larger than 1 MiB"),
        (r"arc why --proof $F 0", 3, "longer than 1 MiB"),
        (r"arc id lock --identity $F", 4, "larger than 1 MiB"),
        (r"arc id rotate --recovery-key $F", 2, "larger than 1 MiB"),
        (r"ARC_HOME=../new arc id import $F", 2, "holds no identity"),
        (r"ARC_HOME=../new arc id recover $F", 2, "larger than 1 MiB"),
        (r"arc create i --image docker-archive:$F", 2, "archive"),
        (r"mkdir -p oci; ln -sf $F oci/index.json; arc image pull oci:oci", 2, "index.json"),
        (r"arc serve --listen 127.0.0.1:0 --tls-cert $F --tls-key $F", 2, "larger than 1 MiB"),
        (
            r"AWS_CA_BUNDLE=$F AWS_ENDPOINT_URL_S3=https://127.0.0.1:1 arc backups s3://b/p",
            2,
            "no root",
        ),
        (r"SSL_CERT_FILE=$F arc --host https://127.0.0.1:1 ls", 1, "127.0.0.1:1"),
        (r"configured config.toml; arc run c -- true", 125, "larger than 1 MiB"),
        (r"configured prices.toml; arc run c -- true", 125, "larger than 1 MiB"),
        (r"configured presets/p.toml; arc mount c --preset p", 2, "larger than 1 MiB"),
    ];
    let prelude = r#"export ARC_TOKEN=made-up AWS_ACCESS_KEY_ID=made AWS_SECRET_ACCESS_KEY=up
        configured() { export XDG_CONFIG_HOME=$(mktemp -dp "$PWD"); mkdir -p $XDG_CONFIG_HOME/arc/presets; ln -s $F $XDG_CONFIG_HOME/arc/$1; }"#;
    for file in ["/dev/zero", "$PWD/huge"] {
        check(&rows, |script| capped(&lab, &format!("F={file}; {prelude}; {script}")));
    }
}

#[test]
fn a_file_of_many_small_things_is_refused_as_cheaply() {
    let lab = Lab::with_computer();
    let rows = [
        (r"yes a | head -c 20M >f; arc batch c --tasks f -- true", 2, "from 1 to 100000"),
        (r"{ printf 'env = '; text 900000 | tr a [; } >f; arc apply -y -f f", 2, "line 1"),
        (
            r"many 20000 'mounts.m%05d.source = \x22memory:\x22' >f; arc apply -y -f f",
            2,
            "line 257: a computer can have at most 256 mounts",
        ),
        (r"text 900000 | tr a [ >f; arc verify f", 3, "line 1"),
        (r"yes '' | arc verify -", 3, "line 1"),
        (r"{ echo age-encryption.org/v1; yes -- '-> a'; } | arc import -", 3, "encryption header"),
        (
            r"many 2000 '-----BEGIN CERTIFICATE-----MI%d-----END CERTIFICATE-----' >f; arc mount c /h https://a.test --ca f",
            2,
            "64 KiB",
        ),
    ];
    check(&rows, |script| capped(&lab, script));
}
