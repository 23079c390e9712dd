//! A real model behind `llama-server`. It is tiny, so this checks the wire format, not its sense.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use crate::require;
use crate::support::server::free_port;
use crate::support::{Background, Finish, Scene, eventually};

fn is_ready(port: u16) -> std::io::Result<bool> {
    let (mut server, mut status) = (TcpStream::connect(("127.0.0.1", port))?, [0; 12]);
    server.write_all(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
    server
        .read_exact(&mut status)
        .map(|()| status.ends_with(b"200"))
}

#[test]
fn a_real_model_calls_a_tool_and_is_given_its_result() {
    require!("llama-server");
    let model = std::env::var_os("COFFERDAM_TEST_MODEL");
    require!(model.is_some() => "a model in COFFERDAM_TEST_MODEL");
    let (scene, port) = (Scene::new(), free_port());
    let template = scene.write("../tools.jinja", include_str!("../local-model/tools.jinja"));
    let mut server = scene.program("llama-server");
    server
        .arg("-m")
        .args(model)
        .arg("--chat-template-file")
        .arg(template)
        .args(["--host", "127.0.0.1", "--port", &port.to_string()]);
    server.args([
        "--jinja",
        "--verbose",
        "--temp",
        "0",
        "-c",
        "2048",
        "-t",
        "1",
        "--log-file",
        "../server.log",
    ]);
    let _server = Background(
        server
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    eventually("the model", || is_ready(port).unwrap_or(false));

    scene.write("notes.txt", "The tide turns at noon.");
    let (policy, url) = (
        scene.policy("[roles.main]\nread = ['.']\ntools = ['read_file']"),
        format!("--base-url=http://127.0.0.1:{port}/v1"),
    );
    for api in ["--api=openai", "--api=anthropic"] {
        let told = || {
            scene
                .read("../server.log")
                .matches("The tide turns at noon.")
                .count()
        };
        let before = told();
        let flags = [
            "agent",
            &policy,
            &url,
            api,
            "--model=local",
            "--max-turns=2",
            "--max-tokens=60",
            "Read the file notes.txt",
        ];
        let outcome = scene
            .cofferdam(&flags)
            .outcome()
            .says("allowed: call read_file");
        assert!(
            outcome.code == 0 || outcome.err.contains("turn limit"),
            "{outcome:#?}"
        );
        assert!(
            scene.audited("returned")[0]["bytes"].is_u64() && told() > before,
            "{outcome:#?}"
        );
    }
}
