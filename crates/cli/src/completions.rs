//! `cofferdam completions`: what clap writes, with the presets and the runs added.

use clap::builder::PossibleValuesParser;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use cofferdam_policy::PRESETS;

use crate::arguments::Arguments;

/// Stands for the ids of the runs, which only the shell can ask for at the time.
const RUNS: &str = "RUN-IDS";
const LIST_RUNS: &str = "cofferdam runs --ids 2>/dev/null";

pub fn script(shell: Shell) -> String {
    let presets = preset_names().join(" ");
    let mut command = Arguments::command();
    // Until then, a subcommand has no arguments.
    command.build();
    if matches!(shell, Shell::Bash | Shell::Zsh) {
        command = with_choices(command);
    }
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "cofferdam", &mut script);
    let script = String::from_utf8_lossy(&script).replace(RUNS, &format!("$({LIST_RUNS})"));
    match shell {
        // Bash falls back on files by itself.
        Shell::Zsh => script.replace(
            &format!(":({presets})"),
            &format!(":{{compadd {presets}; _files}}"),
        ),
        Shell::Fish => format!(
            "{script}complete -c cofferdam -n 'not __fish_use_subcommand' -l policy -r -a '{presets}'\n\
             complete -c cofferdam -n '__fish_seen_subcommand_from init' -a '{presets}'\n\
             complete -c cofferdam -n '__fish_seen_subcommand_from policy; and __fish_seen_subcommand_from show' -a '{presets}'\n\
             complete -c cofferdam -n '__fish_seen_subcommand_from allow undo runs' -a '({LIST_RUNS})'\n"
        ),
        _ => script,
    }
}

fn preset_names() -> Vec<&'static str> {
    PRESETS.iter().map(|(name, _)| *name).collect()
}

fn with_choices(command: Command) -> Command {
    let command = command.mut_args(|argument| match argument.get_id().as_str() {
        "policy" | "preset" | "presets" => {
            argument.value_parser(PossibleValuesParser::new(preset_names()))
        }
        "run" => argument.value_parser([RUNS]),
        _ => argument,
    });
    command.mut_subcommands(with_choices)
}
