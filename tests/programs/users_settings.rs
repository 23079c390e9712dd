//! The user's settings apply inside as they do outside, and their credentials stay out.

use std::io::Write;

use crate::git::repository;
use crate::support::server::respond;
use crate::support::site::Site;
use crate::support::{CANARY, Finish, KEY, Scene};
use crate::{require, require_site};

/// `script` prints the same inside as outside, and that includes `expected`.
#[track_caller]
fn is_as_outside(scene: &Scene, script: &str, expected: &str) {
    let outside = scene.outside(script);
    assert!(outside.contains(expected), "{outside}");
    scene.run(&[], script).gives(outside.trim());
}

/// Everything that a worker can read of its settings.
const EVERYTHING: &str =
    "env; find ~ /.cofferdam -type f ! -path \"$PWD/*\" -exec cat {} + 2> /dev/null; true";

#[test]
fn git_resolves_the_users_includes_aliases_and_filters_as_outside() {
    require!("git");
    let scene = repository();
    scene.write(
        "../.config/git/config",
        "[alias]\nwho = config user.email\n[pull]\nrebase = false\n",
    );
    scene.write(
        "../work.inc",
        "[user]\nemail = work@example.test\n[include]\npath = deeper.inc\n",
    );
    scene.write(
        "../deeper.inc",
        "[filter \"upper\"]\nclean = tr a-z A-Z\n[pull]\nrebase = true\n",
    );
    scene.write("../topic.inc", "[user]\nname = On Topic\n");
    scene.write("../never.inc", "[user]\nemail = never@example.test\n");
    scene.write("../.config/git/attributes", "*.txt filter=upper\n");
    scene.write("../.config/git/ignore", "*.mine\n");
    scene.outside(
        "printf '[includeIf \"gitdir:~/project/\"]\\npath = work.inc\\n[includeIf \"gitdir:~/else/\"]\\npath = never.inc\\n[includeIf \"onbranch:topic\"]\\npath = ~/topic.inc\\n' >> ~/.gitconfig
         echo text > a.txt; touch b.mine",
    );
    let script = "git who; git config pull.rebase; git switch -qC topic; git config user.name; git switch -q main; git config user.name
                  git add .; git show :a.txt; git status -s; git reset -q";
    is_as_outside(
        &scene,
        script,
        "work@example.test\ntrue\nOn Topic\nMade Up\nTEXT\nA  a.txt\n",
    );
    scene
        .run(
            &[&scene.policy("extends = 'default'\n[roles.main]\ntool_settings = false")],
            "git who",
        )
        .fails_with("not a git command");
}

#[test]
fn the_users_hooks_and_large_file_storage_work() {
    require!("git", "git-lfs");
    let scene = repository();
    scene.script(
        "../hooks/pre-commit",
        "! git diff --cached | grep MADE-UP-TOKEN",
    );
    scene.outside("git config --global core.hooksPath ~/hooks; git lfs install --skip-repo; git lfs track '*.bin'; echo large > a.bin; echo MADE-UP-TOKEN > notes");
    is_as_outside(
        &scene,
        "git add .; git show :a.bin; git commit -qm two 2>&1; git log --format=%s",
        "+MADE-UP-TOKEN\nfirst",
    );
    scene
        .run(&[], "echo true > ~/hooks/pre-commit")
        .fails_with("Read-only");
}

#[test]
fn a_repositorys_own_settings_grant_no_path() {
    require!("git");
    let scene = repository();
    scene.outside("git config core.hooksPath ~/private; git config commit.template ~/private/canary.txt; git config include.path ~/private/canary.txt");
    scene.write(".npmrc", "cafile=~/private/canary.txt\n");
    scene
        .run(&[], &format!("cat ~/private/canary.txt; {EVERYTHING}"))
        .never_shows(CANARY);
    scene.write(
        "../.gitconfig",
        "[commit]\ntemplate = ~/private/canary.txt\n",
    );
    scene.run(&[], "cat ~/private/canary.txt").gives(CANARY);
}

