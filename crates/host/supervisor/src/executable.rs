//! What this program can run, and whether that is enough for a policy.

use std::collections::BTreeMap;
use std::time::Duration;

use cofferdam_policy::built_in_tools::declare;
use cofferdam_policy::{MAIN, Policy, PolicyError};
use cofferdam_protocol::confinement::Needs;
use cofferdam_protocol::document::BuiltIn;

use crate::error::{RunError, Unpaired};

/// For a call to a server whose role names no time limit.
const SERVER_TIMEOUT: Duration = Duration::from_secs(120);

/// The same for a function in Python or JavaScript, which may wait for a review meanwhile.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// What was compiled into this program.
#[derive(Clone, Default)]
pub struct Executable {
    /// The tools that it has functions for.
    pub tools: BTreeMap<String, Needs>,
    /// Those of them that are Cofferdam's own.
    pub built_in_tools: Vec<String>,
    /// Its parsers.
    pub parsers: &'static [BuiltIn],
    /// Which kinds of worker it has.
    pub features: Features,
    /// Its `main` starts threads or an async runtime before it enters, so no zygote can be forked from there.
    pub is_in_runtime: bool,
}

/// Whether each Cargo feature of `cofferdam` is on.
#[derive(Clone, Copy, Default)]
#[expect(missing_docs)]
pub struct Features {
    pub images: bool,
    pub mcp: bool,
    pub models: bool,
    pub net: bool,
    pub vm: bool,
    pub wasm: bool,
}

impl Executable {
    /// Fills in what Cofferdam knows of its own tools and of servers, and checks the whole.
    pub fn complete(&self, policy: &mut Policy) -> Result<(), PolicyError> {
        let listed: Vec<String> = policy
            .main()
            .tools()
            .iter()
            .map(|tool| tool.value.clone())
            .collect();
        for name in listed
            .into_iter()
            .filter(|name| self.built_in_tools.contains(name))
        {
            let role = policy.roles.entry(name.clone()).or_default();
            if role.needs_function() {
                declare(&name, role);
            }
        }
        for role in policy.roles.values_mut() {
            if role.is_server() {
                role.limits.time.get_or_insert(SERVER_TIMEOUT);
            } else if role.kind.script.is_some() {
                role.limits.time.get_or_insert(SCRIPT_TIMEOUT);
            }
        }
        policy.validate()
    }

    /// Checks that each tool has a role, and each role a tool or a program.
    pub(crate) fn check_pairs(&self, policy: &Policy) -> Result<(), RunError> {
        let tools = self.tools.keys();
        let tools = tools.filter(|name| {
            !self.built_in_tools.contains(name) && !policy.roles.contains_key(*name)
        });
        let roles = policy.roles.iter().filter(|(name, role)| {
            *name != MAIN && role.needs_function() && !self.tools.contains_key(*name)
        });
        let roles = roles.map(|(name, _)| Unpaired::Role(name.clone()));
        let unpaired: Vec<_> = tools.cloned().map(Unpaired::Tool).chain(roles).collect();
        if unpaired.is_empty() {
            Ok(())
        } else {
            Err(RunError::Unpaired(unpaired))
        }
    }

    /// Checks that this program has every kind of worker that `policy` can come to need.
    pub(crate) fn check_features(&self, policy: &Policy, serves_mcp: bool) -> Result<(), RunError> {
        let Features {
            images,
            mcp,
            models,
            net,
            vm,
            wasm,
        } = self.features;
        let require = |is_needed: bool, is_on: bool, feature, needed_by: &str| {
            if is_needed && !is_on {
                return Err(RunError::MissingFeature {
                    feature,
                    needed_by: needed_by.into(),
                });
            }
            Ok(())
        };
        require(serves_mcp, mcp, "mcp", "serving MCP")?;
        require(policy.model.is_some(), models, "models", "the model")?;
        require(!policy.parsers.is_empty(), wasm, "wasm", "[parsers]")?;
        for name in policy.reachable_from(MAIN) {
            let (role, needed_by) = (&policy.roles[name], format!("role {name:?}"));
            let reads_documents =
                role.kind.is_built_in && ["fetch", "read_document"].contains(&name);
            require(
                role.has_network()
                    || !role.grants.may_ask.net.is_empty()
                    || !role.grants.ssh_access.is_empty(),
                net,
                "net",
                &needed_by,
            )?;
            require(role.kind.image.is_some(), images, "images", &needed_by)?;
            require(role.is_server(), mcp, "mcp", &needed_by)?;
            require(role.is_in_vm(), vm, "vm", &needed_by)?;
            require(reads_documents, wasm, "wasm", &needed_by)?;
            if self.is_in_runtime && role.is_in_vm() && role.needs_function() {
                return Err(RunError::VirtualMachineInRuntime(name.into()));
            }
        }
        Ok(())
    }
}
