//! File operations that stay safe where a worker may have planted a link, a pipe or a huge file.
//!
//! Not public API: depend on `cofferdam`.

mod clean_up;
mod git_pointer;
mod names;
mod read;
mod resolve;
pub mod tree;
mod write;

pub use clean_up::remove_with_prefix;
pub use git_pointer::{MAX_POINTER_BYTES, follow_git_pointer};
pub use names::{digest, short_name, unique_name};
pub use read::{paths_in, read_regular, read_through_no_link};
pub use resolve::{Resolved, is_within, outermost, resolve, resolve_existing_part};
pub use write::{private_directory, write_whole};
