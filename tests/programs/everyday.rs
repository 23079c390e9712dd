//! Ordinary work that must just run.

use crate::require;
use crate::support::server::{Server, free_port};
use crate::support::{Finish, Scene, binary, is_root};

#[test]
fn pythons_processes_threads_and_terminals_work() {
    require!("python3");
    let program = "
import asyncio, multiprocessing, os, socket
with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1, -2]))
with multiprocessing.Manager() as manager: print(manager.list([3])[0])
print(asyncio.run(asyncio.to_thread(abs, -4)))
print(os.ttyname(os.openpty()[1]), 'lo' in dict(socket.if_nameindex()).values())";
    Scene::new()
        .python(&[], program)
        .gives("[1, 2]\n3\n4\n/dev/pts/0 True");
}

#[test]
fn nodes_children_servers_and_interfaces_work() {
    require!("node");
    let program = "
console.log(require('child_process').execFileSync('echo', ['child']) + Object.keys(require('os').networkInterfaces()));
const server = require('http').createServer((_, reply) => reply.end('served')).listen(0, async () => {
    console.log(await (await fetch('http://localhost:' + server.address().port)).text());
    process.exit();
});";
    Scene::new()
        .cofferdam(&["run", "--", "node", "-e", program])
        .outcome()
        .gives("child\nlo\nserved");
}

#[test]
fn tmux_works() {
    require!("tmux");
    Scene::new()
        .run(
            &["--env=SHELL=/bin/sh"],
            "tmux new -d 'echo inside > out; tmux wait -S done' \\; wait done; cat out",
        )
        .gives("inside");
}

#[test]
fn ssh_has_no_complaint() {
    require!("ssh");
    assert_eq!(
        Scene::new()
            .run(&[], "ssh -T -G example.test")
            .succeeds()
            .prints("hostname example.test")
            .err,
        ""
    );
}

#[test]
fn bubblewrap_is_told_the_one_setting_and_then_works() {
    require!("bwrap");
    let scene = Scene::new();
    let script = format!(
        "bwrap --unshare-all --ro-bind / / --dev /dev {} echo inner",
        if is_root() { "" } else { "--proc /proc" }
    );
    scene.run(&[], &script).fails_with("nested = true");
    let nested = scene.policy("[roles.main]\nwrite = ['.']\nnested = true");
    scene.run(&[&nested], &script).gives("inner");
    scene.write(".env", crate::support::CANARY);
    scene
        .run(
            &[&nested],
            "unshare -Urm sh -c 'echo in; umount .env; cat .env ../private/*'",
        )
        .prints("in\n")
        .never_shows(crate::support::CANARY);
}

/// The scene's made-up home has no toolchains.
pub fn rustup_home() -> std::ffi::OsString {
    std::env::var_os("RUSTUP_HOME").unwrap_or_else(|| {
        std::env::home_dir()
            .unwrap_or_default()
            .join(".rustup")
            .into()
    })
}

#[test]
fn cargo_builds_and_tests() {
    require!("cargo");
    let scene = Scene::new();
    scene.write(
        "Cargo.toml",
        "[package]\nname = 'made-up'\nedition = '2021'",
    );
    scene.write("src/lib.rs", "#[test]\nfn sums() { assert_eq!(1 + 1, 2); }");
    let mut command = scene.confined(&["--policy=rust"], "cargo test --offline");
    command
        .env("RUSTUP_HOME", rustup_home())
        .outcome()
        .succeeds()
        .prints("1 passed");
}

#[test]
fn npm_installs_and_keeps_its_cache_apart_from_the_hosts() {
    require!("npm");
    let scene = Scene::new();
    scene.write(
        "library/package.json",
        r#"{"name":"library","version":"1.0.0"}"#,
    );
    scene.write("library/index.js", "console.log('loaded')");
    scene.write("package.json", "{}");
    scene.write("../.npm/_cacache/hosts", "borrowed");
    let script = "npm pack -s ./library > /dev/null && npm install -s --offline ./library-1.0.0.tgz && node -r library -e 0";
    scene.run(&["--policy=node"], script).gives("loaded");
    scene
        .run(&["--policy=node"], "ls ~/.npm/_cacache")
        .prints("content-v2")
        .prints("hosts");
    assert_eq!(scene.outside("ls ~/.npm/_cacache"), "hosts\n");
}

#[test]
fn pip_and_uv_make_environments() {
    require!("python3", "uv");
    let scene = Scene::new();
    scene.write("made_up-1.0-py3-none-any.whl", wheel(&scene));
    let install = |create: &str, pip: &str| {
        format!(
            "{create} && . env/bin/activate && {pip} install -q --no-index *.whl && python -c 'import made_up' && rm -r env"
        )
    };
    scene
        .run(&["--policy=python"], &install("python3 -m venv env", "pip"))
        .gives("loaded");
    scene
        .run(
            &["--policy=python"],
            &install("uv venv -q --offline env", "uv pip"),
        )
        .gives("loaded");
    assert!(!scene.has("../.cache/uv"));
}

