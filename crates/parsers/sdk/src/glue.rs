//! The generated bindings, and conversions between their types and the SDK's.

#![allow(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

wit_bindgen::generate!({
    path: "../../workers/wasm/wit",
    world: "parser",
    pub_export_macro: true,
});

pub use exports::cofferdam::parser::document as wit;

impl From<wit::Request> for crate::Request {
    fn from(request: wit::Request) -> Self {
        Self {
            name: request.name,
            media_type: request.media_type,
            format: request.format,
            url: request.url,
            options: request.options,
        }
    }
}

impl From<crate::Document> for wit::Parsed {
    fn from(document: crate::Document) -> Self {
        let link = |crate::Link { text, url }| wit::Link { text, url };
        Self {
            format: document.format,
            markdown: document.markdown,
            title: document.title,
            pages: document.pages,
            links: document.links.into_iter().map(link).collect(),
            warnings: document.warnings,
            image: document.image.map(|image| wit::Image {
                media_type: image.media_type,
                width: image.width,
                height: image.height,
                bytes: image.bytes,
            }),
        }
    }
}

impl From<crate::Failure> for wit::Failure {
    fn from(failure: crate::Failure) -> Self {
        match failure {
            crate::Failure::OtherFormat(format) => Self::OtherFormat(format),
            crate::Failure::Unreadable(reason) => Self::Unreadable(reason),
        }
    }
}
