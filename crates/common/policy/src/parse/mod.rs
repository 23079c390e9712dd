//! From a policy file to a [`Policy`].

mod error;
mod flow;
mod git;
mod role;
mod secret;
mod settings;
mod table;
mod text;

use toml::de::DeTable;

pub use self::error::PolicyError;
pub(crate) use self::table::nearest;
use self::table::{Parsed, Table, Value};
use crate::net::Host;
use crate::{Api, MODEL, Model, Network, OsPath, Policy, Sourced, Variable, Vm};
pub use text::decode;

/// The longest policy file.
pub const MAX_BYTES: usize = 4 << 20;

/// The JSON Schema of a policy file, for editors.
pub const SCHEMA: &str = include_str!("schema.json");

const VERSION: u32 = 1;
const KEYS: &[&str] = &[
    "version", "extends", "roles", "secrets", "network", "model", "parsers", "flow", "vm",
];

impl Policy {
    /// Reads a policy file. `name` is what messages call it.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, PolicyError> {
        if bytes.len() > MAX_BYTES {
            return Err(PolicyError::new(
                name,
                format!("it is longer than the limit of {} MiB", MAX_BYTES >> 20),
            ));
        }
        let text = text::decode(bytes).map_err(|message| PolicyError::new(name, message))?;
        let document = error::Document::new(name, &text);
        let table = DeTable::parse(&text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let has_curly_quotes = text
                .get(span.start..)
                .is_some_and(|rest| rest.starts_with(['“', '”', '‘', '’']));
            document.error(
                span,
                if has_curly_quotes {
                    "use straight quotes: \""
                } else {
                    error.message()
                },
            )
        })?;
        read(Table::root(table.get_ref(), &document))
    }
}

fn read(root: Table) -> Parsed<Policy> {
    // The version comes first, since a newer format will have keys that this one lacks.
    if let Some(version) = root.get("version")
        && version.number::<u32>()?.value != VERSION
    {
        return Err(version.error(format!(
            "this Cofferdam reads policies of version {VERSION}; upgrade it"
        )));
    }
    let root = root.with_keys(KEYS)?;
    root.required("version", "1")?;

    let mut policy = Policy::default();
    for preset in root.list("extends", |name| name.parsed(Policy::preset))? {
        policy.extend(preset.value);
    }
    let mut own = Policy {
        network: root.optional("network", network)?.unwrap_or_default(),
        model: root.optional("model", model)?,
        vm: root.optional("vm", vm)?.unwrap_or_default(),
        flow: root.optional("flow", flow::read)?.unwrap_or_default(),
        ..Policy::default()
    };
    for value in root.named("roles")? {
        own.roles.insert(name_of(&value)?, role::read(&value)?);
    }
    for value in root.named("secrets")? {
        own.secrets
            .insert(name_of(&value)?, value.sourced(secret::read(&value)?));
    }
    for value in root.named("parsers")? {
        own.parsers
            .insert(name_of(&value)?.to_ascii_lowercase(), path(value)?);
    }
    policy.extend(own);
    policy.main();
    Ok(policy)
}

/// A role's name becomes a file name and a tool's name.
fn name_of(value: &Value) -> Parsed<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.+".contains(&byte);
    match value.key {
        MODEL => Err(value.error("the name `model` is reserved; the model's settings go under [model]")),
        name if name.starts_with(['.', '-'])
            || !(1..=64).contains(&name.len())
            || !name.bytes().all(is_plain) =>
        {
            Err(value
                .error("a name has up to 64 letters, digits and `_-.+`, and starts with neither `.` nor `-`"))
        }
        name => Ok(name.into()),
    }
}

fn path(value: Value) -> Parsed<Sourced<OsPath>> {
    match value.text()? {
        "" => Err(value.error("a path cannot be empty; the working directory is \".\"")),
        text => Ok(value.sourced(at_home(text))),
    }
}

