//! A scriptable HTTP/1.1 server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `GET /path`.
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Server {
    pub port: u16,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `answer` writes the whole response, and the connection is then closed.
    pub fn start(answer: impl Fn(&Request, &mut TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            seen: Arc::default(),
        };
        let (seen, answer) = (server.seen.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (seen, answer) = (seen.clone(), answer.clone());
                std::thread::spawn(move || {
                    let request = read_request(&client)?;
                    seen.lock().unwrap().push(request.clone());
                    answer(&request, &mut client);
                    Some(())
                });
            }
        });
        server
    }

    pub fn serving(media_type: &'static str, body: &'static str) -> Self {
        Self::start(move |_, client| respond(client, 200, &[("Content-Type", media_type)], body))
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests()
            .into_iter()
            .map(|request| request.line)
            .collect()
    }
}

pub fn respond(
    client: &mut TcpStream,
    status: u16,
    headers: &[(&str, &str)],
    body: impl AsRef<[u8]>,
) {
    let headers: String = headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let head = format!(
        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.as_ref().len()
    );
    _ = client.write_all(&[head.as_bytes(), body.as_ref()].concat());
}

/// A port that nothing is listening on. It is below those that the kernel hands out, so no other
/// test's server can be given it before it is used.
pub fn free_port() -> u16 {
    static TAKEN: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let next = || {
        (20_000
            + (std::process::id() % 100 * 100
                + TAKEN.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
                % 10_000) as u16
    };
    std::iter::repeat_with(next)
        .find(|port| TcpStream::connect(("127.0.0.1", *port)).is_err())
        .unwrap()
}

fn read_request(client: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(client);
    let mut lines = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let line = lines.next()?.rsplit_once(' ')?.0.to_owned();
    let headers = lines
        .filter_map(|line| {
            line.split_once(':')
                .map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        })
        .collect();
    let mut request = Request {
        line,
        headers,
        body: Vec::new(),
    };
    if let Some(length) = request.header("content-length") {
        request.body = vec![0; length.parse().ok()?];
        reader.read_exact(&mut request.body).ok()?;
    }
    while request.header("transfer-encoding").is_some() {
        let length = usize::from_str_radix(&reader.by_ref().lines().next()?.ok()?, 16).ok()?;
        let mut chunk = vec![0; length + 2];
        reader.read_exact(&mut chunk).ok()?;
        request.body.extend(&chunk[..length]);
        if length == 0 {
            break;
        }
    }
    Some(request)
}
