//! Taking the credentials out of a URL in a setting.

use crate::credentials::holds_credential;

/// Stands for a part of a path that may be a token. Without the whole setting, a private package
/// would be fetched from the public registry, and this way the request fails instead.
pub const LEFT_OUT: &str = "cofferdam-left-out";

/// A piece of a setting's value, between spaces, commas or quotes. A login may hold all but spaces.
pub(crate) fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.split_inclusive(is_separator).next()?;
        let login_end = first.find("://").and_then(|at| {
            let word = text[at + 3..].split(char::is_whitespace).next()?;
            let own = word.split("://").next()?;
            let host_end = own.find('/').unwrap_or(own.len());
            Some(
                at + 3
                    + own[..host_end]
                        .rfind('@')
                        .or_else(|| own.find('@').filter(|_| own[..host_end].contains(':')))?,
            )
        });
        let from = login_end.unwrap_or(0);
        let piece;
        (piece, text) =
            text.split_at(from + text[from..].split_inclusive(is_separator).next()?.len());
        Some(piece)
    })
}

fn is_separator(next: char) -> bool {
    next.is_whitespace() || ",|'\"".contains(next)
}

/// The scheme, the login, the host and the rest of a URL. A password may hold any character.
fn parts(url: &str) -> Option<(&str, Option<&str>, &str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let first = rest.split('/').next().unwrap_or(rest);
    let has_port =
        |(_, port): (&str, &str)| port.trim_end_matches(is_separator).parse::<u16>().is_ok();
    let is_cut_by_slash =
        !first.contains(['@', '[']) && first.split_once(':').is_some_and(|parts| !has_port(parts));
    let at = if is_cut_by_slash {
        rest.find('@')
    } else {
        first.rfind('@')
    };
    let (login, place) = at.map_or((None, rest), |at| (Some(&rest[..at]), &rest[at + 1..]));
    let (host, rest) = place.split_at(place.find(['/', '?', '#']).unwrap_or(place.len()));
    Some((scheme, login, host, rest))
}

/// `text`, without the login of any URL in it, nor a part of its path that looks like a token.
pub fn redact(text: &str) -> String {
    let one = |piece: &str| {
        let word = piece.trim_end_matches(is_separator);
        let Some((scheme, login, host, rest)) = parts(word) else {
            return piece.into();
        };
        // Over ssh, the user's name is no secret.
        let user = login
            .and_then(|login| login.split(':').next())
            .filter(|_| scheme.ends_with("ssh"));
        let user = user.map(|user| format!("{user}@")).unwrap_or_default();
        let path: Vec<_> = rest
            .split('/')
            .map(|part| {
                if holds_credential(part) {
                    LEFT_OUT
                } else {
                    part
                }
            })
            .collect();
        format!(
            "{scheme}://{user}{host}{}{}",
            path.join("/"),
            &piece[word.len()..]
        )
    };
    pieces(text).map(one).collect()
}

/// The first URL in `text` that has a login: the URL without it, the user and the password. A lone
/// token stands in the user's place.
pub fn login(text: &str) -> Option<(String, &str, &str)> {
    pieces(text).find_map(|piece| {
        let url = piece.trim_end_matches(is_separator);
        let (scheme, login, ..) = parts(url)?;
        let login = login.filter(|_| scheme.contains("http"))?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Some((redact(url), user, password))
    })
}

/// The HTTP URLs in a value, without a prefix such as Cargo's `sparse+`.
pub fn web_addresses(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).filter_map(|piece| {
        let start = piece.find("https://").or_else(|| piece.find("http://"))?;
        Some(piece[start..].trim_end_matches(is_separator))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_survives_whatever_characters_it_has() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let odd = random
                .choice(["", "@", "/", ":", "%40", "?", "#", "!", ",", "'", "|", ",/"])
                .unwrap();
            let [start, end] = [(); 2].map(|()| format!("Z{}", random.alphanumeric()));
            let text =
                format!("a.test, sparse+https://me:{start}{odd}{end}@b.test:8443/@x/simple/ c");
            assert_eq!(
                redact(&text),
                "a.test, sparse+https://b.test:8443/@x/simple/ c",
                "{text}"
            );
        }
    }

    #[test]
    fn a_token_in_a_path_is_replaced_and_an_ssh_user_stays() {
        assert_eq!(
            redact("https://a.test/a1b2c3d4e5f6g7h8i9j0k1/me/"),
            "https://a.test/cofferdam-left-out/me/"
        );
        for url in [
            "ssh://git@a.test/b",
            "http://a.test:4873/@scope/",
            "http://[::1]:80/@a",
        ] {
            assert_eq!(redact(url), url);
        }
    }
}
