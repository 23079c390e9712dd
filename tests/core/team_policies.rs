//! Policies that are found from a subdirectory, extended, personal, or shared by worktrees.

use crate::support::{CANARY, Finish, Outcome, Scene};

fn run_in(scene: &Scene, directory: &str, flags: &[&str], script: &str) -> Outcome {
    scene
        .confined(flags, script)
        .current_dir(scene.project.join(directory))
        .outcome()
}

#[test]
fn every_policy_up_to_the_top_hides_with_or_without_another() {
    let scene = Scene::new();
    scene.outside(&format!("mkdir -p .git app/deep; echo {CANARY} | tee app/deep/a.db app/deep/b.log > app/deep/c.csv; echo plain > app/deep/d"));
    scene.write(
        "cofferdam.toml",
        "version = 1\nroles.main.hide = ['*.db', 'app/deep/c.csv']",
    );
    scene.write(
        "app/cofferdam.toml",
        "version = 1\nroles.main.hide = ['deep/b.log']",
    );
    for flags in [&[][..], &["--policy=rust"]] {
        run_in(&scene, "app/deep", flags, "cat *")
            .prints("plain")
            .never_shows(CANARY);
    }
    // A worker could have made this.
    scene.outside("mkdir app/deep/.git");
    run_in(&scene, "app/deep", &[], "cat *")
        .prints("plain")
        .never_shows(CANARY);
    scene.outside("rm cofferdam.toml app/cofferdam.toml");
    run_in(&scene, "app/deep", &[], "cat *").prints(CANARY);
}

#[test]
fn a_trusted_policy_is_found_from_a_subdirectory_and_its_paths_start_at_its_own() {
    let scene = Scene::new();
    scene.outside("mkdir -p .git app ~/data; echo rows > ~/data/a");
    scene.write(
        "cofferdam.toml",
        "version = 1\nroles.main = { write = ['.'], read = ['../data'] }",
    );
    run_in(&scene, "app", &[], "cat ~/data/a").fails_with("../cofferdam.toml is not trusted");
    scene
        .cofferdam(&["policy", "trust"])
        .current_dir(scene.project.join("app"))
        .outcome()
        .succeeds();
    run_in(
        &scene,
        "app",
        &[],
        "cat ~/data/a; echo > ../made; echo >> ../cofferdam.toml || echo protected",
    )
    .gives("rows\nprotected");
    scene
        .cofferdam(&["policy", "check"])
        .current_dir(scene.project.join("app"))
        .outcome()
        .succeeds()
        .never_shows("warning");
}

#[test]
fn a_projects_read_only_parts_hold_under_a_named_policy() {
    let scene = Scene::new();
    scene.outside("mkdir src data");
    scene.write(
        "cofferdam.toml",
        "version = 1\nroles.main = { write = ['.'], read = ['data'] }",
    );
    scene
        .run(
            &["--policy=rust"],
            "echo > src/a && echo wrote; echo > data/a",
        )
        .prints("wrote")
        .fails_with("Read-only");
}

#[test]
fn an_extended_file_is_part_of_what_is_trusted_and_trust_shows_what_changed() {
    let scene = Scene::new();
    scene.write("../data/a", "rows");
    scene.write(
        "cofferdam.toml",
        "version = 1\nextends = ['default', 'team/base.toml']",
    );
    scene.write(
        "team/base.toml",
        "version = 1\nroles.main.read = ['~/data']\n",
    );
    scene.types("policy trust").succeeds();
    scene
        .run(&[], "cat ~/data/a; echo > team/base.toml")
        .prints("rows")
        .fails_with("Read-only");
    scene.write(
        "team/base.toml",
        "version = 1\nroles.main.read = ['~/private']\n",
    );
    scene
        .run(&[], "cat ~/private/*")
        .fails_with("has changed since it was trusted")
        .never_shows(CANARY);
    scene
        .types("policy trust")
        .prints("-roles.main.read = ['~/data']\n+roles.main.read = ['~/private']");
    scene.run(&[], "cat ~/private/*").gives(CANARY);
    scene.write("team/base.toml", "version = 1\nextends = 'base.toml'");
    scene.types("policy check").fails_with("in a circle");
    scene.outside("rm team/base.toml");
    scene.types("policy check").fails_with("cannot read");
}

#[test]
fn only_a_trusted_policys_path_can_name_a_variable() {
    let scene = Scene::new();
    scene.write(
        "cofferdam.toml",
        "version = 1\nroles.main.read = ['.', '$NOTES', '${OTHER:-~/data}/a']",
    );
    scene.write("../data/a", "rows");
    let run = || {
        scene
            .confined(&[], "cat ~/private/* ~/data/a")
            .env("NOTES", scene.home.join("private"))
            .outcome()
    };
    run().never_shows(CANARY);
    scene.types("policy trust").fails_with("NOTES is not set");
    scene
        .cofferdam(&["policy", "trust"])
        .env("NOTES", "/")
        .outcome()
        .succeeds();
    run().gives(&format!("{CANARY}rows"));
}