#[test]
fn no_credential_comes_in_and_what_is_left_out_is_named() {
    require!("git");
    let scene = repository();
    let files = [
        (
            ".gitconfig",
            "[url \"https://me:KEY@git.test/\"]\ninsteadOf = forge:\n[http]\nextraHeader = Authorization: KEY\n[github]\ntoken = KEY\n[novel]\nsetting = on\n[alias]\nkept = status",
        ),
        (
            ".npmrc",
            "//npm.test/:_authToken=KEY\n; old: KEY\nregistry=https://me:KEY@npm.test/\nsave-prefix=kept",
        ),
        (
            ".yarnrc.yml",
            "npmAuthToken: KEY\nnpmScopes:\n  acme:\n    npmAuthToken: KEY\n    npmRegistryServer: https://kept.test",
        ),
        (
            ".config/pip/pip.conf",
            "[global]\nindex-url = https://KEY@kept.test/simple\nextra-index-url =\n  https://me:KEY@other.test/simple",
        ),
        (
            ".config/uv/uv.toml",
            "[[index]]\nname = 'a'\nurl = 'https://me:KEY@kept.test/simple'",
        ),
        (
            ".cargo/config.toml",
            "[registries.a]\nindex = 'sparse+https://kept.test/'\ntoken = 'KEY'\n[env]\nDEPLOY = 'KEY'",
        ),
        (".cargo/credentials.toml", "[registry]\ntoken = 'KEY'"),
        (
            ".m2/settings.xml",
            "<settings><servers><server><id>a</id><username>me</username><password>KEY</password></server></servers><mirrors><mirror><id>a</id><url>https://kept.test/</url><mirrorOf>*</mirrorOf></mirror></mirrors></settings>",
        ),
        (
            ".gradle/gradle.properties",
            "org.gradle.jvmargs=-Dkept\nsigningPassword=KEY",
        ),
    ];
    for (name, text) in files {
        scene.write(format!("../{name}"), text.replace("KEY", KEY));
    }
    let seen = scene
        .confined(&[], EVERYTHING)
        .env("NPM_CONFIG__AUTH", KEY)
        .env("PIP_INDEX_URL", format!("https://me:{KEY}@pip.test/"))
        .outcome()
        .never_shows(KEY);
    assert!(
        seen.out.matches("kept").count() >= files.len() - 1,
        "{seen:?}"
    );
    scene.run(&["--read=../.npmrc"], "cat ~/.npmrc").prints(KEY);

    scene
        .run(&[], "git status -s")
        .says("novel.setting")
        .never_shows(KEY);
    scene.run(&[], "true").never_shows("cofferdam");
    scene
        .cofferdam(&["doctor"])
        .outcome()
        .prints("novel.setting")
        .prints("http.extraheader")
        .prints("_authToken")
        .never_shows(KEY);
    scene.outside("git config --global --unset novel.setting");
    scene.run(&[], "git status -s").never_shows("novel");
}

#[test]
fn package_managers_read_the_same_settings_as_outside() {
    require!("npm", "pnpm", "yarn", "pip", "mvn");
    let scene = Scene::new();
    scene.write(
        "../.npmrc",
        "\u{feff}ignore-scripts = true ; always\r\n@acme:registry=https://npm.test/acme/\r\n",
    );
    scene.write("../.yarnrc", "save-prefix \"~\"\n");
    scene.write("../.config/pip/pip.conf", "[install]\nrequire-virtualenv: true\n[global]\nextra-index-url =\n    https://a.test/simple\n    https://b.test/simple\n");
    is_as_outside(
        &scene,
        "for tool in npm pnpm; do $tool config get ignore-scripts; $tool config get @acme:registry; done",
        "true\nhttps://npm.test/acme/\ntrue\n",
    );
    is_as_outside(&scene, "yarn config get save-prefix", "~");
    is_as_outside(
        &scene,
        "pip config get install.require-virtualenv; pip config get global.extra-index-url",
        "b.test",
    );
    scene.write("../.m2/settings.xml", "<?xml version=\"1.0\"?>\n<settings xmlns=\"http://maven.apache.org/SETTINGS/1.0.0\"><mirrors><mirror><id>mine</id><url>https://maven.test/</url><mirrorOf>*</mirrorOf></mirror></mirrors></settings>");
    is_as_outside(
        &scene,
        "MAVEN_OPTS=-Duser.home=$HOME mvn -B -o org.example:none:1:none | grep -o 'mine (https://maven.test/) in offline' | head -1",
        "offline",
    );
}

#[test]
fn a_version_manager_chooses_the_same_version_as_outside() {
    require!("mise");
    let scene = Scene::new();
    for version in ["18.0.0", "22.0.0"] {
        scene.script(
            format!("../.local/share/mise/installs/node/{version}/bin/node"),
            &format!("echo {version}"),
        );
    }
    scene.write(
        "../.config/mise/config.toml",
        format!(
            "[tools]\nnode = '18.0.0'\n[settings]\noffline = true\n[env]\nAPI_TOKEN = '{KEY}'\n"
        ),
    );
    scene.outside("mise reshim; ln -s ~/.local/share/mise/shims ~/bin");
    let script = "node";
    is_as_outside(&scene, script, "18");
    scene.write(".tool-versions", "node 22.0.0\n");
    is_as_outside(&scene, script, "22");
    scene.run(&[], EVERYTHING).never_shows(KEY);
}

