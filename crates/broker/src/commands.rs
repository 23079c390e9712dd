//! What a stub may ask: to run a command under that command's own role.

use std::borrow::Cow;
use std::time::Duration;

use cofferdam_flow::{Authority, Call, Label, PreApproved, Ruling, TrustedValues};
use cofferdam_ipc::Error;
use cofferdam_policy::{Denial, Tool, shell_word};
use cofferdam_protocol::command::{CallerReply, CallerRequest, Control, Invocation};
use cofferdam_protocol::event::{Event, Identity};
use cofferdam_protocol::review::ReviewRequest;
use cofferdam_protocol::text::command_line;
use tokio::time::timeout;

use crate::Broker;
use crate::flow::Actor;
use crate::programs::{Caller, SIGINT, SIGTERM};
use crate::review::{Hold, no_content};

/// How long a stub may take to say what it wants.
const STUB_TIMEOUT: Duration = Duration::from_secs(10);

impl Broker {
    pub(crate) async fn answer_stub(&'static self, caller: Actor, stub: Caller) {
        let offence = match timeout(STUB_TIMEOUT, stub.receive()).await {
            Ok(Ok(CallerRequest::Run(invocation))) => {
                _ = stub.offer(&self.run_command(caller, invocation, &stub).await);
                return;
            }
            Ok(Ok(CallerRequest::Attach(attachment))) => {
                return Box::pin(self.attach_program(caller, *attachment)).await;
            }
            Ok(Err(Error::Closed)) => return,
            Ok(Ok(CallerRequest::Control(_))) => "it sent a signal before any command".into(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it connected and said nothing".into(),
        };
        self.record(Event::Expelled {
            worker: Identity {
                number: 0,
                kind: "stub".into(),
                role: caller.role.into(),
            },
            offence,
        });
    }

    async fn run_command(
        &'static self,
        actor: Actor,
        invocation: Invocation,
        stub: &Caller,
    ) -> CallerReply {
        let caller = actor.role;
        let asking = &self.policy().roles[caller];
        let action = format!(
            "run {}",
            command_line(&invocation.role, &invocation.arguments)
        );
        let callee = self
            .policy()
            .roles
            .get_key_value(&invocation.role)
            .filter(|(name, _)| asking.may_call(name).is_some());
        let Some((name, (role, command))) =
            callee.and_then(|(name, role)| Some((name, (role, role.kind.command.as_ref()?))))
        else {
            return CallerReply::Denied(
                self.deny(
                    asking
                        .deny(caller, action)
                        .because("it is not among the role's tools"),
                ),
            );
        };
        let rule = match role.accepts(&invocation.arguments) {
            Some(rule) => rule,
            None if role
                .kind
                .fallback
                .as_ref()
                .is_some_and(|fallback| fallback.value) =>
            {
                return CallerReply::RunItYourself(command.value.clone());
            }
            None => {
                let reason = format!("no pattern in roles.{name}.args matches these arguments");
                return CallerReply::Denied(self.deny(asking.deny(caller, action).because(reason)));
            }
        };
        let mut go = None;
        let pre_approved = tokio::select! {
            biased;
            cleared = self.clear_command(actor, name, &action, &invocation) => match cleared {
                Ok(pre_approved) => pre_approved,
                Err(denial) => return CallerReply::Denied(denial),
            },
            () = interrupted(stub, &mut go) => return CallerReply::Failed("interrupted while it was held for review".into()),
        };
        let allowed = self.allow(caller, action, rule, invocation);
        // The two share pipes, so from here on each can know all that the other does.
        self.add_labelled_trees(actor, name);
        self.absorb(actor, cofferdam_flow::result_taint(role, name));
        self.run_command_role(
            Actor {
                role: name,
                pre_approved,
                ..actor
            },
            allowed,
            stub,
            go,
        )
        .await
        .map_or_else(
            |error| CallerReply::Failed(error.to_string()),
            CallerReply::Ended,
        )
    }

    /// A command line has no fields, so a command with an effect has no destination to check.
    async fn clear_command(
        &'static self,
        caller: Actor,
        name: &str,
        action: &str,
        invocation: &Invocation,
    ) -> Result<PreApproved, Denial> {
        let (role, taint) = (&self.policy().roles[name], self.taint(caller));
        let tool = Tool {
            role: name,
            offer: None,
            declared: Cow::Borrowed(role),
        };
        let call = Call {
            tool: &tool,
            caller: taint.label(),
            given: taint.label(),
            own: Label::default(),
            knows_only_callee: false,
            found: None,
        };
        match cofferdam_flow::judge_call(
            &self.policy().flow,
            call,
            &TrustedValues::default(),
            &Authority::default(),
        ) {
            // Or the label on its own output would hold even its GETs.
            Ruling::Go(..)
                if role.flow.returns.untrusted == Some(true) && taint.untrusted.is_none() =>
            {
                Ok(PreApproved::Lookups)
            }
            Ruling::Go(..) => Ok(PreApproved::None),
            Ruling::Hold(why) => {
                let words: Vec<_> = invocation
                    .arguments
                    .iter()
                    .map(|word| shell_word(&word.to_string_lossy()))
                    .collect();
                let whole = format!("run {name} {}", words.join(" "));
                let scope =
                    (!role.is_always_reviewed()).then(|| format!("{}: {whole}", caller.role));
                let notes = vec![format!(
                    "in {}; its standard input will not be reviewed",
                    invocation.directory
                )];
                let review = ReviewRequest {
                    role: caller.role.into(),
                    action: whole,
                    why,
                    taint,
                    notes,
                    scope,
                    ..ReviewRequest::default()
                };
                self.hold(
                    Hold {
                        action: action.into(),
                        review,
                    },
                    no_content,
                )
                .await?;
                Ok(PreApproved::once_approved(role.effect()))
            }
        }
    }
}

/// Returns when a stub has given up on a command that has not started. Keeps its word to start in `go`.
async fn interrupted(stub: &Caller, go: &mut Option<Control>) {
    loop {
        match stub.receive().await {
            Ok(CallerRequest::Control(control @ Control::Go { .. })) => *go = Some(control),
            Ok(CallerRequest::Control(Control::Signal(signal)))
                if ![SIGINT, SIGTERM].contains(&signal) => {}
            _ => return,
        }
    }
}
