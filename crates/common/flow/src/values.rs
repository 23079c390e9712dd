//! Comparing addresses, URLs and paths as their readers would. Where readers differ, nothing matches.

/// A URL for the web, which may lack its scheme.
pub struct WebUrl<'a> {
    is_secure: Option<bool>,
    /// In lower case, with any port.
    host: String,
    /// The path, the query and the fragment. It is empty for a site's front page.
    rest: &'a str,
}

impl<'a> WebUrl<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let after = |scheme: &str| {
            let (start, rest) = text.split_at_checked(scheme.len())?;
            start.eq_ignore_ascii_case(scheme).then_some(rest)
        };
        let (is_secure, unschemed) = match (after("https://"), after("http://")) {
            (Some(rest), _) => (Some(true), rest),
            (_, Some(rest)) => (Some(false), rest),
            _ => (None, text),
        };
        let (host, rest) =
            unschemed.split_at(unschemed.find(['/', '?', '#']).unwrap_or(unschemed.len()));
        let is_host = !host.is_empty()
            && host
                .chars()
                .all(|each| each.is_alphanumeric() || ".-_:".contains(each));
        let is_one_word = !rest.contains(|each: char| each.is_whitespace() || each.is_control());
        (is_host && is_one_word).then(|| Self {
            is_secure,
            host: host.to_ascii_lowercase(),
            rest: if rest == "/" { "" } else { rest },
        })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// With a scheme, and with a path.
    pub fn in_full(&self) -> String {
        let scheme = if self.is_secure == Some(false) {
            "http"
        } else {
            "https"
        };
        let slash = if self.rest.starts_with('/') { "" } else { "/" };
        format!("{scheme}://{}{slash}{}", self.host, self.rest)
    }

    /// People leave a scheme out, but one that they did give cannot be changed.
    fn has_origin_of(&self, named: &Self) -> bool {
        self.host == named.host
            && self
                .is_secure
                .zip(named.is_secure)
                .is_none_or(|(own, other)| own == other)
    }

    pub fn is(&self, named: &Self) -> bool {
        self.has_origin_of(named) && self.rest == named.rest
    }

    pub fn is_on(&self, site: &Self) -> bool {
        let path = self.rest.split(['?', '#']).next().unwrap_or_default();
        self.has_origin_of(site) && (site.rest.is_empty() || is_in_directory(path, site.rest))
    }
}

/// Whether `path` is `directory`, or beneath it and with no way of climbing out.
pub fn is_in_directory(path: &str, directory: &str) -> bool {
    let stays = |rest: &str| {
        let rest = rest.to_ascii_lowercase();
        let is_odd = rest.contains(|each: char| each.is_control() || "\\;".contains(each));
        let is_encoded = ["%2e", "%2f", "%5c", "%25"]
            .iter()
            .any(|code| rest.contains(code));
        !(is_odd || is_encoded || rest.split('/').any(|name| name.trim().starts_with("..")))
    };
    let rest = path.strip_prefix(directory.trim_end_matches('/'));
    !directory.is_empty()
        && rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('/') && stays(rest)))
}

pub(crate) fn is_mail_address(text: &str) -> bool {
    let is_plain = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|each| each.is_alphanumeric() || "._+-'".contains(each))
    };
    text.split_once('@')
        .is_some_and(|(user, domain)| is_plain(user) && is_plain(domain) && domain.contains('.'))
}

/// The same for two spellings of one address, and for a channel or a person with or without its sign.
pub(crate) fn usual_form(text: &str) -> String {
    if is_mail_address(text) {
        // Only ASCII, since other letters can become it in lower case.
        return text.to_ascii_lowercase();
    }
    let unsigned = text.strip_prefix(['#', '@']);
    unsigned
        .filter(|name| name.starts_with(char::is_alphabetic) && !name.contains(['.', '/']))
        .unwrap_or(text)
        .into()
}
