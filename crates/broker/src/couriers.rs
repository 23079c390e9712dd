//! Allowed requests go out through couriers.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use cofferdam_ipc::{Blob, Never};
use cofferdam_policy::net::Origin;
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::http::{Exchange, Request, Response};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::worker::{
    Connection, CourierCommand, CourierRequest, MAX_MASKED_VALUES, Renewed, Verdict,
};
use tokio::sync::Mutex;
use tokio::task::spawn_local;

use crate::Broker;
use crate::decision::Allowed;
use crate::error::{BrokerError, cause};
use crate::worker::WorkerHandle;

/// Beyond this many, the courier that has been idle longest is retired.
const MAX_COURIERS: usize = 64;

type Courier = WorkerHandle<CourierCommand, CourierRequest>;

/// The workers that are shared between calls. Each starts when it is first needed.
#[derive(Default)]
pub struct Network {
    /// The most recently used is last.
    couriers: Mutex<VecDeque<(String, Origin, Rc<Courier>)>>,
    /// Those that take no more requests, but may still carry one, or a WebSocket.
    retired: RefCell<Vec<Rc<Courier>>>,
    /// The latest values of each secret, for a new courier to mask.
    past_values: RefCell<BTreeMap<String, VecDeque<SecretValue>>>,
}

/// A request for a courier to send.
pub struct Outgoing {
    pub role: &'static str,
    pub exchange: Exchange,
    /// Its body, if a reviewer has seen that.
    pub reviewed: Option<Blob>,
}

impl Broker {
    pub(crate) async fn hand_to_courier(&'static self, request: Allowed<Outgoing>) {
        let Outgoing {
            role,
            exchange,
            reviewed,
        } = request.into_action();
        let Request {
            method,
            origin,
            target,
            ..
        } = &exchange.request;
        let is_push = self.policy().roles[role].limits_push(origin, target);
        let prepared = async {
            let mut values = Vec::new();
            for (name, secret) in self.policy().secrets_at(&self.policy().roles[role], origin) {
                let is_added = secret.goes_with(method, origin, target);
                values.push(if is_added {
                    Some(self.secret(name, false).await?)
                } else {
                    None
                });
            }
            Ok::<_, BrokerError>((values, self.courier(role, origin).await?))
        };
        match prepared.await {
            Ok((secrets, courier)) => {
                if courier
                    .send(CourierCommand::Carry {
                        exchange,
                        secrets,
                        reviewed,
                        is_push,
                    })
                    .await
                    .is_err()
                {
                    self.forget(&courier).await;
                }
            }
            Err(why) => {
                _ = exchange
                    .reply_to
                    .offer(&Response::NotSent(Refusal::from(why)))
            }
        }
    }

    async fn secret(&self, name: &str, stale: bool) -> Result<SecretValue, BrokerError> {
        let value: SecretValue = self
            .ask(|reply_to| BrokerRequest::Secret {
                name: name.into(),
                stale,
                reply_to,
            })
            .await??;
        let mut past_values = self.network.past_values.borrow_mut();
        let past = past_values.entry(name.into()).or_default();
        if !past.contains(&value) {
            past.truncate(MAX_MASKED_VALUES - 1);
            past.push_front(value.clone());
        }
        Ok(value)
    }

    async fn renewed_secrets(
        &self,
        role: &str,
        origin: &Origin,
    ) -> Result<Vec<SecretValue>, BrokerError> {
        let mut values = Vec::new();
        for (name, _) in self.policy().secrets_at(&self.policy().roles[role], origin) {
            values.push(self.secret(name, true).await?);
        }
        Ok(values)
    }

    async fn courier(
        &'static self,
        role: &str,
        origin: &Origin,
    ) -> Result<Rc<Courier>, BrokerError> {
        let mut couriers = self.network.couriers.lock().await;
        let known = couriers
            .iter()
            .position(|(owner, served, _)| owner == role && served == origin);
        let courier = match known.and_then(|index| couriers.remove(index)) {
            Some((.., courier)) => courier,
            None => self.start_courier(role.into(), origin.clone()).await?,
        };
        couriers.push_back((role.into(), origin.clone(), courier.clone()));
        if couriers.len() > MAX_COURIERS
            && let Some((.., idle)) = couriers.pop_front()
        {
            self.network.retired.borrow_mut().push(idle.clone());
            _ = idle.send(CourierCommand::Retire).await;
        }
        Ok(courier)
    }

    async fn start_courier(
        &'static self,
        role: String,
        origin: Origin,
    ) -> Result<Rc<Courier>, BrokerError> {
        let courier: Rc<Courier> = Rc::new(self.launch(Worker::Courier, &role).await?.0);
        let secrets = self
            .policy()
            .secrets_at(&self.policy().roles[&role], &origin);
        let past = |name: &str| {
            self.network
                .past_values
                .borrow()
                .get(name)
                .into_iter()
                .flatten()
                .rev()
                .cloned()
                .collect()
        };
        let secrets = secrets
            .iter()
            .map(|(name, secret)| (secret.injection.clone(), past(name)))
            .collect();
        let command = CourierCommand::Serve {
            origin: origin.clone(),
            roots: self.roots.borrow().try_clone().map_err(cause)?,
            secrets,
        };
        courier
            .send(command)
            .await
            .map_err(BrokerError::gone("courier"))?;

        let serving = courier.clone();
        spawn_local(async move {
            let served = serving.serve(async |request| {
                match request {
                    CourierRequest::Dial { reply_to } => {
                        _ = reply_to.offer(&Connection(self.dial_for_courier(&role, &origin).await))
                    }
                    CourierRequest::Push {
                        target,
                        update,
                        reply_to,
                    } => {
                        let decided = self.policy().decide_push(&role, &origin, &target, &update);
                        let allowed = decided.map(|(description, rule)| {
                            self.allow(&role, description, rule, ()).into_action()
                        });
                        _ = reply_to.offer(&Verdict(allowed.err().map(|denial| self.deny(denial))));
                    }
                    CourierRequest::Renew { reply_to } => {
                        _ = reply_to.offer(&Renewed(
                            self.renewed_secrets(&role, &origin)
                                .await
                                .unwrap_or_default(),
                        ));
                    }
                }
                None::<Never>
            });
            _ = served.await;
            self.forget(&serving).await;
        });
        Ok(courier)
    }

    /// Their connections, and what they were told of secrets, are from before the rules changed.
    pub(crate) async fn end_couriers(&self) {
        let mut couriers = self.network.couriers.lock().await;
        let serving = couriers.drain(..).map(|(.., courier)| courier);
        for courier in serving.chain(self.network.retired.take()) {
            courier.kill();
        }
    }

    async fn forget(&self, courier: &Rc<Courier>) {
        let is_another = |other: &Rc<Courier>| !Rc::ptr_eq(other, courier);
        let mut couriers = self.network.couriers.lock().await;
        couriers.retain(|(.., other)| is_another(other));
        self.network.retired.borrow_mut().retain(is_another);
    }
}
