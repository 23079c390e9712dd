//! Reaching a host through the user's HTTP proxy.
//!
//! Many proxies refuse a tunnel to port 80, and want each request with its whole URL. Whoever has
//! such a connection can name any host, so the dialer keeps it, and passes a courier's requests on.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_ipc::Fd;
use cofferdam_net::pieces::{self, Body};
use cofferdam_net::{MAX_HEADERS, SameThread, block_on, tcp_stream};
use cofferdam_policy::net::Host;
use cofferdam_protocol::http::Proxy;
use cofferdam_protocol::worker::Dialed;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::rt::Executor;
use hyper::{Request, Response, StatusCode, Uri, client, server};
use hyper_util::rt::TokioIo;

use crate::{CONNECT_TIMEOUT, connect, look_up};

const MAX_REPLY_BYTES: usize = 16 << 10;

pub fn dial(proxy: &Proxy, host: &Host, port: u16) -> io::Result<Dialed> {
    let mut socket = connect(&look_up(&proxy.host)?, proxy.port)?;
    let authorization =
        authorization(proxy).map(|value| format!("Proxy-Authorization: {value}\r\n"));
    let head = format!(
        "CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{}\r\n",
        authorization.unwrap_or_default()
    );
    socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    socket.write_all(head.as_bytes())?;
    match read_status(&mut socket)? {
        200..300 => Ok(Dialed::Connected(Fd(socket.into()))),
        403 | 405 if port == 80 => {
            let ((near, far), proxy, host) = (UnixStream::pair()?, proxy.clone(), host.clone());
            std::thread::Builder::new().spawn(move || block_on(serve(near, &proxy, &host)))?;
            Ok(Dialed::HttpOnly(Fd(far.into())))
        }
        status => Err(io::Error::other(format!("it answered {status}"))),
    }
}

fn authorization(proxy: &Proxy) -> Option<String> {
    let credentials = proxy.credentials.as_ref()?;
    Some(format!(
        "Basic {}",
        BASE64_STANDARD.encode(credentials.expose())
    ))
}

fn read_status(socket: &mut TcpStream) -> io::Result<u16> {
    // A byte at a time, since whatever follows the head belongs to the worker.
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !(head.ends_with(b"\r\n\r\n") || head.ends_with(b"\n\n")) {
        socket.read_exact(&mut byte)?;
        head.extend(byte);
        if head.len() > MAX_REPLY_BYTES {
            return Err(io::Error::other("its reply has no end"));
        }
    }
    String::from_utf8_lossy(&head)
        .split_whitespace()
        .nth(1)
        .and_then(|status| status.parse().ok())
        .ok_or(io::Error::other("it does not speak HTTP"))
}

/// Plays `host` for one connection of a courier's.
async fn serve(courier: UnixStream, proxy: &Proxy, host: &Host) -> io::Result<()> {
    let service = hyper::service::service_fn(|request| forward(request, proxy, host));
    server::conn::http1::Builder::new()
        .auto_date_header(false)
        .max_headers(MAX_HEADERS)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(tcp_stream(Fd(courier.into()))?), service)
        .await
        .map_err(io::Error::other)
}

async fn forward(
    mut request: Request<Incoming>,
    proxy: &Proxy,
    host: &Host,
) -> io::Result<Response<Body>> {
    let target = request
        .uri()
        .path_and_query()
        .map_or("/", |target| target.as_str());
    // The first would open a tunnel, and the second can make the proxy echo its password.
    let is_method = |name| request.method().as_str().eq_ignore_ascii_case(name);
    if is_method("CONNECT") || is_method("TRACE") || !target.starts_with('/') {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    *request.uri_mut() =
        Uri::try_from(format!("http://{host}{target}")).map_err(io::Error::other)?;
    let value = |text: String| HeaderValue::try_from(text).map_err(io::Error::other);
    request.headers_mut().insert(HOST, value(host.to_string())?);
    if let Some(authorization) = authorization(proxy) {
        request
            .headers_mut()
            .insert(PROXY_AUTHORIZATION, value(authorization)?);
    }

    let socket = connect(&look_up(&proxy.host)?, proxy.port)?;
    let (mut sender, connection) = client::conn::http1::Builder::new()
        .max_headers(MAX_HEADERS)
        .title_case_headers(true)
        .handshake(TokioIo::new(tcp_stream(Fd(socket.into()))?))
        .await
        .map_err(io::Error::other)?;
    SameThread.execute(connection);
    let response = sender
        .send_request(request)
        .await
        .map_err(io::Error::other)?;

    let status = response.status();
    // Squid's error pages can quote the request, with the password.
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED
        || response.headers().contains_key("x-squid-error")
    {
        let mut refusal = Response::new(pieces::whole(format!(
            "cofferdam: the proxy answered {status}\n"
        )));
        *refusal.status_mut() = status;
        return Ok(refusal);
    }
    Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
}
