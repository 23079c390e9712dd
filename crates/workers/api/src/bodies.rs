//! The JSON bodies of requests about sandboxes.

use std::collections::BTreeMap;

use cofferdam_policy::ClientRules;
use cofferdam_protocol::service::{Create, Egress, OnTimeout, Settings, Size};
use cofferdam_web::Problem;
use serde::Deserialize;
use serde_json::Value;

const MAX_HEADERS: usize = 256;
const MAX_HOST_BYTES: usize = 300;

/// The fields that a body has besides those that are read.
#[derive(Default, Deserialize)]
pub struct Others(BTreeMap<String, Value>);

impl Others {
    /// Refuses each that asks for something, so that none is dropped in silence. Those in `harmless`
    /// ask for what always holds.
    pub fn refuse(&self, harmless: &[&str]) -> Result<(), Problem> {
        let asks = |value: &Value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => true,
        };
        match self
            .0
            .iter()
            .find(|(name, value)| asks(value) && !harmless.contains(&name.as_str()))
        {
            Some((name, _)) => Err(Problem::unsupported(format_args!("`{name}`"))),
            None => Ok(()),
        }
    }
}

pub fn size(processors: Option<u32>, megabytes: Option<u32>) -> Size {
    Size {
        processors,
        memory: megabytes.map(|count| u64::from(count) << 20),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u64>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory: Option<u32>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<Switch>,
    paused_retention_seconds: Option<u64>,
    #[serde(rename = "allow_internet_access")]
    has_internet: Option<bool>,
    network: Option<Network>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
struct Switch {
    enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    rules: Option<BTreeMap<String, Vec<Rule>>>,
    #[serde(rename = "allow_internet_access")]
    has_internet: Option<bool>,
    allow_public_traffic: Option<bool>,
    mask_request_host: Option<String>,
    expose_localhost_ports: Option<bool>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
struct Rule {
    transform: Option<Transform>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
struct Transform {
    headers: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    others: Others,
}

/// The body of any other call about a sandbox.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub timeout: Option<u64>,
    /// Whether its processes are kept.
    pub memory: Option<bool>,
    pub cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    pub megabytes: Option<u32>,
    pub paused_retention_seconds: Option<u64>,
    pub name: Option<String>,
    pub count: Option<u32>,
    #[serde(flatten)]
    pub others: Others,
}

impl Network {
    /// For a change, in which only the rules for going out can be given.
    pub fn into_update(self) -> Result<Egress, Problem> {
        if self.allow_public_traffic.is_some() || self.mask_request_host.is_some() {
            return Err(Problem::invalid(
                "who may reach a sandbox is fixed when it is created",
            ));
        }
        self.into_egress()
    }

    fn into_egress(self) -> Result<Egress, Problem> {
        self.others.refuse(&[])?;
        if self.expose_localhost_ports == Some(false) {
            return Err(Problem::unsupported(
                "hiding the ports that listen on localhost",
            ));
        }
        let mut headers = BTreeMap::new();
        for (host, rules) in self.rules.into_iter().flatten() {
            for Rule { transform, others } in rules {
                others.refuse(&[])?;
                let Some(transform) = transform else { continue };
                transform.others.refuse(&[])?;
                for (name, value) in transform.headers.into_iter().flatten() {
                    if value.contains("${e2b.") {
                        return Err(Problem::unsupported("placeholders in a header's value"));
                    }
                    // Each has a copy of its host, so a small body could otherwise fill the memory.
                    if host.len() > MAX_HOST_BYTES || headers.len() == MAX_HEADERS {
                        return Err(Problem::invalid(format!(
                            "the rules have a limit of {MAX_HEADERS} headers, and of {MAX_HOST_BYTES} bytes for a host"
                        )));
                    }
                    headers.insert((host.clone(), name), value.as_str().into());
                }
            }
        }
        let (headers, values) = headers.into_iter().unzip();
        let rules = ClientRules {
            allowed: self.allow_out.unwrap_or_default(),
            denied: self.deny_out.unwrap_or_default(),
            headers,
        };
        Ok(Egress {
            has_internet: self.has_internet,
            rules,
            values,
        })
    }
}

impl NewSandbox {
    pub fn template(&self) -> &str {
        self.template.as_deref().unwrap_or("base")
    }

    pub fn into_call(self, idempotency_key: Option<&str>) -> Result<Create, Problem> {
        // The SDK itself starts what `mcp` asks for, and fails if the template lacks that.
        self.others.refuse(&["secure", "mcp"])?;
        let template = self.template().into();
        let mut network = self.network.unwrap_or_default();
        network.has_internet = self.has_internet.or(network.has_internet);
        let settings = Settings {
            metadata: self.metadata.unwrap_or_default(),
            environment: self.env_vars.unwrap_or_default(),
            is_public: network.allow_public_traffic,
            host_mask: network.mask_request_host.take(),
            egress: network.into_egress()?,
            on_timeout: match self.auto_pause {
                Some(true) => OnTimeout::Pause {
                    keeps_processes: self.auto_pause_memory != Some(false),
                },
                _ => OnTimeout::Kill,
            },
            resumes_itself: self.auto_resume.is_some_and(|switch| switch.enabled),
            retention: self.paused_retention_seconds,
        };
        Ok(Create {
            template,
            timeout: self.timeout,
            size: size(self.cpu_count, self.memory),
            settings,
            idempotency_key: idempotency_key.map(Into::into),
        })
    }
}
