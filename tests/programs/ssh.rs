//! Commits are signed and pushed with keys that stay in the user's ssh-agent.

use std::net::TcpStream;
use std::process::Command;

use crate::git::repository;
use crate::require;
use crate::support::server::free_port;
use crate::support::{Background, Finish, Outcome, Scene, eventually, find, is_root};

/// A user whose agent holds the made-up keys `signing`, `login` and `other`.
struct User {
    scene: Scene,
    _agent: Background,
}

impl User {
    fn new() -> Self {
        let scene = repository();
        let agent = Background(
            scene
                .program("ssh-agent")
                .args(["-D", "-a", "../agent"])
                .spawn()
                .unwrap(),
        );
        eventually("the agent", || scene.has("../agent"));
        scene.outside(
            "mkdir -m 700 ~/.ssh; cd ~/.ssh; export SSH_AUTH_SOCK=~/agent
             for key in signing login other; do ssh-keygen -q -t ed25519 -N '' -f $key; ssh-add -q $key; done
             echo \"made-up@example.test $(cat signing.pub)\" > ~/.ssh/signers
             printf '[gpg]\\nformat = ssh\\n[gpg \"ssh\"]\\nallowedSignersFile = ~/.ssh/signers\\n[commit]\\ngpgsign = true\\n[user]\\nsigningkey = ~/.ssh/signing.pub\\n' >> ~/.gitconfig
             cp *.pub ~/project",
        );
        Self {
            scene,
            _agent: agent,
        }
    }

    fn with_agent(&self, mut command: Command) -> Outcome {
        command
            .env("SSH_AUTH_SOCK", self.scene.home.join("agent"))
            .outcome()
    }

    fn run(&self, flags: &[&str], script: &str) -> Outcome {
        self.with_agent(self.scene.confined(flags, script))
    }

    fn outside(&self, script: &str) -> String {
        self.scene
            .outside(&format!("export SSH_AUTH_SOCK=~/agent; {script}"))
    }

