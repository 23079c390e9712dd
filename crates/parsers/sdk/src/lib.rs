//! Write a document parser for Cofferdam as one safe function.
//!
//! ```
//! use cofferdam_parser_sdk::{Document, Failure, Request, decode, export_parser};
//!
//! pub fn parse(content: &[u8], request: &Request) -> Result<Document, Failure> {
//!     let mut document = Document::new("shout");
//!     document.markdown = decode(content, request, None, &mut document.warnings)?.to_uppercase();
//!     document.finish()
//! }
//!
//! export_parser!(parse);
//!
//! assert_eq!(parse(b"hello", &Request::default()).unwrap().markdown, "HELLO\n");
//! ```
//!
//! A panic in a component is a trap, and a trap carries no message. Return a [`Failure`] instead.

mod document;
mod encoding;
mod format;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod glue;
mod invisible;
pub mod markdown;
mod pages;
mod request;
mod sniff;

pub use document::{Document, Failure, Image, Link, MAX_MARKDOWN_BYTES, count, unreadable};
pub use encoding::decode;
pub use format::Format;
pub use invisible::remove_invisible;
pub use pages::{page_marker, selected_pages};
pub use request::Request;
pub use sniff::{identify, mislabelled};

/// Makes a `fn(&[u8], &Request) -> Result<Document, Failure>` the component's one export.
///
/// In a native build it only checks the function's type, so the same crate can be tested natively.
#[macro_export]
macro_rules! export_parser {
    ($parse:path) => {
        const _: () = {
            const PARSE: fn(&[u8], &$crate::Request) -> Result<$crate::Document, $crate::Failure> =
                $parse;

            #[cfg(not(target_arch = "wasm32"))]
            let _ = PARSE;

            #[cfg(target_arch = "wasm32")]
            const _: () = {
                struct Component;

                impl $crate::glue::wit::Guest for Component {
                    fn parse(
                        content: Vec<u8>,
                        request: $crate::glue::wit::Request,
                    ) -> Result<$crate::glue::wit::Parsed, $crate::glue::wit::Failure> {
                        Ok(PARSE(&content, &request.into())?.into())
                    }
                }

        $crate::glue::export!(Component with_types_in $crate::glue);
            };
        };
    };
}
