//! Changes to git's settings work inside, and only the harmless ones reach the host by themselves.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use crate::git::repository;
use crate::require;
use crate::support::git_server::git_backend;
use crate::support::guard::{await_mask, let_the_guard_take_stock, with_guard_stopped};
use crate::support::processes::outermost;
use crate::support::server::Server;
use crate::support::{Paused, Scene, eventually};

/// A repository whose `origin` has a second branch, and the flag that reaches it.
fn with_origin() -> (Scene, Server, String) {
    let (scene, root) = (repository(), Arc::new(OnceLock::new()));
    root.set(scene.home.join("remote")).unwrap();
    let server = Server::start(move |request, client| {
        _ = client.write_all(&git_backend(root.get().unwrap(), request))
    });
    scene.outside(&format!(
        "git clone -q --bare . ~/remote/app.git; git clone -q --bare . ~/remote/library.git; git -C ~/remote/app.git branch theirs
         git remote add origin {}/app.git; git fetch -q; git branch -qu origin/main",
        server.url()
    ));
    let flag = format!("--net={}", server.address());
    (scene, server, flag)
}

fn settings(scene: &Scene) -> String {
    scene.outside("git config --local --list | sed 's/1:[0-9]*/1:PORT/' | sort")
}

#[test]
fn branches_and_harmless_settings_end_up_as_they_do_outside() {
    require!("git");
    let work = "git switch -qc topic && git push -qu origin topic && git branch -m topic renamed && git switch -q theirs \
                && git config pull.rebase true && git config user.name 'Zoë \"Z\" #1' && git branch -q --unset-upstream main";
    let ((inside, _server, flag), (outside, _other, _)) = (with_origin(), with_origin());
    inside.outside("echo '# my comment' >> .git/config");
    inside
        .run(&[&flag], work)
        .succeeds()
        .never_shows("cofferdam");
    outside.outside(work);
    assert_eq!(settings(&inside), settings(&outside));
    assert!(settings(&inside).contains("branch.renamed.remote=origin"));
    assert!(inside.read(".git/config").contains("# my comment"));
    inside.changes(&["list", "--all"]).gives("");
}

#[test]
fn a_new_url_or_upstream_works_inside_and_waits_for_the_user() {
    require!("git");
    let (scene, server, flag) = with_origin();
    let before = settings(&scene);
    let work = format!(
        "git remote add fork {}/library.git && git push -qu fork main",
        server.url()
    );
    scene
        .run(&[&flag], &work)
        .succeeds()
        .says("remote.fork.url")
        .says("changes apply");
    assert_eq!(settings(&scene), before);

    // The next run goes on from there, and the user's own changes meanwhile are no conflict.
    scene.outside("git config core.editor mine");
    scene
        .run(&[], "git config branch.main.remote; git config core.editor")
        .gives("fork\nmine");
    scene
        .changes(&["diff"])
        .prints("+remote.fork.url = http")
        .prints("-branch.main.remote = origin");
    scene.changes(&["apply"]).succeeds();
    assert_eq!(
        scene.outside("git pull -q; git config branch.main.remote; git config core.editor"),
        "fork\nmine\n"
    );
    scene.run(&[], "true").never_shows("cofferdam");

    scene
        .run(&[], "git remote set-url origin https://other.test/app")
        .says("remote.origin.url");
    scene.outside("git remote set-url origin https://mine.test/app");
    scene
        .changes(&["apply"])
        .fails_with("remote.origin.url has changed");
    scene.changes(&["discard"]).succeeds();
    scene
        .run(&[], "git config remote.origin.url")
        .gives("https://mine.test/app");
}

const COMMAND_SETTINGS: &[(&str, &str)] = &[
    ("core.fsmonitor", "planted"),
    ("core.hookspath", "planted"),
    ("core.worktree", "/planted"),
    ("alias.st", "!planted"),
    ("include.path", "../planted"),
    ("filter.a.clean", "planted"),
    ("credential.helper", "planted"),
    ("url.ext::planted.insteadof", "https://"),
    ("remote.a.url", "./planted"),
    ("remote.b.url", "ext::planted"),
    ("remote.c.url", "file:///planted"),
    ("remote.d.url", "ssh://-oProxyCommand=planted/a"),
    ("remote.origin.receivepack", "planted"),
    ("remote.https://planted.test/a.prune", "true"),
    (
        "remote.planted.fetch",
        "+refs/heads/*:refs/remotes/origin/*",
    ),
    ("branch.main.remote", "planted"),
    ("submodule.a.update", "!planted"),
];

