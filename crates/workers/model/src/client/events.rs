//! Server-sent events, however the stream is cut into pieces.

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Option<String>,
    after_return: bool,
}

impl Events {
    /// The data of each event that `piece` completes. No piece means the end of the stream, where
    /// some servers leave out the last blank line.
    pub fn feed(&mut self, piece: Option<&[u8]>) -> Vec<String> {
        let mut complete = Vec::new();
        for &byte in piece.unwrap_or(b"\r\r") {
            match (
                byte,
                std::mem::replace(&mut self.after_return, byte == b'\r'),
            ) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => complete.extend(self.end_line()),
                _ => self.line.push(byte),
            }
        }
        complete
    }

    fn end_line(&mut self) -> Option<String> {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            return self.data.take();
        }
        let line = String::from_utf8_lossy(&line);
        let value = line.trim_start_matches('\u{feff}').strip_prefix("data:")?;
        let value = value.strip_prefix(' ').unwrap_or(value);
        match &mut self.data {
            Some(data) => data.extend(["\n", value]),
            None => self.data = Some(value.into()),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_events_are_the_same_for_any_line_ending_and_any_cuts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let stream = "\u{feff}data: 語\n\n: ping\n\nevent: x\ndata:a\ndata:  b\n\ndata: [DONE]";
            let stream = stream.replace('\n', random.choice(["\n", "\r\n", "\r"]).unwrap());
            let mut events = Events::default();
            let pieces = stream
                .as_bytes()
                .chunks(random.usize(1..9))
                .map(Some)
                .chain([None]);
            assert_eq!(
                pieces
                    .flat_map(|piece| events.feed(piece))
                    .collect::<Vec<_>>(),
                ["語", "a\n b", "[DONE]"]
            );
        }
    }
}
