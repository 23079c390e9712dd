//! The worker that parses one document, and then exits. No document ever meets another.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use cofferdam_ipc::{Channel, Never};
use cofferdam_protocol::document::{
    Document, Hints, Link, MAX_LINKS, MAX_OUTPUT, MAX_WARNINGS, ParserReply, Picture, Summary,
};
use cofferdam_protocol::refusal::WorkerError;
use cofferdam_protocol::text::{pieces, shortened};
use cofferdam_protocol::worker::ParserCommand;
use wasmtime::Store;
use wasmtime::component::{Component, Linker};

use crate::bindings::ParserPre;
use crate::bindings::exports::cofferdam::parser::document::{Failure, Parsed, Request};
use crate::limiter::Limiter;
use crate::{engine, explain};

/// A longer message would travel as a memfd, which the host can no longer make.
const PIECE_BYTES: usize = 96 << 10;
const MAX_TEXT: usize = 2 << 10;
const MAX_URL: usize = 8 << 10;
const LINKS_PER_PIECE: usize = PIECE_BYTES / (MAX_TEXT + MAX_URL + 64);

type ReplyChannel = Channel<ParserReply, Document>;

/// A host with its parser's code loaded.
pub struct Host(ParserPre<Limiter>);

impl Host {
    /// Loads `code`, which a [`crate::compiler`] wrote. After this, no memory can be made executable.
    pub fn load(code: OwnedFd) -> Result<Self, WorkerError> {
        let load = || {
            let engine = engine()?;
            let code = cofferdam_sys::descriptor::map_as_code(&File::from(code))?;
            // SAFETY: the mapping is never removed, and comes from a cache in which only the
            // supervisor can replace a file. If a compiler lied, its code runs in this empty process.
            #[allow(unsafe_code)]
            let component = unsafe { Component::deserialize_raw(&engine, code) }?;
            if let Some((name, _)) = component.component_type().imports(&engine).next() {
                wasmtime::bail!("it imports {name:?}, and a parser may import nothing");
            }
            let linked = Linker::new(&engine)
                .instantiate_pre(&component)
                .and_then(ParserPre::new);
            linked.map_err(|error| error.context("it does not have the parser world"))
        };
        load().map(Self).map_err(|error| explain(&error).into())
    }

    /// Parses the document that the broker's channel brings. Returns only if it never got that far.
    pub fn serve(self, broker: OwnedFd) -> io::Result<()> {
        let broker = Channel::<Never, ParserCommand>::from(broker);
        let ParserCommand { reply_to } = broker.receive()?;
        let Document { content, hints } = reply_to.receive()?;
        let bytes = content.to_vec()?;
        drop((broker, content));
        let mut store = Store::new(self.0.engine(), Limiter::default());
        store.limiter(|limiter| limiter);
        store.set_hostcall_fuel(MAX_OUTPUT * 8);
        cofferdam_confine::seccomp::restrict_to_computing()
            .map_err(|error| io::Error::other(error.to_string()))?;

        let Hints {
            name,
            media_type,
            format,
            url,
            options,
        } = hints;
        let request = Request {
            name,
            media_type,
            format,
            url,
            options,
        };
        let instance = self.0.instantiate(&mut store);
        let result = instance.and_then(|parser| {
            parser
                .cofferdam_parser_document()
                .call_parse(&mut store, &bytes, &request)
        });
        let sent = match result {
            Ok(Ok(parsed)) => deliver(&reply_to, parsed),
            Ok(Err(Failure::OtherFormat(format))) => {
                reply_to.send(&ParserReply::OtherFormat(cut(&format)))
            }
            Ok(Err(Failure::Unreadable(why))) => reply_to.send(&ParserReply::Unreadable(cut(&why))),
            Err(error) => reply_to.send(&ParserReply::Unreadable(store.data().blame(&error))),
        };
        // Even closing a descriptor is no longer allowed.
        cofferdam_sys::process::exit(sent.is_err().into())
    }
}

fn deliver(reply_to: &ReplyChannel, parsed: Parsed) -> Result<(), cofferdam_ipc::Error> {
    let Parsed {
        format,
        markdown,
        title,
        pages,
        links,
        mut warnings,
        image,
    } = parsed;
    if markdown.len() + image.as_ref().map_or(0, |image| image.bytes.len()) > MAX_OUTPUT {
        return reply_to.send(&ParserReply::Unreadable(format!(
            "its text is longer than the limit of {} MiB",
            MAX_OUTPUT >> 20
        )));
    }
    pieces(&markdown, PIECE_BYTES)
        .try_for_each(|piece| reply_to.send(&ParserReply::Markdown(piece.into())))?;
    warnings.truncate(MAX_WARNINGS - 1);
    let listed: Vec<_> = links
        .iter()
        .filter(|link| link.url.len() <= MAX_URL)
        .take(MAX_LINKS)
        .collect();
    if listed.len() < links.len() {
        warnings.push(format!(
            "{} links were too many or too long to list",
            links.len() - listed.len()
        ));
    }
    for some in listed.chunks(LINKS_PER_PIECE) {
        reply_to.send(&ParserReply::Links(
            some.iter()
                .map(|link| Link {
                    text: cut(&link.text),
                    url: link.url.clone(),
                })
                .collect(),
        ))?;
    }
    warnings
        .iter()
        .try_for_each(|warning| reply_to.send(&ParserReply::Warning(cut(warning))))?;
    for piece in image
        .iter()
        .flat_map(|image| image.bytes.chunks(PIECE_BYTES))
    {
        reply_to.send(&ParserReply::ImageBytes(piece.to_vec().into()))?;
    }
    let image = image.map(|image| Picture {
        media_type: cut(&image.media_type),
        width: image.width,
        height: image.height,
    });
    reply_to.send(&ParserReply::Done(Summary {
        format: cut(&format),
        title: title.as_deref().map(cut),
        pages,
        image,
    }))
}

fn cut(text: &str) -> String {
    shortened(text, MAX_TEXT).into()
}
