//! `presets` and `prices`: the data files that a user can replace.

use arc_aos::Result;
use arc_owner::Preset;
use serde_json::{Value, json};

use crate::args::outside::Presets;
use crate::context::Context;
use crate::output;

pub(crate) fn presets(context: &Context, args: Presets) -> Result<()> {
    if let Some(name) = args.preset {
        return output::data(context.preset(&name)?.text.as_bytes());
    }
    let names = Preset::names(context.config("presets").as_deref());
    let rows = names
        .into_iter()
        .map(|name| context.preset(&name).map(|preset| [name, preset.about]))
        .collect::<Result<Vec<_>>>()?;
    if args.json {
        return output::json(
            &rows
                .iter()
                .map(|[name, about]| json!({"name": name, "about": about}))
                .collect::<Value>(),
        );
    }
    output::table(["PRESET", "FOR"], rows)
}

pub(crate) fn prices() -> Result<()> {
    output::data(arc_aos::BUILT_IN_PRICES.as_bytes())
}