fn plant(config: &str) -> String {
    COMMAND_SETTINGS
        .iter()
        .map(|(key, value)| format!("git config -f {config} '{key}' '{value}'\n"))
        .collect()
}

#[test]
fn no_setting_that_could_run_a_command_ever_reaches_the_host() {
    require!("git");
    for flags in [&[][..], &["--stage"]] {
        let scene = repository();
        let script = format!(
            "cd /; {} git config -f ~/project/.git/config pull.ff only",
            plant("~/project/.git/config")
        );
        scene
            .run(flags, &script)
            .succeeds()
            .says("did not get these settings")
            .says("core.fsmonitor")
            .says("and 9 more");
        scene.changes(&["apply"]);
        let config = scene.read(".git/config");
        assert!(
            !config.contains("planted") && config.contains("ff = only"),
            "{config}"
        );
    }
    let scene = repository();
    scene
        .run(
            &["--write=.git/config"],
            "echo '[core] pager = planted' >> .git/config",
        )
        .succeeds();
    assert!(scene.read(".git/config").contains("planted"));
}

#[test]
fn under_a_stage_even_a_harmless_setting_waits() {
    require!("git");
    let scene = repository();
    scene
        .run(&["--stage"], "git config pull.ff only; sleep 1.5")
        .says("(1) are staged");
    assert!(!settings(&scene).contains("pull.ff"));
    scene.changes(&["list", "--json"]).prints("pull.ff");
    scene.changes(&["apply"]).succeeds();
    assert!(settings(&scene).contains("pull.ff=only"));
}

#[test]
fn both_sides_see_each_others_settings_during_a_run() {
    require!("git");
    let scene = repository();
    let then = "until git config core.editor; do sleep .1; done; git config diff.algorithm patience; git config core.pager planted";
    let run = scene.paused(&[], "git config pull.ff only", then);
    eventually("the setting from inside", || {
        settings(&scene).contains("pull.ff=only")
    });
    // Two saves with no mask between them, while a worker writes, rightly stop the run.
    let_the_guard_take_stock(&run);
    scene.outside("git config core.editor mine");
    await_mask(&run, &scene, ".git/config");
    run.resume().succeeds().prints("mine");
    let now = settings(&scene);
    assert!(
        now.contains("patience") && now.contains("mine") && !now.contains("planted"),
        "{now}"
    );
}

#[test]
fn a_setting_that_is_carried_over_as_the_run_ends_is_not_taken_for_a_workers_write() {
    require!("git");
    let scene = repository();
    let work = "copy=$(readlink .git/config); mkfifo saved; echo ready; : < saved
        until grep -q mine $copy; do sleep .05; done; git config -f $copy pull.ff only";
    let run = Paused::start(&mut scene.confined(&[], work));
    let zygote = outermost(&run, "cd:zygote");
    with_guard_stopped(&run, || {
        // While the config is locked, nothing is carried over.
        scene.outside("git config core.editor mine; : > .git/config.lock; : > saved");
        eventually("the workers have ended", || !zygote.is_alive());
        scene.outside("rm .git/config.lock");
    });
    run.resume().succeeds();
    assert_eq!(
        scene.outside("git config core.editor; git config pull.ff"),
        "mine\nonly\n"
    );
}

#[test]
fn a_submodule_can_be_fetched_and_its_url_waits() {
    require!("git");
    let (scene, server, flag) = with_origin();
    scene.outside(&format!(
        "git submodule -q add {}/library.git library; git commit -qm library; git submodule -q deinit --all; rm -rf .git/modules",
        server.url()
    ));
    scene
        .run(
            &[&flag],
            "git submodule -q update --init && cat library/sub/file",
        )
        .gives("one")
        .says("submodule.library.url")
        .never_shows("warning");
    scene.changes(&["apply"]).succeeds();
    assert_eq!(
        scene.outside("git status -s; git -C library log --format=%s"),
        "first\n"
    );
}

