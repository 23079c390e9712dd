//! Further hosts and ports for a command that is running.

use cofferdam_policy::MAIN;
use cofferdam_protocol::confinement::Sockets;
use cofferdam_protocol::setup::SetupError;
use cofferdam_protocol::widen::{ListenCommand, Listeners};
use cofferdam_protocol::zygote::ZygoteCommand;

use super::{Addition, needs_restart};
use crate::outside;
use crate::oversee::Supervisor;
use crate::plans::RolePlan;

impl Supervisor {
    /// Opens the sockets that `addition` needs, which nothing serves yet, and notes them in `main`.
    /// The first part is for a command that has had no gateway.
    pub(super) async fn open_network(
        &self,
        addition: &Addition,
        main: &mut RolePlan,
    ) -> Result<(Option<Sockets>, Listeners), SetupError> {
        let (added, role) = (&addition.role.grants, &addition.policy.roles[MAIN]);
        if added.net.is_empty() && added.publish.is_empty() {
            return Ok(Default::default());
        }
        let earlier = main.planned.worker_env.network.clone();
        let mut wanted =
            cofferdam_plan::listening(&addition.policy, MAIN, role, &self.context.host_env, false)?;
        wanted.is_inspected = earlier.as_ref().is_some_and(|earlier| earlier.is_inspected);
        if let Some(rule) = added
            .net
            .iter()
            .find(|rule| rule.needs_certificate() && !wanted.is_inspected)
        {
            return Err(needs_restart(
                &rule.value,
                "a rule for some methods or paths needs a certificate that the command was not started with",
            ));
        } else if earlier
            .as_ref()
            .is_some_and(|earlier| wanted.has_ipv6() && !earlier.has_ipv6())
        {
            return Err(needs_restart(
                "an IPv6 address",
                "the command was started without one",
            ));
        }

        let namespaces = self.workers.main_namespaces()?;
        let in_force = self.planning.policy();
        let had = &in_force.roles[MAIN].grants.publish;
        let published = added
            .publish
            .iter()
            .filter(|port| !had.iter().any(|other| other.value == port.value))
            .map(|port| Ok((port.inside, outside::publish(port)?)))
            .collect::<Result<_, SetupError>>()?;
        let resolver = namespaces.resolver.filter(|_| earlier.is_none());
        let command = ListenCommand {
            wanted: wanted.clone(),
            earlier,
            network: namespaces.network,
            gateway: namespaces.gateway,
        };
        let listened = self
            .ask_zygote(|reply_to| ZygoteCommand::Listen(command, reply_to))
            .await?;
        listened
            .gateway
            .into_iter()
            .for_each(|namespace| self.workers.note_gateways_namespace(namespace));
        main.planned.worker_env.network = Some(wanted);
        let sockets = resolver.map(|resolver| Sockets {
            resolver,
            listeners: Vec::new(),
            trust: None,
        });
        Ok((
            sockets,
            Listeners {
                inside: listened.listeners,
                published,
                ..Listeners::default()
            },
        ))
    }
}
