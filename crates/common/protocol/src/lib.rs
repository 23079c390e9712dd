//! Every message between Cofferdam's processes.
//!
//! Three rules shape them all:
//!
//! - No message says who sent it. The channel that it arrived on does.
//! - Each kind of process has its own request enum, in [`worker`], so a request that it may not
//!   make cannot be written.
//! - A request that needs an answer includes a new channel for it, `reply_to`. The broker answers a
//!   denial there, or hands the channel to whoever will do the work. Closing it cancels the request,
//!   so there are no request numbers to forge or confuse.
//!
//! Not public API: depend on `cofferdam`.

// A field is documented where its name does not say it all.
#![allow(missing_docs)]

pub mod activity;
pub mod broker;
pub mod capacity;
pub mod cluster;
pub mod command;
pub mod confinement;
pub mod conversation;
pub mod copier;
pub mod daemon;
pub mod document;
pub mod event;
pub mod guard;
pub mod helper;
pub mod http;
pub mod image;
pub mod inside;
pub mod inspector;
pub mod job;
pub mod mcp;
pub mod model;
pub mod notice;
pub mod refusal;
pub mod review;
pub mod sandbox;
pub mod secret;
pub mod service;
pub mod setup;
pub mod ssh;
pub mod substitute;
pub mod text;
pub mod vm;
pub mod widen;
pub mod worker;
pub mod zygote;

/// Declares that types cross channels, with the ordinary size limit or the large one.
macro_rules! messages {
    ($($small:ty),* $(; large: $($large:ty),*)?) => {
        $(impl cofferdam_ipc::Message for $small {})*
        $($(impl cofferdam_ipc::Message for $large {
            const LIMIT: usize = cofferdam_ipc::LARGE;
        })*)?
    };
}
use messages;
