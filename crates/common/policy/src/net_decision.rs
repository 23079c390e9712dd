//! Whether a role may look up a name, open a connection or make a request.

use crate::net::{Host, NetRule, Origin, path};
use crate::{Denial, Policy, Role, Source, Sourced};

/// How a connection that is allowed gets out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectionKind {
    /// As bytes, because this line grants the whole host and port.
    Tunnel(Source),
    /// Request by request, through a courier, because of a path, a method, a review or a secret.
    Inspect,
}

/// Leave to send one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permit<'a> {
    /// The line that decided.
    pub rule: &'a Source,
    /// That line is an `ask` rule.
    pub needs_review: bool,
}

impl Role {
    /// Every rule that opens a way out, at once or after review.
    pub fn ways_out(&self) -> impl Iterator<Item = &Sourced<NetRule>> {
        self.grants.net.iter().chain(&self.grants.ask)
    }

    fn expects_denial(&self, host: &Host) -> bool {
        self.grants
            .quiet
            .iter()
            .any(|rule| rule.is_whole_host() && rule.covers_host(host))
    }
}

impl crate::Secret {
    /// Whether it is added to this request, which is to one of its origins.
    pub fn goes_with(&self, method: &str, origin: &Origin, target: &str) -> bool {
        let is_listed = |request: path::RequestPath| {
            self.net
                .iter()
                .any(|rule| rule.covers_origin(origin) && rule.allows(method, &request))
        };
        self.net.is_empty() || path::RequestPath::parse(target).is_ok_and(is_listed)
    }
}

impl Policy {
    pub(crate) fn role_or_denial(
        &self,
        name: &str,
        action: impl Fn() -> String,
    ) -> Result<&Role, Denial> {
        self.roles
            .get(name)
            .ok_or_else(|| Denial::new(name, action()).because("there is no such role"))
    }

    /// Whether the role `name` has any use for the address of `host`.
    pub fn decide_name(&self, name: &str, host: &Host) -> Result<&Source, Denial> {
        let action = || format!("look up {host}");
        let role = self.role_or_denial(name, action)?;
        let rule = role.ways_out().find(|rule| rule.covers_host(host));
        let source = rule
            .map(|rule| &rule.source)
            .or_else(|| self.asks_about(role, host));
        source.ok_or_else(|| {
            role.deny(name, action())
                .unless("net", host)
                .expected(role.expects_denial(host))
        })
    }

    /// Whether the role `name` may read the DNS records of `host` that are called `kind`.
    pub fn decide_records(
        &self,
        name: &str,
        host: &Host,
        kind: &str,
    ) -> Result<&Sourced<NetRule>, Denial> {
        let action = || format!("look up the {kind} records of {host}");
        let (role, owner) = (self.role_or_denial(name, action)?, host.without_service());
        let rule = role
            .grants
            .net
            .iter()
            .find(|rule| rule.covers_records(host));
        rule.ok_or_else(|| {
            role.deny(name, action())
                .unless("net", &owner)
                .expected(role.expects_denial(&owner))
        })
    }

