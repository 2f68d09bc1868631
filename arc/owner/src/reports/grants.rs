//! A computer's grants.

use arc_aos::ambient;
use arc_spec::{Held, State, Time};
use serde_json::{Value, json};

/// Every grant, with its parent, its terms, what it has spent and its state.
pub fn grants(state: &State) -> Value {
    let now = state.clock(ambient::now());
    state.grants().into_iter().map(|held| describe(state, held, now)).collect()
}

/// The run with which a grant ends.
pub fn run_of<'a>(state: &'a State, held: &Held) -> Option<&'a String> {
    state.mount(&held.terms().mount)?.mount.run.as_ref()
}

fn describe(state: &State, held: &Held, now: Time) -> Value {
    let terms = held.terms();
    let mut fields = arc_aos::describe_grant(held, now);
    fields["parent"] = json!(terms.parent);
    fields["holder"] = json!(held.grant().delegation().aud);
    fields["hide"] = json!(terms.hide.patterns());
    fields["issued"] = json!(held.issued());
    fields["state"] = json!(state.standing(held, now));
    fields["run"] = json!(run_of(state, held));
    fields["token"] = json!(held.grant());
    fields
}
