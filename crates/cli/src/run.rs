//! `cofferdam run` and `cofferdam agent`.

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{IsTerminal, stderr, stdout};
use std::rc::Rc;

use cofferdam::Launcher;
use cofferdam::internal::{Console, Detail, hand_grants_to_tools};
use cofferdam_policy::{Api, Model};
use cofferdam_protocol::broker::Outcome;
use cofferdam_protocol::text::printable;
use cofferdam_supervisor::{Notice, Task};

use crate::grants::Grants;
use crate::{Exit, arguments, cannot, print};

pub fn command(grants: Grants, command: Vec<OsString>, launcher: &Launcher) -> Exit {
    let mut prepared = grants.prepare(Task::Command(command))?;
    prepared.loaded.policy.main().extend(grants.role()?);
    let console = Console::new(Detail::Trouble);
    match grants.launcher(launcher).supervise(prepared, Rc::new(move |notice| console.show(notice)))? {
        Outcome::Ended(ending) => Ok(ending.code()),
        other => Err(other.summary()),
    }
}

pub fn agent(agent: arguments::Agent, launcher: &Launcher) -> Exit {
    let mut prepared = agent.grants.prepare(Task::Agent(agent.task.join(" ")))?;
    let policy = &mut prepared.loaded.policy;
    let Some(model) = model(&agent, policy.model.take())? else {
        crate::say("name a model with --model NAME, or under [model] in the policy");
        return Ok(2);
    };
    policy.model = Some(model);
    hand_grants_to_tools(policy, agent.grants.role()?);

    let (console, last_words) = (Console::new(Detail::Everything), Rc::new(RefCell::new(String::new())));
    let heard = last_words.clone();
    let show = move |notice| {
        let mut heard = heard.borrow_mut();
        match &notice {
            Notice::Progress(text) if heard.len() < 1 << 20 => heard.push_str(text),
            _ => {}
        }
        console.show(notice);
    };
    let answer = answer(agent.grants.launcher(launcher).supervise(prepared, Rc::new(show))?)?;
    let is_on_screen = stdout().is_terminal()
        && stderr().is_terminal()
        && last_words.borrow().trim_end().ends_with(answer.trim_end());
    if is_on_screen { Ok(0) } else { print(format!("{}\n", printable(answer.trim_end()))) }
}

/// The built-in agent's last words.
pub fn answer(outcome: Outcome) -> Result<String, String> {
    let Outcome::Answer(json) = outcome else { return Err(outcome.summary()) };
    serde_json::from_slice(&json.to_vec().map_err(cannot("read the answer"))?)
        .map_err(|_| "the agent's answer is not text".into())
}

/// The flags' model, with the policy's filling in what they leave out.
fn model(flags: &arguments::Agent, written: Option<Model>) -> Result<Option<Model>, String> {
    let api = flags.api.map(|api| match api {
        arguments::Api::Openai => Api::OpenAi,
        arguments::Api::Anthropic => Api::Anthropic,
    });
    let Some(name) = flags.model.clone().or(written.as_ref().map(|model| model.name.clone())) else {
        return Ok(None);
    };
    let fresh =
        |api| Model::new(&name, api, flags.base_url.as_deref()).map_err(|why| format!("--base-url: {why}"));
    let model = match written {
        Some(written) if flags.base_url.is_none() && api.is_none_or(|api| api == written.api) => {
            Model { name, ..written }
        }
        // The policy's key is for the policy's endpoint.
        Some(written) => {
            let api = api.or(flags.model.is_none().then_some(written.api));
            Model { max_tokens: written.max_tokens, max_turns: written.max_turns, ..fresh(api)? }
        }
        None => fresh(api)?,
    };
    Ok(Some(Model {
        max_tokens: flags.max_tokens.or(model.max_tokens),
        max_turns: flags.max_turns.unwrap_or(model.max_turns),
        ..model
    }))
}
