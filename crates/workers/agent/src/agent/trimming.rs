//! Keeping a conversation within the model's context.
//!
//! Only the provider can count tokens, so they are estimated from the bytes, at the rate of its last count.

use cofferdam_protocol::model::{Message, ToolResult, Turn};

/// Trimming starts at the first share of the context, which leaves room for the reply. It goes down to
/// the second, so that the provider's cache then serves many turns.
const HIGH: f64 = 0.85;
const LOW: f64 = 0.6;

/// Until the provider has counted. Prose has about a quarter, and code more.
const TOKENS_PER_BYTE: f64 = 0.3;

/// About what a picture costs, as text.
const IMAGE_BYTES: usize = 5000;

const LEFT_OUT: &str = "[this result is left out, to fit the context]";

pub struct Budget {
    context_tokens: f64,
    tokens_per_byte: f64,
}

impl Budget {
    pub fn new(context_tokens: u32) -> Self {
        Self {
            context_tokens: context_tokens.into(),
            tokens_per_byte: TOKENS_PER_BYTE,
        }
    }

    /// The provider has counted `tokens` in `turn`, or none if it does not count.
    pub fn note_count(&mut self, turn: &Turn, tokens: u64) {
        if tokens > 0 {
            // A short turn is mostly the provider's own additions.
            self.tokens_per_byte = (tokens as f64 / size(turn) as f64).clamp(0.15, 1.0);
        }
    }

    /// The provider has refused `turn` as too long, so the context is smaller than that.
    pub fn note_overflow(&mut self, turn: &Turn) {
        self.context_tokens = self
            .context_tokens
            .min(size(turn) as f64 * self.tokens_per_byte);
    }

    /// Returns whether it left anything out. The message at `request` stays, and that is kept pointing to it.
    pub fn trim(&self, turn: &mut Turn, request: &mut usize) -> bool {
        let bytes = |share: f64| (self.context_tokens * share / self.tokens_per_byte) as usize;
        let before = size(turn);
        if before <= bytes(HIGH) {
            return false;
        }
        let mut excess = before - bytes(LOW);
        *request -= drop_exchanges(&mut turn.messages, *request, &mut excess);
        drop_results(&mut turn.messages, &mut excess);
        // The newest results are cut only as far as they must be.
        cut_last_results(
            &mut turn.messages,
            excess.saturating_sub(bytes(HIGH) - bytes(LOW)),
        );
        let has_trimmed = size(turn) < before;
        if has_trimmed {
            drop_older_thoughts(&mut turn.messages);
        }
        has_trimmed
    }
}

/// Removes the oldest of the exchanges before `request`, each whole. Returns how many messages that was.
fn drop_exchanges(messages: &mut Vec<Message>, request: usize, excess: &mut usize) -> usize {
    let mut count = 0;
    while count < request && (*excess > 0 || !matches!(messages[count], Message::User(_))) {
        *excess = excess.saturating_sub(size_of_message(&messages[count]));
        count += 1;
    }
    messages.drain(..count).len()
}

/// Empties the oldest results, but not the last, which the model has yet to see.
fn drop_results(messages: &mut [Message], excess: &mut usize) {
    let Some((_, seen)) = messages.split_last_mut() else {
        return;
    };
    for result in seen.iter_mut().flat_map(results_of) {
        if *excess > 0 && size_of_result(result) > LEFT_OUT.len() {
            *excess = excess.saturating_sub(size_of_result(result) - LEFT_OUT.len());
            (result.text, result.image) = (LEFT_OUT.into(), None);
        }
    }
}

fn cut_last_results(messages: &mut [Message], mut excess: usize) {
    const NOTE: &str = "\n[the rest is left out, to fit the context]";
    for result in messages.last_mut().into_iter().flat_map(results_of).rev() {
        let length = result.text.len();
        let kept = result
            .text
            .floor_char_boundary(length.saturating_sub(excess + NOTE.len()));
        if excess > 0 && kept + NOTE.len() < length {
            result.text.replace_range(kept.., NOTE);
            excess = excess.saturating_sub(length - result.text.len());
        }
    }
}

/// A provider may bind its thinking to the history that it saw. It still wants the last back, with its calls.
fn drop_older_thoughts(messages: &mut [Message]) {
    let replies = messages.iter_mut().filter_map(|message| match message {
        Message::Assistant(completion) => Some(completion),
        _ => None,
    });
    replies
        .rev()
        .skip(1)
        .for_each(|reply| reply.thoughts.clear());
}

fn results_of(message: &mut Message) -> &mut [ToolResult] {
    match message {
        Message::Results(results) => results,
        _ => &mut [],
    }
}

fn size(turn: &Turn) -> usize {
    let tools = turn.tools.iter();
    let tools = tools.map(|tool| tool.name.len() + tool.description.len() + tool.schema.len());
    turn.system.len()
        + tools
            .chain(turn.messages.iter().map(size_of_message))
            .sum::<usize>()
}

fn size_of_message(message: &Message) -> usize {
    match message {
        Message::User(text) => text.len(),
        Message::Assistant(reply) => {
            let calls = reply
                .calls
                .iter()
                .map(|call| call.name.len() + call.arguments.len());
            reply.text.len() + calls.sum::<usize>()
        }
        Message::Results(results) => results.iter().map(size_of_result).sum(),
    }
}

fn size_of_result(result: &ToolResult) -> usize {
    result.text.len() + result.image.as_ref().map_or(0, |_| IMAGE_BYTES)
}

#[cfg(test)]
mod tests {
    use cofferdam_protocol::model::{Completion, ToolCall};

    use super::*;

    #[test]
    fn a_trimmed_turn_fits_keeps_its_request_and_pairs_each_call_with_its_result() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (budget, mut turn) = (Budget::new(3000), Turn::default());
            for exchange in 0..8 {
                let mut request = turn.messages.len();
                turn.messages
                    .push(Message::User(format!("request {exchange}")));
                for _ in 0..random.usize(..6) {
                    let result = ToolResult {
                        call_id: String::new(),
                        text: "é".repeat(random.usize(..8000)),
                        is_error: false,
                        image: None,
                    };
                    let calling = Completion {
                        calls: vec![ToolCall::default()],
                        ..Completion::default()
                    };
                    turn.messages
                        .extend([Message::Assistant(calling), Message::Results(vec![result])]);
                    let before = size(&turn);
                    let has_trimmed = budget.trim(&mut turn, &mut request);
                    assert_eq!(has_trimmed, before > 8500, "seed {seed}");
                    assert!(size(&turn) <= 8500, "seed {seed}");
                    assert!(
                        matches!(&turn.messages[request], Message::User(text) if text.ends_with(&exchange.to_string()))
                    );
                    assert!(matches!(turn.messages[0], Message::User(_)));
                    for pair in turn.messages.windows(2) {
                        let has_calls = matches!(&pair[0], Message::Assistant(reply) if !reply.calls.is_empty());
                        assert_eq!(has_calls, matches!(pair[1], Message::Results(_)));
                    }
                }
                turn.messages
                    .push(Message::Assistant(Completion::default()));
            }
        }
    }
}
