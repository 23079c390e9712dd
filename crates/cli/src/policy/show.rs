//! `cofferdam policy show`.

use cofferdam::Launcher;
use cofferdam_policy::{PRESETS, Policy};
use cofferdam_protocol::text::one_line;
use cofferdam_supervisor::{Grantee, Purpose};

use crate::grants::Grants;
use crate::{Exit, print};

/// Sources line up at this column, where the lines allow.
const WIDTH: usize = 56;

pub fn main(preset: Option<String>, grants: &Grants, launcher: &Launcher) -> Exit {
    if let Some(name) = preset {
        // For its error, which lists the presets.
        Policy::preset(&name)?;
        return print(
            PRESETS
                .iter()
                .filter(|(known, _)| known.eq_ignore_ascii_case(&name))
                .map(|(_, text)| *text)
                .collect::<String>(),
        );
    }
    let loaded = grants
        .launcher(launcher)
        .grant(Grantee::ByPolicy, grants.role())
        .resolve(Purpose::Command)?
        .loaded;
    loaded.warnings.iter().for_each(super::warn);
    let mut text = String::from(
        "# One line for each value, with where it comes from. A key that is repeated is a list.\n",
    );
    for (line, source) in loaded.policy.lines() {
        let (gap, line) = line
            .strip_prefix('\n')
            .map_or(("", &*line), |heading| ("\n", heading));
        text += &match source {
            Some(source) => format!(
                "{:WIDTH$} # {}\n",
                one_line(line),
                one_line(&source.to_string())
            ),
            None => format!("{gap}{}\n", one_line(line)),
        };
    }
    print(text)
}
