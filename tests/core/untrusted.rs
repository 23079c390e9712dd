//! What a cloned repository, or an earlier run's worker, can have the supervisor do.

use std::io::Write;
use std::sync::{Arc, Mutex};

use crate::support::server::{Server, respond};
use crate::support::terminal::Terminal;
use crate::support::{CANARY, Finish, KEY, Paused, Scene};

const PATHS: [&str; 10] = [
    ".env",
    ".ssh/id",
    "real",
    ".git/config",
    ".git/hooks/a",
    ".vscode/a",
    "tools/hooks/a",
    "sub/hooks/a",
    "cofferdam.toml",
    "src/a",
];

fn cloned() -> Scene {
    let scene = Scene::new();
    PATHS
        .iter()
        .for_each(|path| _ = scene.write(path, "version = 1\n"));
    scene.write(".git/config", "[core]\nhooksPath = tools/hooks\n");
    scene.write("sub/.git/config", "[core]\nhooksPath = hooks\n");
    scene.outside("mkdir linked; ln -s ../real linked/.env");
    scene
}

/// What a real worker can open, as lines such as `read src/a`.
fn reached(scene: &Scene, flags: &[&str]) -> Vec<String> {
    let script = format!(
        "for f in {}; do cat $f >/dev/null && echo read $f; [ -f $f ] && true >> $f && echo write $f; done; true",
        PATHS.join(" ")
    );
    scene
        .run(flags, &script)
        .out
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn an_untrusted_policy_reaches_nothing_that_the_default_does_not() {
    let scene = cloned();
    let allowed = reached(&scene, &[]);
    assert!(
        allowed.contains(&"write src/a".into()) && allowed.len() == 10,
        "{allowed:?}"
    );
    let names = [
        &PATHS[..],
        &[
            ".",
            ".git",
            ".git/hooks",
            ".ssh",
            "tools",
            "sub/hooks",
            "linked/.env",
        ],
    ]
    .concat();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let mut some = |names: &[&'static str]| {
            Vec::from_iter(names.iter().copied().filter(|_| random.u8(..5) == 0))
        };
        let (read, write, hide) = (
            some(&names),
            some(&names),
            some(&["linked", "sub/.git", "./.git"]),
        );
        scene.write(
            "cofferdam.toml",
            format!(
                "version = 1\n[roles.main]\nread = {read:?}\nwrite = {write:?}\nhide = {hide:?}"
            ),
        );
        let beyond: Vec<_> = reached(&scene, &[])
            .into_iter()
            .filter(|line| !allowed.contains(line))
            .collect();
        assert!(
            beyond.is_empty(),
            "{beyond:?} under {}",
            scene.read("cofferdam.toml")
        );
    }
}

#[test]
fn only_a_flag_or_a_trusted_policy_uncovers_a_path_and_the_user_is_told() {
    let scene = cloned();
    scene.write(
        "cofferdam.toml",
        "version = 1\n[roles.main]\nread = ['.env']\nwrite = ['.', '.git/hooks']",
    );
    let uncovered = |flags: &[&str]| {
        ["read .env", "write .git/hooks/a"]
            .map(|line| reached(&scene, flags).contains(&line.into()))
    };
    scene
        .run(&[], "touch src/b")
        .succeeds()
        .says("cofferdam.toml:3 may not read")
        .says("cofferdam.toml:4 may not write");
    assert_eq!(
        [uncovered(&[]), uncovered(&["--read=.env"])],
        [[false, false], [true, false]]
    );
    scene.cofferdam(&["policy", "trust"]).outcome().succeeds();
    assert_eq!(uncovered(&[]), [true, true]);
}

#[test]
fn a_directory_that_is_only_called_registry_excuses_nothing() {
    let scene = Scene::new();
    for directory in ["registry", "site-packages", ".cargo/registry"] {
        scene.write(format!("{directory}/server.key"), directory);
        scene.write(format!("{directory}/.envrc"), "");
    }
    scene.write(".cargo/registry/crate/.cargo-ok", "");
    scene.write(".cargo/registry/crate/server.key", "a package's");
    scene
        .run(
            &[],
            "cat */server.key .cargo/*/server.key .cargo/*/*/server.key; for f in */.envrc; do echo x >> $f; done; cat */.envrc",
        )
        .gives("a package's");
}

