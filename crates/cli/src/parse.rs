//! `cofferdam parse`. This process only copies the document's bytes.

use std::fs::{self, File};
use std::io;
use std::rc::Rc;

use cofferdam::Launcher;
use cofferdam_ipc::Blob;
use cofferdam_policy::{Policy, Source};
use cofferdam_protocol::broker::Outcome;
use cofferdam_protocol::document::{ANY_FORMAT, Form, Hints, canonical_format};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::text::one_line;
use cofferdam_state::HostEnv;
use cofferdam_supervisor::console::{Console, Detail};
use cofferdam_supervisor::load::load;
use cofferdam_supervisor::{Notice, Resolved, Task, choose_layers};

use crate::arguments::Parse;
use crate::{Exit, cannot, print, say};

/// The parser chooses how a picture is encoded, whatever the file is to be called.
fn note_mismatch(path: &std::path::Path, result: &[u8]) {
    let (name, endings): (_, &[&str]) = match result {
        [0x89, b'P', b'N', b'G', ..] => ("PNG", &["png"]),
        [0xff, 0xd8, ..] => ("JPEG", &["jpg", "jpeg"]),
        _ => return,
    };
    if path.extension().is_some_and(|ending| {
        !endings
            .iter()
            .any(|known| ending.eq_ignore_ascii_case(known))
    }) {
        say(&format!(
            "note: the picture is written as {name}, despite the name {}",
            path.display()
        ));
    }
}

pub fn main(parse: Parse, launcher: &Launcher) -> Exit {
    let (host_env, layers) = (HostEnv::discover()?, choose_layers(parse.allow_degraded)?);
    let mut policy = Policy::default();
    if !parse.policy.is_empty() {
        policy.parsers = load(&parse.policy, &host_env, layers)?.policy.parsers;
    }
    policy.parsers.extend(parse.component.iter().map(|path| {
        (
            ANY_FORMAT.into(),
            Source::Flag("--component".into()).gives(path.into()),
        )
    }));

    let format = parse
        .format
        .map(|format| canonical_format(format.to_lowercase().trim_start_matches('.')).to_owned());
    let built_in = launcher
        .executable()
        .parsers
        .iter()
        .flat_map(|parser| parser.formats)
        .copied();
    let known: Vec<&str> = built_in
        .chain(policy.parsers.keys().map(String::as_str))
        .collect();
    if let Some(format) = format
        .as_deref()
        .filter(|format| !known.contains(format) && parse.component.is_none())
    {
        say(&format!(
            "there is no format {format:?}; the formats are {}",
            known.join(", ")
        ));
        return Ok(2);
    }

    let is_piped = parse.file.as_os_str() == "-";
    let name = if is_piped {
        "standard input".into()
    } else {
        one_line(&parse.file.to_string_lossy()).into_owned()
    };
    let content = if is_piped {
        Blob::read_from(io::stdin())
    } else {
        File::open(&parse.file).and_then(Blob::read_from)
    };
    let content = content.map_err(cannot(format_args!("read {name}")))?;
    let pages = parse.pages.map(|pages| ("pages".into(), pages));
    let options = pages
        .into_iter()
        .chain(parse.main.then(|| ("main".into(), "true".into())))
        .chain(parse.option)
        .collect();
    let file_name = parse
        .file
        .file_name()
        .filter(|_| !is_piped)
        .map(|name| name.to_string_lossy().into());
    let hints = Hints {
        name: file_name,
        media_type: None,
        format,
        url: parse.url,
        options,
    };
    let form = match (parse.json, &parse.output) {
        (true, _) => Form::Json,
        (false, Some(_)) => Form::File,
        (false, None) => Form::Markdown,
    };

    let console = Console::new(Detail::Trouble);
    let show = move |notice| match notice {
        Notice::Progress(warning) => console.say(&format!("note: {}", one_line(&warning))),
        // No policy sets a parser's limits, and the failure itself names the one that was reached.
        Notice::Event(Event::Reached { .. }) => {}
        other => console.show(other),
    };
    let task = Task::Parse {
        content,
        hints,
        form,
    };
    policy.main();
    let run = launcher.to_run(
        task,
        Resolved {
            loaded: policy.into(),
            host_env,
            layers,
        },
    );
    let outcome = cofferdam_supervisor::supervise(run, Rc::new(show));
    let result = match outcome.map_err(|why| format!("cannot read {name}: {why}"))? {
        Outcome::Answer(result) => result.to_vec().map_err(cannot("read the result"))?,
        other => return Err(other.summary().into()),
    };
    match parse.output.filter(|path| path.as_os_str() != "-") {
        Some(path) => {
            note_mismatch(&path, &result);
            fs::write(&path, result)
                .map(|()| 0)
                .map_err(cannot(format_args!("write {}", path.display())))
        }
        None => print(result),
    }
}