#[test]
fn a_personal_policy_adds_to_the_users_commands_and_no_worker_can_make_one() {
    let scene = Scene::new();
    let plant = "mkdir -p ~/.config/cofferdam; echo 'version = 1' > ~/.config/cofferdam/policy.toml || { mv ~/.config ~/moved; }";
    scene.run(&["--write=.."], plant).fails_with("busy");
    assert!(!scene.has("../.config/cofferdam/policy.toml"));
    scene.write(
        "../.config/cofferdam/policy.toml",
        "version = 1\nroles.main.read = ['~/private']",
    );
    scene
        .run(&["--policy=rust"], "cat ~/private/*")
        .gives(CANARY);
    let shown = scene
        .types("policy show --net a.test")
        .prints("# --net a.test")
        .out;
    assert!(shown.lines().any(|line| line.starts_with("read = \"~/private\"") && line.ends_with("policy.toml:2")), "{shown}");
    scene.types("policy show rust").prints("version = 1\n");
}

#[test]
fn trust_and_the_kept_home_are_shared_only_by_real_worktrees() {
    crate::require!("git");
    let scene = Scene::new();
    scene.write(
        "cofferdam.toml",
        "version = 1\nextends = 'default'\nroles.main = { home = 'kept', read = ['~/private'] }",
    );
    scene.outside("git init -q; git add .; git -c user.name=a -c user.email=a@a.test commit -qm a; git worktree add -q ../second; cp -r ../second ../forged");
    scene.types("policy trust").succeeds();
    scene.run(&[], "echo remembered > ~/.state").succeeds();
    run_in(&scene, "../second", &[], "cat ~/.state ~/private/*")
        .gives(&format!("remembered\n{CANARY}"));
    run_in(&scene, "../forged", &[], "cat ~/.state ~/private/*")
        .says("is not trusted")
        .never_shows("remembered")
        .never_shows(CANARY);
}

#[test]
fn what_pasting_leaves_in_a_policy_is_named() {
    let scene = Scene::new();
    for (text, cause) in [
        ("```toml\nversion = 1\n```", "code fence"),
        ("version = 1\n```\n", "code fence"),
        ("version\u{a0}= 1", "no-break space"),
        ("version = 1\nextends =\u{a0}'rust'", "no-break space"),
    ] {
        scene.write("cofferdam.toml", text);
        scene.types("policy check").fails_with(cause);
    }
}

#[test]
fn an_untrusted_policy_cannot_write_what_the_users_only_reads() {
    let scene = Scene::new();
    scene.outside("mkdir docs src");
    scene.write(
        "cofferdam.toml",
        "version = 1\nroles.main = { read = ['.'], write = ['docs', 'src'] }",
    );
    let policy = scene.policy("roles.main = { write = ['.'], read = ['docs'] }");
    scene
        .run(&[&policy], "echo > src/a && echo wrote; echo > docs/a")
        .prints("wrote")
        .fails_with("Read-only");
}

#[test]
fn a_git_directory_that_a_worker_made_loses_none_of_the_limits_above_it() {
    let scene = Scene::new();
    scene.outside("mkdir -p .git app/.git app/data");
    scene.write(
        "cofferdam.toml",
        "version = 1\nroles.main = { write = ['.'], read = ['app/data'], limits.output = '1KiB' }",
    );
    run_in(&scene, "app", &[], "echo > a && echo wrote; echo > data/a")
        .prints("wrote")
        .fails_with("Read-only");
    run_in(&scene, "app", &[], "yes").fails_with("the output limit");
}

#[test]
fn a_path_that_leaves_the_project_is_trusted_only_in_worktrees_where_it_means_the_same() {
    crate::require!("git");
    let scene = Scene::new();
    scene.write("../shared/a", "plain");
    scene.write(
        "cofferdam.toml",
        "version = 1\nextends = 'default'\nroles.main.read = ['../shared']",
    );
    scene.outside(
        "git init -q; git add .; git -c user.name=a -c user.email=a@a.test commit -qm a
        git worktree add -q ../beside; git worktree add -q inner; ln -s ~/private shared",
    );
    scene.types("policy trust").succeeds();
    run_in(&scene, "../beside", &[], "cat ../shared/*").gives("plain");
    run_in(&scene, "inner", &[], "cat ../shared/* ~/private/*")
        .says("is not trusted")
        .never_shows(CANARY);
}
