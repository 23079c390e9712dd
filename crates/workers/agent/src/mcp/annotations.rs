//! The hints by which an MCP client decides whether to ask its user before a call.

use cofferdam_policy::built_in_tools::EDITING_TOOLS;
use cofferdam_policy::flow::Effect;
use cofferdam_protocol::worker::Powers;
use rmcp::model::ToolAnnotations;

use crate::tools::READING_TOOLS;

/// What the policy says wins over a server's `own` hints.
pub fn annotations(
    name: &str,
    powers: Powers,
    own: Option<ToolAnnotations>,
) -> Option<ToolAnnotations> {
    let (is_read_only, is_destructive) = match powers.effect {
        // Their effect is `reads` for the flow rules, which leave changes to files to the grants.
        Some(Effect::Reads) if powers.is_built_in && !READING_TOOLS.contains(&name) => {
            let is_harmless =
                !(powers.writes_files || powers.reaches_out || EDITING_TOOLS.contains(&name));
            (is_harmless, !is_harmless)
        }
        Some(Effect::Reads) => (true, false),
        Some(Effect::Local | Effect::Changes | Effect::Sends) => (false, false),
        Some(Effect::Destroys | Effect::Spends) => (false, true),
        None => return own,
    };
    let is_open =
        powers.reaches_out || matches!(powers.effect, Some(Effect::Sends | Effect::Spends));
    let hints = own.unwrap_or_default().read_only(is_read_only);
    Some(hints.destructive(is_destructive).open_world(is_open))
}