#[test]
fn a_private_package_comes_from_its_registry_with_a_token_that_stays_outside() {
    require_site!("npm");
    let site = Site::start(|request, client| match request.header("authorization") {
        Some(given) if given == format!("Bearer {KEY}") => {
            let body = r#"{"name":"@acme/a","dist-tags":{"latest":"1.2.3"},"versions":{"1.2.3":{"name":"@acme/a","version":"1.2.3"}}}"#;
            _ = write!(
                client,
                "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{body}"
            );
        }
        _ => respond(client, 401, &[], ""),
    });
    let (scene, place) = (&site.scene, format!("//site.test:{}/npm/", site.port));
    let home = scene.home.display();
    scene.write("../.npmrc", format!("registry=https:{place}\n@acme:registry=https:{place}\n{place}:_authToken=${{MY_TOKEN}}\ncafile={home}/site/ca.pem\nupdate-notifier=false\n"));
    let pinned = scene.policy("[network]\nhosts = { 'site.test' = '127.0.0.1' }");
    let run = |flags: &[&str], script: &str| {
        scene
            .confined(&[&[&*pinned], flags].concat(), script)
            .env("MY_TOKEN", KEY)
            .outcome()
    };
    let view = "npm view @acme/a version --fetch-retries=0 --prefer-online";
    run(
        &[
            "--policy=default",
            &format!("--net=site.test:{}", site.port),
        ],
        view,
    )
    .fails_with("401")
    .says("_authToken (for credentials)");
    run(&["--policy=registries"], &format!("{view}; {EVERYTHING}"))
        .prints("1.2.3")
        .never_shows(KEY);
    run(
        &["--policy=registries"],
        &format!("curl -sf -X PUT https:{place}a"),
    )
    .fails_with("denied: PUT");

    scene
        .cofferdam(&["policy", "init", "default"])
        .outcome()
        .succeeds();
    let offered = scene.read("cofferdam.toml");
    let is_setting = |line: &&str| {
        ["net", "secrets", "[secrets", "from", "origin", "header"]
            .iter()
            .any(|key| line.starts_with(key))
    };
    let accepted: Vec<_> = offered
        .lines()
        .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line))
        .collect();
    scene.write("../accepted.toml", accepted.join("\n"));
    run(&["--policy=../accepted.toml"], view).gives("1.2.3");
}

#[test]
fn pnpm_goes_on_with_the_hosts_install_and_keeps_its_store_out_of_the_project() {
    require!("pnpm", "npm");
    let scene = Scene::new();
    scene.write("../.npmrc", "offline=true\nupdate-notifier=false\n");
    scene.write("package.json", "{}");
    scene.outside(r#"for name in a b; do mkdir ~/$name; echo "{\"name\":\"$name\",\"version\":\"1.0.0\"}" > ~/$name/package.json; npm pack -s ~/$name; done; pnpm add ./a-1.0.0.tgz"#);
    scene.run(&[], "pnpm add ./b-1.0.0.tgz").succeeds();
    assert!(scene.has("node_modules/b/package.json") && !scene.has(".pnpm-store"));
    scene.outside("pnpm remove b");
}

#[test]
fn each_tools_cache_lasts_and_is_not_the_users_own() {
    let scene = Scene::new();
    let caches = ".npm .cache/pip .cache/uv .cache/yarn .yarn/berry .local/share/pnpm/store .cargo/registry .m2/repository .gradle/caches";
    scene
        .run(
            &[],
            &format!("cd; for each in {caches}; do mkdir -p $each; echo $each > $each/entry; done"),
        )
        .succeeds();
    scene
        .run(
            &[],
            &format!("cd; for each in {caches}; do cat $each/entry; done | xargs"),
        )
        .gives(caches);
    assert!(!scene.has("../.npm/entry"));
}

#[test]
fn terminal_descriptions_and_a_companys_authority_work() {
    require_site!("tic", "curl");
    let site = Site::start(|_, client| respond(client, 200, &[], "page"));
    let scene = &site.scene;
    scene.outside(
        "printf 'made-up|made up,\\n\\tcols#77,\\n' > description; tic -o ~/.terminfo description",
    );
    is_as_outside(scene, "infocmp made-up | grep -o cols#77", "77");

    let policy = scene.policy(&format!("extends = 'default'\n[network]\nhosts = {{ 'site.test' = '127.0.0.1' }}\n[roles.main]\nnet = ['site.test:{}']", site.port));
    let fetch = |authority: &str| {
        scene
            .confined(
                &[&policy],
                &format!("curl -sS https://site.test:{}/", site.port),
            )
            .env("NODE_EXTRA_CA_CERTS", scene.home.join(authority))
            .outcome()
    };
    fetch("site/ca.pem").gives("page");
    scene.outside("cp ~/site/ca.pem .");
    fetch("project/ca.pem").fails_with("are not trusted inside");
}
