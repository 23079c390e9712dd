//! The audit log: writing it, reading it and verifying it.
//!
//! Not public API: depend on `cofferdam`.

mod chain;
mod record;
mod write;

pub use chain::{Whole, verify};
pub use record::{Record, records};
pub use write::{Audit, hash};

/// What is wrong with a log.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum Fault {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("this record has version {version}; upgrade Cofferdam")]
    OtherVersion { line: usize, version: u64 },
    #[error("this is not an audit record, or it was cut")]
    Damaged { line: usize },
    #[error("the chain is broken: this record or the one before it was changed, moved or removed")]
    Broken { line: usize },
    #[error("it has no records")]
    Empty,
    #[error("a run has no last record: it was killed or is still going, or the log was cut")]
    Unfinished,
    #[error("no run ends with the head {0}; the log was rewritten, or is another one")]
    MissingHead(String),
}

impl Fault {
    /// The line at fault, if it is one line. The first is 1.
    pub fn line(&self) -> Option<usize> {
        match self {
            Self::OtherVersion { line, .. } | Self::Damaged { line } | Self::Broken { line } => {
                Some(*line)
            }
            _ => None,
        }
    }
}
