//! What a program in a sandbox can ask too much of, and what it can leave on its disk.

use super::{capped, check, check_inside};
use crate::lab::Lab;

#[test]
fn a_guest_is_refused_and_its_keeper_lives_on() {
    let lab = Lab::in_memory();
    let before = r"ulimit -S -d 524288; arc create c; touch db; mkdir p; arc mount c /p p --allow write
        arc mount c /m memory: --allow write,exec; arc mount c /v vault:v --allow write
        arc mount c /db sqlite:db --allow exec";
    capped(&lab, before).ok();
    let rows = [
        (r"touch /world/p/$(text 256)", 1, "File name too long"),
        (r"truncate -s 17T /world/p/f", 1, "File too large"),
        (r"cat /dev/zero >/world/m/f", 1, "File too large"),
        (r"truncate -s 65M /world/v/f", 1, "File too large"),
        (r"mkdir -p /world/m/$(seq -s/ 17)", 1, "File name too long"),
        (r"mkdir -p /world/v/$(seq -s/ 65)", 1, "File name too long"),
        (r"/world/m/search </dev/zero", 1, "over the limit of 16777216"),
        (r"seq 65 | /world/m/search", 1, "1 to 64 words"),
        (r"/world/m/search $(text 4097)", 1, "at most 4096 bytes"),
        (r"/world/db/query 'select zeroblob(17000000)'", 1, "too big"),
        (
            r"/world/db/query 'with recursive n(i) as (select 1 union all select i from n) select hex(zeroblob(9999)) from n'",
            1,
            "over 16 MiB",
        ),
        (r"arc reply - </dev/zero", 2, "over the limit of 262144"),
        (r"arc request /p --purpose $(text 1025)", 2, "1024 bytes"),
        (
            r"for n in $(seq 64); do arc request /$n --purpose a || exit 9; done; arc request /more --purpose a",
            5,
            "too many wait",
        ),
        (r"arc spawn $(many 33 '--grant /p/%d') -- true", 125, "32 grants"),
    ];
    check_inside(&lab, 10, &rows);
}

#[test]
fn what_goes_in_and_out_of_a_sandbox_is_bounded() {
    let lab = Lab::with_computer();
    let before = r"arc run c -- mkdir -p $(yes d | head -300 | paste -sd/)";
    capped(&lab, before).ok();
    let rows = [
        (r"arc cp c:d out", 1, "nested too deeply"),
        (r"arc snapshot c", 1, "too deep"),
        (r"arc reset c", 1, "arc sessions c --rm main"),
        (r"arc export c -o out.arc", 1, "too deep"),
        (
            r"for n in $(seq 5); do echo V$n=$(text 1000000) >$n; done; arc run c $(many 5 '--env-file %d') -- true",
            125,
            "over the limit of 4194304",
        ),
        (r"echo V=$(text 200000) >f; arc run c --env-file f -- true", 126, "too long"),
    ];
    check(&rows, |script| capped(&lab, script));
}

#[test]
fn room_for_notes_is_counted_through_renames_and_removals() {
    let lab = Lab::in_memory();
    lab.host("arc create c; arc mount c /m memory: --allow write").ok();
    // `a.b` sorts between `a` and what is in it.
    let script =
        "cd /world/m; note() { head -c 1M /dev/zero | dd of=$1 bs=1M iflag=fullblock status=none; }
        mkdir a; for name in a.b a/{1..31}; do note $name; done
        mv a c; mv c/1 c/2; rm c/3; note c/4; ls | xargs; ls c | wc -l
        for name in x y z; do note $name && echo $name; done";
    let done = lab.run("c", script).fails(1, "No space left");
    assert_eq!(done.out, "a.b c search\n29\nx\ny\n");
}

#[test]
fn a_disk_of_any_depth_is_removed_with_what_an_earlier_removal_left() {
    let lab = Lab::with_computer();
    let dig = r#"python3 -c "
import os
os.mkdir('.deep-1')
for _ in range(3000): os.mkdir('d'); os.chdir('d'); os.chmod('..', 0o100)""#;
    lab.run("c", dig).ok();
    lab.run("c --session other", dig).ok();
    let script = "ulimit -n 256; mkdir -p $ARC_HOME/computers/.removed-0/a
        arc sessions c --rm other --yes >&2; arc rm c --yes; ls -A $ARC_HOME/computers";
    assert_eq!(capped(&lab, script).ok(), "");
}
