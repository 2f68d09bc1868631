//! Every `arc` command in the manual's shell examples is one that arc takes. Those that need no
//! outside service also run, in `tests/e2e/manual.rs`.

use std::fs;
use std::path::Path;

use clap::CommandFactory;
use clap::error::ErrorKind;

use super::Cli;

/// These are commands of the `arc` in a sandbox.
const INSIDE: [&str; 1] = ["spawn"];

#[test]
fn every_command_in_the_manual_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let mut count = 0;
    for page in pages.chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap().replace("\\\n", "");
        let blocks = text.split("```sh\n").skip(1).map(|it| it.split("```").next().unwrap());
        for line in blocks.flat_map(str::lines) {
            let words = shlex::split(line).unwrap();
            let ends = |word: &String| word.starts_with(['|', '&', '<', '>']);
            for command in words.split(ends) {
                let Some(start) = command.iter().position(|word| word == "arc") else { continue };
                let is_typed = start == 0 || !["install", "--now"].contains(&&*command[start - 1]);
                if !is_typed || command.get(start + 1).is_none_or(|verb| INSIDE.contains(&&**verb))
                {
                    continue;
                }
                count += 1;
                if let Err(error) = Cli::command().try_get_matches_from(&command[start..]) {
                    // A word such as DID stands for the reader's own.
                    let has_blank = ["DID", "KEY", "…"].iter().any(|blank| line.contains(blank));
                    let is_blank = has_blank && error.kind() == ErrorKind::ValueValidation;
                    assert!(is_blank, "{}: {line}\n{error}", page.display());
                }
            }
        }
    }
    assert!(count > 100);
}
