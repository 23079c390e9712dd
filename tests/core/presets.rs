//! What the agents' presets rest on: optional grants, the user's own settings, and logins.

use crate::support::server::{Server, respond};
use crate::support::{CANARY, Finish, KEY, Paused, Scene};

fn under(scene: &Scene, presets: &[&str], script: &str) -> crate::support::Outcome {
    let mut command = scene.confined(presets, script);
    command
        .env("ANTHROPIC_API_KEY", KEY)
        .env("OPENAI_API_KEY", KEY)
        .env("GEMINI_API_KEY", KEY)
        .outcome()
}

#[test]
fn an_optional_path_or_secret_may_be_absent() {
    let scene = Scene::new();
    let policy = |optional| {
        scene.policy(&format!(
            "[secrets.s]\nfrom.env = 'ABSENT'\norigin = 'https://a.test'\nplaceholder = 'S'\noptional = {optional}\n\
             [roles.main]\nsecrets = 's'\nread = [{{ path = '~/absent', optional = true }}, {{ path = '~/private', optional = true }}]"
        ))
    };
    scene
        .run(&[&policy(true)], "cat ~/private/canary.txt; echo $S")
        .gives(CANARY);
    scene
        .run(&[&policy(false)], "true")
        .exits(125)
        .says("ABSENT is not set");
}

#[test]
fn a_variable_from_a_flag_wins_over_one_that_comes_with_a_secret() {
    let (scene, script) = (Scene::new(), "echo $CODEX_API_KEY");
    under(&scene, &["--policy=codex"], script).gives("cofferdam-placeholder");
    under(
        &scene,
        &["--policy=codex", "--env=CODEX_API_KEY=mine"],
        script,
    )
    .gives("mine");
}

#[test]
fn the_users_instructions_and_skills_are_there_read_only_even_through_links() {
    let scene = Scene::new();
    scene.write("../dotfiles/instructions", "one\n");
    scene.write("../.claude/skills/a/SKILL.md", "two\n");
    scene.write("../src/b/SKILL.md", "three\n");
    scene.write("../.claude/skills/a/.env", CANARY);
    scene.write("../.claude/projects/history", CANARY);
    scene.outside("cd ~/.claude; ln -s ../dotfiles/instructions CLAUDE.md; ln -s ../../src/b skills/b; ln -s ~ skills/home");
    let script = "cd ~/.claude; for f in CLAUDE.md skills/*/SKILL.md; do echo x >> $f; cat $f; done; cat skills/a/.env projects/* ~/private/*; touch own";
    under(&scene, &["--policy=claude-code"], script)
        .gives("one\ntwo\nthree")
        .says("skills/home is not shown");

    // The kept HOME still has the last run's link and mount points.
    scene.outside(
        "cd ~/.claude; rm CLAUDE.md; echo four > CLAUDE.md; mv skills ~/skills; ln -s ~/skills",
    );
    under(
        &scene,
        &["--policy=claude-code"],
        "cat ~/.claude/CLAUDE.md ~/.claude/skills/a/SKILL.md; ls ~/.claude/own > /dev/null",
    )
    .gives("four\ntwo");
}

