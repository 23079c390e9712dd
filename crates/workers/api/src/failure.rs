//! Why a request fails, and how a client is told.

use cofferdam_protocol::service::{Fault, ServiceError};
use cofferdam_web::{Problem, Response};
use hyper::header::HeaderValue;
use serde_json::json;

pub struct Failure {
    pub problem: Problem,
    /// The kind that the server gave it.
    pub fault: Option<Fault>,
    /// The one that the request was for.
    pub sandbox: Option<String>,
}

/// For an answer that does not fit its request.
pub fn out_of_turn() -> Failure {
    Problem::new(500, "the server has answered another request").into()
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self {
            problem,
            fault: None,
            sandbox: None,
        }
    }
}

impl From<ServiceError> for Failure {
    fn from(ServiceError { fault, message }: ServiceError) -> Self {
        let status = match fault {
            Fault::Invalid => 400,
            Fault::Unauthorized => 401,
            Fault::Forbidden => 403,
            Fault::NotFound | Fault::NoTemplate => 404,
            Fault::Conflict => 409,
            Fault::TooLarge => 413,
            Fault::TooFast | Fault::Full => 429,
            Fault::Failed => 500,
            Fault::NotRunning => 502,
            Fault::Draining => 503,
        };
        Self {
            problem: Problem { status, message },
            fault: Some(fault),
            sandbox: None,
        }
    }
}

impl Failure {
    pub fn json(&self) -> serde_json::Value {
        let mut body = json!({ "code": self.problem.status, "message": self.problem.message });
        if let Some(id) = &self.sandbox {
            body["sandboxId"] = id.as_str().into();
        }
        body
    }

    pub fn response(&self, is_rpc: bool) -> Response {
        let body = if is_rpc && self.problem.status != 502 {
            self.problem.for_rpc()
        } else {
            self.json()
        };
        let mut response = cofferdam_web::json(self.problem.status, &body);
        // The SDKs would otherwise wait, and try again in vain.
        let (name, value) = match self.fault {
            Some(Fault::TooFast) => ("retry-after", "1"),
            _ => ("should-retry", "false"),
        };
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        response
    }
}
