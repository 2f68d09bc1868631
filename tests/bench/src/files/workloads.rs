//! What is done in a folder, as lines for a shell that is in it. `$TREE` is a tar file.

const GIT: &str =
    "git -c user.name=A -c user.email=a@example.com -c gc.auto=0 -c safe.directory='*'";
/// Finds nothing, so it reads everything.
pub(crate) const GREP: &str = "! grep -r --exclude-dir=.git 'no such words' .";
pub(crate) const UNTAR: &str = "tar -xf $TREE --no-same-owner --no-same-permissions";
/// Asks for each file's size, and so for all of its attributes.
pub(crate) const STAT: &str = "find . -name .git -prune -o -printf '%s\\n'";
pub(crate) const REMOVE: &str = "rm -rf ./* .git";

pub(crate) fn commit() -> String {
    format!("{GIT} init -q -b main && {GIT} add -A && {GIT} commit -qm all")
}

pub(crate) fn status() -> String {
    format!("{GIT} status --porcelain")
}

pub(crate) fn write(mebibytes: usize) -> String {
    format!("dd if=/dev/zero of=large bs=1M count={mebibytes} status=none")
}

pub(crate) const READ: &str = "dd if=large bs=1M status=none";

/// Each is a transaction of its own, with the default journal and its syncs.
pub(crate) fn insert(rows: usize) -> String {
    format!(
        "(echo 'create table t(n);'; seq -f 'insert into t values(%g);' {rows}) | sqlite3 -bail db"
    )
}
