//! `cofferdam agent` and `cofferdam mcp`.

mod piped;
mod prompt;

use std::io::{self, IsTerminal};
use std::sync::Arc;

use cofferdam::{Api, Launcher, Model};
use cofferdam_state::HostEnv;
use cofferdam_supervisor::load;

use self::prompt::Prompt;
use crate::arguments::Conversation;
use crate::grants::Grants;
use crate::{Exit, arguments};

pub fn main(agent: arguments::Agent, launcher: &Launcher) -> Exit {
    if agent.model.is_none() && agent.grants.policy.is_empty() && !has_policy() {
        crate::say("name a model with --model NAME, or under [model] in the policy");
        return Ok(2);
    }
    if agent.task.is_empty() && !agent.interactive && !io::stdin().is_terminal() {
        crate::say(
            "give the task as an argument; piped input counts as a stranger's text, and not as your request",
        );
        return Ok(2);
    }
    let mut model = Model::default();
    model.context_tokens = agent.context_tokens;
    (model.name, model.base_url) = (agent.model, agent.base_url);
    (model.max_turns, model.max_tokens) = (agent.max_turns, agent.max_tokens);
    model.api = agent.api.map(|api| match api {
        arguments::Api::Openai => Api::OpenAi,
        arguments::Api::Responses => Api::Responses,
        arguments::Api::Anthropic => Api::Anthropic,
    });
    let mut launcher = with_tools(&agent.grants, agent.conversation, launcher).model(model);
    launcher = piped::read(agent.stdin)?
        .into_iter()
        .fold(launcher, Launcher::input);
    let task = Some(agent.task.join(" ")).filter(|_| !agent.task.is_empty());
    if let Some(task) = task.as_ref().filter(|_| !agent.interactive) {
        return exit(launcher.task(task).print());
    }
    let prompt = Prompt::open()?;
    let Some(first) = task.or_else(|| prompt.ask()) else {
        return Ok(0);
    };
    let ask = Arc::new(move |answer| prompt.show_and_ask(answer));
    exit(
        launcher
            .task(first)
            .follow_ups(ask)
            .run::<String>()
            .map(drop),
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
