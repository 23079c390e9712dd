//! The languages of `run_code`. Each has a driver, which its interpreter runs.
//!
//! A driver reads requests from descriptor 3, each ended by a NUL byte. It writes results and errors
//! to descriptor 4, one JSON object to a line, and an empty line when the request is done.

use std::collections::BTreeMap;
use std::str::FromStr;

use cofferdam_policy::shell_word;
use cofferdam_web::Problem;
use serde_json::json;

pub const REQUESTS: i32 = 3;
pub const REPLIES: i32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Python,
    JavaScript,
    Bash,
}

impl FromStr for Language {
    type Err = Problem;

    fn from_str(name: &str) -> Result<Self, Problem> {
        match name.trim().to_ascii_lowercase().as_str() {
            "" | "python" | "python3" | "py" => Ok(Self::Python),
            "javascript" | "js" => Ok(Self::JavaScript),
            "bash" | "sh" => Ok(Self::Bash),
            _ => Err(Problem::unsupported(format_args!(
                "the language {name:?}, but only python, javascript and bash"
            ))),
        }
    }
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::JavaScript => "javascript",
            Self::Bash => "bash",
        }
    }

    /// The interpreter, and its arguments.
    pub fn command(self) -> (&'static str, [&'static str; 2]) {
        match self {
            Self::Python => ("python3", ["-c", include_str!("driver.py")]),
            Self::JavaScript => ("node", ["-e", include_str!("driver.js")]),
            Self::Bash => ("bash", ["-lc", include_str!("driver.sh")]),
        }
    }

    /// What to send the driver, for it to run `code` with these further variables.
    pub fn request(
        self,
        code: &str,
        variables: &BTreeMap<String, String>,
    ) -> Result<Vec<u8>, Problem> {
        let is_name = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        if let Some(name) = variables.keys().find(|name| !is_name(name)) {
            return Err(Problem::invalid(format!(
                "{name:?} cannot be an environment variable"
            )));
        } else if code.contains('\0') || variables.values().any(|value| value.contains('\0')) {
            return Err(Problem::invalid(
                "the code, or a variable, holds a NUL character",
            ));
        }
        let request = match self {
            Self::Python | Self::JavaScript => {
                json!({ "code": code, "variables": variables }).to_string()
            }
            Self::Bash => {
                let assignments = variables
                    .iter()
                    .map(|(name, value)| format!("{name}={} ", shell_word(value)));
                format!(
                    "{}eval -- {}",
                    String::from_iter(assignments),
                    shell_word(code)
                )
            }
        };
        Ok((request + "\0").into())
    }
}
