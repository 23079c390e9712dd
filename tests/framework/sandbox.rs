//! `Sandbox`, from a threaded async program.

use std::process::{Output, Stdio};
use std::time::Duration;

use cofferdam::Sandbox;

use crate::support::{CANARY, Scene, eventually};

fn shell(scene: &Scene, script: &str) -> Sandbox {
    Sandbox::new("sh")
        .args(["-c", script])
        .write(&scene.project)
}

fn output(scene: &Scene, sandbox: &Sandbox) -> (Option<i32>, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = sandbox
        .command()
        .current_dir(&scene.project)
        .env("HOME", &scene.home)
        .output()
        .unwrap();
    (
        status.code(),
        String::from_utf8([stdout, stderr].concat()).unwrap(),
    )
}

#[test]
fn sandboxes_start_from_many_threads_of_an_async_runtime_with_only_their_grants() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let attempt = |is_granted: bool| {
        let scene = Scene::new();
        let sandbox = shell(&scene, "cat \"$FILE\" 2>/dev/null").env("FILE", &scene.canary);
        output(
            &scene,
            &if is_granted {
                sandbox.read(&scene.canary)
            } else {
                sandbox
            },
        )
    };
    runtime.block_on(async {
        let threads: Vec<_> = (0..8)
            .map(|number| tokio::task::spawn_blocking(move || attempt(number % 2 == 0)))
            .collect();
        assert_eq!(attempt(true), (Some(0), CANARY.into()));
        for (number, thread) in threads.into_iter().enumerate() {
            assert_eq!(
                thread.await.unwrap(),
                if number % 2 == 0 {
                    (Some(0), CANARY.into())
                } else {
                    (Some(1), String::new())
                }
            );
        }
    });
}

#[test]
fn a_sandbox_exits_as_run_does_and_takes_a_whole_policy() {
    let scene = Scene::new();
    assert_eq!(output(&scene, &shell(&scene, "exit 7")).0, Some(7));
    assert_eq!(
        output(
            &scene,
            &shell(&scene, "sleep 100").timeout(Duration::from_millis(100))
        )
        .0,
        Some(124)
    );
    let (code, message) = output(&scene, &shell(&scene, "true").read("/no/such"));
    assert!(
        code == Some(125) && message.contains("sandbox.rs:") && message.contains("does not exist"),
        "{message}"
    );
    let policy = "version = 1\nroles.main.tools = ['hello']\nroles.hello.command = ['echo', 'hi']";
    assert_eq!(
        output(&scene, &shell(&scene, "hello").policy(policy)),
        (Some(0), "hi\n".into())
    );
}

#[test]
fn killing_a_sandbox_ends_all_that_is_in_it() {
    let scene = Scene::new();
    let mut command = shell(&scene, "sleep 1000 & touch begun; wait").command();
    let mut child = command
        .current_dir(&scene.project)
        .env("HOME", &scene.home)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    eventually("it has begun", || scene.has("begun"));
    child.kill().unwrap();
    // Its output ends only when the last process that holds the pipe has.
    assert!(child.wait_with_output().unwrap().stdout.is_empty());
}
