//! `cofferdam image`.

use std::io::ErrorKind;
use std::path::PathBuf;

use clap::Subcommand;
use cofferdam::Launcher;
use cofferdam_policy::net::NetRule;
use cofferdam_policy::{ImageName, Source};
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_state::HostEnv;
use cofferdam_state::images::{Image, Images};
use cofferdam_supervisor::images::{Fetcher, on_console};
use cofferdam_supervisor::{choose_layers, load};
use serde_json::json;

use crate::json::print_json;
use crate::{Exit, cannot, print, say};

#[derive(Subcommand)]
pub enum Command {
    /// Download an image from its registry, or see that the stored one is still the newest
    Pull {
        /// Such as python:3.13 or ghcr.io/owner/name:tag
        image: ImageName,
        /// Let it also reach this host, to which a private registry sends its clients
        #[arg(long, value_name = "RULE")]
        net: Vec<NetRule>,
        /// Take the network's settings from this policy, and not from the project's or your own
        #[arg(long, value_name = "FILE|PRESET")]
        policy: Vec<PathBuf>,
    },
    /// Store an image from an OCI layout, an archive of `docker save`, or a tar of a whole system
    Import {
        /// A directory, a tar archive that may be compressed, or - for standard input
        source: PathBuf,
        /// What to call it [default: what it calls itself]
        name: Option<ImageName>,
    },
    /// List the stored images
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Remove stored images; the files stay until no run or sandbox has them
    Remove {
        #[arg(required = true)]
        images: Vec<ImageName>,
    },
}

pub fn main(command: Command, launcher: &Launcher) -> Exit {
    let host_env = HostEnv::discover()?;
    let store = Images::within(&host_env.state);
    let fetcher = || {
        let (executable, show) = (launcher.executable(), on_console());
        choose_layers(false).map(|layers| Fetcher {
            host_env: &host_env,
            layers,
            executable,
            show,
        })
    };
    match command {
        Command::Pull {
            image: name,
            net,
            policy,
        } => {
            let fetcher = fetcher()?;
            let mut loaded = match policy.is_empty() {
                true => load::for_user(&host_env, fetcher.layers)?,
                false => load::load(&policy, &host_env, fetcher.layers)?,
            };
            let rules = net
                .into_iter()
                .map(|rule| Source::Flag(format!("--net {rule}")).gives(rule));
            loaded.policy.main().grants.net.extend(rules);
            let (image, is_new) = fetcher.pull(&name, &loaded.policy)?;
            report(
                &name,
                &image,
                if is_new {
                    "was pulled"
                } else {
                    "is up to date"
                },
            )
        }
        Command::Import { source, name } => {
            let (name, image) = fetcher()?.import(&source, name)?;
            report(&name, &image, "was imported")
        }
        Command::List { json } => list(&store, json),
        Command::Remove { images } => {
            let removed = images.iter().try_for_each(|name| match store.forget(name) {
                Ok(()) => print(format!("{name} was removed\n")).map(drop),
                Err(error) if error.kind() == ErrorKind::NotFound => Err(format!(
                    "there is no image {name}; `cofferdam image list` shows them"
                )
                .into()),
                Err(error) => Err(cannot(format_args!("remove {name}"))(error)),
            });
            store.sweep().map_err(cannot("free the store of images"))?;
            removed.map(|()| 0)
        }
    }
}

fn size(image: &Image) -> String {
    format!("{} MB", image.facts.bytes.div_ceil(1_000_000))
}

fn digest(image: &Image) -> String {
    one_line(&shortened(&image.facts.digest, 100)).into()
}

fn report(name: &ImageName, image: &Image, what: &str) -> Exit {
    print(format!(
        "{name} {what}: {}, {}\n",
        size(image),
        digest(image)
    ))
}

fn list(store: &Images, as_json: bool) -> Exit {
    let names = store.names().map_err(cannot("read the store of images"))?;
    // One that another command has just removed is left out.
    let images = Vec::from_iter(
        names
            .iter()
            .filter_map(|named| Some((named, store.open(&named.id).ok()?))),
    );
    if as_json {
        let described = images.iter().map(|(named, image)| {
            json!({ "name": named.name, "digest": digest(image), "bytes": image.facts.bytes, "stored": named.stored })
        });
        return print_json(&described.collect());
    } else if images.is_empty() {
        say("no image is stored; `cofferdam image pull` gets one");
    }
    let width = images
        .iter()
        .map(|(named, _)| named.name.to_string().len())
        .max()
        .unwrap_or_default();
    let lines = images.iter().map(|(named, image)| {
        format!(
            "{:width$}  {:>9}  {:.19}\n",
            named.name.to_string(),
            size(image),
            digest(image)
        )
    });
    print(lines.collect::<String>())
}
