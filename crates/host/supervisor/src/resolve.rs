//! From what the user asked for to the one policy that applies. `run`, `agent`, `policy explain`,
//! `profile` and `drill` all come through here, so they cannot disagree.

use std::path::PathBuf;
use std::time::Duration;

use cofferdam_plan::layers::{LayerProbe, MIN_LANDLOCK, diagnose};
use cofferdam_policy::built_in_tools::{hand_grants_to_tools, lists_built_in_tool};
use cofferdam_policy::{ImageName, Policy, Role, Source, ValueError};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::setup::{Step, failure};
use cofferdam_state::HostEnv;
use cofferdam_state::approvals::Approvals;

use crate::error::RunError;
use crate::executable::Executable;
use crate::load::{Loaded, PolicyPart, load_parts};
use crate::model_override::ModelOverride;
use crate::{images, secrets, users_settings};

/// What the user has said about the policy, in files, flags and code.
#[derive(Clone, Default)]
#[expect(missing_docs)]
pub struct Request {
    pub policy: Vec<PolicyPart>,
    /// Further grants, or the first mistake in them.
    pub grants: Option<(Grantee, Result<Role, ValueError>)>,
    pub model: Option<ModelOverride>,
    pub image: Option<ImageName>,
    pub vm_kernel: Option<PathBuf>,
    pub review_timeout: Option<Duration>,
    pub allow_degraded: bool,
    /// What takes the place of the user's `$XDG_STATE_HOME`.
    pub state: Option<PathBuf>,
    /// The user typed the command, so their personal policy and their stored grants apply.
    pub is_users: bool,
    /// Put each host that no rule names to the user.
    pub asks_for_hosts: bool,
    /// Whether to make a checkpoint, whatever the policy says.
    pub checkpoint: Option<bool>,
}

/// Who gets further grants.
#[derive(Clone, Copy)]
pub enum Grantee {
    /// The role `main`.
    Main,
    /// The built-in tools, which then get the grants of `main` too.
    Tools,
    /// The tools if `main` lists a built-in one, and otherwise `main`.
    ByPolicy,
}

/// What the policy is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To run a command, or to say what it could do.
    Command,
    /// To run the program's agent.
    Agent,
    /// To serve the program's tools over MCP.
    Mcp,
    /// To serve the tools to an application that is not confined.
    Application,
    /// To measure it, with every secret that it names and whatever layers work.
    Measure,
}

/// A policy that is ready to be planned.
#[expect(missing_docs)]
pub struct Resolved {
    pub loaded: Loaded,
    pub host_env: HostEnv,
    pub layers: Layers,
}

/// Reads the policy, applies the rest of `request` to it, and checks the whole.
pub fn resolve(
    request: &Request,
    purpose: Purpose,
    executable: &Executable,
) -> Result<Resolved, RunError> {
    let host_env = HostEnv::discover_with_state(request.state.as_deref())?;
    let layers = match purpose {
        Purpose::Measure => LayerProbe::run()?.working(),
        _ => choose_layers(request.allow_degraded)?,
    };
    let mut loaded = load_parts(&request.policy, request.is_users, &host_env, layers)?;
    let policy = &mut loaded.policy;
    apply_settings(request, policy)?;

    let (grantee, grants) = request
        .grants
        .clone()
        .unwrap_or((Grantee::Main, Ok(Role::default())));
    let is_for_tools = match grantee {
        Grantee::Main => false,
        Grantee::Tools => true,
        Grantee::ByPolicy => lists_built_in_tool(policy),
    };
    let mut grants = grants?;
    if let Some(project) = &loaded.users_project {
        let stored = Approvals::of(&host_env, project);
        grants.extend(stored.grants().step("read what you have allowed always")?);
    }
    grants.grants.asks_for_hosts = request.asks_for_hosts.then(|| Source::Flag("--ask".into()));
    let mut variables = Vec::new();
    if is_for_tools {
        hand_grants_to_tools(policy, grants);
    } else {
        variables = std::mem::take(&mut grants.grants.env);
        policy.main().extend(grants);
    }

    if purpose == Purpose::Application {
        // The application has its user's rights, so what the same policy would grant it confined is of no use.
        let main = policy.main();
        let tools = main.grants.tools.take();
        *main = Role::default();
        main.grants.tools = tools;
    }

    if purpose != Purpose::Measure {
        let is_run = purpose == Purpose::Command && !is_for_tools;
        policy.choose_secrets(is_run, |secret| secrets::is_present(secret, &host_env));
        if let Some(model) = &mut policy.model {
            model.follow_environment(|name| {
                Some(host_env.variable(name)?.to_string_lossy().into())
            })?;
        }
        loaded
            .warnings
            .extend(users_settings::expand(policy, &host_env, layers)?);
    } else {
        users_settings::stand_in(policy)?;
    }

    // After those that come with a secret, so that `--env` wins.
    policy.main().grants.env.append(&mut variables);
    finish(policy, purpose, executable, &host_env)?;
    Ok(Resolved {
        loaded,
        host_env,
        layers,
    })
}

