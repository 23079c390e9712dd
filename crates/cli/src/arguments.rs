//! The command line. Its doc comments are the help and the manual page.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, ValueHint};

use crate::grants::Grants;

/// Run an AI agent as a browser is run: split into a broker and confined workers
#[derive(Parser)]
#[command(name = "cofferdam", version)]
#[command(
    after_help = "`run` exits as its command did: 128+N after signal N, 124 on time-out, 125 for Cofferdam's own
failure, 126 if not executable, 127 if not found. Other commands exit 0, 1 for a failure, 2 for bad usage."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

// A start builds the arguments of one command only.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Watch a hijacked agent get nothing; needs no key and no network
    Demo,
    /// Run a command, or an existing agent, confined
    Run {
        #[command(flatten)]
        grants: Grants,
        /// Run it in this OCI image, such as python:3.13, which is pulled if it is not stored
        #[arg(long, value_name = "IMAGE")]
        image: Option<cofferdam_policy::ImageName>,
        /// Draft the lines of policy for the hosts, files and programs that it tries in vain
        #[arg(long)]
        learn: bool,
        /// Cofferdam runs this for itself, so the user's stored grants do not apply, and no record is kept
        #[arg(long, hide = true)]
        internal: bool,
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Give a task to the built-in agent; the grants go to its tools
    Agent(Agent),
    /// Serve a policy's tools to an MCP client, on standard input and output
    Mcp {
        /// The user's request, whose destinations are trusted; the client cannot set it
        #[arg(long, value_name = "TEXT")]
        task: Option<String>,
        #[command(flatten)]
        conversation: Conversation,
        #[command(flatten)]
        grants: Grants,
    },
    /// Speak to the Python or TypeScript SDK, which starts this itself
    Sdk {
        /// Print the JSON Schema of the protocol
        #[arg(long)]
        schema: bool,
    },
    /// Serve sandboxes over HTTP, to E2B's SDKs
    Serve(crate::serve::Serve),
    /// Pull, import, list and remove OCI images
    #[command(subcommand)]
    Image(crate::image::Command),
    /// Turn a document into Markdown, inside WebAssembly
    Parse(Parse),
    /// List the runs that are going on, with their latest denials
    Ps {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Give a run that is going on a further host, directory or port
    Allow(crate::live::Allow),
    /// List this directory's runs, the newest first, or show what one did
    Runs(crate::runs::Runs),
    /// Put back what a run with --checkpoint, or a `changes apply`, has changed
    Undo(crate::undo::Undo),
    /// Answer the actions that runs are holding, and manage approvals
    Review {
        /// [default: ask about each action as it is held]
        #[command(subcommand)]
        command: Option<crate::review::Command>,
    },
    /// Look at what a run with --stage wrote, and apply or discard it
    #[command(subcommand)]
    Changes(crate::changes::Command),
    /// Write, check and question policies
    #[command(subcommand)]
    Policy(Policy),
    /// Read the record of a run's decisions
    #[command(subcommand)]
    Audit(Audit),
    /// Describe each role of a policy on eight axes, and flag those that could leak
    Profile {
        /// A policy file or a preset, in place of the project's cofferdam.toml; several add up
        #[arg(long, value_name = "FILE|PRESET")]
        policy: Vec<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Measure what an attacker gets by taking over each process; touches only canaries
    Drill(crate::drill::Drill),
    /// Say which layers this machine has, and how to get the rest
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Print the AppArmor profile that lets this executable use user namespaces
        #[arg(long, conflicts_with = "json")]
        apparmor: bool,
    },
    /// Remove old logs and checkpoints, and the HOMEs of projects that are gone
    Clean(crate::clean::Clean),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, for `man -l -`
    #[command(name = "man")]
    Manual,
}

#[derive(Args)]
pub struct Agent {
    /// The model's name, unless the policy has a [model]
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The wire format [default: anthropic for a model named claude*, otherwise openai]
    #[arg(long, ignore_case = true)]
    pub api: Option<Api>,
    /// Where the API is, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// How often the model may be asked for one request [default: 50]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_turns: Option<u32>,
    /// How long each of the model's replies may be
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_tokens: Option<u32>,
    /// The size of the model's context, to which the conversation is trimmed
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub context_tokens: Option<u32>,
    /// After each answer, ask at the terminal for the next request
    #[arg(long, short)]
    pub interactive: bool,
    /// Wait for piped input, however slow it is to start
    #[arg(long)]
    pub stdin: bool,
    #[command(flatten)]
    pub conversation: Conversation,
    #[command(flatten)]
    pub grants: Grants,
    /// What to do; without it, you are asked at the terminal, as with --interactive
    pub task: Vec<String>,
}

#[derive(Args)]
pub struct Conversation {
    /// Go on in this session, or create it; it remembers what the conversation has read
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    /// A stranger could have written the task, so start untrusted
    #[arg(long)]
    pub untrusted: bool,
    /// A file that lists the calls that the task may make without review
    #[arg(long, value_name = "FILE")]
    pub intent: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Api {
    Openai,
    Responses,
    Anthropic,
}

#[derive(Args)]
pub struct Parse {
    /// The document, or - for standard input
    pub file: PathBuf,
    /// Read it as this format, whatever its name suggests
    #[arg(long = "as", value_name = "FORMAT")]
    pub format: Option<String>,
    /// Write the result here; for a picture, the picture encoded afresh
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Print JSON, with the title, page count, links and warnings
    #[arg(long)]
    pub json: bool,
    /// Only these pages, slides, sheets or chapters, such as 2-5
    #[arg(long, value_name = "RANGE")]
    pub pages: Option<String>,
    /// Only a web page's main content, without its navigation
    #[arg(long)]
    pub main: bool,
    /// Another setting for the parser: password, encoding, separator, sheet or max-side
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub option: Vec<(String, String)>,
    /// Where the document came from, to resolve its relative links
    #[arg(long)]
    pub url: Option<String>,
    /// Use this parser instead of the built-in ones
    #[arg(long, value_name = "FILE.wasm")]
    pub component: Option<PathBuf>,
    /// Take further parsers from this policy
    #[arg(long, value_name = "FILE")]
    pub policy: Vec<PathBuf>,
    /// Go on if the machine lacks a layer, and list what is lost
    #[arg(long)]
    pub allow_degraded: bool,
}

#[derive(Subcommand)]
pub enum Policy {
    /// Write a cofferdam.toml for this project, and trust it
    Init {
        /// The presets to start from [default: those that suit the project]
        presets: Vec<String>,
    },
    /// Look for errors and risks in a policy
    Check {
        /// The policy [default: the nearest cofferdam.toml]
        file: Option<PathBuf>,
        /// The same, and may be repeated
        #[arg(long, value_name = "FILE|PRESET")]
        policy: Vec<PathBuf>,
    },
    /// Say whether a role may do something, and which line decides
    Explain {
        /// The role to ask about
        #[arg(long, default_value = "main")]
        role: String,
        #[command(flatten)]
        grants: Box<Grants>,
        /// read PATH, write PATH, reach HOST[:PORT], [METHOD] URL, or run -- COMMAND [ARG...]
        #[arg(required = true)]
        question: Vec<OsString>,
    },
    /// Turn a run's denials into lines of policy, for you to read and add
    Suggest {
        /// An audit log, or a run [default: this directory's newest]
        file: Option<PathBuf>,
    },
    /// Print a preset, or else the policy in force with the source of each line
    Show {
        /// A preset's name
        preset: Option<String>,
        #[command(flatten)]
        grants: Box<Grants>,
    },
    /// Record that you have read cofferdam.toml, so that it may grant more than the default
    Trust {
        /// The policy [default: the nearest cofferdam.toml]
        file: Option<PathBuf>,
    },
    /// Print the JSON Schema of a policy, for editors
    Schema,
}

#[derive(Subcommand)]
pub enum Audit {
    /// List a run's decisions
    Show {
        /// Print the records as they are stored, one JSON object to a line
        #[arg(long)]
        json: bool,
        /// An audit log, or a run [default: this directory's newest]
        file: Option<PathBuf>,
    },
    /// Check that no record was changed, removed or reordered
    Verify {
        /// Also require a run that ends with this hash, as an earlier `verify` printed it
        #[arg(long, value_name = "HASH")]
        head: Vec<String>,
        /// An audit log, or a run [default: this directory's newest]
        file: Option<PathBuf>,
    },
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("it has no `=`")
}

/// One page, with a section for each command.
pub fn manual(out: &mut Vec<u8>) -> io::Result<()> {
    let mut root = Arguments::command().disable_help_subcommand(true);
    root.build();
    let page = clap_mangen::Man::new(root.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    let leaves = root.get_subcommands().flat_map(|command| {
        (!command.is_subcommand_required_set())
            .then_some(command)
            .into_iter()
            .chain(command.get_subcommands())
    });
    for command in leaves {
        let (page, mut section) = (clap_mangen::Man::new(command.clone()), Vec::new());
        page.render_synopsis_section(&mut section)?;
        page.render_description_section(&mut section)?;
        page.render_options_section(&mut section)?;
        writeln!(
            out,
            ".SH \"{}\"",
            command.get_bin_name().unwrap_or_default().to_uppercase()
        )?;
        for line in String::from_utf8_lossy(&section).lines() {
            writeln!(
                out,
                "{}",
                if line.starts_with(".SH") { ".PP" } else { line }
            )?;
        }
    }
    writeln!(
        out,
        ".SH \"EXIT STATUS\"\n{}",
        root.get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default()
    )
}
