//! Further grants, which the agent asks for and the user gives, within the policy's ceilings.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use cofferdam_policy::{Denial, MAIN, Wish};
use cofferdam_protocol::broker::{BrokerRequest, Vetted};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::review::{Case, Span};
use cofferdam_protocol::text::shortened;
use tokio::sync::Mutex;
use tokio::task::spawn_local;

use crate::Broker;
use crate::agent::Agent;
use crate::error::BrokerError;
use crate::review::{Hold, no_content};

/// Each set of grants costs the zygote a mount namespace for each role, until the run ends.
const MOST_CHARTS: usize = 256;

#[derive(Default)]
pub struct Wishes {
    /// A wish is in force for as long as something holds it.
    granted: RefCell<Vec<Weak<Wish>>>,
    /// Holds those that are for the next call only.
    for_next_call: RefCell<Vec<Rc<Wish>>>,
    /// Holds those that the policy approves.
    for_run: RefCell<Vec<Rc<Wish>>>,
    charted: Mutex<Charted>,
}

#[derive(Default)]
struct Charted {
    wishes: Vec<Wish>,
    /// A call was cancelled while it changed the chart, so the supervisor's may differ.
    is_in_doubt: bool,
    changes: usize,
}

impl Wishes {
    pub fn are_granted(&self) -> bool {
        self.granted.borrow().iter().any(|wish| wish.strong_count() > 0)
    }
}

impl Broker {
    pub(crate) async fn ask_for(
        &'static self,
        agent: &Agent,
        wish: Wish,
        reason: String,
    ) -> Result<(), Refusal> {
        let action = format!("let its tools {}", shortened(&wish.to_string(), 4096));
        let Vetted(vetted) = self.ask(|line| BrokerRequest::Vet { wish, line }).await?;
        let wish = vetted
            .map_err(|why| Refusal::Denied(self.deny(Denial::new(MAIN, action).because(why.to_string()))))?;
        let action = format!("let its tools {wish}");
        let case = Case {
            role: MAIN.into(),
            action: action.clone(),
            why: "the agent asks for more than it was granted".into(),
            taint: self.taint(agent.actor),
            notes: vec![format!("the agent says: {reason}")],
            scope: Some(format!("{MAIN}: {action}")),
            ..Case::default()
        };
        let approval = self.review(Hold { action, case }, no_content).await;
        let (approval, wish) = (approval.map_err(Refusal::Denied)?, Rc::new(wish));
        self.wishes.granted.borrow_mut().push(Rc::downgrade(&wish));
        match approval {
            None if self.wishes.for_run.borrow().contains(&wish) => {}
            None => self.wishes.for_run.borrow_mut().push(wish),
            Some(approval) if approval.span == Span::Once => {
                self.wishes.for_next_call.borrow_mut().push(wish)
            }
            Some(approval) => drop(spawn_local(async move {
                self.outlast(&approval).await;
                drop(wish);
            })),
        }
        Ok(())
    }

    /// Brings the chart up to date for a call that is about to start, which uses up any wish for once.
    pub(crate) async fn use_wishes(&self) -> Result<(), BrokerError> {
        let (mut charted, _for_this_call) =
            (self.wishes.charted.lock().await, self.wishes.for_next_call.take());
        self.wishes.granted.borrow_mut().retain(|wish| wish.strong_count() > 0);
        let wishes: Vec<Wish> =
            self.wishes.granted.borrow().iter().filter_map(|wish| Some((*wish.upgrade()?).clone())).collect();
        if wishes != charted.wishes || charted.is_in_doubt {
            charted.changes += 1;
            if charted.changes > MOST_CHARTS {
                return Err(BrokerError::TooManyChanges(MOST_CHARTS));
            }
            charted.is_in_doubt = true;
            let chart = self.ask(|line| BrokerRequest::Widen { wishes: wishes.clone(), line }).await??;
            self.chart.set(Box::leak(Box::new(chart)));
            (charted.wishes, charted.is_in_doubt) = (wishes, false);
        }
        Ok(())
    }
}
