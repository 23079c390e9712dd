//! The roles of Cofferdam's own tools. For the built-in agent, grants are written for `main` but
//! belong to those.

use std::time::Duration;

use crate::flow::{Declared, Effect};
use crate::{Ceiling, Grants, Kind, Limits, MAIN, Policy, Role, Source, ToolFlow};

/// The names of Cofferdam's own tools.
pub const BUILT_IN_TOOLS: [&str; 6] = [
    "shell",
    "read_file",
    "write_file",
    "edit_file",
    "read_document",
    "fetch",
];

/// Those of them that change files by themselves.
pub const EDITING_TOOLS: [&str; 2] = ["write_file", "edit_file"];

/// For a tool whose role names none.
const TIME_LIMIT: Duration = Duration::from_secs(10 * 60);

/// Leaves `main` only its list of tools. Each tool gets as much of `flags` as it has a use for,
/// and the same of `main`'s grants unless the policy gives it a role of its own.
pub fn hand_grants_to_tools(policy: &mut Policy, flags: Role) {
    let main = std::mem::take(policy.main());
    let every_tool = || {
        BUILT_IN_TOOLS
            .map(|name| Source::built_in("a built-in tool").gives(name.to_owned()))
            .into()
    };
    let is_command = |name: &str| {
        policy
            .roles
            .get(name)
            .is_some_and(|role| role.kind.command.is_some())
    };
    let (commands, mut tools): (Vec<_>, Vec<_>) = main
        .tools()
        .iter()
        .cloned()
        .partition(|name| is_command(name));
    // A list of nothing but commands says what a shell may call, not what the agent may.
    if main.grants.tools.is_none() || (tools.is_empty() && !commands.is_empty()) {
        tools = every_tool();
    }
    let mut for_shell = main.clone();
    for_shell.grants.tools = Some(commands);

    for name in tools
        .iter()
        .filter(|name| BUILT_IN_TOOLS.contains(&name.as_str()))
    {
        let role = policy
            .roles
            .entry(name.value.clone())
            .or_insert_with(|| Role {
                shares_main: true,
                ..share(name, &for_shell)
            });
        let mut from_flags = Role {
            takes_flags: true,
            ..share(name, &flags)
        };
        from_flags.grants.hide = [&main.grants.hide[..], &flags.grants.hide].concat();
        role.extend(from_flags);
        role.grants.hide.dedup();
        role.limits.time.get_or_insert(TIME_LIMIT);
    }
    let limits = Limits {
        time: flags.limits.time.or(main.limits.time),
        ..Limits::default()
    };
    policy.roles.insert(
        MAIN.into(),
        Role {
            grants: Grants {
                tools: Some(tools),
                ..Grants::default()
            },
            limits,
            ..Role::default()
        },
    );
}

/// Gives `flags` to the roles that flags reach: the built-in tools if there are any, and otherwise `main`.
pub fn add_flags(policy: &mut Policy, flags: &Role) {
    let mut tools = policy
        .roles
        .iter_mut()
        .filter(|(_, role)| role.takes_flags)
        .peekable();
    if tools.peek().is_none() {
        return policy.main().extend(flags.clone());
    }
    tools.for_each(|(name, role)| role.extend(share(name, flags)));
}

/// The part of `granted` that `tool` has a use for.
fn share(tool: &str, granted: &Role) -> Role {
    let Grants {
        read,
        write,
        net,
        ask,
        asks_for_hosts,
        quiet,
        secrets,
        may_ask,
        ..
    } = granted.grants.clone();
    let grants = match tool {
        "shell" => {
            return Role {
                grants: Grants {
                    hide: Vec::new(),
                    ..granted.grants.clone()
                },
                ..granted.clone()
            };
        }
        "fetch" => Grants {
            net,
            ask,
            asks_for_hosts,
            quiet,
            secrets,
            may_ask: Ceiling {
                net: may_ask.net,
                ..Ceiling::default()
            },
            ..Grants::default()
        },
        "write_file" | "edit_file" => Grants {
            read,
            write,
            may_ask: Ceiling {
                net: Vec::new(),
                ..may_ask
            },
            ..Grants::default()
        },
        _ => Grants {
            read: [read, write].concat(),
            may_ask: Ceiling {
                read: [may_ask.read, may_ask.write].concat(),
                ..Ceiling::default()
            },
            ..Grants::default()
        },
    };
    // What `main` declares is about its files, and an origin has a label of its own.
    let returns = if tool == "fetch" {
        Declared::default()
    } else {
        granted.flow.returns
    };
    Role {
        grants,
        kind: Kind {
            vm: granted.kind.vm.clone(),
            ..Kind::default()
        },
        flow: ToolFlow {
            returns,
            ..ToolFlow::default()
        },
        limits: granted.limits,
        ..Role::default()
    }
}

/// Says how labels flow through the built-in tool `name`, wherever its `role` is silent.
pub fn declare(name: &str, role: &mut Role) {
    // A shell runs programs that strangers wrote, and a document is usually a stranger's.
    let untrusted = ["shell", "read_document"].contains(&name).then_some(true);
    role.flow.returns = role.flow.returns.or(Declared {
        untrusted,
        ..Declared::default()
    });
    role.flow
        .effect
        .get_or_insert(Source::built_in("a built-in tool").gives(Effect::Reads));
    role.flow
        .destinations
        .extend((name == "fetch").then(|| "url".into()));
    role.kind.is_built_in = true;
}

/// Whether `main` lists a built-in tool, as it does in a policy for `agent` or `mcp`.
pub fn lists_built_in_tool(policy: &Policy) -> bool {
    let is_built_in = |name: &str| {
        BUILT_IN_TOOLS.contains(&name) && policy.roles.get(name).is_none_or(Role::needs_function)
    };
    policy
        .roles
        .get(MAIN)
        .is_some_and(|main| main.tools().iter().any(|tool| is_built_in(tool)))
}
