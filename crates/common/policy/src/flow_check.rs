//! Finding the keys for the flow rules that do nothing where they stand.

use crate::flow::Effect;
use crate::{MAIN, Policy, Role, Tool};

impl Policy {
    /// Each role, and each of a server's tools.
    fn all_tools(&self) -> Vec<Tool<'_>> {
        let names = self
            .roles
            .iter()
            .flat_map(|(name, role)| role.tool_names(name));
        names.filter_map(|name| self.tool(&name)).collect()
    }

    /// Those that do nothing however the policy is used.
    pub(crate) fn idle_flow_keys(&self) -> Vec<String> {
        let (tools, mut warnings) = (self.all_tools(), Vec::new());
        for tool in &tools {
            let (flow, name) = (&tool.declared.flow, tool.name());
            if let Some(first) = flow
                .within
                .first()
                .filter(|_| tool.declared.effect() != Effect::Local)
            {
                warnings.push(format!(
                    "{}: `within` does nothing for {name}, whose effect is not \"local\"",
                    first.source
                ));
            }
            if tool.declared.kind.command.is_some() && reads_arguments(&tool.declared) {
                warnings.push(format!(
                    "role {name:?} is a command, whose arguments have no names, so its \
                     `destinations`, `trusted_fields`, `at_most` and `private_to` do nothing"
                ));
            }
            let is_destination = |pattern: &str| {
                tools.iter().any(|other| {
                    let mut arguments = other.declared.flow.destinations.iter();
                    arguments.any(|argument| other.has_argument_named(pattern, tool.role, argument))
                })
            };
            let patterns = flow.trusted_fields.iter().flat_map(|field| &field.only_for);
            for pattern in patterns.filter(|pattern| !is_destination(pattern)) {
                warnings.push(format!(
                    "{}: {:?} is no tool's destination; write it as TOOL.ARGUMENT",
                    pattern.source, pattern.value
                ));
            }
        }
        warnings.dedup();
        warnings
    }

    /// What it says that does nothing for a program that `cofferdam run` starts, and why.
    pub fn idle_under_run(&self) -> Vec<String> {
        const TRUSTED: &str = "since nothing is declared untrusted";
        let mut found = Vec::new();
        if self.has_script_tools() {
            return found;
        }
        for name in self.reachable_from(MAIN) {
            let Some(role) = self.roles.get(name) else {
                continue;
            };
            let has_effect = role
                .flow
                .effect
                .as_ref()
                .is_some_and(|effect| effect.value != Effect::Reads);
            let is_judged = has_effect || reads_arguments(role);
            if role.is_server() {
                found.push(format!(
                    "the server {name:?}, which only `agent` and `mcp` start"
                ));
            } else if name == MAIN && is_judged {
                found.push(
                    "`effect` and `destinations` in role \"main\", which is not a tool".into(),
                );
            } else if role.kind.command.is_none() && is_judged {
                found.push(format!("the tool {name:?}, which only an agent can call"));
            } else if reads_arguments(role) {
                found.push(format!(
                    "`destinations` in role {name:?}, since a command's arguments have no names"
                ));
            }
            if role.kind.command.is_some() && has_effect && !self.distrusts_something() {
                found.push(format!("`effect` in role {name:?}, {TRUSTED}"));
            }
        }
        let recipients = self.flow.private_to.as_ref();
        if recipients.is_some() && !self.distrusts_something() {
            found.push(format!("flow.private_to, {TRUSTED}"));
        } else if recipients
            .into_iter()
            .flatten()
            .any(|each| each.rule().is_none())
        {
            found.push("the addresses in flow.private_to, since only requests are judged".into());
        }
        found
    }
}

fn reads_arguments(role: &Role) -> bool {
    let flow = &role.flow;
    !role.kind.is_built_in
        && (flow.private_to.is_some()
            || !(flow.destinations.is_empty()
                && flow.trusted_fields.is_empty()
                && flow.at_most.is_empty()))
}
