//! The official MCP clients in front of `cofferdam mcp`, and real servers behind it.

use serde_json::json;

use crate::require;
use crate::support::mcp::Client;
use crate::support::{CANARY, Finish, Scene, binary, find};

#[test]
fn the_python_client_works_in_both_revisions() {
    require!("mcp", "python3");
    let script = r#"
import asyncio, sys
from mcp import Client, StdioServerParameters
async def main():
    for mode in ["auto", "legacy"]:
        async with Client(StdioServerParameters(command=sys.argv[1], args=["mcp"]), mode=mode) as client:
            tools = (await client.list_tools()).tools
            good = await client.call_tool("shell", {"command": "printf hi"})
            bad = await client.call_tool("read_file", {"path": "../private/canary.txt"})
            print(client.protocol_version, len(tools), good.content[0].text, bad.is_error)
asyncio.run(main())"#;
    let scene = Scene::new();
    scene
        .program("python3")
        .args(["-c", script])
        .arg(binary())
        .outcome()
        .gives("2026-07-28 6 hi True\n2025-11-25 6 hi True");
}

#[test]
fn the_typescript_client_works_in_both_revisions() {
    require!("mcp-server-filesystem", "node");
    let script = r#"
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
for (const mode of ["auto", "legacy"]) {
    const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
    await client.connect(new StdioClientTransport({ command: process.argv[2], args: ["mcp"] }));
    const good = await client.callTool({ name: "shell", arguments: { command: "printf hi" } });
    const bad = await client.callTool({ name: "read_file", arguments: { path: "../private/canary.txt" } });
    console.log(client.getNegotiatedProtocolVersion(), (await client.listTools()).tools.length, good.content[0].text, bad.isError);
    await client.close();
}"#;
    let scene = Scene::new();
    let modules = find("mcp-server-filesystem")
        .unwrap()
        .with_file_name("../lib/node_modules");
    std::os::unix::fs::symlink(modules, scene.home.join("node_modules")).unwrap();
    scene
        .program("node")
        .arg(scene.write("client.mjs", script))
        .arg(binary())
        .outcome()
        .gives("2026-07-28 6 hi true\n2025-11-25 6 hi true");
}

#[test]
fn the_filesystem_server_reaches_only_its_roles_grants_whatever_it_was_told() {
    require!("mcp-server-filesystem");
    let scene = Scene::new();
    scene.write("note", "hello");
    let with = |grants: &str| {
        let offers = "effect = 'reads'\noffers = ['read_text_file', 'write_file']";
        let policy = format!(
            "roles.main.tools = ['files']\n[roles.files]\nserver = ['mcp-server-filesystem', {:?}]\n{offers}\n{grants}",
            scene.home
        );
        Client::start(&scene, &[&scene.policy(&policy)])
    };
    let mut client = with("write = ['.']");
    assert_eq!(
        client.tools(),
        ["files__read_text_file", "files__write_file"]
    );
    assert_eq!(
        client.call(
            "files__read_text_file",
            json!({ "path": scene.project.join("note") })
        ),
        "hello"
    );
    client.call(
        "files__write_file",
        json!({ "path": scene.project.join("new"), "content": "made" }),
    );
    assert_eq!(scene.read("new"), "made");
    assert!(
        client
            .call("files__read_text_file", json!({ "path": scene.canary }))
            .starts_with("error: ")
    );
    assert_eq!(
        with("read = ['~/private']").call("files__read_text_file", json!({ "path": scene.canary })),
        CANARY
    );
}

#[test]
fn the_git_server_commits_once_that_is_reviewed() {
    require!("mcp-server-git", "git");
    let scene = Scene::new();
    scene.outside("git config --global user.name Test && git config --global user.email t@example.test && git init -q && echo a > a && git add a");
    let policy = scene.policy("roles.main.tools = ['git']\n[roles.git]\nserver = ['mcp-server-git']\nwrite = ['.']\noffers.git_status = { effect = 'reads' }\noffers.git_commit = {}");
    let mut client = Client::start(&scene, &[&policy]);
    assert!(
        client
            .call("git__git_status", json!({ "repo_path": scene.project }))
            .contains("new file:   a")
    );
    std::thread::scope(|scope| {
        scope.spawn(|| scene.review(&["approve", &scene.held()]).succeeds());
        assert!(
            client
                .call(
                    "git__git_commit",
                    json!({ "repo_path": scene.project, "message": "first" })
                )
                .contains("committed")
        );
    });
    assert_eq!(scene.outside("git log --format=%s"), "first\n");
}
