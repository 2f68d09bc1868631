//! Files that passed through Windows, an editor or mail give the same result, or name the cause.

use crate::lab::Lab;

/// Each is a filter, as `sed` would be.
const HARMLESS: [&str; 5] = [
    r"sed 's/$/\r/'",
    r"sed '1s/^/\xef\xbb\xbf/'",
    r"tr '\n' '\r'",
    "head -c -1",
    r"sed '$s/$/\n\n/'",
];
const SPACES: &str = "sed 's/$/  /'";
const UTF_16: &str = "iconv -f UTF-8 -t UTF-16";

fn lab() -> Lab {
    let lab = Lab::with_computer();
    lab.write("manifest", "name = \"m\"\nenv = { CITY = \"Zürich\" }\n");
    lab.write("env", "A=1\nCITY=Zürich\n");
    lab.host("arc checkpoint c >head; arc prove c -o proof; ARC_HOME=../b arc host card >card")
        .ok();
    lab
}

#[test]
fn the_same_result() {
    let lab = lab();
    for (file, command, more) in [
        ("manifest", "arc apply -f f --yes >/dev/null; arc run m -- printenv CITY", &[SPACES][..]),
        ("env", "arc run c --env-file f -- printenv A CITY", &[]),
        ("head", "arc verify proof --checkpoint f", &[SPACES]),
        ("card", "arc export c --to f --dry-run -o out --json", &[SPACES, "fold -w 72"]),
    ] {
        let clean = lab.host(&format!("cp {file} f; {command}")).ok();
        for filter in HARMLESS.iter().chain(more) {
            assert_eq!(
                lab.host(&format!("{filter} <{file} >f; {command}")).ok(),
                clean,
                "{filter}"
            );
        }
        let done = lab.host(&format!("{UTF_16} <{file} >f; {command}"));
        assert!(done.status != 0 && done.err.contains("save it as UTF-8"), "{done:?}");
    }
}

#[test]
fn or_the_cause() {
    let lab = lab();
    let (apply, run) = ("arc apply -f f", "arc run c --env-file f -- true");
    let (export, verify) = ("arc export c --to f --dry-run -o out", "arc verify f");
    for (file, filter, command, status, said) in [
        ("manifest", r"sed 's/ = /\xc2\xa0=\xc2\xa0/'", apply, 2, "no-break space"),
        ("manifest", r#"sed 's/"m"/“m”/'"#, apply, 2, "curly quote"),
        ("env", r#"sed 's/=1/="1"/'"#, run, 0, "f, line 1: the value keeps its quotes"),
        ("env", "sed '2s/$/ # note/'", run, 0, "line 2: the value keeps its comment"),
        ("env", SPACES, run, 0, "keeps its outer spaces"),
        ("card", "sed 's/}/,}/'", export, 2, "trailing comma"),
        ("card", "sed 's/age1/age1x/'", export, 2, "a key in it is damaged"),
        ("proof", HARMLESS[0], verify, 0, ""),
        ("proof", HARMLESS[1], verify, 0, ""),
        ("proof", HARMLESS[2], verify, 3, "carriage return"),
        ("proof", HARMLESS[3], verify, 3, "no newline at its end"),
        ("proof", HARMLESS[4], verify, 3, "blank line"),
        ("proof", SPACES, verify, 3, "a space at its end"),
        ("proof", UTF_16, verify, 3, "UTF-16"),
    ] {
        lab.host(&format!("{filter} <{file} >f; {command}")).fails(status, said);
    }
}
