//! Short versions of `benches/reliability`. Each group has its controls among its trials.

#[path = "../../benches/reliability/checks.rs"]
mod checks;
#[path = "../../benches/reliability/descriptors.rs"]
mod descriptors;
#[path = "../../benches/reliability/disk.rs"]
mod disk;
#[path = "../../benches/reliability/kills.rs"]
mod kills;
#[path = "../../benches/reliability/restoring.rs"]
mod restoring;
#[path = "../../benches/reliability/server_kills.rs"]
mod server_kills;
#[path = "../../benches/reliability/soak.rs"]
mod soak;
#[path = "../../benches/reliability/tagged.rs"]
mod tagged;
#[path = "../../benches/reliability/tally.rs"]
mod tally;
#[path = "../../benches/reliability/tmpfs.rs"]
mod tmpfs;
#[path = "../../benches/reliability/trial.rs"]
mod trial;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::json;

use self::restoring::Restoring;
use self::tally::Tally;
use crate::require;
use crate::support::mcp::Client;
use crate::support::processes::Process;
use crate::support::server::Server;
use crate::support::{Background, Finish, Scene};

#[track_caller]
fn holds(group: impl FnOnce(&mut Tally)) {
    require!("bash", "prlimit", "unshare", "nsenter", "mount");
    let mut tally = Tally::default();
    group(&mut tally);
    assert!(tally.has_results(), "nothing was tried");
    assert!(tally.violations.is_empty(), "{tally}");
}

#[test]
fn nothing_grows_from_call_to_call() {
    holds(|tally| soak::run(120, tally));
}

#[test]
fn killing_any_kind_of_process_loses_nothing_and_leaves_nothing() {
    holds(|tally| kills::run(kills::KINDS.len(), 1, tally));
}

#[test]
fn an_apply_or_an_undo_that_is_killed_is_finished_by_doing_it_again() {
    for each in [Restoring::Apply, Restoring::Undo] {
        holds(|tally| restoring::run(each, 8, 1, tally));
    }
}

#[test]
fn killing_any_process_of_the_server_loses_nothing_that_it_promised_and_leaves_nothing() {
    holds(|tally| server_kills::run(12, 1, tally));
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    holds(|tally| disk::sweep(&[1], tally));
}

#[test]
fn running_out_of_descriptors_is_named_and_opens_nothing() {
    holds(|tally| descriptors::sweep(6, 11, tally));
}

#[test]
fn a_run_that_is_killed_while_it_makes_its_stage_leaves_no_half_of_one() {
    let scene = Scene::new();
    scene.outside("seq 2000 | xargs touch");
    scene.run(&["--stage"], "touch kept").succeeds();
    let count = || {
        scene
            .home
            .join(trial::STATE)
            .join("stages")
            .read_dir()
            .unwrap()
            .count()
    };
    let mut run = Background(scene.confined(&["--stage"], "sleep 600").spawn().unwrap());
    while count() == 1 && run.0.try_wait().unwrap().is_none() {}
    drop(run);
    let listed = scene
        .cofferdam(&["changes", "list", "--all"])
        .outcome()
        .succeeds()
        .out;
    assert!(
        !listed.is_empty() && listed.lines().count() == count(),
        "{listed}"
    );
}

#[test]
fn a_lost_gateway_is_named_even_if_the_call_ends_before_the_news_comes() {
    require!("bash", "cat");
    let (scene, site) = (Scene::new(), Server::serving("text/plain", "a page"));
    let mut client = Client::start(&scene, &[&format!("--net={}", site.address())]);
    let supervisor = Process::of(client.id());
    let command = format!("cat < /dev/tcp/{}", site.address().replace(':', "/"));
    std::thread::scope(|scope| {
        scope.spawn(|| client.call("shell", json!({ "command": command })));
        let [_, tool, gateway] =
            ["cat", "cd:tool", "cd:gateway"].map(|name| supervisor.wait_for(name));
        // The news comes from the zygote.
        let zygote = Process::of(gateway.status("PPid").parse().unwrap());
        zygote.signal(SIGSTOP);
        gateway.signal(SIGKILL);
        let ended = tagged::in_time(|| !tool.is_alive());
        zygote.signal(SIGCONT);
        assert!(ended, "the call outlived its connection");
    });
    let said = client.close().succeeds().err;
    assert_eq!(
        said.matches(r#"role "shell" has lost its network"#).count(),
        1,
        "{said}"
    );
}