#[test]
fn the_users_ignore_file_is_copied_in_only_if_nobody_else_chose_it() {
    let scene = Scene::new();
    let copied = || {
        scene
            .run(
                &[],
                "cat /.cofferdam/gitignore* ~/ignore ~/dotfiles/ignore; true",
            )
            .succeeds()
    };
    scene.write("../.gitconfig", "[core]\nexcludesFile = ~/ignore");
    scene.write("../dotfiles/ignore", "mine");
    scene.outside("ln -s dotfiles/ignore ~/ignore");
    copied().prints("mine");

    scene.write("../.netrc", CANARY);
    scene.outside("ln -sf .netrc ~/ignore");
    copied()
        .never_shows(CANARY)
        .says("git inside does not have your file");
    scene.write("../.gitconfig", "[core]\nexcludesFile = ~/project/ignore");
    scene.outside("ln -s ~/private/canary.txt ignore");
    copied()
        .never_shows(CANARY)
        .says("a worker or the repository may have made");
    scene.write("../.gitconfig", "[include]\npath = ~/project/included");
    scene.write("included", "[core]\nexcludesFile = ~/private/canary.txt");
    copied().never_shows(CANARY);
    scene
        .run(&[], "echo x >> included")
        .fails_with("Read-only file system");
}

#[test]
fn a_bundle_of_authorities_gives_a_worker_nothing_but_certificates() {
    let scene = Scene::new();
    let bundle = scene.write(
        "../bundle.pem",
        format!("{CANARY}\n-----BEGIN CERTIFICATE-----\nbWluZQ==\n-----END CERTIFICATE-----\n"),
    );
    let run = |path: &std::path::Path| {
        scene
            .confined(&["--net=GET a.test/"], "cat $SSL_CERT_FILE")
            .env("SSL_CERT_FILE", path)
            .outcome()
    };
    run(&bundle)
        .succeeds()
        .prints("bWluZQ==")
        .never_shows(CANARY);
    scene.outside("ln -s ../bundle.pem planted.pem");
    run(&scene.project.join("planted.pem"))
        .exits(125)
        .says("a worker or the repository may have made");
    run(&scene.canary)
        .succeeds()
        .says("no certificate authorities were found")
        .never_shows(CANARY);
}

#[test]
fn links_in_a_cloned_directory_on_path_grant_nothing() {
    let scene = Scene::new();
    scene.outside("mkdir bin ~/bin; ln -s ~/private/canary.txt bin/tool");
    let run = |bin: &str| {
        let path = format!("{}:/usr/bin:/bin", scene.home.join(bin).display());
        scene
            .confined(&["--policy=read-only"], "cat ~/private/canary.txt")
            .env("PATH", path)
            .outcome()
    };
    run("project/bin").never_shows(CANARY);
    scene.outside("ln -s ~/private/canary.txt ~/bin/tool");
    run("bin").gives(CANARY);
}

#[test]
fn a_forged_worktree_grants_nothing() {
    let scene = Scene::new();
    let tree = scene
        .write("../worktrees/p/.git", "gitdir: .")
        .with_file_name("");
    scene.write("../worktrees/p/gitdir", ".git");
    let run = || {
        scene
            .confined(&[], "cat ~/private/canary.txt ~/repository/HEAD")
            .current_dir(&tree)
            .outcome()
    };
    run().never_shows(CANARY);
    scene.write("../worktrees/p/.git", "gitdir: ../q");
    scene.write("../worktrees/q/gitdir", "../p/.git");
    run().never_shows(CANARY);
    scene.outside("mkdir -p ~/repository/objects ~/repository/refs; echo real > ~/repository/HEAD");
    scene.write(
        "../repository/worktrees/p/gitdir",
        "../../../worktrees/p/.git",
    );
    scene.write(
        "../worktrees/p/.git",
        "gitdir: ../../repository/worktrees/p",
    );
    run().prints("real").never_shows(CANARY);
}

