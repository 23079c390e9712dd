//! The error of a step in starting a run or a worker.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

/// A layer that could not be applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetupError {
    /// What was being done, to follow "cannot".
    pub step: String,
    pub cause: String,
}

impl fmt::Display for SetupError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "cannot {}: {}", self.step, self.cause)
    }
}

impl std::error::Error for SetupError {}

/// Names the step that an error came from.
pub trait Step<T> {
    /// `step` is what was being done, to follow "cannot".
    fn step(self, step: impl Display) -> Result<T, SetupError>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, SetupError> {
        self.map_err(|error| failure(step, describe(&error.into())))
    }
}

/// An error in `step`, with a cause of our own wording.
pub fn failure(step: impl Display, cause: impl Display) -> SetupError {
    SetupError {
        step: step.to_string(),
        cause: cause.to_string(),
    }
}

/// An error's text, without its number.
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().into()
}
