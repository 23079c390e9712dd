//! What the tests of the recordings in `tests/releases` share.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Finish, Outcome, Scene, binary};

/// Stored things hold absolute paths and their hashes, so the scene becomes `/tmp`, as it was then.
const ENTER: &str = r#"mkdir -p "$2/bin"; touch "$2/bin/cofferdam"
mount --bind "$1" "$2/bin/cofferdam"; mount --rbind "$2" /tmp
export HOME=/tmp/home PATH="/tmp/bin:$PATH"; cd "$HOME/$3"; exec bash -ec "$4""#;

/// One folder's `state.tar` and `restore.sh`.
pub struct Release {
    pub state: &'static [u8],
    pub restore: &'static str,
}

/// The home that a release left.
pub struct Home(pub Scene);

impl Release {
    pub fn restored(&self) -> Home {
        let home = Home(Scene::new());
        home.0.write("../../state.tar", self.state);
        home.0.write("../../restore.sh", self.restore);
        home.run(".", "bash /tmp/restore.sh /tmp/state.tar")
            .succeeds();
        home
    }

    /// The control: the same files, without what Cofferdam had stored.
    pub fn forgotten(&self) -> Home {
        let home = self.restored();
        home.run(".", "rm -r .local/state/cofferdam").succeeds();
        home
    }
}

impl Home {
    /// Runs `script` in one of the home's directories, with today's `cofferdam` on the PATH.
    pub fn run(&self, directory: &str, script: &str) -> Outcome {
        let mut command = self.0.program("unshare");
        command
            .args(["-Urm", "sh", "-ec", ENTER, "sh"])
            .arg(binary())
            .arg(self.0.root.path());
        command.args([directory, script]).outcome()
    }
}

pub fn values(text: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(text)
        .into_iter::<Value>()
        .map(Result::unwrap)
        .collect()
}

/// Each place in the JSON `text`, alone and with its type. A null promises only its place.
fn shape(text: &str) -> BTreeSet<String> {
    fn visit(place: String, value: &Value, found: &mut BTreeSet<String>) {
        let kind = match value {
            Value::Null => "",
            Value::Bool(_) => " is a boolean",
            Value::Number(_) => " is a number",
            Value::String(_) => " is a string",
            Value::Array(items) => {
                items
                    .iter()
                    .for_each(|item| visit(format!("{place}[]"), item, found));
                " is an array"
            }
            Value::Object(fields) => {
                fields
                    .iter()
                    .for_each(|(key, field)| visit(format!("{place}.{key}"), field, found));
                " is an object"
            }
        };
        found.insert(format!("{place}{kind}"));
        found.insert(place);
    }
    let mut found = BTreeSet::new();
    for value in values(text) {
        // Each kind of audit record has a shape of its own.
        visit(
            value["event"].as_str().unwrap_or_default().to_owned(),
            &value,
            &mut found,
        );
    }
    found
}

/// What the JSON `then` has, and `now` lacks or has with another type.
pub fn lost(then: &str, now: &str) -> Vec<String> {
    shape(then).difference(&shape(now)).cloned().collect()
}
