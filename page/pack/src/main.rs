//! `arc-page-pack MODULE WEB OUT`: writes `OUT/arc-verify.html`, and the module's types beside it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use wasm_bindgen_cli_support::Bindgen;

/// Plain scripts, which share one scope. A module could not be imported from a `file:` page.
const SCRIPTS: [&str; 5] = ["text.js", "verifier.js", "entry.js", "timeline.js", "main.js"];

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [module, web, out] = &arguments[..] else { bail!("usage: arc-page-pack MODULE WEB OUT") };
    Bindgen::new()
        .input_path(module)
        .out_name("bindings")
        .no_modules(true)?
        .typescript(true)
        .remove_name_section(true)
        .generate(out)?;

    let source = |name: &str| read(web.join(name));
    let script = SCRIPTS.map(source).into_iter().collect::<Result<String>>()?;
    let worker = read(out.join("bindings.js"))? + &source("worker.js")?;
    let style = source("style.css")?;
    for text in [&script, &worker, &style] {
        let ends_early = ["</script", "</style", "<!--"].iter().any(|tag| text.contains(tag));
        ensure!(!ends_early, "a script or the style holds a tag that would end it early");
    }
    let slots = [
        ("/*script-hash*/", hash(&script)),
        ("/*style-hash*/", hash(&style)),
        ("/*style*/", style),
        ("/*script*/", script),
        ("/*worker*/", worker),
        ("/*module*/", BASE64_STANDARD.encode(fs::read(out.join("bindings_bg.wasm"))?)),
    ];
    let mut page = source("index.html")?;
    for (slot, text) in slots {
        ensure!(page.matches(slot).count() == 1, "the page must have {slot} once");
        page = page.replace(slot, &text);
    }
    Ok(fs::write(out.join("arc-verify.html"), page)?)
}

/// A browser turns CRLF into LF before it hashes.
fn read(path: PathBuf) -> Result<String> {
    let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    Ok(text.replace("\r\n", "\n"))
}

fn hash(text: &str) -> String {
    format!("sha256-{}", BASE64_STANDARD.encode(Sha256::digest(text)))
}
