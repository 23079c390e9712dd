"""Commands and terminals."""

from collections.abc import Callable, Iterable

import e2b
import pytest
from e2b import CommandExitException, PtySize, Sandbox
from support import Sdk, eventually, not_in_older_sdk, output, succeeds


def stream_input(sdk: Sdk, module: object, pid: int, pieces: Iterable[str | bytes]) -> None:
    if not sdk.is_async:
        module.stream_input(pid, pieces)
        return
    with module.stream_input(pid) as stream:
        for piece in pieces:
            stream.send(piece)


class Terminal:
    """The async API takes the callback for the output at the start, and the sync API when it waits."""

    def __init__(self, sdk: Sdk, start: Callable, *arguments: object, **options: object) -> None:
        self.shown = bytearray()
        early, self.late = {"on_data": self.shown.extend}, {}
        if not sdk.is_async:
            early, self.late = {}, {"on_pty": self.shown.extend}
        self.handle = start(*arguments, **options, **early)
        self.pid = self.handle.pid

    def wait(self) -> str:
        assert self.handle.wait(**self.late).exit_code == 0
        return self.shown.decode()


def test_a_command_gives_its_two_streams_apart(sandbox: Sandbox) -> None:
    out, errors = [], []
    result = sandbox.commands.run("echo 'für 🦫'; echo no >&2", on_stdout=out.append, on_stderr=errors.append)
    assert (result.exit_code, result.stdout, result.stderr) == (0, "für 🦫\n", "no\n")
    assert ("".join(out), "".join(errors)) == ("für 🦫\n", "no\n")


def test_long_output_comes_whole_and_in_order(sandbox: Sandbox) -> None:
    assert output(sandbox, "seq 100000").split() == [str(number) for number in range(1, 100001)]
    assert output(sandbox, r"printf 'a\xffb'") == "a\ufffdb"


def test_a_failure_carries_the_exit_code_and_the_output(sandbox: Sandbox) -> None:
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.run("echo so far; echo why >&2; exit 42")
    assert (caught.value.exit_code, caught.value.stdout, caught.value.stderr) == (42, "so far\n", "why\n")


def test_a_commands_variables_override_the_sandboxes_and_do_not_last(sdk: Sdk) -> None:
    sandbox = sdk.Sandbox.create(envs={"ONE": "sandbox", "TWO": "sandbox"})
    assert output(sandbox, "echo $ONE $TWO", envs={"TWO": "command"}) == "sandbox command\n"
    assert output(sandbox, "echo $ONE $TWO") == "sandbox sandbox\n"


def test_a_command_sees_none_of_the_servers_variables(sandbox: Sandbox) -> None:
    assert output(sandbox, "echo ${COFFERDAM_API_KEY-unset} $HOME") == "unset /home/user\n"


def test_a_command_starts_in_the_directory_that_is_asked_for(sandbox: Sandbox) -> None:
    sandbox.files.make_dir("work")
    found = [output(sandbox, "pwd", cwd=cwd) for cwd in [None, "/tmp", "work"]]
    assert found == ["/home/user\n", "/tmp\n", "/home/user/work\n"]
    with pytest.raises(e2b.InvalidArgumentException, match="cwd '/absent' does not exist"):
        sandbox.commands.run("pwd", cwd="/absent")


def test_the_accounts_are_user_and_root(sandbox: Sandbox) -> None:
    assert output(sandbox, "whoami; sudo whoami") == "user\nroot\n"
    assert output(sandbox, "whoami; id -u; pwd", user="root") == "root\n0\n/root\n"
    with pytest.raises(e2b.AuthenticationException, match="invalid username: 'ann'"):
        sandbox.commands.run("whoami", user="ann")


def test_python_is_there_under_both_of_its_names(sandbox: Sandbox) -> None:
    assert output(sandbox, "python3 -c 'print(3)'; python -c 'print(3)'") == "3\n3\n"


@not_in_older_sdk
def test_a_command_can_have_another_shell_and_keep_no_output(sandbox: Sandbox) -> None:
    assert output(sandbox, "print(6 * 7)", shell=["python3", "-c"]) == "42\n"
    seen = []
    assert not output(sandbox, "echo once", retain_output=False, on_stdout=seen.append)
    assert seen == ["once\n"]


def test_a_command_is_killed_at_its_timeout(sandbox: Sandbox) -> None:
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 600; true", timeout=0.5)
    eventually(lambda: sandbox.commands.list() == [] and not succeeds(sandbox, "pgrep -x sleep"))


def test_running_commands_are_listed_until_they_are_killed(sandbox: Sandbox) -> None:
    one = sandbox.commands.run("sleep 600", background=True, envs={"A": "b"}, cwd="/tmp")
    other = sandbox.commands.run("sleep 601", background=True)
    running = {each.pid: (each.cmd, each.args, each.envs, each.cwd) for each in sandbox.commands.list()}
    assert running.keys() == {one.pid, other.pid}
    assert running[one.pid] == ("/bin/bash", ["-l", "-c", "sleep 600"], {"A": "b"}, "/tmp")
    assert (one.kill(), sandbox.commands.kill(other.pid)) == (True, True)
    for handle in (one, other):
        with pytest.raises(CommandExitException) as caught:
            handle.wait()
        assert caught.value.exit_code == -1
    assert (sandbox.commands.list(), sandbox.commands.kill(one.pid)) == ([], False)
    assert not succeeds(sandbox, f"kill -0 {one.pid}")


