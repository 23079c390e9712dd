//! `cofferdam serve`, and a small client of its protocol that shares no code with it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::processes::Process;
use super::{Background, Outcome, Scene};

pub const API_KEY: &str = "e2b_00000000000000000000000000000000made0up0";

pub struct Service {
    pub child: Background,
    pub address: String,
    log: std::path::PathBuf,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// One connection, which is kept between requests.
pub struct Client {
    stream: BufReader<TcpStream>,
    pub key: String,
}

/// What `create` has answered.
#[derive(Clone)]
pub struct Sandbox {
    pub id: String,
    pub access_token: String,
    pub traffic_token: String,
}

impl Scene {
    /// `cofferdam serve FLAGS`, on a port of its own, with [`API_KEY`].
    pub fn serving(&self, flags: &[&str]) -> Command {
        let mut command = self.cofferdam(&[&["serve", "--listen=127.0.0.1:0"], flags].concat());
        command.env("COFFERDAM_API_KEY", API_KEY);
        command
    }

    pub fn serve(&self, flags: &[&str]) -> Service {
        Service::start(self, &mut self.serving(flags))
    }
}

impl Service {
    pub fn start(scene: &Scene, command: &mut Command) -> Self {
        let log = scene.root.path().join("server.log");
        let mut child = Background(command.stderr(File::create(&log).unwrap()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(child.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let address = line
            .trim()
            .split_once("://")
            .map(|(_, address)| address.into());
        let address = address.unwrap_or_else(|| panic!("{}", fs::read_to_string(&log).unwrap()));
        Self {
            child,
            address,
            log,
        }
    }

    pub fn client(&self) -> Client {
        self.client_with(API_KEY)
    }

    pub fn client_with(&self, key: &str) -> Client {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        Client {
            stream: BufReader::new(stream),
            key: key.into(),
        }
    }

    pub fn process(&self) -> Process {
        Process::of(self.child.0.id())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Sends `signal`, and returns the exit code once the server and all that it started have gone.
    pub fn stop(mut self, signal: Signal) -> Option<i32> {
        let all = self.process().descendants();
        self.process().signal(signal);
        let code = self.child.0.wait().unwrap().code();
        super::eventually("every process has ended", || {
            !all.iter().any(Process::is_alive)
        });
        code
    }
}

impl Drop for Service {
    /// Its sandboxes must have gone before their scene does.
    fn drop(&mut self) {
        if let Ok(None) = self.child.0.try_wait() {
            self.process().signal(Signal::SIGTERM);
            _ = self.child.0.wait();
        }
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| &**value)
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }

    #[track_caller]
    pub fn says(self, status: u16, text: &str) -> Self {
        assert!(
            self.text().contains(text),
            "no {text:?} in {} {}",
            self.status,
            self.text()
        );
        self.is(status)
    }
}

impl Sandbox {
    pub fn of(described: &Value) -> Self {
        let field = |name: &str| described[name].as_str().unwrap().into();
        Self {
            id: field("sandboxID"),
            access_token: field("envdAccessToken"),
            traffic_token: field("trafficAccessToken"),
        }
    }
}

impl Client {
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn send(&mut self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let has_host = headers.iter().any(|(name, _)| *name == "Host");
        let mut head = format!("{line} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
        for (name, value) in headers
            .iter()
            .chain((!has_host).then_some(&("Host", "localhost")))
        {
            head += &format!("{name}: {value}\r\n");
        }
        // The server may have answered and hung up already.
        _ = self
            .stream
            .get_mut()
            .write_all(&[head.as_bytes(), b"\r\n", body].concat());
        let status = self.line()[9..12].parse().unwrap();
        let lines = std::iter::repeat_with(|| self.line()).take_while(|line| !line.is_empty());
        let headers = lines.filter_map(|line| {
            line.split_once(": ")
                .map(|(name, value)| (name.to_lowercase(), value.into()))
        });
        let mut reply = Reply {
            status,
            headers: headers.collect(),
            body: Vec::new(),
        };
        let length = reply
            .header("content-length")
            .map_or(0, |length| length.parse().unwrap());
        (&mut self.stream)
            .take(length)
            .read_to_end(&mut reply.body)
            .unwrap();
        while reply.header("transfer-encoding").is_some() {
            let length = u64::from_str_radix(&self.line(), 16).unwrap();
            (&mut self.stream)
                .take(length)
                .read_to_end(&mut reply.body)
                .unwrap();
            self.line();
            if length == 0 {
                break;
            }
        }
        reply
    }

    /// A request to the server itself, such as `GET /sandboxes`.
    pub fn call(&mut self, line: &str, body: Value) -> Reply {
        let (key, body) = (
            self.key.clone(),
            if body.is_null() {
                String::new()
            } else {
                body.to_string()
            },
        );
        self.send(line, &[("X-API-Key", &key)], body.as_bytes())
    }

    pub fn get(&mut self, path: &str) -> Reply {
        self.call(&format!("GET {path}"), Value::Null)
    }

    /// `request` is a method, and then what follows the sandbox's own path.
    pub fn about(&mut self, sandbox: &Sandbox, request: &str, body: Value) -> Reply {
        let (method, rest) = request.split_once(' ').unwrap_or((request, ""));
        self.call(&format!("{method} /sandboxes/{}{rest}", sandbox.id), body)
    }

    #[track_caller]
    pub fn create(&mut self, body: Value) -> Sandbox {
        Sandbox::of(&self.call("POST /v2/sandboxes", body).is(201).json())
    }

    #[track_caller]
    pub fn kill(&mut self, sandbox: &Sandbox) {
        self.about(sandbox, "DELETE", Value::Null).is(204);
    }

    /// A request to the daemon.
    pub fn ask(&mut self, sandbox: &Sandbox, line: &str, media_type: &str, body: &[u8]) -> Reply {
        let headers = [
            ("E2b-Sandbox-Id", &*sandbox.id),
            ("X-Access-Token", &sandbox.access_token),
            ("Content-Type", media_type),
        ];
        self.send(line, &headers, body)
    }

    /// As the SDKs run a command. If it did not exit by itself, its errors end with why.
    #[track_caller]
    pub fn run(&mut self, sandbox: &Sandbox, script: &str) -> Outcome {
        let start = json!({ "process": { "cmd": "/bin/bash", "args": ["-l", "-c", script] }, "stdin": false }).to_string();
        let framed = [
            &[0][..],
            &(start.len() as u32).to_be_bytes(),
            start.as_bytes(),
        ]
        .concat();
        let reply = self
            .ask(
                sandbox,
                "POST /process.Process/Start",
                "application/connect+json",
                &framed,
            )
            .is(200);
        let (mut rest, mut outcome) = (
            &reply.body[..],
            Outcome {
                code: -1,
                out: String::new(),
                err: String::new(),
            },
        );
        while let Some(([_, length @ ..], after)) = rest.split_first_chunk::<5>() {
            let (message, after) = after.split_at(u32::from_be_bytes(*length) as usize);
            let message: Value = serde_json::from_slice(message).unwrap();
            let (data, end) = (&message["event"]["data"], &message["event"]["end"]);
            for (name, text) in [("stdout", &mut outcome.out), ("stderr", &mut outcome.err)] {
                *text += &String::from_utf8_lossy(
                    &BASE64_STANDARD
                        .decode(data[name].as_str().unwrap_or_default())
                        .unwrap(),
                );
            }
            outcome.code = end["exitCode"]
                .as_i64()
                .map_or(outcome.code, |code| code as i32);
            let why = end["error"]
                .as_str()
                .filter(|_| end["exited"] == false)
                .or(message["error"]["message"].as_str());
            outcome.err += why.unwrap_or_default();
            rest = after;
        }
        outcome
    }

    /// Builds the template `name`, and returns the build's last status.
    pub fn build(&mut self, name: &str, recipe: Value) -> Value {
        let made = self
            .call("POST /v3/templates", json!({ "name": name }))
            .is(202)
            .json();
        let path = format!(
            "/templates/{name}/builds/{}",
            made["buildID"].as_str().unwrap()
        );
        self.call(&format!("POST /v2{path}"), recipe).is(202);
        let mut status = Value::Null;
        super::eventually("the build's end", || {
            status = self.get(&format!("{path}/status")).json();
            status["status"] != "building"
        });
        status
    }
}
