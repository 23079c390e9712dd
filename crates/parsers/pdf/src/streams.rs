//! Unpacks streams within a budget, so that a small file cannot ask for endless work.

use std::borrow::Cow;

use cofferdam_parser_sdk::{Failure, unreadable};
use hayro_syntax::Filter;
use hayro_syntax::object::Stream;
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_with_limit};

const MAX_STREAM_BYTES: usize = 128 << 20;
const MAX_TOTAL_BYTES: usize = 1 << 30;
/// What using a stream costs at the least. Tiny forms can draw each other billions of times.
const OVERHEAD_BYTES: usize = 1 << 10;
const ZLIB_HEADER_BYTES: usize = 2;

#[derive(Default)]
pub struct Streams {
    spent: usize,
    pub damaged: usize,
}

impl Streams {
    /// The stream's data, or as much of it as can be read.
    pub fn read<'a>(&mut self, stream: &Stream<'a>) -> Result<Cow<'a, [u8]>, Failure> {
        let filters = stream.filters();
        let expands = |filter: &&Filter| {
            !matches!(
                filter,
                Filter::Ascii85Decode | Filter::AsciiHexDecode | Filter::Crypt
            )
        };
        let data = if filters.iter().all(|&filter| filter == Filter::FlateDecode) {
            let data = filters.iter().try_fold(stream.raw_data(), |data, _| {
                self.inflate(&data).map(Cow::Owned)
            })?;
            // The library undoes predictors, and is safe to call now that the size is known.
            if stream.dict().contains_key("DecodeParms") {
                self.unbounded(stream)
            } else {
                data
            }
        } else if filters.iter().filter(expands).count() > 1 {
            return Err(bomb("a stream is compressed several times over"));
        } else {
            self.unbounded(stream)
        };
        self.charge(data.len())?;
        Ok(data)
    }

    /// Counts `bytes` of content against the budget.
    pub fn charge(&mut self, bytes: usize) -> Result<(), Failure> {
        self.spent = self.spent.saturating_add(bytes.max(OVERHEAD_BYTES));
        if self.spent > MAX_TOTAL_BYTES {
            let limit = MAX_TOTAL_BYTES >> 20;
            return Err(bomb(&format!(
                "its pages unpack to more than {limit} MiB; try a range of pages"
            )));
        }
        Ok(())
    }

    fn inflate(&mut self, data: &[u8]) -> Result<Vec<u8>, Failure> {
        // Writers get the checksum wrong, so the zlib wrapping is ignored.
        let Some(data) = data.get(ZLIB_HEADER_BYTES..) else {
            return Ok(Vec::new());
        };
        match decompress_to_vec_with_limit(data, MAX_STREAM_BYTES) {
            Ok(data) => Ok(data),
            Err(error) if error.status == TINFLStatus::HasMoreOutput => Err(bomb(&format!(
                "a stream unpacks to more than {} MiB",
                MAX_STREAM_BYTES >> 20
            ))),
            Err(partial) => {
                self.damaged += 1;
                Ok(partial.output)
            }
        }
    }

    fn unbounded<'a>(&mut self, stream: &Stream<'a>) -> Cow<'a, [u8]> {
        stream
            .decoded_data()
            .inspect_err(|_| self.damaged += 1)
            .unwrap_or_default()
    }
}

fn bomb(how: &str) -> Failure {
    unreadable(format!("the PDF looks like a decompression bomb: {how}"))
}