    /// Starts a server that accepts each of the user's keys, and gives it the alias `name`.
    fn server(&self, name: &str, kind: &str) -> (Background, u16) {
        let (scene, port) = (&self.scene, free_port());
        let home = scene.home.display();
        scene.write(
            format!("../{name}.conf"),
            format!("ListenAddress 127.0.0.1:{port}\nHostKey {home}/{name}.key\nAuthorizedKeysFile {home}/authorized\nStrictModes no\nPidFile none\nPasswordAuthentication no\n"),
        );
        scene.outside(&format!(
            "cd; ssh-keygen -q -t {kind} -N '' -f {name}.key; cat .ssh/*.pub > authorized
             echo \"[127.0.0.1]:{port} $(cat {name}.key.pub)\" >> .ssh/known_hosts; ssh-keygen -q -H -f .ssh/known_hosts > /dev/null 2>&1
             printf 'Host {name}\\nHostName 127.0.0.1\\nPort {port}\\nIdentityFile {home}/.ssh/login\\nUserKnownHostsFile {home}/.ssh/known_hosts\\n' >> .ssh/config"
        ));
        if is_root() {
            std::fs::create_dir_all("/run/sshd").unwrap();
        }
        let server = Background(
            scene
                .program(find("sshd").unwrap())
                .args(["-D", "-f", &format!("{home}/{name}.conf")])
                .spawn()
                .unwrap(),
        );
        eventually("sshd", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        (server, port)
    }
}

const COMMIT: &str = "git commit -q --allow-empty -m inside";

#[test]
fn a_commit_is_signed_under_the_preset_and_never_silently_unsigned_without_it() {
    require!("git", "ssh-agent");
    let user = User::new();
    let newest = || user.outside("git log -1 --format='%s %G?'");
    user.run(&[], COMMIT).fails_with("--policy git-sign");
    assert_eq!(newest(), "first N\n");
    user.run(
        &["--policy=git-sign"],
        &format!("{COMMIT} && git tag -sm one one && git log -1 --format=%G?"),
    )
    .gives("G")
    .never_shows("cofferdam");
    assert_eq!(user.scene.audited("allowed").len(), 2);
    assert_eq!(newest(), "inside G\n");
    user.outside("git tag -v one");

    user.run(
        &[&user
            .scene
            .policy("extends = 'default'\n[roles.main]\nsign = false")],
        COMMIT,
    )
    .succeeds();
    assert_eq!(newest(), "inside N\n");
    user.scene
        .run(&["--policy=git-sign"], COMMIT)
        .exits(125)
        .says("SSH_AUTH_SOCK is not set");
    user.outside("ssh-add -qd ~/.ssh/signing");
    user.run(&["--policy=git-sign"], COMMIT)
        .exits(125)
        .says("ssh-add");
}

#[test]
fn the_filter_signs_only_for_git_and_only_with_the_named_key() {
    require!("git", "ssh-agent");
    let user = User::new();
    let run = |script: &str| user.run(&["--policy=git-sign"], script);
    run("ssh-add -L | cut -d' ' -f2")
        .gives(user.scene.read("signing.pub").split(' ').nth(1).unwrap());
    run("ssh-keygen -Y sign -n git -f signing.pub < sub/file").prints("SSH SIGNATURE");
    for (script, why) in [
        (
            "ssh-keygen -Y sign -n file -f signing.pub < sub/file",
            "it only signs for git",
        ),
        ("ssh-add -T signing.pub", "denied: use your ssh-agent"),
        ("ssh-add -T other.pub", "denied: use your ssh-agent"),
        (
            "ssh-keygen -Y sign -n git -f other.pub < sub/file",
            "other.pub",
        ),
        ("cat ~/.ssh/signing", "No such file"),
        ("test -S ~/agent || ls ~/agent", "No such file"),
        ("ssh-add -d other.pub", "cannot be added, removed or locked"),
    ] {
        run(script).fails_with(why);
        user.outside(script);
    }
}

#[test]
fn git_pushes_over_ssh_under_the_preset_whatever_the_servers_kind_of_key() {
    require!("git", "ssh-agent", "sshd");
    for kind in ["ed25519", "ecdsa", "ecdsa -b 384", "rsa"] {
        let user = User::new();
        let _server = user.server("forge", kind);
        user.outside("git init -q --bare ~/app.git; git remote add origin forge:$HOME/app.git");
        user.run(&[], "git push -q origin main")
            .fails_with("Could not read from remote");
        user.run(
            &["--policy=git-sign", "--policy=git-ssh"],
            &format!("{COMMIT} && git push -qu origin main && git pull -q"),
        )
        .succeeds()
        .never_shows("cofferdam")
        .never_shows("terminal");
        assert_eq!(
            user.outside(
                "git -C ~/app.git log -1 --format='%s %G?' main; git config branch.main.remote"
            ),
            "inside G\norigin\n"
        );
    }
}

#[test]
fn the_filter_logs_in_only_to_the_named_server_as_the_named_user() {
    require!("git", "ssh-agent", "sshd");
    let user = User::new();
    let ((_forge, _), (_other, port)) = (
        user.server("forge", "ed25519"),
        user.server("elsewhere", "ed25519"),
    );
    let policy = user.scene.policy(&format!(
        "extends = 'default'\n[roles.main]\nssh = 'forge'\nnet = ['127.0.0.1:{port}']"
    ));
    let run = |script: &str| user.run(&[&policy], script);
    run("ssh forge echo in").gives("in");

    let elsewhere = format!(
        "ssh -p {port} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null 127.0.0.1 true"
    );
    let forwarded = "-A forge 'ssh-add -T ~/project/login.pub'"
        .replace('~', &user.scene.home.to_string_lossy());
    for (script, why) in [
        (&*elsewhere, "Permission denied"),
        (
            "ssh -o IdentitiesOnly=yes -i other.pub forge true",
            "Permission denied",
        ),
        (&format!("ssh {forwarded}"), "it cannot be forwarded"),
        (
            "ssh-keygen -Y sign -n git -f login.pub < sub/file",
            "the role has no `sign`",
        ),
    ] {
        run(script).fails_with(why);
        user.outside(&script.replacen("ssh -", "ssh -F ~/.ssh/config -", 1));
    }
    let as_another = user
        .scene
        .policy("extends = 'default'\n[roles.main]\nssh = 'another@forge'");
    user.run(&[&as_another], "ssh $(id -un)@forge true")
        .fails_with("allows only another@");
}

#[test]
fn a_server_that_is_not_known_or_a_remote_that_a_run_added_allows_no_login() {
    require!("git", "ssh-agent", "sshd");
    let user = User::new();
    let _server = user.server("forge", "ed25519");
    user.run(&["--policy=git-ssh"], "git remote add new forge:app")
        .says("remote.new.url");
    user.run(&["--policy=git-ssh"], "ssh forge true").exits(255);
    user.scene.changes(&["apply"]).succeeds();
    user.run(&["--policy=git-ssh"], "ssh forge true").succeeds();
    user.outside(": > ~/.ssh/known_hosts");
    user.run(&["--policy=git-ssh"], "ssh forge true")
        .exits(255)
        .says("connect to it once outside");
}