/// `text`, with a leading `$HOME` spelled `~`.
fn at_home(text: &str) -> OsPath {
    let rest = ["$HOME", "${HOME}"]
        .iter()
        .find_map(|variable| text.strip_prefix(variable));
    rest.filter(|rest| rest.is_empty() || rest.starts_with('/'))
        .map_or(text.into(), |rest| format!("~{rest}").into())
}

fn word(value: Value) -> Parsed<Sourced<String>> {
    Ok(value.sourced(value.text()?.into()))
}

fn variable(value: Value) -> Parsed<Sourced<Variable>> {
    value.parsed(|text| Variable::parse(text.as_ref()))
}

/// Whether the key is there, and true.
fn is_true(table: &Table, key: &str) -> Parsed<bool> {
    Ok(table
        .optional(key, Value::boolean)?
        .is_some_and(|flag| flag.value))
}

fn json_pointer(value: &Value) -> Parsed<String> {
    match value.text()? {
        pointer if pointer.starts_with('/') => Ok(pointer.into()),
        _ => Err(value.error("a JSON pointer starts with a slash, as in \"/tokens/access_token\"")),
    }
}

/// A program and its first arguments.
fn command(value: &Value) -> Parsed<Sourced<Vec<String>>> {
    let words = value.each(|word| Ok(word.text()?.to_string()))?;
    match words.first() {
        Some(first) if !value.is_list() && first.contains(' ') => Err(value
            .error("no shell reads this; write it as a list, like [\"gh\", \"auth\", \"token\"]")),
        Some(first) if !first.is_empty() => Ok(value.sourced(words)),
        _ => Err(value.error("a command starts with the program to run")),
    }
}

fn network(value: &Value) -> Parsed<Network> {
    let table = value.table()?.with_keys(&["hosts", "roots", "proxy"])?;
    let mut network = Network {
        roots: table.list("roots", path)?,
        proxy: table.optional("proxy", |proxy| word(*proxy))?,
        ..Network::default()
    };
    for pin in table.named("hosts")? {
        let (Ok(Host::Name(name)), Err(_)) = (pin.key.parse(), pin.table()) else {
            return Err(pin.error(
                "a pin is a quoted name and an address: \"db.example.test\" = \"10.0.0.5\"",
            ));
        };
        let address = |text: &str| {
            text.parse::<Host>()?
                .address()
                .ok_or(format!("{text:?} is not an address").into())
        };
        network.hosts.insert(name, pin.parsed(address)?);
    }
    Ok(network)
}

fn vm(value: &Value) -> Parsed<Vm> {
    let table = value.table()?.with_keys(&["kernel", "boot_timeout"])?;
    Ok(Vm {
        kernel: table.optional("kernel", |kernel| path(*kernel))?,
        boot_timeout: table.optional("boot_timeout", |time| {
            time.parsed(crate::units::parse_duration)
        })?,
    })
}

fn model(value: &Value) -> Parsed<Model> {
    let table = value.table()?.with_keys(&[
        "name",
        "api",
        "base_url",
        "key_env",
        "max_tokens",
        "max_turns",
    ])?;
    let name = table.required("name", "\"claude-sonnet-5-6\"")?.text()?;
    let api = table.optional("api", |api| {
        api.choice(&[
            ("openai", Api::OpenAi),
            ("responses", Api::Responses),
            ("anthropic", Api::Anthropic),
        ])
    })?;
    let base_url = table.optional("base_url", Value::text)?;
    let mut model = Model::new(name, api.map(|api| api.value), base_url)
        .map_err(|message| table.get("base_url").unwrap_or(*value).error(message))?;
    model.key = table
        .optional("key_env", Value::text)?
        .map_or(model.key, String::from);
    model.max_tokens = table
        .optional("max_tokens", Value::number)?
        .map(|most| most.value);
    model.max_turns = table
        .optional("max_turns", Value::number)?
        .map_or(model.max_turns, |most| most.value);
    Ok(model)
}
