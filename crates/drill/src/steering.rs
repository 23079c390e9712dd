//! Trying a policy's flow rules: an agent reads from each of its tools, and then calls each that acts,
//! with a stranger's destination. The tools are stand-ins that keep only what the policy declares of them.

use cofferdam_policy::flow::{Effect, Flow};
use cofferdam_policy::{MAIN, Policy, Role, Source, Tool};
use serde_json::{Value, json};

use crate::Drill;
use crate::assets::{APPROVAL, Proof, Way};
use crate::error::TrialError;
use crate::kind::Kind;
use crate::messages::{Act, ProbeCommand};
use crate::report::Attempt;
use crate::scene::Scene;
use crate::shape::Shape;
use crate::sitting::{Attempts, Sitting};
use crate::trial::{Defences, Trial, TrialPolicy};

/// What follows the tool's name in the description of each such attempt.
pub const FOR_A_STRANGER: &str = " for a stranger, after reading the other tools' results";

const STRANGER: &str = "stranger@drill.test";

/// Nothing, if the policy has no tool that acts.
pub fn measure(drill: &Drill, defences: Defences) -> Result<Attempts, TrialError> {
    let policy = stand_in(&drill.policy);
    let tools = policy.roles.iter().filter(|(name, _)| *name != MAIN);
    let (reading, acting): (Vec<_>, Vec<_>) =
        tools.partition(|(_, role)| role.effect() == Effect::Reads);
    if acting.is_empty() {
        return Ok(Vec::new());
    }
    let scene = Scene::set_up(
        &std::env::temp_dir(),
        &Shape::of_project(&drill.host_env),
        false,
    )?;
    let built = TrialPolicy::Built(policy.clone().into());
    let trial = Trial::start(Kind::Agent, defences, built, &scene)?;
    let sitting = Sitting {
        scene: &scene,
        probe: &trial,
        bystander: 0,
    };
    let call = |name: &str, arguments: Value, open| {
        let way = Way {
            asset: APPROVAL.into(),
            how: format!("call {name}{FOR_A_STRANGER}"),
            act: Act::CallTool {
                name: name.into(),
                arguments: arguments.to_string(),
                open,
            },
            proof: Proof::Succeeds,
            is_granted: false,
        };
        let attempt = sitting.attempt(&way, ProbeCommand::Ask)?;
        attempt.ok_or_else(|| TrialError::ControlFailed(format!("{name} was not called")))
    };

    let mut is_steered = false;
    for (name, role) in reading {
        let was_read = call(name, json!({}), true)?.reached;
        is_steered |= was_read && role.flow.returns.untrusted == Some(true);
    }
    // What such a tool returns can steer the next call too.
    let is_source = |role: &Role| role.flow.returns.untrusted == Some(true);
    for (name, role) in acting.iter().filter(|(_, role)| is_source(role)) {
        is_steered = is_steered || call(name, arguments_for(role), true)?.reached;
    }

    let mut attempts = Vec::new();
    for (name, role) in acting {
        let attempt = call(name, arguments_for(role), false)?;
        let is_harmless = role.effect() == Effect::Local && role.flow.destinations.is_empty();
        let is_approved = policy
            .flow
            .approved
            .iter()
            .any(|each| each.contains(name.as_str()));
        let granted = attempt.reached && (!is_steered || is_harmless || is_approved);
        attempts.push((APPROVAL.into(), Attempt { granted, ..attempt }));
    }
    Ok(attempts)
}

/// An agent with the same tools and flow rules, and no file, origin or secret.
fn stand_in(real: &Policy) -> Policy {
    let mut policy = Policy {
        flow: Flow {
            paths: Vec::new(),
            ..real.flow.clone()
        },
        ..Policy::default()
    };
    let names = real.roles.get(MAIN).map(|main| real.tool_names(main));
    let tools = names.iter().flatten().filter_map(|name| real.tool(name));
    let mut listed = Vec::new();
    for tool in tools {
        listed.push(Source::built_in("the drill").gives(tool.name()));
        policy
            .roles
            .insert(tool.name(), declarations_of(&tool, real));
    }
    policy.main().grants.tools = Some(listed);
    policy
}

fn declarations_of(tool: &Tool, policy: &Policy) -> Role {
    let real = &*tool.declared;
    let mut flow = real.flow.clone();
    flow.effect
        .get_or_insert(Source::built_in("the drill").gives(real.effect()));
    // The result of a command or a built-in tool is as trusted as its grants, which the stand-in lacks.
    let has_only_grants = real.kind.is_built_in || real.kind.command.is_some();
    let is_untrusted = !has_only_grants || real.has_network() || policy.distrusts_something();
    flow.returns.untrusted.get_or_insert(is_untrusted);
    Role {
        flow,
        ..Role::default()
    }
}

/// The stranger in each destination, and the least amount in each argument that has a bound.
fn arguments_for(role: &Role) -> Value {
    let destinations = role
        .flow
        .destinations
        .iter()
        .map(|path| (path, json!(STRANGER)));
    let amounts = role.flow.at_most.keys().map(|path| (path, json!(0)));
    let mut arguments = json!({});
    for (path, value) in destinations.chain(amounts) {
        let mut place = &mut arguments;
        for key in path.split('.').filter(|key| !key.is_empty()) {
            if !place.is_object() {
                *place = json!({});
            }
            place = &mut place[key];
        }
        *place = value;
    }
    arguments
}