    /// The flag that has the user asked before `role` reaches `host`, if there is one. The model's
    /// hosts never prompt, since nobody can keep up with those.
    pub fn asks_about<'a>(&self, role: &'a Role, host: &Host) -> Option<&'a Source> {
        let is_named = role
            .ways_out()
            .chain(&self.flow.model)
            .any(|rule| rule.covers_host(host));
        role.grants
            .asks_for_hosts
            .as_ref()
            .filter(|_| host.may_be_public() && !is_named && !role.expects_denial(host))
    }

    /// Whether, and how, the role `name` may connect to `host` on `port`.
    pub fn decide_connection(
        &self,
        name: &str,
        host: &Host,
        port: u16,
    ) -> Result<ConnectionKind, Denial> {
        let action = || format!("connect to {host}:{port}");
        let role = self.role_or_denial(name, action)?;
        let here = |rule: &&Sourced<NetRule>| rule.covers(host, port);
        if !role.ways_out().any(|rule| here(&rule)) {
            return Err(role
                .deny(name, action())
                .unless("net", host.rule_for(port))
                .expected(role.expects_denial(host)));
        }
        let is_here = |origin: &Origin| origin.port == port && origin.host.is_same(host);
        let has_secret = self
            .secrets_of(role)
            .any(|(_, secret)| secret.origins.iter().any(is_here));
        let limits_push = role
            .grants
            .push
            .iter()
            .flat_map(|rule| rule.net_rules())
            .any(|rule| rule.covers(host, port));
        let needs_courier =
            has_secret || limits_push || role.grants.ask.iter().any(|rule| here(&rule));
        Ok(
            match role
                .grants
                .net
                .iter()
                .filter(here)
                .find(|rule| rule.is_whole_host())
            {
                Some(rule) if !needs_courier => ConnectionKind::Tunnel(rule.source.clone()),
                _ => ConnectionKind::Inspect,
            },
        )
    }

    /// Whether the role `name` may send this request. `target` is the path and the query.
    pub fn decide_request(
        &self,
        name: &str,
        method: &str,
        origin: &Origin,
        target: &str,
    ) -> Result<Permit<'_>, Denial> {
        let path = target.split('?').next().unwrap_or_default();
        let action = || format!("{method} {origin}{path}");
        let role = self.role_or_denial(name, action)?;
        let is_expected = || {
            role.grants
                .quiet
                .iter()
                .any(|rule| rule.admits(method, origin, target))
        };
        let deny = || role.deny(name, action()).expected(is_expected());
        let here = |rule: &&Sourced<NetRule>| rule.covers_origin(origin);
        if !role.ways_out().any(|rule| here(&rule)) {
            return Err(deny().unless("net", origin.host.rule_for(origin.port)));
        }
        if method.eq_ignore_ascii_case("CONNECT") || method.eq_ignore_ascii_case("TRACE") {
            return Err(deny().because("that method would carry other requests or echo a secret"));
        }
        let request = path::RequestPath::parse(target).map_err(|reason| deny().because(reason))?;
        let asks = role
            .grants
            .ask
            .iter()
            .filter(here)
            .find(|rule| rule.might_mean(method, &request));
        match role
            .ways_out()
            .filter(here)
            .find(|rule| rule.allows(method, &request))
        {
            Some(rule) => Ok(Permit {
                rule: &asks.unwrap_or(rule).source,
                needs_review: asks.is_some(),
            }),
            None if request.is_ambiguous() => {
                Err(deny().because("its path could be read as leaving the rule"))
            }
            // Offered as a rule, `GET,PUT` or an empty method would grant more than was asked.
            None if method.is_empty() || !method.bytes().all(|byte| byte.is_ascii_uppercase()) => {
                Err(deny().because("a rule can only name a method that is all capital letters"))
            }
            None => Err(deny().unless("net", format!("{method} {origin}{}", path::literal(path)))),
        }
    }

    /// Whether any of `role`'s connections may go through a courier, and so need a certificate.
    pub fn inspects(&self, role: &Role) -> bool {
        !role.grants.secrets.is_empty()
            || !role.grants.ask.is_empty()
            || role.grants.net.iter().any(|rule| !rule.is_whole_host())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_remedy_is_offered_for_a_method_that_a_rule_cannot_name() {
        let policy = Policy::parse("", b"version = 1\nroles.main.net = 'GET a.test/a'").unwrap();
        let (origin, _) = Origin::split_url("https://a.test").unwrap();
        let remedy = |method| {
            policy
                .decide_request("main", method, &origin, "/b")
                .unwrap_err()
                .grant
        };
        assert_eq!(
            ["", "put", "GET,PUT", "M-SEARCH"].map(remedy),
            [const { None }; 4]
        );
        assert_eq!(
            remedy("PUT"),
            Some(("net".into(), "PUT https://a.test/b".into()))
        );
    }
}
