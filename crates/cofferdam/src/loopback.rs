//! Just enough of a web server for a scripted model and the demo, on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

const MAX_REQUEST_BYTES: u64 = 256 << 20;

/// Serves until the process ends, and returns the port. `answer` is given each request's body, and
/// returns a media type and a body.
pub fn start(answer: impl Fn(&str) -> (&'static str, String) + Send + 'static) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|client| _ = serve(&client, &answer))
    });
    Ok(port)
}

fn serve(
    mut client: &TcpStream,
    answer: impl Fn(&str) -> (&'static str, String),
) -> io::Result<()> {
    client.set_read_timeout(Some(Duration::from_secs(5)))?;
    let mut request = BufReader::new(client.take(MAX_REQUEST_BYTES));
    let head = request
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let length = head
        .filter_map(|line| {
            line.to_lowercase()
                .strip_prefix("content-length:")?
                .trim()
                .parse()
                .ok()
        })
        .last();
    let (media_type, body) = answer(&io::read_to_string(request.take(length.unwrap_or(0)))?);
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all((head + &body).as_bytes())
}
