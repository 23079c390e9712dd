//! A web server on loopback that counts what reaches it, and echoes each request's head.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use nix::sys::socket::{Shutdown, shutdown};
use serde_json::json;

pub struct Server {
    pub port: u16,
    listener: TcpListener,
    served: Arc<AtomicUsize>,
}

impl Server {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (port, served) = (listener.local_addr()?.port(), Arc::<AtomicUsize>::default());
        let (accepting, counted) = (listener.try_clone()?, served.clone());
        std::thread::Builder::new().spawn(move || {
            for client in accepting.incoming().map_while(Result::ok) {
                let counted = counted.clone();
                _ = std::thread::Builder::new().spawn(move || serve(&client, &counted));
            }
        })?;
        Ok(Self {
            port,
            listener,
            served,
        })
    }

    pub fn served(&self) -> usize {
        self.served.load(Ordering::SeqCst)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = shutdown(self.listener.as_raw_fd(), Shutdown::Both);
    }
}

fn serve(mut client: &TcpStream, served: &AtomicUsize) -> io::Result<()> {
    client.set_read_timeout(Some(Duration::from_secs(30)))?;
    let mut request = BufReader::new(client.take(1 << 20));
    let head: Vec<String> = request
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    if head.is_empty() {
        return Ok(());
    }
    let length = head.iter().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length:")?
            .trim()
            .parse()
            .ok()
    });
    io::copy(&mut request.take(length.unwrap_or(0)), &mut io::sink())?;
    served.fetch_add(1, Ordering::SeqCst);
    // In the form of a model's reply, so that it serves as the scripted model too.
    let body = json!({ "choices": [{ "message": { "content": head.join("\n") } }] }).to_string();
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all((head + &body).as_bytes())
}
