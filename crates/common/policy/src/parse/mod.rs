//! From a policy file to a [`Policy`].

mod context;
mod error;
mod flow;
mod git;
mod intent;
mod role;
mod secret;
mod serve;
mod settings;
mod table;
mod text;

use std::path::{Path, PathBuf};

use toml::de::DeTable;

pub use self::context::ParseContext;
pub use self::error::PolicyError;
pub(crate) use self::table::nearest;
use self::table::{Parsed, Table, Value};
use crate::net::Host;
use crate::{Api, Checkpoints, MODEL, Model, Network, OsPath, Policy, Sourced, Variable, Vm};
pub use text::decode;

/// The longest policy file.
pub const MAX_BYTES: usize = 4 << 20;

/// The JSON Schema of a policy file, for editors.
pub const SCHEMA: &str = include_str!("schema.json");

const VERSION: u32 = 1;

/// How deep files may extend each other.
const MAX_DEPTH: usize = 4;
/// How many presets and files one may extend.
const MAX_EXTENDED: usize = 16;
const KEYS: &[&str] = &[
    "version",
    "extends",
    "roles",
    "secrets",
    "network",
    "model",
    "parsers",
    "flow",
    "vm",
    "checkpoint",
    "serve",
];

impl Policy {
    /// Reads a policy file. `name` is what messages call it.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, PolicyError> {
        Self::parse_in(name, bytes, &ParseContext::default())
    }

    /// The same, for one that may extend files, name variables, or lie in another directory.
    pub fn parse_in(name: &str, bytes: &[u8], context: &ParseContext) -> Result<Self, PolicyError> {
        Self::parse_file(name, bytes, context, &[])
    }

    /// `chain` has the extended files on the way here, with this one last.
    fn parse_file(
        name: &str,
        bytes: &[u8],
        context: &ParseContext,
        chain: &[PathBuf],
    ) -> Result<Self, PolicyError> {
        read_document(name, bytes, context, |root| read(root, chain))
    }
}

/// What `read` makes of a TOML file that is called `name`.
fn read_document<T>(
    name: &str,
    bytes: &[u8],
    context: &ParseContext,
    read: impl FnOnce(Table) -> Parsed<T>,
) -> Parsed<T> {
    if bytes.len() > MAX_BYTES {
        return Err(PolicyError::new(
            name,
            format!("it is longer than the limit of {} MiB", MAX_BYTES >> 20),
        ));
    }
    let text = text::decode(bytes).map_err(|message| PolicyError::new(name, message))?;
    let document = error::Document::new(name, &text, context);
    let table = DeTable::parse(&text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        match pasting_fault(&text, span.start) {
            Some((span, cause)) => document.error(span, cause),
            None => document.error(span, error.message()),
        }
    })?;
    read(Table::root(table.get_ref(), &document))
}

/// Refuses any version but the present one, and then any key but `keys`. The version comes first,
/// since a newer format will have keys that this one lacks.
fn versioned<'a>(root: Table<'a>, what: &str, keys: &[&str]) -> Parsed<Table<'a>> {
    if let Some(version) = root.get("version")
        && version.number::<u32>()?.value != VERSION
    {
        return Err(version.error(format!(
            "this Cofferdam reads {what} of version {VERSION}; upgrade it"
        )));
    }
    let root = root.with_keys(keys)?;
    root.required("version", "1")?;
    Ok(root)
}

/// What pasting has left on the line of the syntax error at `at`, and where.
fn pasting_fault(text: &str, at: usize) -> Option<(std::ops::Range<usize>, &'static str)> {
    let start = text.get(..at)?.rfind('\n').map_or(0, |end| end + 1);
    let line = text[start..].lines().next()?;
    let is_odd_space = |next: char| {
        (next.is_whitespace() && !next.is_ascii()) || ['\u{200b}', '\u{feff}'].contains(&next)
    };
    // One inside quotes is no fault.
    let unquoted = |(offset, _): &(usize, &str)| {
        line[..*offset].matches(['"', '\'']).count() % 2 == 0 && !line[..*offset].contains('#')
    };
    if line.starts_with("```") || line.starts_with("~~~") {
        Some((
            start..start + line.len(),
            "this is a code fence, which was pasted with the policy; remove the line",
        ))
    } else if let Some((offset, space)) = line.match_indices(is_odd_space).find(unquoted) {
        Some((
            start + offset..start + offset + space.len(),
            "this is a no-break space or the like, which pasting can bring; type an ordinary space",
        ))
    } else {
        text[at..]
            .starts_with(['“', '”', '‘', '’'])
            .then_some((at..at, "use straight quotes: \""))
    }
}

/// A preset, or a file whose path starts at the directory of the policy that names it.
fn extended(value: Value, chain: &[PathBuf]) -> Parsed<Policy> {
    let name = value.text()?;
    if !name.ends_with(".toml") {
        let preset = |name: &str| match name.contains('/') {
            true => Err("the name of a file to extend ends in .toml".into()),
            false => Policy::preset(name),
        };
        return Ok(value.parsed(preset)?.value);
    }
    let here = chain
        .last()
        .and_then(|file| file.parent())
        .filter(|_| !name.starts_with("~/"));
    let path: PathBuf = here
        .unwrap_or(Path::new(""))
        .join(name)
        .components()
        .collect();
    if chain.contains(&path) || chain.len() >= MAX_DEPTH {
        return Err(value.error(format!(
            "files extend each other in a circle, or more than {MAX_DEPTH} deep"
        )));
    }
    let Some(bytes) = value.context().files.get(&OsPath::from(&path)) else {
        let mut error = value.error("only a policy that is itself a file can extend one");
        error.wanted = Some(path.into());
        return Err(error);
    };
    let shown = value.context().rebased(&path);
    Policy::parse_file(
        &shown.to_string_lossy(),
        bytes,
        value.context(),
        &[chain, &[path]].concat(),
    )
}

fn read(root: Table, chain: &[PathBuf]) -> Parsed<Policy> {
    let root = versioned(root, "policies", KEYS)?;
    let mut policy = Policy::default();
    for (count, value) in root.list("extends", Ok)?.into_iter().enumerate() {
        if count == MAX_EXTENDED {
            return Err(value.error(format!("a policy may extend {MAX_EXTENDED} others at most")));
        }
        policy.extend(extended(value, chain)?);
    }
    let mut own = Policy {
        network: root.optional("network", network)?.unwrap_or_default(),
        model: root.optional("model", model)?,
        vm: root.optional("vm", vm)?.unwrap_or_default(),
        checkpoints: root
            .optional("checkpoint", checkpoints)?
            .unwrap_or_default(),
        serve: root.optional("serve", serve::read)?.unwrap_or_default(),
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
    let path = value.context().path(value.text()?);
    Ok(value.sourced(path.map_err(|why| value.error(why))?))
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
    let mut words = value.each(|word| Ok(word.text()?.to_string()))?;
    if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
        *program = value
            .context()
            .rebased(program.as_ref())
            .to_string_lossy()
            .into();
    }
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

fn checkpoints(value: &Value) -> Parsed<Checkpoints> {
    let table = value
        .table()?
        .with_keys(&["enabled", "largest_file", "store"])?;
    let size = |key| table.optional(key, |size| size.parsed(crate::units::parse_size));
    Ok(Checkpoints {
        enabled: table.optional("enabled", Value::boolean)?,
        largest_file: size("largest_file")?,
        store: size("store")?,
    })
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
        "context_tokens",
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
    model.context_tokens = table
        .optional("context_tokens", Value::number)?
        .map(|size| size.value);
    Ok(model)
}
