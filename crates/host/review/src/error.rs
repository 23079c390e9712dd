//! Why a reviewer's answer took no effect.

/// Its text is for the reviewer.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum DecideError {
    #[error("{0} is no longer waiting")]
    NotWaiting(String),
    #[error("{0} is approved already")]
    AlreadyApproved(String),
    #[error("{0} can be approved only once")]
    OnceOnly(String),
    #[error(
        "{0} is from a server's sandbox, so approve it `--for run`, or for every tenant in the policy's flow.approved"
    )]
    InSandbox(String),
    #[error("cannot store the approval: {0}")]
    NotStored(String),
    #[error("the run has ended")]
    RunEnded,
    /// One of the others, as a run in another process words it.
    #[error("{0}")]
    Remote(String),
}
