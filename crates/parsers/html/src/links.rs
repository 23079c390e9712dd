//! Resolves a page's links, and lists them.

use std::rc::Rc;

use cofferdam_parser_sdk::Link;
use dom_query::{Document, NodeRef};
use url::Url;

use crate::tree;

/// A link is written again for each block inside it, and a base for each link.
const MAX_URL_BYTES: usize = 4 << 10;

pub struct Links {
    base: Option<Url>,
    list: Vec<Link>,
}

impl Links {
    pub fn new(page: &Document, url: Option<&str>) -> Self {
        let url = url.and_then(|url| Url::parse(url).ok());
        let declared = tree::elements(page.root(), "base").find_map(|base| base.attr("href"));
        let declared =
            declared.and_then(|href| Url::options().base_url(url.as_ref()).parse(&href).ok());
        let base = declared
            .or(url)
            .filter(|base| base.as_str().len() <= MAX_URL_BYTES);
        Self {
            base,
            list: Vec::new(),
        }
    }

    /// The address that `reference` names, unless it is a script or inline data.
    pub fn resolve(&self, reference: &str) -> Option<String> {
        let reference = reference.trim();
        if reference.is_empty() || reference.len() > MAX_URL_BYTES {
            return None;
        }
        match Url::options().base_url(self.base.as_ref()).parse(reference) {
            Ok(url) if matches!(url.scheme(), "javascript" | "vbscript" | "data") => None,
            Ok(url) => Some(url.into()),
            Err(_) => Some(reference.to_owned()),
        }
    }

    /// Lists the link that `anchor` makes, and returns its address. One within the page is no link.
    pub fn add(&mut self, anchor: &NodeRef) -> Option<Rc<str>> {
        let url = self.resolve(&anchor.attr("href").filter(|href| !href.starts_with('#'))?)?;
        let mut text = tree::text(anchor);
        if text.trim().is_empty() {
            text = anchor
                .descendants_it()
                .find_map(|node| node.attr("alt"))?
                .into();
        }
        let shared = url.as_str().into();
        self.list.push(Link { text, url });
        Some(shared)
    }

    pub fn into_list(self) -> Vec<Link> {
        self.list
    }
}
