//! Over HTTPS, a rule limits which branches are pushed.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use crate::require_site;
use crate::support::git_server::git_backend;
use crate::support::site::Site;

#[test]
fn only_the_named_branches_are_pushed_and_none_is_deleted() {
    require_site!("git");
    let root = Arc::new(OnceLock::new());
    let served = root.clone();
    let site = Site::start(move |request, client| {
        _ = client.write_all(&git_backend(served.get().unwrap(), request))
    });
    let scene = &site.scene;
    root.set(scene.home.join("remote")).unwrap();
    scene.outside(
        "git config --global user.name 'Made Up'; git config --global user.email made-up@example.test
         git init -q -b main; git commit -q --allow-empty -m one; for name in app other; do git clone -q --bare . ~/remote/$name.git; done
         head -c 3M /dev/urandom > data; git add data; git commit -qm two",
    );
    let branches = || {
        scene.outside("cd ~/remote; for each in *; do git -C $each for-each-ref --format=\"$each %(refname:short) %(subject)\"; done")
    };
    let rule = |more: &str| {
        format!(
            "net = ['site.test:PORT']\npush = [{{ to = 'https://site.test:PORT/app', branches = ['agent/*']{more} }}]"
        )
    };
    let push = |rule: &str, what: &str| site.run(rule, &format!("git push -q $SITE/{what}"));

    // The first is large enough to be streamed.
    push(&rule(""), "app.git HEAD:refs/heads/agent/a").succeeds();
    assert!(
        scene
            .audited("allowed")
            .iter()
            .any(|record| record.to_string().contains("push refs/heads/agent/a"))
    );
    let pushed = branches();
    assert_eq!(
        pushed,
        "app.git agent/a two\napp.git main one\nother.git main one\n"
    );
    for (what, why) in [
        ("app.git main", "allows only refs/heads/agent/*"),
        ("app main", "allows only refs/heads/agent/*"),
        (
            "app.git main HEAD:refs/heads/agent/b",
            "push refs/heads/main",
        ),
        ("app.git HEAD:refs/tags/agent/a", "push refs/tags/agent/a"),
        ("app.git :agent/a", "delete = true"),
        (
            "other.git HEAD:refs/heads/agent/a",
            "no `push` rule names that repository",
        ),
    ] {
        push(&rule(""), what).fails_with(why);
        assert_eq!(branches(), pushed, "{what}");
    }
    push(&rule(", delete = true"), "app.git :agent/a").succeeds();
    push(
        "net = ['site.test:PORT']\nsecrets = ['token']",
        "app.git main",
    )
    .succeeds();
    assert_eq!(branches(), "app.git main two\nother.git main one\n");
}