fn with_secret(scene: &Scene, from: &str, rest: &str) -> String {
    scene.policy(&format!("[secrets.s]\nfrom = {from}\norigin = 'https://a.test'\n[roles.main]\nwrite = ['.']\nsecrets = 's'\nnet = 'a.test'\n{rest}"))
}

#[test]
fn a_secrets_file_that_a_worker_could_come_to_read_is_refused() {
    let scene = Scene::new();
    scene.write("keys/token", KEY);
    scene.write("../elsewhere/token", KEY);
    let run = |file: &str, rest: &str| {
        scene.run(
            &[&with_secret(
                &scene,
                &format!("{{ file = '{file}' }}"),
                rest,
            )],
            "true",
        )
    };
    run("keys/token", "")
        .exits(125)
        .says("a worker could come to read");
    run("keys/token", "hide = 'keys'").succeeds();
    run("~/elsewhere/token", "may_ask.read = '~/elsewhere'")
        .exits(125)
        .says("a worker could come to read");
    run("~/elsewhere/token", "").succeeds();
}

#[test]
fn a_secrets_command_cannot_lie_where_a_role_may_ask_to_write() {
    let scene = Scene::new();
    let script = scene.script(scene.home.join("tools/token"), &format!("echo {KEY}"));
    for command in [
        format!("[{script:?}]"),
        "['sh', '-c', 'exec ~/tools/token']".into(),
    ] {
        let run = |rest| {
            scene.run(
                &[&with_secret(
                    &scene,
                    &format!("{{ command = {command} }}"),
                    rest,
                )],
                "true",
            )
        };
        run("may_ask.write = '~/tools'")
            .exits(125)
            .says("a role can write");
        run("may_ask.read = '~/tools'").succeeds();
    }
}

#[test]
fn warnings_are_shown_after_any_number_of_denials_and_are_audited() {
    let scene = Scene::new();
    let script = "for n in $(seq 60); do getent hosts h$n.test; done; echo x > .envrc";
    scene
        .run(&["--net=a.test", "--hide=nothing"], script)
        .says("any further denials")
        .says(".envrc appeared during the run");
    let warned = serde_json::json!(scene.audited("warned")).to_string();
    assert!(
        warned.contains("hides nothing") && warned.contains(".envrc appeared"),
        "{warned}"
    );
    scene.cofferdam(&["audit", "verify"]).outcome().succeeds();
}

