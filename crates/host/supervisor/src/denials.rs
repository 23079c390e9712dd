//! The run's denials so far, for `cofferdam ps`, for `--learn`, and for the agent itself.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use cofferdam_policy::{Access, Denial, MAIN};
use cofferdam_protocol::confinement::{Content, Entry};
use cofferdam_protocol::inside::{ABOUT, DENIALS, EXPLAIN};
use cofferdam_protocol::text::{one_line, shortened};

/// Beyond this many different ones, the oldest are only in the audit log.
const MAX_KEPT: usize = 1000;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: usize = 600;

#[derive(Default)]
pub struct Denials {
    /// The latest is last.
    kept: RefCell<Vec<Denial>>,
    /// What `main` can read, and the id by which the user can widen the run.
    file: OnceCell<(File, Option<String>)>,
}

impl Denials {
    pub fn add(&self, denial: &Denial) {
        let mut kept = self.kept.borrow_mut();
        let earlier = kept.iter().position(|other| other == denial);
        if let Some(dropped) = earlier.or((kept.len() == MAX_KEPT).then_some(0)) {
            kept.remove(dropped);
        }
        kept.push(denial.clone());
        if let Some((file, id)) = self
            .file
            .get()
            .filter(|_| earlier.is_none() && denial.role == MAIN)
            && file
                .metadata()
                .is_ok_and(|status| status.len() < MAX_FILE_BYTES)
        {
            // The denial stands, and is audited, whether or not the agent hears of it.
            _ = (&*file).write_all(for_agent(denial, id.as_deref()).as_bytes());
        }
    }

    pub fn all(&self) -> Vec<Denial> {
        self.kept.borrow().clone()
    }

    /// Forgets those that a further grant has made moot.
    pub fn retain(&self, is_still_denied: impl Fn(&Denial) -> bool) {
        self.kept.borrow_mut().retain(is_still_denied);
    }

    /// Writes those of `main` to `path` from now on, and returns what shows them inside.
    pub fn show_inside(&self, path: &Path, id: Option<&str>) -> io::Result<Vec<Entry>> {
        let file = File::options().append(true).create(true).open(path)?;
        self.file.get_or_init(|| (file, id.map(String::from)));
        let file = |path: &str, text: &str, executable| Entry {
            path: path.into(),
            content: Content::File {
                bytes: text.as_bytes().to_vec().into(),
                executable,
            },
        };
        Ok(vec![
            file(ABOUT, include_str!("inside/about.md"), false),
            file(EXPLAIN, include_str!("inside/explain.sh"), true),
            Entry {
                path: DENIALS.into(),
                content: Content::Host {
                    source: path.into(),
                    access: Access::Read,
                },
            },
        ])
    }
}

/// A line that the hook can put in a JSON string as it is.
fn for_agent(denial: &Denial, id: Option<&str>) -> String {
    let remedy = match (id.and_then(|id| denial.live_remedy(id)), denial.remedy()) {
        (Some(command), _) => {
            format!(" The user can allow it from another terminal, with no restart: {command}")
        }
        (None, Some(remedy)) => format!(" The user can allow it in a later run: {remedy}"),
        (None, None) => String::new(),
    };
    let line = format!(
        "Cofferdam {}.{}",
        shortened(&denial.to_string(), MAX_LINE_BYTES),
        shortened(&remedy, MAX_LINE_BYTES)
    );
    one_line(&line).replace('"', "'").replace('\\', "/") + "\n"
}
