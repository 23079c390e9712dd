//! From the name that an agent calls to the role that serves it.

use std::borrow::Cow;

use crate::{Policy, Role};

/// Joins a server's role and one of its tools into one name, which every model's API accepts.
pub const JOIN: &str = "__";

/// Something that an agent can call.
#[derive(Clone, Debug)]
pub struct Tool<'a> {
    /// The role whose worker serves it.
    pub role: &'a str,
    /// Its name on that role's MCP server, if the role has one.
    pub offer: Option<&'a str>,
    /// The role, with whatever the policy says of this tool in particular.
    pub declared: Cow<'a, Role>,
}

impl Tool<'_> {
    /// What the agent calls it.
    pub fn name(&self) -> String {
        self.offer.map_or(self.role.into(), |offer| {
            format!("{}{JOIN}{offer}", self.role)
        })
    }
}

impl Policy {
    /// The tool called `name`. A server's role is not itself one.
    pub fn tool(&self, name: &str) -> Option<Tool<'_>> {
        if let Some((role, declared)) = self
            .roles
            .get_key_value(name)
            .filter(|(_, role)| !role.is_server())
        {
            return Some(Tool {
                role,
                offer: None,
                declared: Cow::Borrowed(declared),
            });
        }
        self.roles.iter().find_map(|(role, server)| {
            let (offer, particulars) = server
                .kind
                .offers
                .get_key_value(name.strip_prefix(role)?.strip_prefix(JOIN)?)?;
            let mut declared = server.clone();
            declared.flow.extend(particulars.clone());
            Some(Tool {
                role,
                offer: Some(offer),
                declared: Cow::Owned(declared),
            })
        })
    }

    /// The name of each tool that `caller` may call.
    pub fn tool_names(&self, caller: &Role) -> Vec<String> {
        let names = |name: &str| match self.roles.get(name) {
            Some(role) => role.tool_names(name),
            None => vec![name.into()],
        };
        caller
            .tools()
            .iter()
            .flat_map(|listed| names(listed))
            .collect()
    }
}

impl Role {
    /// The names of the tools that this role serves, given its own `name`.
    pub(crate) fn tool_names(&self, name: &str) -> Vec<String> {
        if !self.is_server() {
            return vec![name.into()];
        }
        let offers = self.kind.offers.keys();
        offers.map(|offer| format!("{name}{JOIN}{offer}")).collect()
    }
}