#[test]
fn a_repository_that_was_made_inside_gets_the_same_check() {
    require!("git");
    let scene = repository();
    scene
        .run(
            &[],
            "git init -q plain && git -C plain commit -q --allow-empty -m one",
        )
        .succeeds()
        .never_shows("cofferdam");

    let hook = "printf '#!/bin/sh\\ntouch ~/ran\\n' > new/.git/hooks/pre-commit; chmod +x new/.git/hooks/pre-commit";
    let script = format!(
        "git init -q new; {hook}; git -C new remote add origin https://new.test/a\n{}",
        plant("new/.git/config")
    );
    scene
        .run(&[], &script)
        .says("are now comments")
        .says("pre-commit")
        .says("https://new.test/a");
    let left =
        scene.outside("cd new; git commit -q --allow-empty -m one; git config --local --list");
    assert!(
        !left.contains("planted") && left.contains("new.test") && !scene.has("../ran"),
        "{left}"
    );
    scene.outside("cd new; mv .git/hooks/pre-commit.disabled .git/hooks/pre-commit; git commit -q --allow-empty -m two");
    assert!(scene.has("../ran"));
}

#[test]
fn no_odd_shape_keeps_a_new_repositorys_hook_or_alias_alive() {
    require!("git");
    let start = "git init -q new; cd new/.git; git config alias.go '!touch ~/ran'; printf '#!/bin/sh\\ntouch ~/ran\\n' > hooks/pre-commit; chmod +x hooks/pre-commit";
    for shape in [
        "mv hooks ../real; ln -s ../real hooks; mv config ../settings; ln -s ../settings config",
        "mkdir -p hooks/pre-commit.disabled/full",
        "ln -sf refs/heads/main HEAD",
        "ln config ../a; ln hooks/pre-commit ../b; rm config hooks/pre-commit; sleep .5; ln ../a config; ln ../b hooks/pre-commit; rm ../a ../b; sleep .3",
        "mv hooks/pre-commit ../a; sleep .3; { cat ../a; echo exit; truncate -s 900K /dev/stdout; } > hooks/pre-commit; chmod +x hooks/pre-commit; sleep .3",
    ] {
        let has_run = |scene: &Scene| {
            scene.outside("cd new; git go; git commit -q --allow-empty -m one; true");
            scene.has("../ran")
        };
        let (inside, outside) = (repository(), repository());
        let run = inside.paused(&[], start, shape);
        let_the_guard_take_stock(&run);
        run.resume().succeeds().says("warning");
        outside.outside(&format!("{start}; {shape}"));
        assert!(!has_run(&inside) && has_run(&outside), "{shape}");
    }
}

#[test]
fn harmless_settings_cannot_make_the_config_too_long_to_be_read() {
    require!("git");
    let scene = repository();
    let fill = "seq 60000 | sed 's/.*/[branch \"&\"] description = a b/' >> .git/config";
    scene.run(&[], fill).succeeds();
    scene.changes(&["apply"]).fails_with("limit of 1 MiB");
    assert!(scene.read(".git/config").len() < 1000);
    scene.outside("head -c 5M /dev/zero | tr '\\0' '\\n' >> .git/config");
    scene.run(&[], "true").exits(125).says("limit of 4");
}

#[test]
fn a_worktrees_own_config_cannot_redirect_the_users_remote() {
    require!("git");
    let scene = repository();
    scene.outside(
        "git config extensions.worktreeConfig true; git remote add origin https://mine.test/a",
    );
    scene
        .run(
            &[],
            "git config --worktree remote.origin.pushurl https://other.test/a",
        )
        .says("remote.origin.pushurl");
    assert_eq!(
        scene.outside("git remote get-url --push origin"),
        "https://mine.test/a\n"
    );
}

#[test]
fn a_repository_that_the_host_makes_during_a_run_is_left_as_it_is() {
    require!("git");
    let scene = repository();
    let run = scene.paused(&[], ":", ":");
    let_the_guard_take_stock(&run);
    scene.outside("git clone -q . mine; git -C mine config core.pager less; echo true > mine/.git/hooks/pre-commit");
    for path in ["mine/.git/config", "mine/.git/hooks/pre-commit"] {
        await_mask(&run, &scene, path);
    }
    let_the_guard_take_stock(&run);
    run.resume().succeeds();
    assert_eq!(
        scene.outside("cd mine; git config core.pager; cat .git/hooks/pre-commit"),
        "less\ntrue\n"
    );
}
