"""The `git` helpers, against a repository that the sandbox serves to itself."""

import e2b
import pytest
from e2b import Sandbox
from support import output, start_in_sandbox

REPO = "/home/user/repo"
REMOTE = "git://127.0.0.1:9418/remote.git"


@pytest.fixture(autouse=True)
def first_commit(sandbox: Sandbox) -> None:
    sandbox.git.configure_user("Ann", "ann@site.test")
    sandbox.git.init(REPO, initial_branch="main")
    commit(sandbox, REPO, "first")


def commit(sandbox: Sandbox, repo: str, text: str) -> None:
    sandbox.files.write(f"{repo}/file", text)
    sandbox.git.add(repo)
    sandbox.git.commit(repo, text)


def test_the_status_follows_changes_until_they_are_undone(sandbox: Sandbox) -> None:
    assert output(sandbox, "git log --format='%an %ae %s'", cwd=REPO) == "Ann ann@site.test first\n"
    sandbox.commands.run("echo changed >file; touch staged untracked", cwd=REPO)
    sandbox.git.add(REPO, files=["staged"])
    status = sandbox.git.status(REPO)
    assert (status.total_count, status.staged_count, status.unstaged_count) == (3, 1, 2)
    assert (status.untracked_count, status.conflict_count, status.has_conflicts) == (1, 0, False)
    assert (status.has_changes, status.has_staged, status.has_untracked) == (True, True, True)
    sandbox.git.restore(REPO, ["file"])
    assert sandbox.files.read(f"{REPO}/file") == "first"
    sandbox.git.reset(REPO, mode="hard")
    sandbox.files.remove(f"{REPO}/untracked")
    assert sandbox.git.status(REPO).is_clean


def test_branches_are_made_switched_and_deleted(sandbox: Sandbox) -> None:
    sandbox.git.create_branch(REPO, "topic")
    commit(sandbox, REPO, "second")
    assert sandbox.git.branches(REPO) == e2b.GitBranches(["main", "topic"], "topic")
    sandbox.git.checkout_branch(REPO, "main")
    sandbox.git.delete_branch(REPO, "topic", force=True)
    assert sandbox.git.branches(REPO) == e2b.GitBranches(["main"], "main")
    assert sandbox.files.read(f"{REPO}/file") == "first"


def test_what_one_clone_pushes_another_pulls(sandbox: Sandbox) -> None:
    sandbox.git.init("/tmp/remote.git", bare=True, initial_branch="main")
    daemon = "git daemon --listen=127.0.0.1 --base-path=/tmp --export-all --enable=receive-pack"
    start_in_sandbox(sandbox, daemon, 9418)
    sandbox.git.remote_add(REPO, "origin", REMOTE)
    assert sandbox.git.remote_get(REPO, "origin") == REMOTE
    with pytest.raises(e2b.GitUpstreamException):
        sandbox.git.pull(REPO)
    sandbox.git.push(REPO, remote="origin", branch="main")
    sandbox.git.clone(REMOTE, "/tmp/clone")
    commit(sandbox, "/tmp/clone", "second")
    sandbox.git.push("/tmp/clone")
    sandbox.git.pull(REPO)
    assert sandbox.files.read(f"{REPO}/file") == "second"


def test_settings_and_credentials_are_stored(sandbox: Sandbox) -> None:
    sandbox.git.set_config("pull.rebase", "true", scope="local", path=REPO)
    assert sandbox.git.get_config("pull.rebase", scope="local", path=REPO) == "true"
    assert sandbox.git.get_config("pull.rebase") is None
    sandbox.git.dangerously_authenticate("ann", "made-up", host="site.test")
    assert sandbox.files.read(".git-credentials") == "https://ann:made-up@site.test\n"
