//! OCI images: pulled from Debian's registry, imported, refused, and run in.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::require;
use crate::support::server::{Server, free_port, respond};
use crate::support::{Background, CANARY, Finish, KEY, Outcome, Scene, debian, eventually, find};

/// A layer with a shell, and the programs that these tests use.
pub fn system() -> Value {
    let mut entries = vec![json!(["bin/busybox", "copy", find("busybox").unwrap()])];
    entries.extend(
        ["sh", "cat", "ls", "stat", "rm", "id"]
            .map(|name| json!([format!("bin/{name}"), "link", "busybox"])),
    );
    entries.into()
}

impl Scene {
    /// Adds an image with these layers to the layout `~/layout`.
    pub fn make_image(&self, tag: &str, layers: Value) -> PathBuf {
        let (layout, script) = (self.home.join("layout"), include_str!("scripts/image.py"));
        self.program("python3")
            .args(["-c", script])
            .arg(&layout)
            .args([tag, &layers.to_string()])
            .outcome()
            .succeeds();
        layout
    }

    fn in_image(&self, image: &str, script: &str) -> Outcome {
        self.run(&["--image", image], script)
    }

    fn stored_trees(&self) -> usize {
        self.home
            .join(".local/state/cofferdam/images-1/trees")
            .read_dir()
            .map_or(0, Iterator::count)
    }
}

/// Debian's `docker-registry`, on loopback.
pub struct Registry {
    pub address: String,
    _process: Background,
}

impl Registry {
    pub fn start(scene: &Scene, more: &str) -> Self {
        let (address, home) = (format!("127.0.0.1:{}", free_port()), scene.home.display());
        let text = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {home}/registry}}}}\nhttp: {{addr: '{address}'}}\n{more}"
        );
        let mut command = scene.program("docker-registry");
        command
            .arg("serve")
            .arg(scene.write("../registry.yml", text));
        let process = command
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        eventually("the registry", || TcpStream::connect(&address).is_ok());
        Self {
            address,
            _process: Background(process),
        }
    }

    /// Pushes the image `tag` of `~/layout`, with every platform, and returns its name.
    pub fn push(&self, scene: &Scene, tag: &str, name: &str, flags: &str) -> String {
        let name = format!("{}/{name}", self.address);
        // Its usual file of logins is in a directory that root may have made private.
        scene.write("../logins.json", "{}");
        scene.outside(&format!("skopeo --insecure-policy copy -q --all --authfile ~/logins.json --dest-tls-verify=false {flags} oci:$HOME/layout:{tag} docker://{name}"));
        name
    }
}

fn layered(scene: &Scene) {
    let lower = json!([
        ["etc/gone", "file", "old"],
        ["etc/kept", "file", "kept\n"],
        ["etc/changed", "file", "old\n"],
        ["var/emptied/old", "file", ""],
        ["var/emptied/inner/old", "file", ""],
        ["was/a/directory", "file", ""],
        ["usr/lib", "directory", 0o555],
        ["lib", "link", "usr/lib"],
        ["dev/null", "device", [1, 3]]
    ]);
    let upper = json!([
        ["etc/.wh.gone", "file", ""],
        ["etc/changed", "file", "new\n"],
        ["etc/twin", "hard", "etc/kept"],
        ["var/emptied/inner/new", "file", ""],
        ["var/emptied/.wh..wh..opq", "file", ""],
        ["was", "file", ""],
        ["lib/through", "file", "through\n"],
        ["opt/tool/bin/tool", "file", "#!/bin/sh\necho tool"]
    ]);
    scene.make_image("1", json!([system(), lower, upper]));
}

