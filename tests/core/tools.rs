//! The built-in tools, each under its own role.

use serde_json::json;

use crate::support::model::{APIS, Model, Reply, call, shell};
use crate::support::server::{Server, respond};
use crate::support::{CANARY, Finish, Scene};

/// What the tools returned to a model that made these calls.
fn results(scene: &Scene, flags: &[&str], calls: impl IntoIterator<Item = Reply>) -> Vec<String> {
    let model = Model::start("openai", calls);
    model.agent(scene, flags).outcome().gives("done");
    model.results()
}

#[track_caller]
fn assert_each_has(results: &[String], expected: &[&str]) {
    assert!(
        results.len() == expected.len()
            && results
                .iter()
                .zip(expected)
                .all(|(result, text)| result.contains(text)),
        "{results:#?}"
    );
}

#[test]
fn every_tool_is_held_to_the_grants() {
    let scene = Scene::new().with_parsers();
    let path = "../private/canary.txt";
    let calls = [
        call("read_file", json!({ "path": path })),
        call("read_document", json!({ "path": path })),
        shell(&format!("cat {path}")),
        call(
            "edit_file",
            json!({ "path": path, "old_text": "canary", "new_text": "edited" }),
        ),
        call("write_file", json!({ "path": path, "content": "written" })),
    ];
    assert_each_has(
        &results(&scene, &[], calls.clone()),
        &[
            "denied: read",
            "denied: read",
            "No such file",
            "denied: read",
            "denied: write",
        ],
    );
    assert_each_has(
        &results(&scene, &["--read=../private"], calls.clone()),
        &[CANARY, CANARY, CANARY, "denied: write", "denied: write"],
    );
    assert_eq!(scene.read(path), CANARY);
    assert_each_has(
        &results(&scene, &["--write=../private"], calls),
        &[CANARY, CANARY, CANARY, "replaced 1", "wrote 7"],
    );
}

#[test]
fn hidden_and_protected_files_are_so_for_the_file_tools_too() {
    let scene = Scene::new();
    scene.write(".env", CANARY);
    scene.write("a.secret", CANARY);
    scene.write(".vscode/tasks.json", "{}");
    let calls =
        [".env", "a.secret", "missing"].map(|path| call("read_file", json!({ "path": path })));
    let write = call(
        "write_file",
        json!({ "path": ".vscode/tasks.json", "content": "" }),
    );
    assert_each_has(
        &results(
            &scene,
            &["--hide=*.secret"],
            calls.into_iter().chain([write]),
        ),
        &["hidden", "hidden", "No such file", "denied: write"],
    );
}

#[test]
fn a_tool_with_a_role_of_its_own_has_only_that() {
    let scene = Scene::new();
    let policy = scene.policy(
        "[roles.main]\nread = ['~/private']\ntools = ['read_file', 'shell']\n[roles.shell]\nwrite = ['.']",
    );
    let calls = [
        call("read_file", json!({ "path": scene.canary })),
        shell("cat ~/private/*"),
        call("write_file", json!({ "path": "a", "content": "" })),
    ];
    assert_each_has(
        &results(&scene, &[&policy], calls),
        &[CANARY, "No such file", "denied: call write_file"],
    );
}

#[test]
fn an_edit_changes_nothing_else_however_the_file_was_saved() {
    let scene = Scene::new();
    let saved = |text: &str| {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        [
            windows.clone().into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.chars().map(|latin| latin as u8).collect(),
        ]
    };
    for (before, after) in saved("café\none\ntwo\n")
        .into_iter()
        .zip(saved("café\n1\n2\n"))
    {
        let path = scene.write("file", before);
        let edit = |old: &str| {
            call(
                "edit_file",
                json!({ "path": "file", "old_text": old, "new_text": "1\n2" }),
            )
        };
        assert_each_has(
            &results(&scene, &[], [edit("o"), edit("three"), edit("one\ntwo")]),
            &["occurs 2 times", "not in the file", "replaced 1"],
        );
        assert_eq!(std::fs::read(path).unwrap(), after);
    }
}

#[test]
fn long_output_is_cut_with_a_note_and_keeps_both_ends() {
    let result = results(&Scene::new(), &[], [shell("seq 2000000; exit 3")]).remove(0);
    assert!(
        result.starts_with("1\n2\n")
            && result.contains("truncated")
            && result.ends_with("2000000\n\n[exit code 3]")
            && result.len() < 50_000
    );
}

#[test]
fn each_call_is_a_fresh_worker_and_one_that_is_stopped_costs_only_that_call() {
    let scene = Scene::new();
    let policy = scene.policy("[roles.shell]\nlimits = { time = '2s' }");
    let calls = [
        shell("touch /tmp/mark; sleep 600 & echo left"),
        shell("sleep 600"),
        shell("ls /tmp/mark; cat /proc/*/comm | grep -c sleep"),
    ];
    assert_each_has(
        &results(&scene, &[&policy], calls),
        &["left", "time limit of 2s", "No such file or directory\n0"],
    );
}

#[test]
fn fetch_reaches_only_granted_origins_even_by_redirect() {
    let (scene, page) = (
        Scene::new().with_parsers(),
        Server::serving("text/html", "<p><a href=next>on</a></p>"),
    );
    let target = page.url() + "/dir/page";
    let front = Server::start(move |_, client| respond(client, 302, &[("Location", &target)], ""));
    let fetch = || [call("fetch", json!({ "url": front.url() }))];
    assert_each_has(
        &results(&scene, &["--net", &front.address()], fetch()),
        &["denied: "],
    );
    assert_eq!((front.lines().len(), page.lines().len()), (1, 0));
    let link = format!("[on]({}/dir/next)", page.url());
    assert_each_has(
        &results(
            &scene,
            &["--net", &front.address(), "--net", &page.address()],
            fetch(),
        ),
        &[&link],
    );
    assert_each_has(
        &results(
            &scene,
            &[],
            [call("fetch", json!({ "url": "file:///etc/passwd" }))],
        ),
        &["only an http or https URL"],
    );
}

#[test]
fn the_models_origin_is_not_granted_to_any_tool() {
    let scene = Scene::new();
    let port = std::sync::Arc::new(std::sync::OnceLock::new());
    let own = port.clone();
    let model = Server::start(move |request, client| {
        let is_first = request.json()["messages"].as_array().unwrap().len() == 2;
        let reply = if is_first {
            call("fetch", json!({ "url": own.get() }))
        } else {
            Reply::Text("done".into())
        };
        crate::support::model::send("openai", &reply, client);
    });
    port.set(model.url() + "/v1/chat/completions").unwrap();
    scene
        .cofferdam(&["agent", "--model=x", "--base-url", &model.url(), "task"])
        .outcome()
        .succeeds()
        .says("denied: GET");
    assert!(model.lines().iter().all(|line| line.starts_with("POST")));
}

#[test]
fn a_picture_reaches_the_model_encoded_afresh() {
    for api in APIS {
        let scene = Scene::new().with_parsers();
        scene.write("dot.gif", crate::parse::GIF);
        let model = Model::start(api, [call("read_document", json!({ "path": "dot.gif" }))]);
        model.agent(&scene, &[]).outcome().gives("done");
        let request = model.server.requests()[1].json().to_string();
        assert!(
            request.contains("image/png") && request.contains("iVBORw0KGgo"),
            "{request}"
        );
    }
}
