//! Reading a provider's count of tokens, in any of the three APIs.

use cofferdam_protocol::activity::Usage;
use serde_json::Value;

/// Takes in any count that `event` has. A later count includes the earlier ones, or leaves them out.
pub fn note(usage: &mut Usage, event: &Value) {
    for counts in [event, &event["message"], &event["response"]].map(|part| &part["usage"]) {
        let number = |pointer: &&str| counts.pointer(pointer)?.as_u64();
        let sum = |pointers: &[&str]| {
            pointers
                .iter()
                .filter_map(number)
                .fold(0, u64::saturating_add)
        };
        // Anthropic counts what it reads from its cache, and writes there, apart from the rest.
        let input = sum(&[
            "/prompt_tokens",
            "/input_tokens",
            "/cache_read_input_tokens",
            "/cache_creation_input_tokens",
        ]);
        let cached = sum(&[
            "/prompt_tokens_details/cached_tokens",
            "/input_tokens_details/cached_tokens",
            "/cache_read_input_tokens",
        ]);
        let output = sum(&["/completion_tokens", "/output_tokens"]);
        usage.input_tokens = usage.input_tokens.max(input);
        usage.cached_tokens = usage.cached_tokens.max(cached);
        usage.output_tokens = usage.output_tokens.max(output);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_api_comes_to_the_same_count() {
        let chat = [json!({ "choices": [], "usage": {
            "prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": { "cached_tokens": 60 } } })];
        let responses = [json!({ "response": { "usage": {
            "input_tokens": 100, "output_tokens": 7, "input_tokens_details": { "cached_tokens": 60 } } } })];
        let messages = [
            json!({ "message": { "usage": {
                "input_tokens": 10, "cache_creation_input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 1 } } }),
            json!({ "usage": { "output_tokens": 7 } }),
        ];
        for events in [&chat[..], &responses, &messages] {
            let mut usage = Usage::default();
            events.iter().for_each(|event| note(&mut usage, event));
            let counts = (usage.input_tokens, usage.cached_tokens, usage.output_tokens);
            assert_eq!(counts, (100, 60, 7), "{events:?}");
        }
    }
}