const LOOK: &str = "cd /; cat etc/changed etc/twin usr/lib/through; tool; echo $FROM_IMAGE
    echo etc/g* var/emptied/* var/emptied/inner/*; stat -c '%F %Y' was";
const SEEN: &str = "new\nkept\nthrough\ntool\nyes\netc/g* var/emptied/inner var/emptied/inner/new\nregular empty file 1000000000";

#[test]
fn an_image_is_pulled_for_this_machine_with_its_whiteouts_applied() {
    require!("docker-registry", "skopeo", "busybox", "python3");
    let scene = Scene::new();
    let registry = Registry::start(&scene, "");
    layered(&scene);
    for (name, flags) in [
        ("gzip", ""),
        ("zstd", "--dest-compress-format zstd"),
        ("docker", "--format v2s2"),
    ] {
        let name = registry.push(&scene, "1", &format!("team/{name}:1"), flags);
        scene.in_image(&name, LOOK).gives(SEEN).says("layer 3 of 3");
        scene
            .in_image(&name, "true")
            .succeeds()
            .never_shows("layer");
        scene
            .types(&format!("image pull {name}"))
            .prints("is up to date");
    }
    assert_eq!(scene.json("image list --json").as_array().unwrap().len(), 3);

    scene.make_image("2", json!([system(), [["second", "file", "second"]]]));
    let name = registry.push(&scene, "2", "team/gzip:1", "");
    scene
        .types(&format!("image pull {name}"))
        .prints("was pulled");
    scene.in_image(&name, "cat /second").gives("second");
    assert_eq!(scene.stored_trees(), 3);
    scene
        .types(&format!("image pull {}/absent", registry.address))
        .fails_with("the registry does not have it");
}

#[test]
fn a_registrys_password_is_the_one_that_docker_has_stored() {
    require!("docker-registry", "skopeo", "busybox", "htpasswd");
    let scene = Scene::new();
    scene.outside(&format!("htpasswd -Bbc ~/passwords me {KEY} 2> /dev/null"));
    let registry = Registry::start(
        &scene,
        &format!(
            "auth: {{htpasswd: {{realm: r, path: {}/passwords}}}}",
            scene.home.display()
        ),
    );
    layered(&scene);
    let name = registry.push(&scene, "1", "private", &format!("--dest-creds me:{KEY}"));
    scene
        .types(&format!("image pull {name}"))
        .fails_with("docker login");
    scene.outside(&format!("mkdir ~/.docker; skopeo login --authfile ~/.docker/config.json --tls-verify=false -u me -p {KEY} {}", registry.address));
    scene.in_image(&name, LOOK).gives(SEEN);
}

/// A scripted registry for `~/layout`, which wants a token, and sends its blobs from elsewhere.
fn with_tokens(scene: &Scene, needs_password: bool) -> (Server, Server) {
    let layout = scene.home.join("layout");
    let read =
        move |digest: &str| fs::read(layout.join("blobs").join(digest.replace(':', "/"))).unwrap();
    let index: Value = serde_json::from_str(&scene.read("../layout/index.json")).unwrap();
    let read_blob = read.clone();
    let blobs = Server::start(move |request, client| {
        respond(client, 200, &[], read_blob(&request.line[5..]))
    });
    let elsewhere = blobs.url();
    let registry = Server::start(move |request, client| {
        let realm = format!(
            r#"Bearer realm="http://{}/token",service="made-up""#,
            request.header("host").unwrap()
        );
        let (given, last) = (
            request.header("authorization"),
            request.line.rsplit('/').next().unwrap(),
        );
        match &request.line {
            line if line.starts_with("GET /token")
                && needs_password
                && given != Some("Basic bWU6cHc=") =>
            {
                respond(client, 401, &[], "")
            }
            line if line.starts_with("GET /token") => {
                respond(client, 200, &[], r#"{"token": "made-up-token"}"#)
            }
            _ if given != Some("Bearer made-up-token") => {
                respond(client, 401, &[("WWW-Authenticate", &realm)], "")
            }
            line if line.contains("/blobs/") => respond(
                client,
                307,
                &[("Location", &format!("{elsewhere}/{last}"))],
                "",
            ),
            _ if last == "latest" => respond(
                client,
                200,
                &[],
                read(index["manifests"][0]["digest"].as_str().unwrap()),
            ),
            _ => respond(client, 200, &[], read(last)),
        }
    });
    (registry, blobs)
}

#[test]
fn a_token_goes_only_to_its_registry() {
    require!("busybox", "python3");
    for needs_password in [false, true] {
        let scene = Scene::new();
        layered(&scene);
        let (registry, blobs) = with_tokens(&scene, needs_password);
        let (name, config) = (
            format!("{}/tool", registry.address()),
            json!({ "auths": { registry.address(): { "auth": "bWU6cHc=" } } }),
        );
        if needs_password {
            scene
                .types(&format!("image pull {name}"))
                .fails_with("docker login");
            scene.write("../.docker/config.json", config.to_string());
        }
        scene
            .in_image(&name, LOOK)
            .exits(125)
            .says(&format!("--net {}", blobs.address()));
        scene
            .run(&["--image", &name, "--net", &blobs.address()], LOOK)
            .gives(SEEN);
        assert!(
            registry
                .lines()
                .contains(&"GET /token?service=made-up&scope=repository%3Atool%3Apull".into())
        );
        assert_eq!(blobs.requests().len(), 4);
        assert!(
            blobs
                .requests()
                .iter()
                .all(|request| request.header("authorization").is_none())
        );
    }
}

#[test]
fn a_host_that_a_registry_redirects_to_cannot_ask_for_its_password() {
    let scene = Scene::new();
    let other = Server::start(|request, client| {
        let realm = format!(
            r#"Bearer realm="http://{}/token""#,
            request.header("host").unwrap()
        );
        respond(client, 401, &[("WWW-Authenticate", &realm)], "")
    });
    let elsewhere = other.url();
    let registry =
        Server::start(move |_, client| respond(client, 307, &[("Location", &elsewhere)], ""));
    let config = json!({ "auths": { registry.address(): { "auth": "bWU6cHc=" } } });
    scene.write("../.docker/config.json", config.to_string());
    let pull = format!(
        "image pull {}/tool --net {}",
        registry.address(),
        other.address()
    );
    scene.types(&pull).fails_with("which refuses it (401)");
    assert_eq!(other.lines(), ["GET /"]);
}

#[test]
fn a_blob_that_does_not_match_its_digest_is_refused() {
    require!("busybox", "python3");
    let scene = Scene::new();
    layered(&scene);
    let (registry, blobs) = with_tokens(&scene, false);
    scene.outside("cd ~/layout/blobs/sha256; printf x | dd of=$(ls -S | head -1) bs=1 seek=5 conv=notrunc status=none");
    scene
        .types(&format!(
            "image pull {}/tool --net {}",
            registry.address(),
            blobs.address()
        ))
        .fails_with("layer 1 of 3: its digest is");
    scene
        .types("image import ../layout tool")
        .fails_with("layer 1 of 3: its digest is");
    assert_eq!(scene.stored_trees(), 0);
}

#[test]
fn every_kind_of_archive_gives_the_same_image() {
    require!("skopeo", "busybox", "zstd");
    let scene = Scene::new();
    layered(&scene);
    scene.outside(
        "skopeo --insecure-policy copy -q oci:../layout:1 docker-archive:saved.tar:me/saved:3
         tar -cf layout.tar -C ../layout .; gzip -k saved.tar; zstd -q layout.tar
         (head -c 5000 layout.tar | zstd; tail -c +5001 layout.tar | zstd) > frames.zst",
    );
    scene
        .types("image import saved.tar")
        .prints("me/saved:3 was imported");
    scene
        .types("image import saved.tar")
        .fails_with("which is taken");
    scene
        .types("image import layout.tar")
        .fails_with("it has no name");
    for source in [
        "../layout",
        "layout.tar",
        "layout.tar.zst",
        "frames.zst",
        "saved.tar",
        "saved.tar.gz",
    ] {
        scene
            .types(&format!("image import {source} same"))
            .succeeds();
        scene.in_image("same", LOOK).gives(SEEN);
    }
    let input = fs::File::open(scene.project.join("saved.tar.gz")).unwrap();
    scene
        .cofferdam(&["image", "import", "-", "piped"])
        .stdin(input)
        .outcome()
        .succeeds();
    scene
        .types("image remove same piped docker.io/me/saved:3")
        .succeeds();
    assert_eq!(
        (scene.json("image list --json"), scene.stored_trees()),
        (json!([]), 0)
    );

    scene.make_image("2", json!([system(), [["second", "file", "second"]]]));
    scene
        .types("image import ../layout other")
        .fails_with("name one of: 1, 2");
    scene.types("image import ../layout other:2").succeeds();
    scene.in_image("other:2", "cat /second").gives("second");
}

#[test]
fn an_image_that_umoci_has_changed_is_what_umoci_unpacks() {
    require!("umoci", "busybox");
    let scene = Scene::new();
    scene.outside(
        "umoci init --layout made; umoci new --image made:1; umoci unpack --rootless --image made:1 a; cd a/rootfs
         mkdir -p bin d/e; cp $(which busybox) bin; ln -s busybox bin/sh; touch d/e/f d/g h; cd ../..; umoci repack --image made:1 a
         umoci unpack --rootless --image made:1 b; rm -r b/rootfs/d/e b/rootfs/h; echo i > b/rootfs/d/i; umoci repack --image made:1 b
         echo j > b/rootfs/d/j; umoci insert --rootless --image made:1 b/rootfs/d/j /d/j",
    );
    scene.types("image import made made").succeeds();
    let listing = "busybox find d h 2>&1 | busybox sort";
    scene
        .in_image("made", &format!("cd /; {listing}"))
        .gives(scene.outside(&format!("cd b/rootfs; {listing}")).trim_end());
}

#[test]
fn a_hostile_layer_is_refused_and_leaves_nothing() {
    require!("busybox", "python3");
    let scene = Scene::new();
    let (outside, canary) = (scene.home.join("private"), scene.canary.to_str().unwrap());
    let cases = [
        (
            json!([["../../../../../../../planted", "file", ""]]),
            "`..`",
        ),
        (json!([["etc/.wh...", "file", ""]]), "`..`"),
        (json!([["up", "link", "../../.."]]), "a link that leads out"),
        (
            json!([["out", "link", outside], ["out/planted", "file", ""]]),
            "through a link that leads out",
        ),
        (
            json!([
                ["a", "link", "."],
                ["a/b", "link", ".."],
                ["b/planted", "file", ""]
            ]),
            "through a link that leads out",
        ),
        (
            json!([["twin", "hard", canary]]),
            "it leads out of the image",
        ),
        (json!([["dev/mem", "device", [1, 1]]]), "it is a device"),
        (json!([["dev/null", "device", [8, 0]]]), "it is a device"),
        (json!([["a", "zeroes", 500 << 20]]), "decompression bomb"),
    ];
    for (number, (layer, cause)) in cases.into_iter().enumerate() {
        scene.make_image(&number.to_string(), json!([[["bin/x", "file", ""]], layer]));
        scene
            .types(&format!("image import ../layout bad:{number}"))
            .exits(1)
            .says(cause);
        assert_eq!(scene.stored_trees(), 0);
    }
    assert_eq!(
        scene.outside("find ~ -name planted; cat ~/private/*"),
        CANARY
    );
    scene.make_image(
        "good",
        json!([[["run", "link", "/var/run"], ["a", "zeroes", 20 << 20]]]),
    );
    scene.types("image import ../layout bad:good").succeeds();
}

#[test]
fn what_a_command_changes_in_an_image_is_its_own_and_goes_with_it() {
    require!("busybox", "python3");
    let scene = Scene::new();
    layered(&scene);
    scene.types("image import ../layout tool").succeeds();
    scene.write(".env", CANARY);
    let script = format!(
        "id -u; echo mine > /etc/kept; rm -r /var/emptied; echo made > made; cat /etc/kept .env {} /etc/debian_version",
        scene.canary.display()
    );
    scene
        .in_image("tool", &script)
        .prints("0\nmine\n")
        .never_shows(CANARY)
        .says("debian_version");
    assert_eq!(scene.read("made"), "made\n");
    scene.in_image("tool", LOOK).gives(SEEN);
    assert_eq!(scene.outside("ls ~/.local/state/cofferdam/live-1"), "");

    let run = scene.paused(&["--image=tool"], "", LOOK);
    scene.types("image remove tool").succeeds();
    run.resume().gives(SEEN);
    scene.types("clean").succeeds();
    assert_eq!(scene.stored_trees(), 0);
}

#[test]
fn a_found_policy_cannot_choose_an_image_until_it_is_trusted() {
    require!("busybox", "python3");
    let scene = Scene::new();
    layered(&scene);
    scene.types("image import ../layout tool").succeeds();
    scene.write("cofferdam.toml", "version = 1\nroles.main.image = 'tool'");
    scene
        .run(&[], "echo ${FROM_IMAGE-no}")
        .gives("no")
        .says("cofferdam.toml:2");
    scene.types("policy trust").succeeds();
    scene.run(&[], "echo ${FROM_IMAGE-no}").gives("yes");
}

/// Serves a Debian package that gives a file to a new user, a wheel and a package for npm.
pub fn packages(scene: &Scene) -> Server {
    scene.outside(
        r#"mkdir -p ~/packages/p/DEBIAN ~/packages/p/usr/bin ~/packages/package ~/packages/w/greet-1.dist-info; cd ~/packages
        printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: a <a@a.test>\nDescription: made up\n' > p/DEBIAN/control
        printf '#!/bin/sh -e\nuseradd --system greeter\nchown greeter:staff /usr/bin/greet\n' > p/DEBIAN/postinst
        printf '#!/bin/sh\necho from apt\n' > p/usr/bin/greet; chmod 755 p/DEBIAN p/DEBIAN/postinst p/usr/bin/greet
        dpkg-deb --root-owner-group --build p greet.deb
        (cat p/DEBIAN/control; echo "Filename: greet.deb"; echo "Size: $(stat -c %s greet.deb)"; echo "SHA256: $(sha256sum < greet.deb | cut -c-64)") > Packages
        echo '{"name": "greet", "version": "1.0.0"}' > package/package.json; echo 'console.log("from npm")' > package/index.js; tar -czf greet.tgz package
        cd w; echo 'print("from pip")' > greet.py; cd greet-1.dist-info; touch RECORD
        printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' > METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > WHEEL
        cd ..; python3 -m zipfile -c ../greet-1-py3-none-any.whl *"#,
    );
    let directory = scene.home.join("packages");
    Server::start(
        move |request, client| match fs::read(directory.join(&request.line[5..])) {
            Ok(bytes) => respond(client, 200, &[], bytes),
            Err(_) => respond(client, 404, &[], ""),
        },
    )
}

/// Installs the first two of those, with `sudo` before each command.
pub fn installing(url: &str, sudo: &str) -> String {
    format!(
        "set -e; cd /; echo 'deb [trusted=yes] {url} ./' > /etc/apt/sources.list
         ({sudo} apt-get update; {sudo} apt-get install --yes greet; pip install {url}/greet-1-py3-none-any.whl) >&2
         greet; python3 -c 'import greet'"
    )
}

#[test]
fn apt_pip_and_npm_install_in_an_image_with_no_root_on_the_host() {
    require!("dpkg-deb", "npm");
    require!(debian().is_some() => "a Debian image");
    let (scene, debian) = (Scene::new(), debian().unwrap());
    let (packages, tools) = (packages(&scene), debian.parent().unwrap().display());
    scene
        .types(&format!("image import {} debian", debian.display()))
        .succeeds();
    let script = format!(
        "{}; PATH=$PATH:{tools}/bin; npm install --global --prefix /usr/local {}/greet.tgz >&2; node /usr/local/lib/node_modules/greet",
        installing(&packages.url(), ""),
        packages.url()
    );
    let flags = [
        "--image=debian",
        "--net",
        &packages.address(),
        &format!("--read={tools}"),
    ];
    scene
        .run(&flags, &script)
        .gives("from apt\nfrom pip\nfrom npm");
    scene.in_image("debian", "greet").exits(127);
}

#[test]
fn an_import_cannot_take_the_name_of_another_digest() {
    require!("python3", "busybox");
    let scene = Scene::new();
    let layout = scene.make_image("tiny", json!([system()]));
    let import =
        |digest: &str| scene.types(&format!("image import {} tiny@{digest}", layout.display()));
    import(&format!("sha256:{}", "0".repeat(64))).fails_with("so it cannot be called");
    let index: Value = serde_json::from_str(&scene.read("../layout/index.json")).unwrap();
    import(index["manifests"][0]["digest"].as_str().unwrap()).succeeds();
}
