//! Writers of GitHub-flavoured Markdown that take care of escaping and nesting.

mod blocks;
mod escape;
mod inline;
mod script;
mod table;

pub use blocks::Blocks;
pub use escape::{escape, fenced, picture};
pub use inline::{Inline, Style};
pub use script::Script;
pub use table::Table;
