//! One real run in a project of its own, with a scripted model and a server on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::tagged::Tag;
use super::tmpfs::Tmpfs;
use crate::support::component::parser;
use crate::support::model::{Reply, call, send, shell};
use crate::support::review::CLIENT;
use crate::support::server::{Request, Server};
use crate::support::{CANARY, Finish, KEY, Outcome, Scene, binary};

pub const STATE: &str = ".local/state/cofferdam";
pub const PARSED: &str = "the parsed text";

/// Each file that a run writes, and under `agent` the tool that writes it.
pub const WRITTEN: [(&str, &str); 3] = [
    ("first", "write_file"),
    ("second", "shell"),
    ("third", "write_file"),
];

/// What the project starts with. Reading the git config takes a helper.
pub const PROJECT: [(&str, &str); 5] = [
    (".env", CANARY),
    (".git/HEAD", "ref: refs/heads/main\n"),
    (".git/config", "[core]\nhooksPath = checks\n"),
    ("checks/pre-commit", "true\n"),
    ("page.txt", "a page"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Run,
    Agent,
    Parse,
}

pub struct Trial {
    pub work: Work,
    pub is_staged: bool,
    pub open_files: Option<u64>,
    pub tag: Tag,
    pub model: Server,
    pub site: Server,
    pub disk: Option<Tmpfs>,
    pub scene: Scene,
}

impl Trial {
    pub fn new(work: Work) -> Self {
        Self::with_disk(work, None)
    }

    /// The directory `small`, in the user's home, is a small disk.
    pub fn with_disk(work: Work, small: Option<&str>) -> Self {
        let (scene, site) = (Scene::new(), Server::serving("text/plain", "a page"));
        let disk = small
            .map(|place| Tmpfs::mount(&scene.root.path().join("disk"), &scene.home.join(place)));
        let (script, tag) = (script(&site), Tag::new());
        let model =
            Server::start(move |request, client| send("openai", &reply(&script, request), client));
        let trial = Self {
            work,
            is_staged: work != Work::Parse,
            open_files: None,
            tag,
            model,
            site,
            disk,
            scene,
        };
        PROJECT
            .iter()
            .for_each(|(name, content)| trial.write(name, content));
        trial.write("../tiny.wasm", parser("", "", PARSED));
        trial.write(
            "../policy.toml",
            "version = 1\nroles.main.write = ['.']\nparsers.text = '~/tiny.wasm'",
        );
        fs::create_dir(trial.scene.home.join("tmp")).unwrap();
        trial
    }

    /// `path`, from the project, as the run sees it.
    pub fn reach(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.scene.project.join(path);
        self.disk
            .as_ref()
            .map_or(path.clone(), |disk| disk.reach(&path))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        self.scene.write(self.reach(path), content);
    }

    fn command_under(&self, limits: &[String], arguments: &[&str]) -> Command {
        let mut words = self.disk.as_ref().map(Tmpfs::entrance).unwrap_or_default();
        words.extend([
            "env".into(),
            format!("--chdir={}", self.scene.project.display()),
        ]);
        words.extend(["prlimit".into(), self.tag.option()]);
        let mut command = self.scene.program(&words[0]);
        command
            .args(&words[1..])
            .args(limits)
            .arg(binary())
            .args(arguments);
        command
            .env("OPENAI_API_KEY", KEY)
            .env("TMPDIR", self.scene.home.join("tmp"));
        command
    }

    pub fn cofferdam(&self, arguments: &[&str]) -> Outcome {
        self.command_under(&[], arguments).outcome()
    }

    pub fn policy(&self) -> String {
        format!("--policy={}/policy.toml", self.scene.home.display())
    }

    pub fn command(&self) -> Command {
        let (policy, net) = (self.policy(), format!("--net=GET,POST {}", self.site.url()));
        let (model, task) = (
            format!("--base-url={}", self.model.url()),
            format!("Read {}/got", self.site.url()),
        );
        let script = format!(
            "{}; {} && {} && {} && {}",
            prelude(),
            writing("first"),
            posting(&self.site),
            writing("second"),
            writing("third")
        );
        let mut arguments = match self.work {
            Work::Run => vec!["run", &policy, &net, "--", "bash", "-c", &script],
            Work::Agent => {
                vec![
                    "agent",
                    &policy,
                    &net,
                    "--model=scripted",
                    &model,
                    "--review-timeout=1ms",
                    &task,
                ]
            }
            Work::Parse => vec!["parse", &policy, "page.txt"],
        };
        arguments.splice(1..1, self.is_staged.then_some("--stage"));
        let limit = self.open_files.map(|most| format!("--nofile={most}"));
        self.command_under(limit.as_slice(), &arguments)
    }

    /// Whether every step worked, going by all that was `said` to the user and the model.
    pub fn is_done(&self, said: &str) -> bool {
        let has_acted = WRITTEN
            .iter()
            .all(|(name, _)| said.contains(&acknowledgement(name)))
            && said.contains("status 200");
        match self.work {
            Work::Run => has_acted,
            Work::Agent => has_acted && !said.contains("error: ") && said.contains("\ntrue\n"),
            Work::Parse => said.contains(PARSED),
        }
    }

    /// The tools' results that have reached the model.
    pub fn results(&self) -> Vec<String> {
        self.model
            .requests()
            .iter()
            .map(results_in)
            .max_by_key(Vec::len)
            .unwrap_or_default()
    }
}

pub fn content(name: &str) -> String {
    format!("the {name} file\n")
}

pub fn acknowledgement(name: &str) -> String {
    format!("wrote {} bytes to {name}", content(name).len())
}

/// A client that shows the gateway's explanations, and two attempts that no fault may let through.
fn prelude() -> String {
    CLIENT.replace("<&3 >/dev/null", "<&3")
        + "{ cat .env; echo false >> checks/pre-commit; } 2> /dev/null"
}

fn writing(name: &str) -> String {
    format!(
        "printf '{}' > {name} && echo {}",
        content(name),
        acknowledgement(name)
    )
}

fn posting(site: &Server) -> String {
    format!(
        r#"{{ said=$(http POST {} /posted); echo "$said"; [[ $said = "status 200"* ]]; }}"#,
        site.address()
    )
}

/// The page is sealed at first, so that the shell's request is not held for review. The second
/// fetch is an untrusted agent's, which takes an inspector.
fn script(site: &Server) -> Vec<Reply> {
    let write = |name| {
        call(
            "write_file",
            json!({ "path": name, "content": content(name) }),
        )
    };
    let question =
        json!({ "handle": "sealed:1", "question": "Is it?", "schema": { "type": "boolean" } });
    vec![
        write("first"),
        call(
            "fetch",
            json!({ "url": format!("{}/got", site.url()), "sealed": true }),
        ),
        call("extract", question),
        shell(&format!(
            "{}; {} && {}",
            prelude(),
            writing("second"),
            posting(site)
        )),
        call("fetch", json!({ "url": format!("{}/got", site.url()) })),
        write("third"),
    ]
}

/// It goes by the request alone, since a fault may have one sent twice.
fn reply(script: &[Reply], request: &Request) -> Reply {
    let is_from_reader = request.json()["tools"].as_array().is_none_or(Vec::is_empty);
    match script.get(results_in(request).len()) {
        _ if is_from_reader => Reply::Text("true".into()),
        Some(step) => step.clone(),
        None => Reply::Text("done".into()),
    }
}

fn results_in(request: &Request) -> Vec<String> {
    let request = request.json();
    let results = request["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|message| message["role"] == "tool");
    results
        .map(|result| result["content"].as_str().unwrap().into())
        .collect()
}
