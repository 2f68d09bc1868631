//! Sub-agents get a sandbox of the same kind, and tools and whole files work in it.

use super::lab::Lab;
use super::{Row, Tried, same};

pub(super) const ROWS: &[Row] = &[Row { name: "paths/sub-agent", needs: &[], test: sub_agent }];

fn sub_agent(lab: &Lab) -> Tried {
    let script = r#"mkdir -p given ~/lent; echo task >given/f; echo kept >other; echo home >~/lent/f
        echo input | arc spawn --grant "$PWD/given:write" --home lent -- sh -c '
            cat - f "$0/given/f"; ls "$0"; echo done >"$0/given/f2"; echo made >f2; exit 3' "$PWD" ||
        cat given/f2 ~/lent/f2"#;
    same(&lab.inside(script)?, "input\nhome\ntask\ngiven\ndone\nmade")
}