fn apply_settings(request: &Request, policy: &mut Policy) -> Result<(), ValueError> {
    policy.flow.review_timeout = request.review_timeout.or(policy.flow.review_timeout);
    if let Some(is_on) = request.checkpoint {
        policy.checkpoints.enabled = Some(
            Source::Flag(
                if is_on {
                    "--checkpoint"
                } else {
                    "--no-checkpoint"
                }
                .into(),
            )
            .gives(is_on),
        );
    }
    if let Some(name) = &request.image {
        policy.main().kind.image =
            Some(Source::Flag(format!("--image {name}")).gives(name.clone()));
    }
    if let Some(path) = &request.vm_kernel {
        policy.vm.kernel = Some(Source::built_in("--vm-kernel").gives(path.into()));
    }
    if let Some(model) = &request.model {
        policy.model = Some(model.over(policy.model.take())?);
    }
    Ok(())
}

/// Adds what the executable and the model need to `policy`, and checks that it can be run.
pub fn finish(
    policy: &mut Policy,
    purpose: Purpose,
    executable: &Executable,
    host_env: &HostEnv,
) -> Result<(), RunError> {
    if let Purpose::Agent | Purpose::Mcp | Purpose::Application = purpose {
        executable.check_pairs(policy)?;
    }
    executable.complete(policy)?;
    if purpose != Purpose::Measure {
        images::check_roles(policy, purpose == Purpose::Command)?;
    }
    if let Purpose::Command | Purpose::Measure = purpose {
        policy.let_program_reach_model();
    }
    let has_model_client = match purpose {
        Purpose::Agent | Purpose::Application => true,
        // For a confined agent's readers.
        Purpose::Command => policy.has_script_tools(),
        Purpose::Mcp | Purpose::Measure => false,
    };
    if has_model_client {
        policy.grant_model(|name| host_env.variable(name).is_some())?;
        // The key is now a secret, which no role may be passed as a variable.
        policy.validate()?;
    } else {
        policy.model = None;
    }
    executable.check_features(policy, purpose == Purpose::Mcp)
}

/// Every layer, or with `allow_degraded`, those that the machine has.
pub fn choose_layers(allow_degraded: bool) -> Result<Layers, RunError> {
    if allow_degraded {
        return Ok(LayerProbe::run()?.layers()?);
    }
    // The other layers fail by themselves if they are missing, but an old Landlock would not.
    if cofferdam_sys::privilege::landlock_abi() >= MIN_LANDLOCK {
        return Ok(Layers::ALL);
    }
    Err(diagnose(Layers::ALL).map_or_else(
        || failure("use Landlock", "the kernel lacks it").into(),
        RunError::from,
    ))
}
