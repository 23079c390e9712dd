//! `cofferdam agent` and `cofferdam mcp`.

use cofferdam::{Api, Launcher, Model};
use cofferdam_state::HostEnv;
use cofferdam_supervisor::load;

use crate::arguments::Conversation;
use crate::grants::Grants;
use crate::{Exit, arguments};

pub fn main(agent: arguments::Agent, launcher: &Launcher) -> Exit {
    if agent.model.is_none() && agent.grants.policy.is_empty() && !has_policy() {
        crate::say("name a model with --model NAME, or under [model] in the policy");
        return Ok(2);
    }
    let mut model = Model::default();
    (model.name, model.base_url) = (agent.model, agent.base_url);
    (model.max_turns, model.max_tokens) = (agent.max_turns, agent.max_tokens);
    model.api = agent.api.map(|api| match api {
        arguments::Api::Openai => Api::OpenAi,
        arguments::Api::Responses => Api::Responses,
        arguments::Api::Anthropic => Api::Anthropic,
    });
    exit(
        with_tools(&agent.grants, agent.conversation, launcher)
            .model(model)
            .task(agent.task.join(" "))
            .print(),
    )
}

pub fn serve_mcp(
    grants: Grants,
    task: Option<String>,
    conversation: Conversation,
    launcher: &Launcher,
) -> Exit {
    exit(
        with_tools(&grants, conversation, launcher)
            .task(task.unwrap_or_default())
            .serve_mcp(),
    )
}

fn has_policy() -> bool {
    HostEnv::discover().is_ok_and(|host_env| {
        load::nearest(&host_env).is_some() || host_env.personal_policies()[0].exists()
    })
}

fn with_tools(grants: &Grants, conversation: Conversation, launcher: &Launcher) -> Launcher {
    let mut launcher = grants.launcher(launcher).grant_to_tools(grants.role());
    if let Some(name) = conversation.session {
        launcher = launcher.session(name);
    }
    if let Some(path) = conversation.intent {
        launcher = launcher.intent_file(path);
    }
    if conversation.untrusted {
        launcher = launcher.untrusted();
    }
    launcher
}

fn exit(result: cofferdam::Result<()>) -> Exit {
    Ok(result.map(|()| 0)?)
}