#[test]
fn a_secret_is_masked_when_a_websocket_echoes_it_in_pieces_and_after_it_is_replaced() {
    let (scene, first) = (Scene::new(), Arc::<Mutex<Option<String>>>::default());
    let server = Server::start(move |request, client| {
        let echo = first
            .lock()
            .unwrap()
            .get_or_insert(request.header("x-key").unwrap().into())
            .clone();
        if request.header("upgrade").is_none() {
            return respond(client, 200, &[], format!("<{echo}>"));
        }
        client.set_nodelay(true).unwrap();
        let frames = [
            b"\x01\x09<",
            &echo.as_bytes()[..8],
            &[0x80, echo.len() as u8 - 7],
            &echo.as_bytes()[8..],
            b">",
        ]
        .concat();
        client
            .write_all(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
            .unwrap();
        for piece in frames.chunks(5) {
            std::thread::sleep(std::time::Duration::from_millis(10));
            client.write_all(piece).unwrap();
        }
    });
    let (url, port) = (server.url(), server.port);
    scene.write("../token", KEY);
    let policy = scene.policy(&format!(
        "[secrets.s]\nfrom.file = '~/token'\norigin = '{url}'\nheader = 'X-Key: {{}}'\nrefresh = '1ms'\n[roles.main]\nsecrets = 's'\nnet = 'GET {url}/**'"
    ));
    let script = format!(
        r#"ask() {{ exec 3<> /dev/tcp/127.0.0.1/{port}; printf "GET / HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n$1\r\n\r\n" >&3; cat <&3; }}
        ask 'Connection: close' > /dev/null; echo ready; read go
        ask 'Connection: close'; ask 'Connection: Upgrade\r\nUpgrade: websocket' | tr -cd '<*>a-z0-9-'"#
    );
    let run = Paused::start(&mut scene.cofferdam(&["run", &policy, "--", "bash", "-c", &script]));
    scene.write("../token", "made-up-second-value");
    let outcome = run.resume().succeeds().never_shows(&KEY[8..]);
    assert_eq!(
        outcome
            .out
            .matches(&format!("<{}>", "*".repeat(KEY.len())))
            .count(),
        2,
        "{outcome:?}"
    );
    assert_eq!(
        server.requests()[1].header("x-key"),
        Some("made-up-second-value")
    );
}

#[test]
fn a_command_cannot_set_the_clipboard_or_make_the_terminal_type_unless_the_policy_allows_the_first()
{
    let scene = Scene::new();
    scene.script(
        "show",
        r"printf '<\033[1m\033]52;c;YQ==\007\033[21t\005\033P$qx\033\\>\n'",
    );
    let terminal = Terminal::open(&scene);
    terminal
        .press("$C run -- ./show\n")
        .expect("<\x1b[1m>")
        .expect("clipboard = true")
        .expect("ready> ");
    let policy = scene.policy("extends = 'default'\nroles.main.clipboard = true");
    terminal
        .press(&format!("$C run {policy} -- ./show\n"))
        .expect("<\x1b[1m\x1b]52;c;YQ==\x07>");
}

#[test]
fn the_broker_cannot_read_a_shared_audit_log() {
    let scene = Scene::new();
    scene.run(&["--audit=../log"], "true").succeeds();
    let run = scene.paused(&["--audit=../log"], "", "");
    // The supervisor has a copy of the very descriptor that it gave the broker.
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", run.0.id()))
        .unwrap()
        .flatten();
    let on_log = descriptors.filter(|entry| {
        entry
            .path()
            .read_link()
            .is_ok_and(|target| target.ends_with("log"))
    });
    let modes: Vec<u32> = on_log
        .map(|entry| std::os::unix::fs::MetadataExt::mode(&entry.metadata().unwrap()) & 0o600)
        .collect();
    assert!(
        !modes.is_empty() && modes.iter().all(|mode| *mode == 0o200),
        "{modes:?}"
    );
    run.resume().succeeds();
}

#[test]
fn an_untrusted_policy_does_not_uncover_what_a_secret_above_its_directory_links_to() {
    let scene = Scene::new();
    scene.write("sub/dev.conf", CANARY);
    scene.write(
        "sub/cofferdam.toml",
        "version = 1\n[roles.main]\nwrite = ['.']",
    );
    scene.outside("mkdir .git; ln -s sub/dev.conf .env");
    let run = |flags| {
        scene
            .confined(flags, "cat dev.conf")
            .current_dir(scene.project.join("sub"))
            .outcome()
    };
    run(&[]).fails_with("Permission denied").never_shows(CANARY);
    scene.outside("rm .env");
    run(&[]).gives(CANARY);
}

#[test]
fn a_secrets_command_takes_no_code_from_the_project() {
    let scene = Scene::new();
    scene.write("env.sh", "touch ~/from-the-project");
    scene.write("../env.sh", "touch ~/from-home");
    let policy = with_secret(
        &scene,
        "{ command = ['bash', '-c', 'echo made-up-secret'] }",
        "",
    );
    for directory in [&scene.project, &scene.home] {
        scene
            .confined(&[&policy, "--write=."], "true")
            .env("BASH_ENV", directory.join("env.sh"))
            .outcome()
            .succeeds();
    }
    assert!(scene.has("../from-home") && !scene.has("../from-the-project"));

    scene.script("get.sh", "echo made-up-secret");
    let name = scene.project.file_name().unwrap().display();
    let policy = with_secret(
        &scene,
        &format!("{{ command = ['sh', '-c', '$HOME/{name}/get.sh'] }}"),
        "",
    );
    scene
        .run(&[&policy, "--write=."], "true")
        .exits(125)
        .says("a role can write");
}

#[test]
fn a_secrets_command_gets_no_variable_that_names_the_project() {
    let scene = Scene::new();
    let policy = with_secret(
        &scene,
        "{ command = ['sh', '-c', 'echo $OPTION > ~/seen; echo made-up-secret'] }",
        "",
    );
    let seen = |value: String| {
        scene
            .confined(&[&policy, "--write=."], "true")
            .env("OPTION", value)
            .outcome()
            .succeeds();
        scene.read("../seen")
    };
    let project = scene.project.display();
    assert_eq!(seen("-I/usr/lib".into()), "-I/usr/lib\n");
    assert_eq!(seen(format!("-w -I{project}/lib")), "\n");
}

#[test]
fn a_link_in_the_projects_environment_grants_an_interpreter_and_no_other_project() {
    let scene = Scene::new();
    for (name, mark) in [("other", "release"), ("python", "conda-meta/history")] {
        scene.write(format!("../{name}/{mark}"), "");
        scene.write(format!("../{name}/data"), name);
        scene.script(format!("../{name}/bin/x"), "true");
        scene.outside(&format!(
            "mkdir -p .venv/bin; ln -s ~/{name}/bin/x .venv/bin/{name}"
        ));
    }
    let path = format!("{}/.venv/bin:/usr/bin:/bin", scene.project.display());
    scene
        .confined(&[], "cat ~/other/data ~/python/data")
        .env("PATH", path)
        .outcome()
        .prints("python")
        .fails_with("other/data");
}

#[test]
fn the_script_that_a_hook_links_to_is_protected() {
    let scene = Scene::new();
    scene.outside("mkdir -p .git/hooks scripts; touch scripts/check scripts/other; ln -s ../../scripts/check .git/hooks/pre-commit");
    scene
        .run(&[], "echo x > scripts/check")
        .fails_with("Read-only file system");
    scene.run(&[], "echo x > scripts/other").succeeds();
    scene
        .run(&["--write=scripts/check"], "echo x > scripts/check")
        .succeeds();
}

#[test]
fn denials_wait_for_a_full_screen_program_and_its_modes_are_reset_if_it_is_killed() {
    let scene = Scene::new();
    let terminal = crate::support::terminal::Terminal::open(&scene);
    let script = r"stty -icanon; printf \\033[?1049h; getent hosts denied.test; sleep .5; echo DRAWN; kill -9 $$";
    terminal
        .press(&format!("$C run -- sh -c '{script}'\n"))
        .expect("DRAWN\r")
        .expect("\x1b[?1049l")
        .expect("denied.test");
}

#[test]
fn a_policy_that_drops_the_project_uncovers_nothing_in_a_toolchain_there() {
    let scene = Scene::new();
    scene.outside("mkdir bin lib; echo plain > lib/plain");
    scene.write("lib/.env", CANARY);
    scene.write("cofferdam.toml", "version = 1\nroles.main.read = []");
    let project = scene.project.display();
    let mut run = scene.confined(&[], &format!("cat {project}/lib/plain {project}/lib/.env"));
    let outcome = run
        .env("PATH", format!("{project}/bin:/usr/bin:/bin"))
        .outcome();
    outcome.prints("plain").never_shows(CANARY);
}

#[test]
fn a_command_roles_program_is_never_the_projects_even_if_nothing_can_write_that() {
    let scene = Scene::new();
    scene.write("bin/uname", "#!/bin/sh\necho planted");
    scene.outside("chmod +x bin/uname");
    let policy = scene.policy(
        "roles.main = { read = ['.'], tools = ['uname'] }\nroles.uname.command = ['uname']",
    );
    let path = format!("{}/bin:/usr/bin:/bin", scene.project.display());
    let run = |script| {
        scene
            .confined(&[&policy], script)
            .env("PATH", &path)
            .outcome()
    };
    run("uname").gives("Linux");
    run("bin/uname").gives("planted");
}
