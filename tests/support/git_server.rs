//! Git's own HTTP server, for the repositories in one directory.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::server::Request;

/// The whole response to `request`.
pub fn git_backend(root: &PathBuf, request: &Request) -> Vec<u8> {
    let (method, target) = request.line.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut backend = Command::new("git");
    backend
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "user")]);
    backend.envs([
        ("REQUEST_METHOD", method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", request.header("content-type").unwrap_or("")),
    ]);
    let mut backend = backend
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let written = backend.stdin.take().unwrap().write_all(&request.body);
    let response = backend.wait_with_output().unwrap().stdout;
    assert!(
        written.is_ok(),
        "git stopped reading {} bytes: {}",
        request.body.len(),
        response.escape_ascii()
    );
    [&b"HTTP/1.1 200 OK\r\nConnection: close\r\n"[..], &response].concat()
}
