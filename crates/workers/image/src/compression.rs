//! Reading an archive however it is compressed. Its first bytes say, since `docker save` does not.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::refusal;

const BUFFER_BYTES: usize = 256 << 10;

pub fn decompressed<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    source.by_ref().take(6).read_to_end(&mut start)?;
    let whole = io::Cursor::new(start.clone()).chain(source);
    let whole = BufReader::with_capacity(BUFFER_BYTES, whole);
    let unsupported = |format| {
        Err(refusal(format!(
            "it is in the format {format}; only tar, gzip and zstd are read"
        )))
    };
    match start[..] {
        [] => Err(refusal("it is empty")),
        [0x1f, 0x8b, ..] => Ok(Box::new(MultiGzDecoder::new(whole))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Box::new(Zstd {
            source: whole,
            frame: FrameDecoder::new(),
            is_in_frame: false,
        })),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => unsupported("xz"),
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41] => unsupported("bzip2"),
        [b'P', b'K', 3, 4, ..] => unsupported("zip"),
        _ => Ok(Box::new(whole)),
    }
}

/// The library reads one frame, and a layer may have many, with others between that are to be skipped.
struct Zstd<R> {
    source: R,
    frame: FrameDecoder,
    is_in_frame: bool,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.is_in_frame && self.frame.can_collect() > 0 {
                return self.frame.read(buffer);
            } else if self.is_in_frame && !self.frame.is_finished() {
                let some = BlockDecodingStrategy::UptoBlocks(1);
                self.frame
                    .decode_blocks(&mut self.source, some)
                    .map_err(damaged)?;
                continue;
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            }
            self.is_in_frame = match self.frame.reset(&mut self.source) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    io::copy(
                        &mut self.source.by_ref().take(length.into()),
                        &mut io::sink(),
                    )?;
                    false
                }
                started => started.map(|()| true).map_err(damaged)?,
            };
        }
    }
}

fn damaged(error: FrameDecoderError) -> io::Error {
    refusal(format!("its zstd data is damaged or cut short ({error})"))
}
