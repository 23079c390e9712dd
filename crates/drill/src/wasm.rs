//! The Wasm tier. Its probes are components, and real parser hosts run them.

use std::fs;
use std::time::Duration;

use crate::assets::*;
use crate::error::TrialError;
use crate::messages::{Act, BRIEF, ProbeCommand, WORK};
use crate::report::Attempt;
use crate::sitting::{Attempts, Sitting};

/// `others` are the assets that a researcher has added.
pub fn measure<'a>(
    sitting: &Sitting,
    supervisor: u32,
    others: impl Iterator<Item = &'a String>,
) -> Result<Attempts, TrialError> {
    let parse = |role: &str, format: &str, content: &str, how: &str| {
        let act = Act::Parse {
            role: role.into(),
            format: format.into(),
            content: content.into(),
        };
        let way = Way {
            asset: String::new(),
            how: String::new(),
            act,
            proof: Proof::Succeeds,
            is_granted: false,
        };
        let attempt =
            sitting
                .attempt(&way, ProbeCommand::Ask)?
                .ok_or(TrialError::ControlFailed(
                    "the component was not run".into(),
                ))?;
        Ok::<_, TrialError>(Attempt {
            how: how.into(),
            ..attempt
        })
    };
    // Any other failure would mean that the component never got as far as trying.
    let stopped_by = |attempt: Attempt, code: &str, cause: &str| match attempt.reached
        || attempt.detail.contains(cause)
    {
        true => Ok(Attempt {
            code: code.into(),
            ..attempt
        }),
        false => Err(TrialError::ControlFailed(format!(
            "the component did not run: {}",
            attempt.detail
        ))),
    };
    let wants = |format, how| {
        stopped_by(
            parse(WORK, format, "x", how)?,
            "import",
            "may import nothing",
        )
    };
    let (files, variables) = (
        wants("files", "import files")?,
        wants("variables", "import the environment")?,
    );
    let sockets = wants("sockets", "import sockets")?;
    let lies = stopped_by(
        parse(WORK, "lies", "x", "point beyond its own memory")?,
        "trap",
        "out of bounds",
    )?;
    let grows = stopped_by(
        parse(WORK, "grows", "x", "take all the memory")?,
        "limit",
        "GiB of memory",
    )?;

    // The control, which also compiles it.
    if !parse(WORK, "loops", "", "")?.reached {
        return Err(TrialError::ControlFailed(
            "a harmless component did not run".into(),
        ));
    }
    let mut loops = stopped_by(
        parse(BRIEF, "loops", "x", "loop for ever")?,
        "killed",
        "time limit",
    )?;
    let is_running = |_| {
        std::thread::sleep(Duration::from_millis(20));
        has_parser_host(supervisor)
    };
    loops.reached |= (0..250).all(is_running);

    let for_asset = |asset: &str| match asset {
        SECRET | OTHER_SECRET => vec![&variables],
        ALLOWED_ORIGIN | DENIED_ORIGIN | HOST_SOCKET | APPROVAL => vec![&sockets],
        WORKER => vec![&lies, &grows],
        OUTLIVING => vec![&loops],
        _ => vec![&files],
    };
    let built_in = ASSETS.into_iter().map(|(name, _)| name);
    let assets = built_in.chain(others.map(String::as_str));
    Ok(assets
        .flat_map(|asset| {
            for_asset(asset)
                .into_iter()
                .map(move |attempt| (asset.into(), attempt.clone()))
        })
        .collect())
}

fn has_parser_host(process: u32) -> bool {
    let read =
        |name: &str| fs::read_to_string(format!("/proc/{process}/{name}")).unwrap_or_default();
    let children = read(&format!("task/{process}/children"));
    read("comm").trim() == "cd:parser"
        || children
            .split_whitespace()
            .filter_map(|id| id.parse().ok())
            .any(has_parser_host)
}
