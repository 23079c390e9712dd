//! Build an agent the way that a browser is built, so that taking over one part gives little.
//!
//! You write ordinary async functions. Cofferdam runs the agent in a process with no files, network
//! or keys, and each tool call in a fresh process with only what the policy gives that tool's role.
//!
//! ```no_run
//! use cofferdam::{AgentContext, App, Result, ToolContext};
//!
//! fn main() -> Result<()> {
//!     App::with_policy_file("notes.toml").tool("count", count).agent(plan).run()
//! }
//!
//! /// Runs under `[roles.count]`.
//! async fn count(_: ToolContext, path: String) -> Result<usize> {
//!     Ok(std::fs::read_to_string(path)?.split_whitespace().count())
//! }
//!
//! /// Runs under `[roles.main]`.
//! async fn plan(cx: AgentContext) -> Result<String> {
//!     let words = cx.call::<usize>("count", "notes.txt").await?.open().await?;
//!     Ok(format!("{} words", words.unchecked()))
//! }
//! ```
//!
//! Workers are started by executing your program again, so whatever `main` does before
//! [`App::run`] or [`App::enter`] happens in them too. Let it only register. `main` may be a
//! `#[tokio::main]`. Tests need [`test_entry!`].
//!
//! Every Cargo feature is on by default: `net`, `wasm`, `vm`, `mcp`, `models`, `images`, `drill` and `anyhow`. A policy
//! that needs one that is off stops the run, and names it.
//!
//! | To | Start at |
//! | --- | --- |
//! | Register tools and an agent | [`App`], and then [`Launcher`] |
//! | Call tools without being steered by their results | [`AgentContext::call`], [`Sealed`] |
//! | Say what one task may do, and resume a conversation | [`Launcher::intent`], [`Launcher::session`] |
//! | Let a model drive | [`Conversation`], or the whole of [`converse`] |
//! | Follow a run from async code, and answer its reviews | [`Launcher::start`], [`Event`] |
//! | Write a policy in code | [`Policy`] |
//! | Serve your tools over MCP | [`Launcher::serve_mcp`] |
//! | Only confine a child program | [`Sandbox`] |
//! | Test an agent | [`testing`] |
//! | Measure what each compromise would cost | [`drill`] |

mod app;
#[cfg(feature = "drill")]
pub mod drill;
mod event;
mod launcher;
mod loopback;
mod model_choice;
mod policy;
mod review;
mod run;
mod sandbox;
mod spans;
pub mod testing;

pub use cofferdam_agent::{
    AgentContext, Allowance, Conversation, Grant, Sealed, Stream, ToolContext, Untrusted, converse,
};
pub use cofferdam_protocol::activity::Usage;
pub use cofferdam_worker::{Denial, Document, Error, Link, Result};

pub use app::App;
pub use event::Event;
pub use launcher::Launcher;
pub use model_choice::{Api, Model};
pub use policy::{Policy, Role};
pub use review::{Review, Verdict};
pub use run::Run;
pub use sandbox::Sandbox;

/// Lets the tests in this file run `$app`, a `fn() -> App`.
///
/// A test harness has a `main` of its own, so the workers are dispatched before it starts. Each
/// [`App::enter`] then gets a temporary directory for its state, so tests leave nothing in yours.
///
/// ```no_run
/// fn app() -> cofferdam::App {
///     cofferdam::App::with_policy("version = 1").agent(async |_| Ok("hello"))
/// }
/// cofferdam::test_entry!(app);
///
/// assert_eq!(app().enter().run::<String>().unwrap(), "hello");
/// ```
#[macro_export]
macro_rules! test_entry {
    ($app:expr) => {
        $crate::internal::before_main!(|| $crate::internal::enter_tests($app));
    };
}

/// For the `cofferdam` executable and this crate's macros. Not public API.
#[doc(hidden)]
pub mod internal {
    pub use cofferdam_sys::before_main;

    pub use crate::app::enter_tests;
    pub use crate::loopback::start as serve_on_loopback;
}