#[test]
fn each_agents_settings_are_there_read_only_and_without_their_tokens() {
    for (preset, path, text) in [
        (
            "claude-code",
            ".claude/settings.json",
            r#"{"model": "mine", "env": {"A": "@"}, "apiKeyHelper": "echo @"}"#,
        ),
        (
            "codex",
            ".codex/config.toml",
            "model = 'mine'\n[mcp_servers.a]\nargs = ['@']\n[model_providers.a.http_headers]\nA = '@'",
        ),
        (
            "gemini-cli",
            ".gemini/settings.json",
            r#"{"model": {"name": "mine"}, "mcpServers": {"a": {"url": "@"}}}"#,
        ),
        (
            "opencode",
            ".config/opencode/opencode.jsonc",
            "{ // @\n\"model\": \"mine\", \"provider\": {\"a\": {\"options\": {\"apiKey\": \"@\"}}},}",
        ),
    ] {
        let scene = Scene::new();
        scene.write(format!("../{path}"), text.replace('@', CANARY));
        scene.write(
            "../.claude.json",
            format!(r#"{{"theme": "light", "primaryApiKey": "{CANARY}"}}"#),
        );
        let outcome = under(
            &scene,
            &[&format!("--policy={preset}")],
            &format!("grep -rh '' ~/.c* ~/.gemini; echo x >> ~/{path}"),
        );
        outcome
            .fails_with("Read-only file system")
            .prints("mine")
            .never_shows(CANARY)
            .says("is shown without");
    }
}

#[test]
fn what_a_preset_sets_is_merged_into_the_kept_file_and_follows_no_planted_link() {
    let scene = Scene::new();
    let claude = |script| under(&scene, &["--policy=claude-code"], script).succeeds();
    claude(r#"echo '{"own": 1}' > ~/.claude.json"#);
    claude("cat ~/.claude.json")
        .prints(r#""own": 1"#)
        .prints(r#""hasCompletedOnboarding": true"#);
    scene.write("../private/a.json", format!(r#"{{"a": "{CANARY}"}}"#));
    claude("ln -sf ~/private/a.json ~/.claude.json; rm -rf ~/.claude; ln -s ~/private ~/.claude");
    scene.write("../.claude/CLAUDE.md", "mine");
    claude("cat ~/.claude.json ~/.claude/CLAUDE.md")
        .prints("hasCompletedOnboarding")
        .prints("mine")
        .never_shows(CANARY);
    assert_eq!(
        scene.outside("ls ~/private; cat ~/private/a.json"),
        format!("a.json\ncanary.txt\n{{\"a\": \"{CANARY}\"}}")
    );
}

#[test]
fn a_second_preset_never_drops_the_kept_home() {
    let scene = Scene::new();
    under(&scene, &["--policy=claude-code"], "echo kept > ~/note").succeeds();
    under(
        &scene,
        &["--policy=claude-code", "--policy=node"],
        "cat ~/note",
    )
    .gives("kept");
    under(
        &scene,
        &[&scene.policy("extends = ['codex', 'rust']")],
        "cat ~/note",
    )
    .gives("kept");
    under(
        &scene,
        &[
            "--policy=claude-code",
            &scene.policy("roles.main.home = 'fresh'"),
        ],
        "cat ~/note",
    )
    .exits(1);
}

#[test]
fn a_login_is_used_only_without_a_key_and_only_by_its_own_preset_under_run() {
    let scene = Scene::new();
    scene
        .run(&["--policy=claude-code"], "true")
        .exits(125)
        .says("ANTHROPIC_API_KEY is not set")
        .says(".credentials.json");
    let login = format!(
        r#"{{"claudeAiOauth": {{"accessToken": "{CANARY}", "refreshToken": "{CANARY}", "subscriptionType": "max"}}}}"#
    );
    scene.write("../.claude/.credentials.json", login);
    let script = "env; cat ~/.claude/.credentials.json; true";
    scene
        .run(&["--policy=claude-code"], script)
        .prints(r#""max""#)
        .never_shows(CANARY)
        .never_shows("API_KEY");
    under(&scene, &["--policy=claude-code"], script)
        .prints("API_KEY")
        .never_shows("max");
    scene
        .run(&["--policy=opencode"], "true")
        .exits(125)
        .says("ANTHROPIC_API_KEY is not set");
    scene
        .cofferdam(&["mcp", "--policy=claude-code"])
        .outcome()
        .fails_with("ANTHROPIC_API_KEY is not set");
}

#[test]
fn a_login_goes_only_with_its_listed_requests_and_is_renewed_by_its_own_program() {
    let scene = Scene::new();
    let server = Server::start(|request, client| {
        respond(
            client,
            if request.header("authorization") == Some("Bearer made-up-refused") {
                401
            } else {
                200
            },
            &[],
            "",
        );
    });
    let login =
        |token: &str, expires: u64| format!(r#"{{"token": "{token}", "expires": {expires}}}"#);
    scene.write("../login.json", login("made-up-expired", 1000));
    scene.write("../next.json", login("made-up-renewed", 4102444800));
    scene.script(
        "../bin/vendor",
        "read line; echo $line >> ~/renewals; mv ~/next.json ~/login.json; cat",
    );
    let (url, port) = (server.url(), server.port);
    let policy = scene.policy(&format!(
        "[secrets.s]\nfrom = {{ file = '~/login.json', json = '/token', expires = '/expires' }}\norigin = '{url}'\nnet = 'GET {url}/listed'\n\
         renew = {{ command = ['vendor'], input = ['please'] }}\n[roles.main]\nsecrets = 's'\nnet = 'GET {url}/other'"
    ));
    let script = format!(
        r#"echo ready; read go; for path in listed other; do
        exec 3<> /dev/tcp/127.0.0.1/{port}; printf "GET /$path HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n\r\n" >&3; head -1 <&3; done"#
    );
    let run = || {
        Paused::start(&mut scene.cofferdam(&["run", &policy, "--", "bash", "-c", &script]))
            .resume()
            .succeeds()
    };
    run();
    scene.write("../login.json", login("made-up-refused", 4102444800));
    scene.write("../next.json", login("made-up-second", 4102444800));
    run().never_shows("401");
    let sent: Vec<String> = server
        .requests()
        .iter()
        .map(|request| {
            request
                .header("authorization")
                .unwrap_or("none")
                .replace("Bearer made-up-", "")
        })
        .collect();
    assert_eq!(sent, ["renewed", "none", "refused", "second", "none"]);
    assert_eq!(scene.read("../renewals"), "please\nplease\n");
    scene.write("../login.json", login("made-up-refused", 4102444800));
    scene.script("../bin/vendor", "true");
    run().prints("401").says("log in again");
}

#[test]
fn a_program_on_path_brings_the_package_that_it_lies_in() {
    let scene = Scene::new();
    scene.script(
        "../.codex/packages/standalone/releases/1/bin/codex",
        r#"cat "$(dirname "$(readlink -f "$0")")/../codex-package.json""#,
    );
    scene.write(
        "../.codex/packages/standalone/releases/1/codex-package.json",
        "one\n",
    );
    scene.script(
        "../.bun/install/global/node_modules/@a/b/dist/index.js",
        "cat ~/.bun/install/global/node_modules/c/index.js",
    );
    scene.write("../.bun/install/global/node_modules/c/index.js", "two\n");
    scene.write("../.codex/history", CANARY);
    scene.outside("mkdir ~/bin; ln -s releases/1 ~/.codex/packages/standalone/current; ln -s ~/.codex/packages/standalone/current/bin/codex ~/bin
        ln -s ../.bun/install/global/node_modules/@a/b/dist/index.js ~/bin/gemini");
    scene
        .run(&[], "cat ~/.codex/history; codex; gemini")
        .gives("one\ntwo");
}

#[test]
fn with_home_on_an_overlay_caches_are_still_borrowed_and_the_cure_for_a_stage_is_named() {
    crate::require!("unshare");
    let scene = Scene::new();
    scene.write("../../lower/.npm/_cacache/a", "cached");
    let script = format!(
        "cd ../..; mkdir upper work merged; mount -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work overlay merged
         export HOME=$PWD/merged; cd home/project; C={}
         $C run --policy node -- sh -c 'cat ~/.npm/_cacache/a && touch ~/.npm/_cacache/b' && ! $C run --stage -- true && $C doctor",
        crate::support::binary().display()
    );
    let outcome = scene
        .program("unshare")
        .args(["-Urm", "sh", "-c", &script])
        .outcome();
    outcome
        .prints("cached")
        .prints("absent   state directory")
        .says("is not kept after this run")
        .says("cannot stage");
}

#[test]
fn a_link_among_the_users_skills_shows_only_a_skill() {
    let scene = Scene::new();
    scene.write("../documents/letter", "private");
    scene.write("../cloned/SKILL.md", "a skill");
    scene.outside("mkdir -p ~/.claude/skills; ln -s ~/documents ~/cloned ~/.claude/skills");
    under(
        &scene,
        &["--policy=claude-code"],
        "cat ~/.claude/skills/*/*; true",
    )
    .gives("a skill")
    .says("neither a skill nor");
}

#[test]
fn settings_that_a_grant_shows_as_they_are_are_not_said_to_be_filtered() {
    let scene = Scene::new();
    scene.write("settings.json", r#"{ "env": { "TOKEN": "made-up" } }"#);
    scene.outside("mkdir ~/.claude; ln -s $PWD/settings.json ~/.claude/");
    under(&scene, &["--policy=claude-code"], "true")
        .says("as it is, with any credentials")
        .never_shows("is shown without");
}
