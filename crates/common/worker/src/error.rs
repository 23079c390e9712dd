//! What can go wrong.

use std::fmt;

use cofferdam_protocol::refusal::Refusal;

/// A result whose error is Cofferdam's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, or a denial. Any other error converts to it, so `?` works in tools and agents.
pub struct Error(Box<Refusal>);

/// Something that a role asked for and may not have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Denial {
    /// Who asked.
    pub role: String,
    /// What for, such as `connect to example.com:443`.
    pub action: String,
    /// Why not, where that is more than "nothing grants it".
    pub reason: Option<String>,
    /// The flag or line of policy that would allow it.
    pub remedy: Option<String>,
}

impl Error {
    /// A failure that says `message`.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::refused(Refusal::Failed(message.to_string()))
    }

    /// For an `anyhow::Error` or a `Box<dyn Error>`, on which `?` alone cannot work. The message has
    /// each of its causes.
    pub fn from_boxed(error: impl Into<Box<dyn std::error::Error>>) -> Self {
        let error = error.into();
        let chain = std::iter::successors(Some(&*error), |error| error.source());
        Self::new(Vec::from_iter(chain.map(ToString::to_string)).join(": "))
    }

    /// The denial, if the policy is the cause.
    pub fn denial(&self) -> Option<Denial> {
        let Refusal::Denied(denial) = &*self.0 else {
            return None;
        };
        let (role, action, reason) = (
            denial.role.clone(),
            denial.action.clone(),
            denial.reason.clone(),
        );
        Some(Denial {
            role,
            action,
            reason,
            remedy: denial.remedy(),
        })
    }

    #[doc(hidden)]
    pub fn refused(refusal: Refusal) -> Self {
        Self(Box::new(refusal))
    }

    #[doc(hidden)]
    pub fn into_refusal(self) -> Refusal {
        *self.0
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl From<Error> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

impl From<Error> for Box<dyn std::error::Error> {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

#[cfg(feature = "anyhow")]
impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        Self::msg(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // It may have been written by a worker, and be on its way to a terminal.
        out.write_str(&cofferdam_protocol::text::printable(&self.0.to_string()))
    }
}

/// The same as `Display`, since this is what `main` prints.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