def test_input_reaches_a_command_until_it_is_closed(sandbox: Sandbox) -> None:
    first, second = (sandbox.commands.run("cat", background=True, stdin=True) for _ in range(2))
    first.send_stdin("by the ")
    first.send_stdin(b"handle")
    first.close_stdin()
    sandbox.commands.send_stdin(second.pid, "by the pid")
    sandbox.commands.close_stdin(second.pid)
    assert (first.wait().stdout, second.wait().stdout) == ("by the handle", "by the pid")


def test_a_command_has_no_input_unless_it_asks(sandbox: Sandbox) -> None:
    assert output(sandbox, "cat; echo ended") == "ended\n"
    with pytest.raises(e2b.SandboxException, match="start the command with stdin=True"):
        sandbox.commands.run("sleep 600", background=True).send_stdin("unheard")


@not_in_older_sdk
def test_streamed_input_comes_in_order(sdk: Sdk, sandbox: Sandbox) -> None:
    handle = sandbox.commands.run("cat", background=True, stdin=True)
    lines = [f"{number}\n" for number in range(200)]
    stream_input(sdk, sandbox.commands, handle.pid, lines)
    handle.close_stdin()
    assert handle.wait().stdout == "".join(lines)
    with pytest.raises(e2b.NotFoundException):
        stream_input(sdk, sandbox.commands, 999999, ["unheard"])


def test_output_comes_while_the_command_runs(sdk: Sdk, sandbox: Sandbox) -> None:
    handle = sandbox.commands.run("echo first; read; echo why >&2; exit 3", background=True, stdin=True)
    if sdk.is_async:
        eventually(lambda: handle.stdout == "first\n")
        assert handle.exit_code is None
    else:
        assert next(iter(handle)) == ("first\n", None, None)
    assert [each.pid for each in sandbox.commands.list()] == [handle.pid]
    if sdk.is_async:
        handle.send_stdin("\n")
        with pytest.raises(CommandExitException):
            handle.wait()
        assert (handle.exit_code, handle.stderr, handle.error) == (3, "why\n", "exit status: 3")


def test_a_command_outlives_its_client_and_takes_another(sandbox: Sandbox) -> None:
    first = sandbox.commands.run('read word; echo "got $word"', background=True, stdin=True)
    first.disconnect()
    second = sandbox.commands.connect(first.pid)
    second.send_stdin("it\n")
    assert second.wait().stdout == "got it\n"
    with pytest.raises(e2b.NotFoundException):
        sandbox.commands.connect(999999)


def test_a_waiting_client_learns_that_the_sandbox_was_killed(sandbox: Sandbox) -> None:
    handle = sandbox.commands.run("sleep 600", background=True)
    sandbox.kill()
    with pytest.raises(e2b.TimeoutException, match="ended before the stream completed"):
        handle.wait()


def test_a_terminal_has_its_size_directory_and_variables(sdk: Sdk, sandbox: Sandbox) -> None:
    terminal = Terminal(sdk, sandbox.pty.create, PtySize(rows=24, cols=80), cwd="/tmp", envs={"A": "b"})
    sandbox.pty.send_stdin(terminal.pid, b'echo "[$(stty size) $PWD $A $TERM]"; exit\n')
    assert "[24 80 /tmp b xterm-256color]\r\n" in terminal.wait()


def test_a_terminal_is_resized_and_takes_another_client(sdk: Sdk, sandbox: Sandbox) -> None:
    first = Terminal(sdk, sandbox.pty.create, PtySize(rows=24, cols=80))
    # At each prompt the shell writes back the size that it has read, so it is kept away from one.
    sandbox.pty.send_stdin(first.pid, b'touch ready; read; echo "[$(stty size)]"; exit\n')
    eventually(lambda: sandbox.files.exists("ready"))
    first.handle.disconnect()
    second = Terminal(sdk, sandbox.pty.connect, first.pid)
    sandbox.pty.resize(first.pid, PtySize(rows=50, cols=132))
    sandbox.pty.send_stdin(first.pid, b"\n")
    assert "[50 132]" in second.wait()


def test_control_c_ends_the_job_and_not_the_terminal(sdk: Sdk, sandbox: Sandbox) -> None:
    terminal = Terminal(sdk, sandbox.pty.create, PtySize(rows=24, cols=80))
    sandbox.pty.send_stdin(terminal.pid, b"sleep 600\n")
    eventually(lambda: succeeds(sandbox, "pgrep -x sleep"))
    sandbox.pty.send_stdin(terminal.pid, b"\x03")
    eventually(lambda: not succeeds(sandbox, "pgrep -x sleep"))
    sandbox.pty.send_stdin(terminal.pid, b'echo "[$?]"; exit\n')
    assert "[130]" in terminal.wait()


@not_in_older_sdk
def test_a_terminal_takes_streamed_input(sdk: Sdk, sandbox: Sandbox) -> None:
    terminal = Terminal(sdk, sandbox.pty.create, PtySize(rows=24, cols=80))
    stream_input(sdk, sandbox.pty, terminal.pid, [b"echo [$((6 ", b"* 7))]; exit\n"])
    assert "[42]" in terminal.wait()


def test_a_killed_terminal_is_gone(sdk: Sdk, sandbox: Sandbox) -> None:
    terminal = Terminal(sdk, sandbox.pty.create, PtySize(rows=24, cols=80))
    assert sandbox.pty.kill(terminal.pid) is True
    with pytest.raises(CommandExitException):
        terminal.wait()
    assert sandbox.pty.kill(terminal.pid) is False
