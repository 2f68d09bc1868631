//! What an owner can ask too much of.

use super::{capped, check};
use crate::lab::Lab;

#[test]
fn words_are_bounded_and_a_refusal_leaves_no_entry() {
    let lab = Lab::with_computer();
    let before = r"arc mount c /p .";
    lab.host(before).ok();
    let log = lab.log("");
    let rows = [
        (r"arc create $(text 64)", 2, "up to 63"),
        (r"arc start c --session $(text 64)", 2, "up to 63"),
        (r"arc snapshot c $(text 64)", 2, "up to 63"),
        (r"arc mount c /v volume:$(text 64)", 2, "63"),
        (r"arc mount c /v vault:$(text 64)", 2, "63"),
        (r"arc grant c /p/$(text 33000)", 2, "longer than 32768 bytes"),
        (r"arc grant c /p$(many 2048 /%d | tr -d '\n')", 2, "more than 2048 parts"),
        (r"arc grant c /p $(many 257 '--hide %d')", 2, "more than 256 patterns"),
        (r"arc grant c /p --hide $(text 513)", 2, "longer than 512 bytes"),
        (r"arc grant c /p $(many 33 '--hide %0500d')", 2, "more than 16384 bytes"),
        (r"arc mount c /s . --allow write $(many 257 '--scratch %d')", 2, "more than 256 patterns"),
        (r"arc grant c /p $(many 17 '--budget read=1MB/%ds')", 2, "more than 16 budgets"),
        (r"arc grant c /p --budget read=9007199254740992", 2, "is not a size"),
        (r"arc grant c /p --budget read=1MB/4294967296s", 2, "period"),
        (r"arc grant c /p --purpose $(text 1025)", 2, "longer than 1024 bytes"),
        (r#"arc mount c /t "mcp:true $(text 131062)""#, 2, "more than 131072 bytes"),
        (r"text 16385 | arc secret set c K", 2, "4 to 16384 bytes"),
        (r"text 9 | arc secret set c $(text 129)", 2, "not a name for a secret"),
        (r"arc send c hello --key $(text 257)", 2, "1 to 256 bytes"),
        (r"arc trigger add c --webhook --message $(text 4097)", 2, "over 4096 bytes"),
        (r#"arc trigger add c --cron "$(text 201 | tr a 0) * * * *""#, 2, "up to 200"),
        (r"arc pool c --size 65", 2, "up to 64 sessions"),
        (r"arc batch c -n 100001 -- true", 2, "1..=100000"),
        (r"arc batch c -n 1 -j 257 -- true", 2, "1..=256"),
        (r"arc witness add c http://127.0.0.1:1/$(text 1024) $(arc witness key)", 2, "URL"),
        (r"arc id publish a.test/$(text 200)", 2, "domain"),
    ];
    check(&rows, |script| capped(&lab, script));
    assert_eq!(lab.log(""), log);
}

#[test]
fn counts_are_bounded() {
    let lab = Lab::in_memory();
    let before = r"arc create c";
    lab.host(before).ok();
    let rows = [
        (
            r#"{ echo 'name = "m"'; many 256 'mounts.m%d = { source = "memory:", allow = "none" }'; } >f
            arc apply -y -f f; arc mount m /more memory:"#,
            2,
            "at most 256 mounts",
        ),
        (
            r#"{ echo 'name = "v"'; for n in $(seq 65); do echo "mounts.v$n = { source = 'vault:v$n', allow = 'none' }"; done; } >f
            arc apply -y -f f"#,
            2,
            "at most 64 vaults",
        ),
        (
            r"for n in $(seq 100); do arc trigger add c --at 9d; done; arc trigger add c --at 9d",
            5,
            "100 triggers",
        ),
    ];
    check(&rows, |script| capped(&lab, script));
}

#[test]
fn a_very_long_value_is_shown_in_a_table_and_pads_no_other_line() {
    let lab = Lab::new();
    lab.write("arc.toml", format!("name = 'c'\nenv.A = '{}'\npriority = 1", "a".repeat(70_000)));
    let done = capped(&lab, "arc apply -y 2>&1").ok();
    assert_eq!(done.lines().filter(|line| line.len() > 1000).count(), 1);
    assert!(done.contains("priority"));
}
