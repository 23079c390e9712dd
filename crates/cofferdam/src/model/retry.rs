//! Which failures are worth another try, and when.

use std::time::{Duration, SystemTime};

use cofferdam_policy::Model;
use serde_json::Value;

use crate::http::Reply;

const MOST_ATTEMPTS: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// The types of error that the same request would meet again.
const LASTING: [&str; 5] =
    ["invalid_request_error", "authentication_error", "billing_error", "permission_error", "not_found_error"];

pub struct Setback {
    pub why: String,
    is_passing: bool,
    asked_wait: Option<Duration>,
    /// A model that takes no pictures refuses the whole request.
    pub may_be_images: bool,
}

impl Setback {
    pub fn fatal(why: String) -> Self {
        Self { why, is_passing: false, asked_wait: None, may_be_images: false }
    }

    pub fn passing(why: String) -> Self {
        Self { is_passing: true, ..Self::fatal(why) }
    }

    pub fn in_stream(error: &Value, complaint: &str) -> Self {
        let is_passing = match error["code"].as_u64() {
            Some(status @ 400..600) => is_passing(status as u16),
            _ => !LASTING.iter().any(|kind| error["type"] == *kind),
        };
        Self { is_passing, ..Self::fatal(format!("the model broke off: {complaint}")) }
    }

    pub fn of_status(reply: &Reply, complaint: &str, model: &Model) -> Self {
        let advice = match reply.status {
            401 | 403 => format!(" (check {})", model.key),
            300..=399 | 404 | 405 => {
                format!(" (check the model's name, and the URL {}{})", model.origin, model.path)
            }
            _ => String::new(),
        };
        let why = format!(
            "the model answered {}{}{complaint}{advice}",
            reply.status,
            if complaint.is_empty() { "" } else { ": " }
        );
        let may_be_images = matches!(reply.status, 400 | 413 | 415 | 422) || complaint.contains("image");
        let advised = reply.header("x-should-retry").and_then(|advice| advice.parse().ok());
        Self {
            why,
            is_passing: advised.unwrap_or(is_passing(reply.status)),
            asked_wait: asked_wait(reply),
            may_be_images,
        }
    }

    /// How long to wait after this many `failures`, or why not to go on.
    pub fn wait(&self, failures: u32) -> Result<Duration, String> {
        match self.asked_wait {
            _ if !self.is_passing => Err(self.why.clone()),
            _ if failures >= MOST_ATTEMPTS => Err(format!("{}; gave up after {failures} attempts", self.why)),
            Some(wait) if wait > LONGEST_WAIT => {
                Err(format!("{}; it asks to be left for {} seconds", self.why, wait.as_secs()))
            }
            Some(wait) => Ok(wait),
            None => Ok((FIRST_WAIT * (1 << (failures - 1))).mul_f64(0.75 + fastrand::f64() / 4.0)),
        }
    }
}

fn is_passing(status: u16) -> bool {
    matches!(status, 408 | 409 | 429 | 500..)
}

fn asked_wait(reply: &Reply) -> Option<Duration> {
    let seconds =
        |text: &str, scale: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * scale).ok();
    let until = |text: &str| {
        Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
    };
    let exact = reply.header("retry-after-ms").and_then(|text| seconds(&text, 0.001));
    exact
        .or_else(|| reply.header("retry-after").and_then(|text| seconds(&text, 1.0).or_else(|| until(&text))))
}
