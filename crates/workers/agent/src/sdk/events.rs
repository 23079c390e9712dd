//! A session's events, kept until its client asks for them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Never};
use cofferdam_policy::MAIN;
use cofferdam_protocol::event::Event as Audited;
use cofferdam_protocol::text::printable;
use cofferdam_sdk::session::{Event, EventKind, Events};
use tokio::sync::Notify;
use tokio::task::spawn_local;

/// Older ones are dropped, and are still in the audit log.
const MAX_KEPT: usize = 1000;

pub struct EventQueue {
    broker: AsyncChannel<Never, Audited>,
    kept: RefCell<VecDeque<Event>>,
    changed: Notify,
}

impl EventQueue {
    /// It reads on until the session has ended.
    pub fn start(broker: AsyncChannel<Never, Audited>) -> Rc<Self> {
        let queue = Rc::new(Self {
            broker,
            kept: RefCell::default(),
            changed: Notify::new(),
        });
        let own = queue.clone();
        spawn_local(async move {
            while let Ok(event) = own.broker.receive().await {
                own.add(event);
            }
            own.changed.notify_waiters();
        });
        queue
    }

    fn add(&self, event: Audited) {
        let mut kept = self.kept.borrow_mut();
        kept.extend(for_client(event));
        if kept.len() > MAX_KEPT {
            kept.pop_front();
        }
        self.changed.notify_waiters();
    }

    /// Has all that was audited before the last reply.
    pub async fn take(&self, waits: bool) -> Events {
        while let Some(Ok(event)) = self.broker.receive_now() {
            self.add(event);
        }
        while waits && self.kept.borrow().is_empty() && !self.broker.is_closed() {
            self.changed.notified().await;
        }
        Events {
            events: self.kept.take().into(),
        }
    }
}

fn for_client(event: Audited) -> Option<Event> {
    let mut denial = None;
    let (kind, role, text, detail) = match event {
        Audited::Allowed {
            role, action, rule, ..
        } => (EventKind::Allowed, role, action, Some(rule)),
        Audited::Denied(denied) => {
            denial = Some(denied.clone().into());
            (EventKind::Denied, denied.role, denied.action, denied.reason)
        }
        Audited::Held {
            role, action, why, ..
        } => (EventKind::Held, role, action, Some(why)),
        Audited::Reviewed {
            role,
            action,
            answer,
        } => (EventKind::Reviewed, role, action, Some(answer)),
        Audited::Tainted { role, source } => (EventKind::Tainted, role, source, None),
        Audited::Intended {
            allowance, left, ..
        } => (
            EventKind::Intended,
            MAIN.into(),
            allowance,
            Some(format!("{left} left")),
        ),
        Audited::Reached { role, limit } => (EventKind::Reached, role, limit.to_string(), None),
        Audited::Warned(warning) => (EventKind::Warned, MAIN.into(), warning.to_string(), None),
        _ => return None,
    };
    Some(Event {
        kind,
        role,
        text: printable(&text).into(),
        detail: detail.map(|detail| printable(&detail).into()),
        denial,
    })
}
