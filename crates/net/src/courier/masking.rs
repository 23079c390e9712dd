//! Starring out a secret that an origin sends back. This is a second line only: an origin that
//! will encode a secret in some other way for whoever asks has given it away.

use std::io::{self, Write};

use cofferdam_policy::Injection;
use cofferdam_protocol::broker::SecretValue;
use cofferdam_protocol::http::Headers;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use memchr::memmem::Finder;

use super::rebuild::credential;

/// Anything shorter is a stand-in for a key, such as `none`, and would match ordinary text.
const LEAST_BYTES: usize = 8;

/// Compressed bytes are taken this many at a time, which inflate to about a megabyte at most.
const COMPRESSED_STEP: usize = 1024;

/// Replaces each spelling of a secret with as many stars, so that lengths stay true.
pub struct Masker {
    spellings: Vec<Finder<'static>>,
    /// The end of the last piece, which could be the start of a secret.
    held: Vec<u8>,
}

impl Masker {
    /// `secrets` has a value for each injection, and then perhaps a newer one for each.
    pub fn new(injections: &[Injection], secrets: &[SecretValue]) -> Self {
        let mut spellings = Vec::new();
        for (injection, secret) in injections.iter().cycle().zip(secrets) {
            let basic = matches!(injection, Injection::Basic { .. })
                .then(|| credential(injection, secret).1.replace("Basic ", ""));
            for plain in
                basic.into_iter().chain([secret.0.clone()]).filter(|plain| plain.len() >= LEAST_BYTES)
            {
                let in_url = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
                    true => char::from(byte).into(),
                    false => format!("%{byte:02X}"),
                };
                let in_json = plain.replace('\\', r"\\").replace('"', "\\\"");
                spellings.extend([
                    plain.bytes().map(in_url).collect::<String>(),
                    in_json.replace('/', r"\/"),
                    in_json,
                    plain,
                ]);
            }
        }
        spellings.dedup();
        Self {
            spellings: spellings.iter().map(|spelling| Finder::new(spelling).into_owned()).collect(),
            held: Vec::new(),
        }
    }

    pub fn whole(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for spelling in &self.spellings {
            let mut searched = 0;
            while let Some(offset) = spelling.find(&bytes[searched..]) {
                let start = searched + offset;
                searched = start + spelling.needle().len();
                bytes[start..searched].fill(b'*');
            }
        }
        bytes
    }

    pub fn headers(&self, headers: Headers) -> Headers {
        let name = |name: String| String::from_utf8_lossy(&self.whole(name.into())).into_owned();
        headers.into_iter().map(|(key, value)| (name(key), self.whole(value.into_vec()).into())).collect()
    }

    /// Holds back only what could be the start of a secret, so that a stream of events is not delayed.
    fn piece(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        let joined =
            if self.held.is_empty() { bytes } else { [std::mem::take(&mut self.held), bytes].concat() };
        let mut bytes = self.whole(joined);
        let overlap =
            |needle: &[u8]| (1..needle.len()).rev().find(|length| bytes.ends_with(&needle[..*length]));
        let doubtful =
            self.spellings.iter().filter_map(|spelling| overlap(spelling.needle())).max().unwrap_or(0);
        self.held = bytes.split_off(bytes.len() - doubtful);
        bytes
    }
}

enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

/// Masks a body, and first decodes it if the origin compressed it though asked not to.
pub struct Scrubber {
    pub masker: Masker,
    decoder: Option<Decoder>,
}

impl Scrubber {
    pub fn new(masker: Masker, headers: &mut HeaderMap, has_body: bool) -> io::Result<Self> {
        let codings = [CONTENT_ENCODING, hyper::header::TRANSFER_ENCODING].map(|name| headers.get_all(name));
        let codings: Vec<_> = codings
            .iter()
            .flatten()
            .map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
            .collect();
        let codings = codings.iter().flat_map(|list| list.split(',')).map(str::trim);
        let decoder = match codings
            .filter(|coding| !["", "identity", "chunked"].contains(coding))
            .collect::<Vec<_>>()[..]
        {
            _ if masker.spellings.is_empty() || !has_body => None,
            [] => None,
            ["gzip" | "x-gzip"] => Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new()))),
            ["deflate"] => Some(Decoder::Deflate(ZlibDecoder::new(Vec::new()))),
            _ => {
                return Err(io::Error::other(
                    "its answer is compressed in a way that cannot be searched for the secret",
                ));
            }
        };
        if decoder.is_some() {
            headers.remove(CONTENT_ENCODING);
            headers.remove(CONTENT_LENGTH);
        }
        Ok(Self { masker, decoder })
    }

    /// What may be passed on of `bytes`, a little at a time.
    pub fn scrub(&mut self, mut bytes: Vec<u8>) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let mut taken = 0;
        std::iter::from_fn(move || {
            let rest = bytes.get(taken..).filter(|rest| !rest.is_empty())?;
            let step = &rest[..rest.len().min(COMPRESSED_STEP)];
            taken += step.len();
            let plain = match &mut self.decoder {
                None => Ok(std::mem::take(&mut bytes)),
                Some(Decoder::Gzip(decoder)) => {
                    feed(decoder, step).map(|()| std::mem::take(decoder.get_mut()))
                }
                Some(Decoder::Deflate(decoder)) => {
                    feed(decoder, step).map(|()| std::mem::take(decoder.get_mut()))
                }
            };
            Some(plain.map(|plain| self.masker.piece(plain)))
        })
    }

    /// What was still held back.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        let rest = match self.decoder {
            None => Vec::new(),
            Some(Decoder::Gzip(decoder)) => decoder.finish()?,
            Some(Decoder::Deflate(decoder)) => decoder.finish()?,
        };
        Ok(self.masker.whole([self.masker.held.as_slice(), &rest].concat()))
    }
}

fn feed(decoder: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    decoder.write_all(bytes).and_then(|()| decoder.flush())
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    const SECRET: &str = "made-made-up/key";

    fn scrubber(coding: &str) -> io::Result<Scrubber> {
        let masker = Masker::new(&[Injection::bearer()], &[SecretValue(SECRET.into())]);
        Scrubber::new(masker, &mut HeaderMap::from_iter([(CONTENT_ENCODING, coding.parse().unwrap())]), true)
    }

    #[test]
    fn a_secret_is_masked_and_nothing_else_changes_however_the_body_is_cut_or_compressed() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..400 {
            let words = [SECRET, "made-", "made-made-up/", "m", " ", "key"];
            let text: String = (0..random.usize(..40)).map(|_| random.choice(words).unwrap()).collect();
            let (coding, mut body) = (["identity", "gzip"][round % 2], text.clone().into_bytes());
            if coding == "gzip" {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(&body).unwrap();
                body = encoder.finish().unwrap();
            }
            let (mut scrubber, mut passed) = (scrubber(coding).unwrap(), Vec::new());
            for piece in body.chunks(random.usize(1..30)) {
                passed.extend(scrubber.scrub(piece.into()).flat_map(Result::unwrap));
            }
            passed.extend(scrubber.finish().unwrap());
            assert_eq!(String::from_utf8(passed).unwrap(), text.replace(SECRET, &"*".repeat(SECRET.len())));
        }
    }

    #[test]
    fn an_event_is_not_held_back() {
        let passed: Vec<u8> =
            scrubber("identity").unwrap().scrub(b"data: made\n\n".into()).flat_map(Result::unwrap).collect();
        assert_eq!(passed, b"data: made\n\n");
    }

    #[test]
    fn a_body_that_cannot_be_searched_is_refused() {
        assert!(scrubber("br").is_err() && scrubber("gzip, gzip").is_err());
    }
}