/// A package called `made_up`, which prints "loaded".
pub fn wheel(scene: &Scene) -> Vec<u8> {
    scene.write("../wheel/made_up.py", "print('loaded')");
    scene.write(
        "../wheel/made_up-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: made_up\nVersion: 1.0\n",
    );
    scene.write(
        "../wheel/made_up-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    scene.write("../wheel/made_up-1.0.dist-info/RECORD", "");
    scene.outside("cd ../wheel && python3 -m zipfile -c ../wheel.zip *");
    std::fs::read(scene.home.join("wheel.zip")).unwrap()
}

#[test]
fn the_review_prompt_appears_over_a_full_screen_program_which_then_redraws() {
    require!("tmux", "python3");
    let (scene, server) = (
        Scene::new(),
        crate::support::server::Server::serving("text/plain", "thanks"),
    );
    let policy = scene.policy(&format!(
        "[roles.main]\nread = ['.']\nask = ['POST {}']",
        server.url()
    ));
    let program = format!(
        r#"import curses, threading, urllib.request
def main(screen):
    state = ["waiting"]
    threading.Timer(1, lambda: state.append(urllib.request.urlopen("{}/x", b"hello").read().decode())).start()
    screen.timeout(20)
    for tick in range(100000):
        key = screen.getch()
        # The size may be back as it was before curses has looked.
        if key == curses.KEY_RESIZE: screen.clear()
        state += [chr(key)] if 0 < key < 128 else []
        screen.addstr(0, 0, "THE TITLE")
        screen.addstr(20, 0, f"{{tick}} {{'/'.join(state)}}.")
curses.wrapper(main)"#,
        server.url()
    );
    scene.write("screen.py", program);
    let socket = scene.home.join("tmux");
    let tmux = |words: &[&str]| {
        scene
            .program("tmux")
            .arg("-S")
            .arg(&socket)
            .args(words)
            .outcome()
            .out
    };
    let shows = |text: &str| {
        crate::support::eventually(text, || tmux(&["capture-pane", "-p"]).contains(text))
    };
    let command = format!(
        "{} run {policy} --timeout=2m -- python3 screen.py",
        crate::support::binary().display()
    );
    tmux(&["new-session", "-d", "-x100", "-y24", &command]);
    shows("Allow it?");
    shows("> hello");
    assert!(server.requests().is_empty());
    tmux(&["send-keys", "y", "Enter"]);
    shows("waiting/thanks.");
    tmux(&["send-keys", "k"]);
    shows("waiting/thanks/k.");
    let screen = tmux(&["capture-pane", "-p"]);
    tmux(&["kill-server"]);
    assert!(
        screen.starts_with("THE TITLE") && !screen.contains("Allow it?"),
        "{screen}"
    );
}

#[test]
fn fakeroot_works() {
    require!("fakeroot", "tar");
    let (scene, script) = (
        Scene::new(),
        "fakeroot sh -ec 'a=$(mktemp -p .); chown 12:34 $a; tar --numeric-owner -cf - $a | tar -tvf - | cut -d\" \" -f2'",
    );
    assert_eq!(scene.outside(script), "12/34\n");
    scene.run(&[], script).gives("12/34");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_program_is_told_why_it_cannot_run() {
    require!("cc");
    let scene = Scene::new();
    scene.write(
        "exit.c",
        "void _start(void) { __asm__(\"int $0x80\" : : \"a\"(1), \"b\"(0)); }",
    );
    scene.outside("cc -m32 -static -nostdlib -o exit exit.c && ./exit");
    scene.run(&[], "exec ./exit").fails_with("32-bit");
    scene.run(&[], "./exit || exit 1").fails_with("32-bit");
}

#[test]
fn a_server_inside_can_use_a_port_that_is_also_allowed_outside_and_be_published_at_another() {
    require!("python3", "curl");
    let (scene, remote, published) = (
        Scene::new(),
        Server::serving("text/plain", "remote"),
        free_port(),
    );
    let port = remote.port;
    scene.write("index.html", "local");
    let policy = scene.policy(&format!("extends = 'default'\n[network]\nhosts = {{ 'db.test' = '127.0.0.1' }}\n[roles.main]\nnet = ['db.test:{port}']"));
    let serve = format!(
        "python3 -m http.server -b 0.0.0.0 {port} > /dev/null 2>&1 & until curl -s localhost:{port} > /dev/null; do sleep .1; done"
    );
    let run = scene.paused(
        &[&policy, &format!("--publish={published}:{port}")],
        &serve,
        &format!("curl -s localhost:{port} db.test:{port}"),
    );
    assert_eq!(
        scene.outside(&format!("curl -s 127.0.0.1:{published}")),
        "local"
    );
    run.resume().prints("localremote");
}

#[test]
fn an_alias_for_loopback_in_etc_hosts_works() {
    require!("unshare", "getent");
    let scene = Scene::new();
    scene.write(
        "../hosts",
        "127.0.0.1 localhost\n127.0.0.1 app.made-up.test # mine\n",
    );
    let script = format!(
        "mount --bind ../hosts /etc/hosts; for run in '' '{} run --'; do $run getent hosts app.made-up.test | head -1 | cut -d' ' -f1; done",
        binary().display()
    );
    scene
        .program("unshare")
        .args(["-Urm", "sh", "-ec", &script])
        .outcome()
        .gives("127.0.0.1\n127.0.0.1");
}
