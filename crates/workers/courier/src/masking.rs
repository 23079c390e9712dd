//! Starring out a secret that an origin sends back. This is only a second defence: an origin that
//! will encode a secret in some other way for whoever asks has given it away.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::rc::Rc;

use cofferdam_policy::Injection;
use cofferdam_protocol::http::Headers;
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::worker::MAX_MASKED_VALUES;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use memchr::memmem::Finder;

use crate::rebuild::credential;

/// Anything shorter is a stand-in for a key, such as `none`, and would match ordinary text.
const MIN_BYTES: usize = 8;

/// Compressed bytes are taken this many at a time, which inflate to about a megabyte at most.
const COMPRESSED_STEP: usize = 1024;

/// Every spelling of the latest values of a courier's secrets. A stream that is already open sees
/// those that are added later.
#[derive(Clone, Default)]
pub struct Spellings(Rc<RefCell<VecDeque<Spelled>>>);

struct Spelled {
    /// Which of the courier's secrets it is.
    secret: usize,
    value: SecretValue,
    finders: Vec<Finder<'static>>,
}

impl Spellings {
    pub fn add(&self, secret: usize, injection: &Injection, value: &SecretValue) {
        let mut known = self.0.borrow_mut();
        if known
            .iter()
            .any(|known| known.secret == secret && known.value == *value)
        {
            return;
        }
        if known.iter().filter(|known| known.secret == secret).count() == MAX_MASKED_VALUES
            && let Some(oldest) = known.iter().position(|known| known.secret == secret)
        {
            known.remove(oldest);
        }
        let finders = spell(injection, value)
            .iter()
            .map(|spelling| Finder::new(spelling).into_owned())
            .collect();
        known.push_back(Spelled {
            secret,
            value: value.clone(),
            finders,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().iter().all(|known| known.finders.is_empty())
    }

    /// How many of the last `bytes` could belong to a spelling. It does not compare them with one:
    /// a worker that has an origin repeat its guesses would see from the cut which guess was right.
    fn last_word_of(&self, bytes: &[u8]) -> usize {
        let known = self.0.borrow();
        let all = || {
            known
                .iter()
                .flat_map(|known| &known.finders)
                .map(Finder::needle)
        };
        let is_usual = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+-./:=\\_~".contains(byte);
        let are_all_usual = all().flatten().all(is_usual);
        let is_in_word = |byte: &&u8| match are_all_usual {
            true => is_usual(byte),
            false => **byte != b'\n',
        };
        let longest = all().map(<[u8]>::len).max().unwrap_or(0);
        bytes
            .iter()
            .rev()
            .take(longest)
            .take_while(is_in_word)
            .count()
    }
}

fn spell(injection: &Injection, secret: &SecretValue) -> Vec<String> {
    let basic = matches!(injection, Injection::Basic { .. })
        .then(|| credential(injection, secret).1.replace("Basic ", ""));
    let mut spellings = Vec::new();
    for plain in basic
        .into_iter()
        .chain([secret.expose().into()])
        .filter(|plain| plain.len() >= MIN_BYTES)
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
    spellings.dedup();
    spellings
}

/// Replaces each spelling of a secret with as many stars, so that lengths stay true.
#[derive(Clone)]
pub struct Masker {
    pub spellings: Spellings,
    /// The end of the last piece, which could be the start of a secret.
    held: Vec<u8>,
    /// How much of `held` had to be passed on all the same.
    passed: usize,
}

impl Masker {
    pub fn new(spellings: &Spellings) -> Self {
        Self {
            spellings: spellings.clone(),
            held: Vec::new(),
            passed: 0,
        }
    }

    pub fn whole(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let known = self.spellings.0.borrow();
        // All are found first, since one value may be the start of another.
        let finders = known.iter().flat_map(|known| &known.finders);
        let found: Vec<_> = finders
            .flat_map(|finder| {
                finder
                    .find_iter(&bytes)
                    .map(|start| start..start + finder.needle().len())
            })
            .collect();
        found.into_iter().for_each(|range| bytes[range].fill(b'*'));
        bytes
    }

    pub fn headers(&self, headers: Headers) -> Headers {
        let name = |name: String| String::from_utf8_lossy(&self.whole(name.into())).into_owned();
        headers
            .into_iter()
            .map(|(key, value)| (name(key), self.whole(value.into_vec()).into()))
            .collect()
    }

    /// Holds back the last word, which could be the start of a secret. An event ends its line, and so is not delayed.
    pub fn piece(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        let joined = if self.held.is_empty() {
            bytes
        } else {
            [std::mem::take(&mut self.held), bytes].concat()
        };
        let mut bytes = self.whole(joined);
        let doubtful = self.spellings.last_word_of(&bytes);
        self.held = bytes.split_off(bytes.len() - doubtful);
        let repeated = self.passed.min(bytes.len());
        self.passed -= repeated;
        bytes.drain(..repeated);
        bytes
    }

    pub fn is_holding(&self) -> bool {
        self.held.len() > self.passed
    }

    /// What is held back, for a peer that is waiting for it. If it does turn out to be the start of a
    /// secret, the rest of that is still masked.
    pub fn release(&mut self) -> Vec<u8> {
        self.held[std::mem::replace(&mut self.passed, self.held.len())..].into()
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
        let codings =
            [CONTENT_ENCODING, hyper::header::TRANSFER_ENCODING].map(|name| headers.get_all(name));
        let codings: Vec<_> = codings
            .iter()
            .flatten()
            .map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
            .collect();
        let codings = codings
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::trim);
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

    pub fn is_decoding(&self) -> bool {
        self.decoder.is_some()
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
    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        let rest = match self.decoder {
            None => Vec::new(),
            Some(Decoder::Gzip(decoder)) => decoder.finish()?,
            Some(Decoder::Deflate(decoder)) => decoder.finish()?,
        };
        Ok([self.masker.piece(rest), self.masker.release()].concat())
    }
}

fn feed(decoder: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    let fed = decoder.write_all(bytes).and_then(|()| decoder.flush());
    fed.map_err(|error| {
        io::Error::other(format!(
            "its answer cannot be decompressed, to be searched for the secret: {error}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    const SECRET: &str = "made-made-up/key";

    fn scrubber(coding: &str) -> io::Result<Scrubber> {
        let masker = Masker::new(&Spellings::default());
        masker
            .spellings
            .add(0, &Injection::bearer(), &SecretValue::from(SECRET));
        Scrubber::new(
            masker,
            &mut HeaderMap::from_iter([(CONTENT_ENCODING, coding.parse().unwrap())]),
            true,
        )
    }

    #[test]
    fn a_secret_is_masked_and_nothing_else_changes_however_the_body_is_cut_or_compressed() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..400 {
            let words = [SECRET, "made-", "made-made-up/", "m", " ", "key"];
            let text: String = (0..random.usize(..40))
                .map(|_| random.choice(words).unwrap())
                .collect();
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
            assert_eq!(
                String::from_utf8(passed).unwrap(),
                text.replace(SECRET, &"*".repeat(SECRET.len()))
            );
        }
    }

    #[test]
    fn an_event_is_not_held_back() {
        let passed: Vec<u8> = scrubber("identity")
            .unwrap()
            .scrub(b"data: made\n\n".into())
            .flat_map(Result::unwrap)
            .collect();
        assert_eq!(passed, b"data: made\n\n");
    }

    #[test]
    fn where_a_body_is_cut_does_not_tell_whether_it_ends_as_the_secret_starts() {
        let lengths = ["/made-made", "/made-mode", "/abcd-efgh"].map(|guess| {
            let (mut scrubber, body) = (scrubber("identity").unwrap(), format!("no page {guess}"));
            let first = scrubber.scrub(body.into()).flat_map(Result::unwrap).count();
            (first, scrubber.finish().unwrap().len())
        });
        assert_eq!(lengths, [(8, 10); 3]);
    }

    #[test]
    fn a_body_that_cannot_be_searched_is_refused() {
        assert!(scrubber("br").is_err() && scrubber("gzip, gzip").is_err());
    }
}
