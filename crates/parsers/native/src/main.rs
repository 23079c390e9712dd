//! Parses one file natively, with no sandbox.

use std::error::Error;
use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use cofferdam_parser_native::parse;
use cofferdam_parser_sdk::Request;

const USAGE: &str =
    "usage: native FILE [--format NAME] [--option NAME=VALUE]... [--output FILE] [--best-of N]
  --output FILE   write a picture's new encoding there
  --best-of N     print the seconds that the fastest of N parses took, instead of the Markdown";

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("native: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let (mut request, mut output, mut runs) = (Request::default(), None, None);
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().ok_or(USAGE);
        match argument.as_str() {
            "--format" => request.format = Some(value()?),
            "--option" => request.options.push(
                value()?
                    .split_once('=')
                    .map(|(k, v)| (k.into(), v.into()))
                    .ok_or(USAGE)?,
            ),
            "--output" => output = Some(value()?),
            "--best-of" => runs = Some(value()?.parse::<u32>()?),
            _ if argument.starts_with('-') => return Err(USAGE.into()),
            _ => request.name = Some(argument),
        }
    }
    let content = fs::read(request.name.as_ref().ok_or(USAGE)?)?;

    let document = parse(&content, &request)?;
    if let Some(runs) = runs {
        println!(
            "{:.6}",
            best_time(runs, || drop(parse(&content, &request))).as_secs_f64()
        );
        return Ok(());
    }
    document
        .warnings
        .iter()
        .for_each(|warning| eprintln!("native: warning: {warning}"));
    if let Some((path, image)) = output.zip(document.image) {
        fs::write(path, image.bytes)?;
    }
    Ok(io::stdout().write_all(document.markdown.as_bytes())?)
}

fn best_time(runs: u32, work: impl Fn()) -> Duration {
    let timed = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    (0..runs).map(timed).min().unwrap_or_default()
}
