//! What a parser is asked.

use crate::{Failure, unreadable};

/// What the caller believes about the document, and what it wants from it.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The file's name or the URL's last segment. A hint only.
    pub name: Option<String>,
    /// A `Content-Type`, parameters included. A hint only.
    pub media_type: Option<String>,
    /// A format that the user insists on, such as `csv`.
    pub format: Option<String>,
    /// Where the document came from, to resolve relative links against.
    pub url: Option<String>,
    /// Named settings, such as `pages` = `2-5`.
    pub options: Vec<(String, String)>,
}

impl Request {
    /// The last value given for the option `name`.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options
            .iter()
            .rev()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// An option that is `true` or `false`, and false if absent.
    pub fn flag(&self, name: &str) -> Result<bool, Failure> {
        let value = self.option(name).unwrap_or("false");
        value
            .parse()
            .map_err(|_| unreadable(format!("{name} is true or false, not {value:?}")))
    }

    /// The `charset` parameter of the media type.
    pub fn charset(&self) -> Option<&str> {
        let parameters = self.media_type.as_deref()?.split(';').skip(1);
        parameters
            .filter_map(|parameter| parameter.split_once('='))
            .find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))
            .map(|(_, value)| value.trim().trim_matches('"'))
    }
}
