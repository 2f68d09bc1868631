//! Holds `docs/commands.md` to the commands. `UPDATE=1 cargo test -p arc reference` rewrites it.

use std::fmt::Write;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};

use super::Cli;

const MARKER: &str = "<!-- The rest is generated from the command definitions. -->\n";

fn render(command: &mut Command) -> String {
    let own = if command.is_subcommand_required_set() { String::new() } else { describe(command) };
    let beneath = command.get_subcommands_mut().filter(|command| command.get_name() != "help");
    own + &beneath.map(render).collect::<String>()
}

fn describe(command: &mut Command) -> String {
    let usage = command.render_usage().to_string().replace("Usage: ", "").replace("\n   ", "\n");
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let mut page = format!(
        "\n### {}\n\n{about}.\n\n    {usage}\n\n| Argument | Meaning |\n|---|---|\n",
        command.get_bin_name().unwrap()
    );
    let help = |argument: &Arg| argument.get_help().map(ToString::to_string).unwrap_or_default();
    for argument in command.get_arguments().filter(|it| it.get_id() != "help" && !it.is_hide_set())
    {
        let short = argument.get_short().map_or(String::new(), |short| format!("-{short}, "));
        let defaults =
            argument.get_default_values().iter().filter(|_| argument.get_action().takes_values());
        let default: String =
            defaults.map(|value| format!(" (default `{}`)", value.display())).collect();
        writeln!(page, "| `{short}{argument}` | {}{default} |", help(argument)).unwrap();
    }
    page
}

#[test]
fn the_reference_is_current() {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/commands.md");
    let found = std::fs::read_to_string(&path).unwrap();
    let (introduction, _) = found.split_once(MARKER).unwrap();
    let wanted = format!(
        "{introduction}{MARKER}{}",
        cli.get_subcommands_mut().map(render).collect::<String>()
    );
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&path, &wanted).unwrap();
    } else {
        assert_eq!(found, wanted, "run `UPDATE=1 cargo test -p arc reference`");
    }
}
