//! nginx on loopback, with TLS and HTTP/2, in front of a scripted server.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::support::server::{Request, Server, free_port};
use crate::support::{Background, Finish, KEY, Outcome, Scene, eventually};

const NAMES: &str = "DNS:site.test,DNS:other.test,DNS:*.wild.test,DNS:api.anthropic.com,DNS:api.openai.com,\
                     DNS:generativelanguage.googleapis.com,DNS:chatgpt.com,DNS:auth.openai.com,DNS:platform.claude.com,DNS:github.com,DNS:api.github.com";

/// Ends the test early if a [`Site`] cannot be had, or one of these programs.
#[macro_export]
macro_rules! require_site {
    ($($program:literal),*) => {
        $crate::require!("nginx", "openssl" $(, $program)*);
    };
}

pub struct Site {
    pub scene: Scene,
    pub port: u16,
    pub behind: Server,
    _nginx: Background,
}

impl Site {
    /// `/files/` is served from `~/site/files`, and everything else by `answer`.
    pub fn start(answer: impl Fn(&Request, &mut TcpStream) + Send + Sync + 'static) -> Self {
        let (scene, port, behind) = (Scene::new(), free_port(), Server::start(answer));
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        scene.outside(&format!(
            "mkdir -p ~/site/files && cd ~/site && exec 2> /dev/null
             openssl req -x509 {key} -keyout ca.key -out ca.pem -subj /CN=made-up -addext keyUsage=critical,keyCertSign
             openssl req -x509 {key} -keyout key.pem -out cert.pem -subj /CN=site.test -CA ca.pem -CAkey ca.key \
                 -addext subjectAltName={NAMES} -addext basicConstraints=CA:FALSE"
        ));
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path temporary;"))
            .concat();
        let configuration = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
             http {{ {temporary} access_log access.log; client_max_body_size 0; keepalive_requests 1000000; server {{
                 listen 127.0.0.1:{port} ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
                 location /files/ {{ root .; }}
                 location / {{
                     proxy_pass {}; proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
                     proxy_set_header Host $host; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;
                 }}
             }} }}",
            behind.url()
        );
        let directory = scene
            .write("../site/nginx.conf", configuration)
            .parent()
            .unwrap()
            .to_owned();
        let nginx = Background(
            scene
                .program("nginx")
                .arg("-p")
                .arg(directory)
                .args(["-c", "nginx.conf", "-e", "error.log"])
                .spawn()
                .unwrap(),
        );
        eventually("nginx", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self {
            scene,
            port,
            behind,
            _nginx: nginx,
        }
    }

    /// A policy that pins the names and trusts the site, with `main` and whatever follows it.
    /// `PORT` stands for the site's, and the secret `token` is defined for it.
    pub fn policy(&self, main: &str) -> String {
        let hosts = ["site.test", "other.test", "a.wild.test", "wrong.test"]
            .map(|name| format!("'{name}' = '127.0.0.1'"))
            .join(", ");
        let secret = "[secrets.token]\nfrom = { env = 'TOKEN' }\norigin = 'https://site.test:PORT'\nplaceholder = 'TOKEN'";
        let text = format!(
            "[network]\nroots = ['~/site/ca.pem']\nhosts = {{ {hosts} }}\n{secret}\n[roles.main]\nwrite = ['.']\n{main}"
        );
        self.scene
            .policy(&text.replace("PORT", &self.port.to_string()))
    }

    /// In `script`, `$SITE` is the site's URL and `$PORT` its port.
    pub fn confined(&self, main: &str, script: &str) -> std::process::Command {
        let variables = [
            format!("--env=SITE=https://site.test:{}", self.port),
            format!("--env=PORT={}", self.port),
        ];
        let mut command = self
            .scene
            .confined(&[&self.policy(main), &variables[0], &variables[1]], script);
        command.env("TOKEN", KEY);
        command
    }

    pub fn run(&self, main: &str, script: &str) -> Outcome {
        self.confined(main, script).outcome()
    }

    /// A proxy that leads every `CONNECT` here, whatever it names. Returns its port, and the heads it has read.
    pub fn proxy(&self) -> (u16, Arc<Mutex<Vec<String>>>) {
        let (listener, heads, site) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            Arc::<Mutex<Vec<String>>>::default(),
            self.port,
        );
        let found = (listener.local_addr().unwrap().port(), heads.clone());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let head: Vec<_> = BufReader::new(&client)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                heads.lock().unwrap().push(head.join("\n"));
                let server = TcpStream::connect(("127.0.0.1", site)).unwrap();
                _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                for (mut from, mut to) in [
                    (client.try_clone().unwrap(), server.try_clone().unwrap()),
                    (server, client),
                ] {
                    std::thread::spawn(move || {
                        (
                            std::io::copy(&mut from, &mut to),
                            to.shutdown(Shutdown::Write),
                        )
                    });
                }
            }
        });
        found
    }
}

/// Rules for a tunnel to the site.
pub const TUNNELLED: &str = "net = ['site.test:PORT']";

/// Rules under which each request goes through a courier, and gets the secret.
pub const INSPECTED: &str = "net = ['site.test:PORT']\nsecrets = ['token']";
