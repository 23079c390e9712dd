//! Which failures are worth another try, and when.

use std::time::{Duration, SystemTime};

use cofferdam_policy::Model;
use cofferdam_protocol::refusal::WorkerError;
use cofferdam_worker::http::Reply;
use serde_json::Value;

use super::complaint;

const ATTEMPTS: u32 = 6;
/// An overloaded provider often stays so for minutes, and the conversation is lost if this gives up.
const ATTEMPTS_WHEN_OVERLOADED: u32 = 12;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_OWN_WAIT: Duration = Duration::from_secs(60);
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(300);

/// The types and codes of error that the same request would meet again.
const LASTING: [&str; 8] = [
    "invalid_request_error",
    "authentication_error",
    "billing_error",
    "permission_error",
    "not_found_error",
    "insufficient_quota",
    "context_length_exceeded",
    "invalid_prompt",
];

/// How providers say that the conversation does not fit.
const FULL_CONTEXT: [&str; 5] = [
    "prompt is too long",
    "context length",
    "context window",
    "context size",
    "context_length",
];

/// A part of the request that an endpoint refuses, and that the request can do without.
#[derive(Clone, Copy)]
pub enum Objection {
    Images,
    /// The model takes tools only through the Responses API.
    ChatCompletions,
    Caching,
    MaxTokens,
    /// The request for a count of tokens.
    Usage,
}

const OBJECTIONS: [(&[&str], Objection); 5] = [
    (&["stream_options", "include_usage"], Objection::Usage),
    (&["/responses", "responses api"], Objection::ChatCompletions),
    (
        &[
            "image",
            "vision",
            "multimodal",
            "multi-modal",
            "must be a string",
        ],
        Objection::Images,
    ),
    (&["cache_control"], Objection::Caching),
    (&["max_tokens"], Objection::MaxTokens),
];

pub struct Setback {
    pub why: String,
    /// How many attempts it is worth, in all.
    attempts: u32,
    asked_wait: Option<Duration>,
    pub objection: Option<Objection>,
    /// The conversation does not fit the model's context.
    pub is_too_long: bool,
}

impl Setback {
    pub fn fatal(why: String) -> Self {
        Self {
            why,
            attempts: 1,
            asked_wait: None,
            objection: None,
            is_too_long: false,
        }
    }

    pub fn passing(why: String) -> Self {
        Self {
            attempts: ATTEMPTS,
            ..Self::fatal(why)
        }
    }

    pub fn of_stop_reason(reason: &str) -> Self {
        let why = format!("the model stopped before it had finished: {reason}");
        if ["error", "insufficient_system_resource"].contains(&reason) {
            Self::passing(why)
        } else {
            Self::fatal(why)
        }
    }

    pub fn in_stream(error: &Value) -> Self {
        let complaint = complaint(error.to_string().as_bytes());
        let attempts = match error["code"].as_u64() {
            Some(status @ 400..600) => attempts_for(status as u16),
            _ if is_lasting(error) => 1,
            _ if error["type"] == "overloaded_error" => ATTEMPTS_WHEN_OVERLOADED,
            _ => ATTEMPTS,
        };
        full_context(&complaint).unwrap_or(Self {
            attempts,
            ..Self::fatal(format!("the model broke off: {complaint}"))
        })
    }

    pub fn of_status(reply: &Reply, body: &[u8], model: &Model) -> Self {
        let (status, complaint) = (reply.status, complaint(body));
        if let Some(full) =
            full_context(&complaint).filter(|_| !complaint.contains("max_tokens") && status != 429)
        {
            return full;
        }
        let advice = match status {
            401 | 403 => format!(" (check {})", model.key),
            300..=399 | 404 | 405 => {
                format!(
                    " (check the model's name, and the URL {}{})",
                    model.origin, model.path
                )
            }
            _ => String::new(),
        };
        let colon = if complaint.is_empty() { "" } else { ": " };
        let is_out_of_quota = String::from_utf8_lossy(body).contains("insufficient_quota");
        let attempts = match reply
            .header("x-should-retry")
            .and_then(|advice| advice.parse().ok())
        {
            _ if is_out_of_quota => 1,
            Some(false) => 1,
            Some(true) => attempts_for(status).max(ATTEMPTS),
            None => attempts_for(status),
        };
        let lower = complaint.to_lowercase();
        let named = OBJECTIONS
            .iter()
            .find(|(words, _)| words.iter().any(|word| lower.contains(word)));
        let objection = match status {
            413 | 415 => Some(Objection::Images),
            400 | 404 | 422 | 500 => named.map(|(_, objection)| *objection),
            _ => None,
        };
        Self {
            why: format!("the model answered {status}{colon}{complaint}{advice}"),
            attempts,
            asked_wait: asked_wait(reply),
            objection,
            is_too_long: false,
        }
    }

    /// How long to wait after this many `failures`, or why not to go on.
    pub fn wait(&self, failures: u32) -> Result<Duration, WorkerError> {
        match self.asked_wait.filter(|wait| !wait.is_zero()) {
            _ if self.attempts == 1 => Err(self.why.clone().into()),
            _ if failures >= self.attempts => {
                Err(format!("{}; gave up after {failures} attempts", self.why).into())
            }
            Some(wait) if wait > LONGEST_ASKED_WAIT => Err(format!(
                "{}; it asks to be left for {} seconds",
                self.why,
                wait.as_secs()
            )
            .into()),
            Some(wait) => Ok(wait),
            None => Ok((FIRST_WAIT * (1 << (failures - 1)))
                .min(LONGEST_OWN_WAIT)
                .mul_f64(0.75 + fastrand::f64() / 4.0)),
        }
    }
}

fn is_lasting(error: &Value) -> bool {
    LASTING
        .iter()
        .any(|kind| error["type"] == *kind || error["code"] == *kind)
}

fn full_context(complaint: &str) -> Option<Setback> {
    let lower = complaint.to_lowercase();
    let is_full = FULL_CONTEXT.iter().any(|phrase| lower.contains(phrase));
    is_full.then(|| Setback {
        is_too_long: true,
        ..Setback::fatal(format!(
            "the conversation no longer fits the model's context: {complaint}\n  \
             what its tools have done stands; give it the rest as a smaller task, or use a model with a larger context"
        ))
    })
}

fn attempts_for(status: u16) -> u32 {
    match status {
        529 => ATTEMPTS_WHEN_OVERLOADED,
        408 | 409 | 429 | 500.. => ATTEMPTS,
        _ => 1,
    }
}

fn asked_wait(reply: &Reply) -> Option<Duration> {
    let seconds = |text: &str, scale: f64| {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? * scale).ok()
    };
    let until = |text: &str| {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    let exact = reply
        .header("retry-after-ms")
        .and_then(|text| seconds(&text, 0.001));
    exact.or_else(|| {
        reply
            .header("retry-after")
            .and_then(|text| seconds(&text, 1.0).or_else(|| until(&text)))
    })
}
