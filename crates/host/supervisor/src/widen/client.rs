//! A sandbox's client replacing its network rules. They are checked here again, against the
//! supervisor's own copy of the template.

use cofferdam_policy::net::NetRule;
use cofferdam_policy::{ClientRules, MAIN, Role, Source, Sourced};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_protocol::widen::Listeners;

use super::{Addition, Broker};
use crate::oversee::Supervisor;

impl Supervisor {
    pub async fn set_client_rules(
        &self,
        rules: &ClientRules,
        values: Vec<SecretValue>,
        broker: &Broker,
    ) -> Result<(), SetupError> {
        let _turn = self.replanning.lock().await;
        let (in_force, mut ceiling) = (self.planning.policy(), self.context.policy.clone());
        // What the operator has added with `cofferdam allow` stays.
        let mut grants = in_force.roles[MAIN].grants.clone();
        let is_added = |rule: &Sourced<NetRule>| matches!(rule.source, Source::Allowed(_));
        grants.net.retain(is_added);
        let own = &mut ceiling.main().grants;
        (own.read, own.write, own.publish) = (grants.read, grants.write, grants.publish);
        let mut policy = ceiling
            .narrowed_by_client(rules)
            .map_err(|why| failure("apply the network rules", why))?;
        policy.main().grants.net.extend(grants.net);

        self.secrets.give(rules.secret_names().zip(values));
        let plans = self.planning.plans();
        let main = plans.roles.get(MAIN);
        let listeners = Listeners {
            cuts_connections: main.is_some_and(|main| main.planned.worker_env.network.is_some()),
            ..Listeners::default()
        };
        let resolved_policy = plans.resolved_policy(policy.clone(), self.context.follows_flow);
        let mut shown = vec![format!(
            "the client's rules: allow {:?}, deny {:?}",
            rules.allowed, rules.denied
        )];
        shown.extend(
            rules
                .headers
                .iter()
                .map(|(host, name)| format!("the client's header {name} for {host}")),
        );
        let addition = Addition {
            typed: shown,
            role: Role::default(),
            policy,
            replaces_rules: true,
        };
        self.tell_broker(&addition, resolved_policy, None, listeners, broker)
            .await
    }
}
